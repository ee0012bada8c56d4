"""Marian (Junczys-Dowmunt et al., 2018): the translator of Vaswani et al., with two habits that change no logit."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tercet.interop.families.bart import BartLike
from tercet.interop.families.base import Config, Head
from tercet.interop.shapes import Shape
from tercet.nn.positions import Sinusoidal

PAD = "<pad>"
_POSITIONS = 1100  # Enough for our longest source and its translation.


class Marian(BartLike):
    """It keeps its sines in the first half of a state's channels, where ours take turns with the cosines."""

    title = "Marian"
    model_type = "marian"
    fixed = {"pe": Sinusoidal, "pe.base": 10_000}
    only = BartLike.only | {"share_encoder_decoder_embeddings": True, "normalize_embedding": False}
    heads = {"translation": Head("MarianMTModel")}
    tokenizer_class = "MarianTokenizer"
    specials = {"pad": PAD, "unk": "<unk>", "eos": "</s>"}

    @classmethod
    def config_for(cls, shape: Shape, tokens: Config) -> Config:
        return super().config_for(shape, tokens) | {"max_position_embeddings": _POSITIONS}

    @property
    def order(self) -> Tensor:
        return torch.cat([torch.arange(first, self.config["d_model"], 2) for first in (0, 1)])

    def to_ours(self, name: str, weight: Tensor) -> Tensor:
        return _reordered(name, super().to_ours(name, weight), self.order.argsort())

    def to_theirs(self, name: str, weight: Tensor) -> Tensor:
        return super().to_theirs(name, _reordered(name, weight, self.order))


def _reordered(name: str, weight: Tensor, order: Tensor) -> Tensor:
    if name.rpartition(".")[0].endswith((".output", "norm")):  # Their outputs are states. The others' inputs are.
        return weight[order]
    return weight[:, order] if weight.ndim == 2 else weight


def with_last_pad(config: Config) -> Config:
    """Its decoder starts from a last row of zeros, the pad token's, and CTranslate2 counts on that."""
    pad = config["vocab_size"]
    sizes = {"vocab_size": pad + 1, "decoder_vocab_size": pad + 1, "tie_word_embeddings": False}
    return config | sizes | {"pad_token_id": pad, "decoder_start_token_id": pad}


def start_from_zero(weights: dict[str, Tensor], start: int, scale: float) -> dict[str, Tensor]:
    """Take our start token off every embedding, and give it back through the biases of each stack's first layer."""
    weights = dict(weights)
    table = weights["model.shared.weight"]
    shift = scale * table[start]
    embedding = F.pad(table - table[start], (0, 0, 0, 1))
    weights["lm_head.weight"] = F.pad(weights.get("lm_head.weight", table), (0, 0, 0, 1))
    weights["final_logits_bias"] = F.pad(weights["final_logits_bias"], (0, 1), value=-1e4)
    weights["model.shared.weight"] = embedding
    for stack in ("model.encoder", "model.decoder"):
        for part in ("q", "k", "v", "out"):
            layer = f"{stack}.layers.0.self_attn.{part}_proj"
            given_back = shift if part == "out" else weights[f"{layer}.weight"] @ shift
            weights[f"{layer}.bias"] = weights[f"{layer}.bias"] + given_back
    return weights
