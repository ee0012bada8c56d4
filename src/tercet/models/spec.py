"""All that it takes to build a model, but for its weights and tokenizer: the `config.json` of a model folder."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import torch
from pydantic import Field
from torch import nn

from tercet.config.components import classes_in, factory, is_hybrid, is_ours, is_recurrent
from tercet.config.schema import COMPONENTS, PARTS, Component, Config, DataConfig, ModelChoices
from tercet.config.source import importing_from
from tercet.config.validation import plain
from tercet.data.layouts import LAYOUTS
from tercet.data.readers.columns import Columns
from tercet.errors import InputError
from tercet.files import write_json
from tercet.migrations.configs import upgrade_model_config
from tercet.nn.architectures import Transformer
from tercet.nn.block import Block
from tercet.nn.config import ModelConfig, hybrid
from tercet.nn.positions import PositionEncoding
from tercet.nn.stack import Stack
from tercet.runs.folder import read_stored
from tercet.tasks.base import Task
from tercet.text.tokenizer import Tokenizer

T = TypeVar("T")

FORMAT = 6

_BASES: dict[str, type[nn.Module]] = {"block": Block, "stack": Stack}  # Any module will do for the other parts.

# Settings that no weight depends on.
_FREE = ("dropout", "attention_dropout", "activation_dropout", "output_dropout", "initialisation")


@dataclass(frozen=True, kw_only=True)
class SentencePooling:
    """How a sentence-transformers model makes one vector of a text's states."""

    modes: tuple[str, ...]
    normalise: bool = False
    length: int | None = None
    lowercase: bool = False
    unsupported: tuple[str, ...] = ()
    """Its steps and settings that we lack."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec(ModelChoices):
    format: int = FORMAT
    model: ModelConfig
    data: DataConfig
    data_digest: str = ""
    """Of the corpus that it was trained on."""
    imported: bool = False
    """Whether it is a Hugging Face model, not trained here."""
    family: str | None = None
    """The `model_type` of the Hugging Face model that it is, or started from."""
    pooling: SentencePooling | None = None
    suggested: dict[str, Any] = field(default_factory=dict)
    """The ways of decoding that an imported model asks for, and that Tercet leaves to its own options."""
    columns: Columns | None = None
    """Those that it learnt from, to which other files are held."""
    source: Annotated[Path | None, Field(exclude=True)] = field(default=None, compare=False)
    """The stored modules to build it from, in place of the user's present ones. Only a caller's trust sets it."""

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(**{key: getattr(config, key) for key in ("arch", *COMPONENTS, "model", "data")})

    @classmethod
    def read(cls, path: Path) -> Self:
        return replace(read_stored(cls, path, FORMAT, upgrade_model_config), source=None)

    def write(self, path: Path) -> None:
        write_json(path, plain(self) | {"format": FORMAT})

    @property
    def components(self) -> dict[str, Component]:
        """Each class that the model is built from, by its key in the config, such as "pe" or "attention.window"."""
        return {key: part for group in COMPONENTS for key, part in classes_in(getattr(self, group), group).items()}

    @property
    def users_parts(self) -> list[str]:
        """The keys of the classes that are not ours, and so may mix tokens, skip weights or branch on their data."""
        return [key for key, component in self.components.items() if not is_ours(component)]

    @property
    def make_parts(self) -> dict[str, partial[nn.Module]]:
        return {group: self._make_part(group) for group in PARTS}

    @property
    def make_task(self) -> partial[Task]:
        return self._factory("task", Task)  # type: ignore[type-abstract]

    @property
    def make_positions(self) -> partial[PositionEncoding]:
        return self._factory("pe", PositionEncoding)

    def _make_part(self, group: str) -> partial[nn.Module]:
        base = _BASES.get(group, nn.Module)
        if is_hybrid(part := getattr(self, group)):
            return partial(hybrid, layers=[self._factory(f"{group}.{name}", base) for name in part["layers"]])
        return self._factory(group, base)

    def _factory(self, key: str, base: type[T]) -> partial[T]:
        with importing_from(self.source):
            return factory(self.components[key], base, key)

    @property
    def task_class(self) -> type[Task]:
        return self.make_task.func  # type: ignore[return-value]

    def check(self) -> None:
        """Refuse settings that are each valid, but do not go together."""
        if self.arch not in self.task_class.architectures:
            fitting = " or ".join(f"arch={arch}" for arch in self.task_class.architectures)
            raise InputError(f"task={self.task['name']} cannot be learnt by arch={self.arch}. Choose {fitting}.")
        layout = self.task_class.layout
        if self.data.eval_lengths and not (LAYOUTS[layout].running or layout == "puzzles"):
            raise InputError("data.eval_lengths cuts running text, and this task scores examples whole. Remove it.")
        positions = self.position_limits()
        if positions.has_bias and is_recurrent(self.attention):
            raise InputError(
                f"pe={self.pe['name']} adds to the scores of attention, and attention={self.attention['name']} has "
                "none. Choose pe=none."
            )
        positions.require(self.data.length, "An example of data.length")
        positions.require(max(self.data.eval_lengths, default=0), "An example of data.eval_lengths")
        self.make_parts  # noqa: B018 (it refuses a class or a setting that does not exist)

    def shape(self) -> dict[str, Any]:
        """The settings that another model must share to take over its weights."""
        shape: dict[str, Any] = {"arch": self.arch}
        for group in ("pe", *PARTS):
            part = getattr(self, group)
            shape[group] = part["name"]
            if is_hybrid(part):
                shape[f"{group}.layers"] = f"[{','.join(part['layers'])}]"
        return shape | {f"model.{key}": value for key, value in plain(self.model).items() if key not in _FREE}

    def position_limits(self) -> PositionEncoding:
        """The position encoding, to ask what it can encode. It has no weights."""
        with torch.device("meta"):
            return self.make_positions(self.model)

    def build_task(self, tokenizer: Tokenizer) -> Task:
        return self.make_task(tokenizer, self.data.length, arch=self.arch)

    def build_transformer(self, task: Task) -> Transformer:
        parts = self.make_parts
        # An encoder predicts the token at the very place that it reads, so one table suits both ends.
        offsets = self.arch != "encoder" if self.model.embedding_offsets == "causal" else self.model.embedding_offsets
        config = replace(self.model, parts=parts, embedding_offsets=offsets)
        model = task.build_model(self.arch, config, self.make_positions)
        # A user's class must say so, since one that ignores the cache would decode wrongly and raise nothing.
        classes = [self._factory(key, object).func for key in self.users_parts]
        model.cacheable &= all(getattr(cls, "cacheable", False) for cls in classes)
        return model
