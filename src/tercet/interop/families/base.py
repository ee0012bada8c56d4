"""What a family says: the shape that its config means, and what it calls our weights."""

import re
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from tercet.interop.shapes import Shape
from tercet.nn.config import Architecture

Config = dict[str, Any]
Names = dict[str, str]

_ACTIVATIONS = {name: name for name in ("relu", "gelu", "silu", "relu2")} | {"swish": "silu"}
_ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"], "gelu_tanh")


class UnsupportedError(Exception):
    """Its text is a setting of theirs, as KEY=VALUE, that our model cannot honour."""


class Head(NamedTuple):
    architecture: str
    """The class in `transformers`."""
    modules: Names = {}


class Family:
    """An instance holds one config."""

    title: ClassVar[str]
    model_type: ClassVar[str]
    arch: ClassVar[Architecture]
    fixed: ClassVar[Shape]
    """Our settings that it cannot vary, where they are not the defaults of `ModelConfig`."""
    settings: ClassVar[Names]
    """Its names for those that it can."""
    defaults: ClassVar[Config] = {}
    """What its config means by leaving a key out."""
    only: ClassVar[Config] = {}
    """Its settings that we cannot vary."""
    modules: Names
    """Its names for our modules or weights, with # for a layer's number. What we fuse, it may part by |."""
    heads: ClassVar[dict[str, Head]]
    """By our task. "mlm" is `mlm_nsp` without NSP."""
    prefix: ClassVar[str] = ""
    """What the names of a model without a head lack."""
    copies: ClassVar[dict[str, tuple[str, ...]]] = {}
    """For a weight, the further names under which it is stored if the model is untied."""
    tokenizer_class: ClassVar[str]
    specials: ClassVar[Names] = {}
    """How its tokenizer spells the special tokens that its files do not name."""

    def __init__(self, config: Config) -> None:
        self.config: Config = {"tie_word_embeddings": True} | self.defaults | config

    def shape(self) -> Shape:
        self.require(self.only)
        found = {ours: self.config[theirs] for ours, theirs in self.settings.items()}
        activations = {
            ours: self.activation(theirs) for ours, theirs in self.settings.items() if ours.endswith(".activation")
        }
        return self.fixed | found | activations

    @classmethod
    def config_for(cls, shape: Shape, tokens: Config) -> Config:
        """As near to `shape` as the family comes. `tokens` are the vocabulary's size and the special tokens' ids."""
        found = {theirs: shape[ours] for ours, theirs in cls.settings.items() if ours in shape}
        return tokens | {key: "gelu_pytorch_tanh" if value == "gelu_tanh" else value for key, value in found.items()}

    def to_ours(self, name: str, weight: Tensor) -> Tensor:
        """Lay a weight out as ours of that name is."""
        return weight

    def to_theirs(self, name: str, weight: Tensor) -> Tensor:
        return weight

    def is_transposed(self, theirs: str) -> bool:
        """Whether it stores this matrix as (inputs, outputs)."""
        return False

    def names(self, weight: str, task: str = "") -> list[str]:
        """Its names for one of our weights. None, if it has no such weight."""
        known = self.modules | (self.heads[task].modules if task else {})
        layer = re.search(r"(?<=blocks\.)\d+", weight)
        number = layer[0] if layer else "#"
        module, _, kind = weight.replace(number, "#", 1).rpartition(".")
        if weight in known or module not in known:
            return [known[weight]] if weight in known else []
        stem, _, last = known[module].replace("#", number).rpartition(".")
        return [f"{stem}.{part}.{kind}".lstrip(".") for part in last.split("|")]

    def require(self, settings: Config) -> None:
        for key, only in settings.items():
            if self.config.get(key, only) != only:
                raise UnsupportedError(f"{key}={self.config[key]}")

    def activation(self, key: str) -> str:
        if self.config[key] not in _ACTIVATIONS:
            raise UnsupportedError(f"{key}={self.config[key]}")
        return _ACTIVATIONS[self.config[key]]


def layers(ours: str, theirs: str, parts: Names) -> Names:
    return {f"{ours}.blocks.#.{part}": f"{theirs}.#.{other}" for part, other in parts.items()}
