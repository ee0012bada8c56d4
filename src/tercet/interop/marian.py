"""The two habits in which Marian differs from the paper's translator. Neither changes a logit."""

from typing import Any

import tokenizers
import torch
from torch import Tensor
from torch.nn import functional as F

from tercet.nn.config import ModelConfig

BASE, POSITIONS, PAD = 10_000, 1100, "<pad>"  # Enough positions for our longest source and its translation.

Weights = dict[str, Tensor]

_WRITERS = ("out_proj", "fc2", "layer_norm")  # Their outputs are states. The other layers' inputs are.


def adjust(config: dict[str, Any], weights: Weights, own: ModelConfig, start: int) -> tuple[dict[str, Any], Weights]:
    weights = _start_from_zero(dict(weights), own, start)
    pad = config["vocab_size"]
    return config | {
        "decoder_layers": own.decoder_layers,
        "decoder_attention_heads": own.n_heads,
        "decoder_ffn_dim": own.d_ff,
        "max_position_embeddings": POSITIONS,
        "tie_word_embeddings": False,
        "vocab_size": pad + 1,
        "decoder_vocab_size": pad + 1,
        "pad_token_id": pad,
        "decoder_start_token_id": pad,
    }, {name: _sines_first(name, value, own.d_model) for name, value in weights.items()}


def with_last_pad(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    renamed = tokenizers.Tokenizer.from_str(backend.to_str().replace(f'"{PAD}"', '"<unused>"'))
    renamed.add_special_tokens([PAD])
    return renamed


def _start_from_zero(weights: Weights, own: ModelConfig, start: int) -> Weights:
    """Marian's decoder starts from a last row of zeros, and CTranslate2 counts on that.

    So our start token is taken off every embedding, and given back through the biases of each stack's first layer.
    """
    table = weights["model.shared.weight"]
    shift, embedding = own.embedding_scale * table[start], F.pad(table - table[start], (0, 0, 0, 1))
    weights["lm_head.weight"] = F.pad(weights.get("lm_head.weight", table), (0, 0, 0, 1))
    weights["final_logits_bias"] = F.pad(torch.zeros(1, len(table)), (0, 1), value=-1e4)
    weights["model.shared.weight"] = embedding
    for stack in ("model.encoder", "model.decoder"):
        weights[f"{stack}.embed_tokens.weight"] = embedding
        for part in ("q", "k", "v", "out"):
            layer = f"{stack}.layers.0.self_attn.{part}_proj"
            given_back = shift if part == "out" else weights[f"{layer}.weight"] @ shift
            weights[f"{layer}.bias"] = weights[f"{layer}.bias"] + given_back
    return weights


def _sines_first(name: str, value: Tensor, d_model: int) -> Tensor:
    """Marian keeps its sines in the first half of a state's channels, where ours take turns with the cosines."""
    order = torch.cat([torch.arange(0, d_model, 2), torch.arange(1, d_model, 2)])
    if name.rpartition(".")[0].endswith(_WRITERS):
        return value[order]
    return value[:, order] if name.endswith("weight") else value
