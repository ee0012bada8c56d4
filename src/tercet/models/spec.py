"""All that it takes to build a model, but for its weights and tokenizer: the `config.json` of a model folder."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from tercet.config.components import factory
from tercet.config.schema import Component, Config, DataConfig
from tercet.config.validation import plain
from tercet.data.layouts import LAYOUTS
from tercet.data.readers.columns import Columns
from tercet.errors import InputError
from tercet.files import write_json
from tercet.nn.architectures import Transformer
from tercet.nn.config import Architecture, ModelConfig
from tercet.nn.positions import PositionEncoding
from tercet.runs.folder import read_stored
from tercet.tasks.base import Task
from tercet.text.tokenizer import Tokenizer

FORMAT = 3  # Format 2 lacks `columns` and `data.weights`, and 1 also `imported` and `data.pair`. The defaults hold.

_FREE = ("dropout", "attention_dropout", "initialisation")  # Settings that no weight depends on.


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    format: int = FORMAT
    arch: Architecture
    task: Component
    pe: Component
    model: ModelConfig
    data: DataConfig
    data_digest: str = ""
    """Of the corpus that it was trained on."""
    imported: bool = False
    """Whether it is a Hugging Face model, not trained here."""
    columns: Columns | None = None
    """Those that it learnt from, to which other files are held."""

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(arch=config.arch, task=config.task, pe=config.pe, model=config.model, data=config.data)

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_stored(cls, path, FORMAT)

    def write(self, path: Path) -> None:
        write_json(path, plain(self) | {"format": FORMAT})

    @property
    def make_task(self) -> partial[Task]:
        return factory(self.task, Task, "task")  # type: ignore[type-abstract]

    @property
    def make_positions(self) -> partial[PositionEncoding]:
        return factory(self.pe, PositionEncoding, "pe")

    @property
    def task_class(self) -> type[Task]:
        return self.make_task.func  # type: ignore[return-value]

    def check(self) -> None:
        """Refuse settings that are each valid, but do not go together."""
        if self.arch not in self.task_class.architectures:
            fitting = " or ".join(f"arch={arch}" for arch in self.task_class.architectures)
            raise InputError(f"task={self.task['name']} cannot be learnt by arch={self.arch}. Choose {fitting}.")
        if self.data.eval_lengths and not LAYOUTS[self.task_class.layout].running:
            raise InputError("data.eval_lengths cuts running text, and this task scores examples whole. Remove it.")
        positions = self.position_limits()
        positions.require(self.data.length, "An example of data.length")
        positions.require(max(self.data.eval_lengths, default=0), "An example of data.eval_lengths")

    def shape(self) -> dict[str, Any]:
        """The settings that another model must share to take over its weights."""
        settings = {f"model.{key}": value for key, value in plain(self.model).items() if key not in _FREE}
        return {"arch": self.arch, "pe": self.pe["name"]} | settings

    def position_limits(self) -> PositionEncoding:
        """The position encoding, to ask what it can encode. It has no weights."""
        with torch.device("meta"):
            return self.make_positions(self.model)

    def build_task(self, tokenizer: Tokenizer) -> Task:
        return self.make_task(tokenizer, self.data.length, arch=self.arch)

    def build_transformer(self, task: Task) -> Transformer:
        return task.build_model(self.arch, self.model, self.make_positions)
