"""Each recipe's starting weights."""

import math
import zlib

import torch
from torch import Tensor, nn

from tercet.nn.architectures import Transformer
from tercet.nn.block import ShortConvolution
from tercet.nn.config import ModelConfig
from tercet.nn.embedders import InputLinear, Offsets
from tercet.nn.layers import LayerNorm, ResidualLinear, RMSNorm, row_blocks
from tercet.nn.linear_attention import CausalConvolution
from tercet.nn.positions import BiasTable


@torch.no_grad()
def initialise(model: Transformer, seed: int) -> None:
    """Draw each weight from (seed, its name), so that two variants of a model start alike wherever they are alike."""
    for name, module in model.named_modules():
        generator = torch.Generator().manual_seed(zlib.crc32(f"{seed}/{name}".encode()))
        if isinstance(module, nn.Embedding):
            _draw(module.weight, module, model.config, generator)
        elif isinstance(module, ShortConvolution):
            module.weight.normal_(std=0.5, generator=generator)
        elif isinstance(module, CausalConvolution):  # As `nn.Conv1d` starts.
            bound = len(module.weight) ** -0.5
            module.weight.uniform_(-bound, bound, generator=generator)
        elif isinstance(module, nn.Linear):
            for matrix in module.weight.split(row_blocks(module)):
                _draw(matrix, module, model.config, generator)
            if module.bias is not None:
                module.bias.zero_()
            if model.config.initialisation == "t5" and name.endswith((".qkv", ".query")):
                module.weight[: row_blocks(module)[0]] /= math.sqrt(model.config.key_width)  # In place of the scale.
    last = model.last_stack.output_norm
    if model.config.initialisation == "modern" and isinstance(last, LayerNorm | RMSNorm):
        last.weight.fill_(1.5)  # The logits of a small table would take many steps to grow.


def _draw(matrix: Tensor, owner: nn.Module, config: ModelConfig, generator: torch.Generator) -> None:
    residual = isinstance(owner, ResidualLinear)
    hidden = isinstance(owner, nn.Linear) and not isinstance(owner, InputLinear)
    fixed = 0.02 / math.sqrt(config.width_ratio) if hidden else 0.02
    match config.initialisation:
        case _ if isinstance(owner, BiasTable):
            matrix.normal_(std=config.d_model**-0.5, generator=generator)
        case _ if isinstance(owner, Offsets):
            matrix.zero_()
        case "modern":
            matrix.normal_(std=0.5 * matrix.size(1) ** -0.5, generator=generator)
        case "llama":
            matrix.normal_(std=fixed, generator=generator)
        case "t5" if isinstance(owner, nn.Embedding):
            matrix.normal_(generator=generator)
        case "bert":
            nn.init.trunc_normal_(matrix, std=fixed, a=-2 * fixed, b=2 * fixed, generator=generator)
        case "gpt2":
            depth = config.n_layers * config.branch_scale
            matrix.normal_(std=fixed / math.sqrt(2 * depth) if residual else fixed, generator=generator)
        case "xavier" if isinstance(owner, nn.Linear):
            nn.init.xavier_uniform_(matrix, generator=generator)
        case "fast" if residual:  # Every block starts as the identity, which needs little warm-up.
            matrix.zero_()
        case "fast" if isinstance(owner, nn.Embedding):  # A larger tied table starts out sure that each token repeats.
            matrix.normal_(std=0.5 * matrix.size(1) ** -0.5, generator=generator)
        case _:  # Unit variance out of a projection, and out of an embedding once it is multiplied by √d_model.
            matrix.normal_(std=matrix.size(1) ** -0.5, generator=generator)
