"""The shape of a Transformer. Imports no torch, so that a wrong setting is reported at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, InstanceOf

from tercet.bounds import Depth, Natural, Positive, Rate, Width
from tercet.errors import InputError

Architecture = Literal["encoder", "enc_dec", "decoder"]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "relu2"]

T = TypeVar("T")

_BASE_WIDTH, _BASE_DEPTH, _BASE_KEY_WIDTH = 128, 3, 32  # Of size=tiny, at which `mup` changes nothing.


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where in a model a part stands. The defaults are those outside any stack."""

    layer: int | None = None
    depth: int = 0
    causal: bool = False
    cross: bool = False


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The defaults are the block of Vaswani et al."""

    d_model: Width
    n_heads: Width
    n_layers: Depth
    d_ff: Width
    n_decoder_layers: Depth | None = None
    n_kv_heads: Width | None = None
    d_k: Width | None = None
    d_v: Width | None = None
    max_length: Width = 512
    dropout: Rate = 0.0
    attention_dropout: Rate = 0.0
    activation_dropout: Rate = 0.0
    output_dropout: Rate = 0.0
    attention_scale: Positive | None = None
    norm: Literal["pre", "post"] = "post"
    norm_eps: Positive = 1e-5
    qk_norm: bool = False
    short_conv: bool = False
    activation: Activation = "relu"
    bias: bool = True
    qkv_bias: bool = False
    scale_embeddings: bool = True
    embedding_norm: bool = False
    tie_embeddings: bool = True
    embedding_offsets: bool | Literal["causal"] = False
    scale_logits: bool = False
    logit_bias: bool = False
    head_transform: bool = False
    pooler_activation: Literal["tanh", "relu"] = "tanh"
    max_segments: Natural | None = None
    mup: bool = False
    initialisation: Literal["fast", "modern", "xavier", "bert", "gpt2", "llama", "t5"] = "xavier"
    parts: Annotated[Mapping[str, Callable[..., Any]], Field(exclude=True)] = field(default_factory=dict, compare=False)
    """The classes that groups such as `attention=` chose. They are stored as those groups, not here."""
    place: Annotated[InstanceOf[Place], Field(exclude=True)] = field(default_factory=Place, compare=False)
    """No setting: each part is built from a copy of the config that has its place."""

    def __post_init__(self) -> None:
        if None in (self.d_k, self.d_v) and self.d_model % self.n_heads:
            divisors = ", ".join(str(n) for n in range(1, 33) if self.d_model % n == 0)
            raise InputError(
                f"model.n_heads={self.n_heads} does not divide model.d_model={self.d_model}. "
                f"Choose one of {divisors} heads, or give the heads' widths with model.d_k and model.d_v."
            )
        if self.n_heads % self.kv_heads:
            divisors = ", ".join(str(n) for n in range(1, self.n_heads + 1) if self.n_heads % n == 0)
            raise InputError(
                f"model.n_kv_heads={self.n_kv_heads} does not divide model.n_heads={self.n_heads}. "
                f"Choose one of {divisors}."
            )

    def build(self, part: str, default: Callable[..., T], *arguments: Any) -> T:
        return self.parts.get(part, default)(self, *arguments)

    def at(self, **place: Any) -> Self:
        return replace(self, place=replace(self.place, **place))

    @property
    def layer(self) -> int | None:
        """The number of the part's block, from 0. None outside the blocks."""
        return self.place.layer

    @property
    def depth(self) -> int:
        """How many blocks the part's stack has."""
        return self.place.depth

    @property
    def causal(self) -> bool:
        """Whether the part's stack reads left to right."""
        return self.place.causal

    @property
    def cross(self) -> bool:
        """Whether the part's stack attends to an encoder."""
        return self.place.cross

    @property
    def kv_heads(self) -> int:
        return self.n_kv_heads or self.n_heads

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

    # With `mup`, a step changes every layer's output by as much at any size, so one learning rate suits all sizes.
    # The rules are those of CompleteP (Dey et al., 2025). The optimiser and the initialisation have the rest of them.

    @property
    def base_width(self) -> int:
        """The width that a learning rate is meant for."""
        return _BASE_WIDTH if self.mup else self.d_model

    @property
    def width_ratio(self) -> float:
        return self.d_model / self.base_width

    @property
    def branch_scale(self) -> float:
        return _BASE_DEPTH / max(self.n_layers, self.decoder_layers) if self.mup else 1.0

    @property
    def score_scale(self) -> float | None:
        """None stands for 1/√d_k."""
        return self.attention_scale or (_BASE_KEY_WIDTH**0.5 / self.key_width if self.mup else None)

    @property
    def table_rate(self) -> float:
        """The share of the learning rate that a table of tokens takes. It undoes the growth of `embedding_scale`."""
        return self.width_ratio**-0.5 if self.scale_embeddings else 1.0

    @property
    def logit_scale(self) -> float:
        fixed = self.base_width**-0.5 if self.scale_logits else 1.0
        return fixed / (self.width_ratio * self.table_rate)


def hybrid(config: ModelConfig, layers: Sequence[Callable[[ModelConfig], T]]) -> T:
    """Build whichever part falls on this layer, when `layers` is repeated over the depth."""
    if len(layers) > config.depth:
        raise InputError(
            f"The hybrid lists {len(layers)} layers, and a stack has only {config.depth}. "
            "List fewer, or raise model.n_layers."
        )
    return layers[(config.layer or 0) % len(layers)](config)
