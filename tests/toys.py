"""Small models with random weights."""

import torch

from tercet.nn import positions
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig
from tercet.nn.embedders import TokenEmbedder
from tercet.nn.heads import TokenHead

POSITIONS = {
    "sinusoidal": positions.Sinusoidal,
    "learned": positions.Learned,
    "rope": positions.Rotary,
    "alibi": positions.Alibi,
    "none": positions.PositionEncoding,
}


def config(**changes):
    return ModelConfig(**{"d_model": 24, "n_heads": 3, "n_layers": 2, "d_ff": 40} | changes)


def randomised(module, seed=0):
    """No weight is left at 0 or 1, where it could hide a fault."""
    torch.manual_seed(seed)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module.eval()


def model(arch, pe="sinusoidal", vocab_size=17, seed=0, **changes):
    return randomised(built(arch, pe, vocab_size, **changes), seed)


def built(arch, pe, vocab_size, **changes):
    embedder = TokenEmbedder(config(**changes), vocab_size)
    head = TokenHead(config(**changes), embedder.tokens)
    return Transformer(arch, config(**changes), POSITIONS[pe], embedder, token_head=head)
