"""The shape of a Transformer. Imports no torch, so that a wrong setting is reported at once."""

from dataclasses import dataclass
from typing import Literal

from tercet.bounds import Depth, Positive, Rate, Width
from tercet.errors import InputError

Architecture = Literal["encoder", "enc_dec", "decoder"]


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The defaults are the block of Vaswani et al."""

    d_model: Width
    n_heads: Width
    n_layers: Depth
    d_ff: Width
    n_decoder_layers: Depth | None = None
    d_k: Width | None = None
    d_v: Width | None = None
    max_length: Width = 512
    dropout: Rate = 0.0
    attention_dropout: Rate = 0.0
    norm: Literal["pre", "post"] = "post"
    norm_eps: Positive = 1e-5
    qk_norm: bool = False
    activation: Literal["relu", "gelu", "gelu_tanh"] = "relu"
    bias: bool = True
    scale_embeddings: bool = True
    embedding_norm: bool = False
    tie_embeddings: bool = True
    head_transform: bool = False
    initialisation: Literal["fast", "xavier", "bert", "gpt2"] = "xavier"

    def __post_init__(self) -> None:
        if None in (self.d_k, self.d_v) and self.d_model % self.n_heads:
            divisors = ", ".join(str(n) for n in range(1, 33) if self.d_model % n == 0)
            raise InputError(
                f"model.n_heads={self.n_heads} does not divide model.d_model={self.d_model}. "
                f"Choose one of {divisors} heads, or give the heads' widths with model.d_k and model.d_v."
            )

    @property
    def key_width(self) -> int:
        return self.d_k or self.d_model // self.n_heads

    @property
    def value_width(self) -> int:
        return self.d_v or self.d_model // self.n_heads

    @property
    def embedding_scale(self) -> float:
        return self.d_model**0.5 if self.scale_embeddings else 1.0

    @property
    def decoder_layers(self) -> int:
        return self.n_decoder_layers or self.n_layers
