"""What every task offers. Training, evaluation and the commands know a task through this class alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from tercet.data.batching import Counts, by_width, moved
from tercet.data.dataset import Dataset, Split
from tercet.data.examples import Batch, Example, Examples, collate
from tercet.data.layouts import Layout, Record
from tercet.data.media.images import Picture
from tercet.data.store import Array, Ids
from tercet.data.template import Template
from tercet.errors import InputError
from tercet.metrics import Scores
from tercet.nn.architectures import MakePositions, Transformer
from tercet.nn.config import Architecture, ModelConfig
from tercet.nn.embedders import TokenEmbedder
from tercet.nn.heads import TokenHead
from tercet.text.tokenizer import Tokenizer

T = TypeVar("T")

Sample = dict[str, str]
"""An "input", the model's "output" and, where there is one, the "reference"."""
Prediction = dict[str, Any]
Settings = Mapping[str, Any]

N_SAMPLES = 8
BATCH_TOKENS = 4096  # Outside training. A constant, so that a score does not depend on the batches of training.


class Loss(NamedTuple):
    objective: Tensor
    """What to descend: this batch's part of the step's mean."""
    nats: Tensor
    """The summed loss of its targets, without smoothing or further terms, to report."""


@dataclass(frozen=True)
class Task(ABC):
    """A subclass's further fields are its `task.` settings. It needs only `examples` and `measure`."""

    layout: ClassVar[Layout]
    architectures: ClassVar[tuple[Architecture, ...]]

    tokenizer: Tokenizer
    length: int
    """The most tokens that a training example holds."""
    arch: Architecture = field(kw_only=True)

    @classmethod
    def adapt(cls, dataset: Dataset, chosen: Settings, inherited: Settings) -> Settings:
        """Further settings that follow from the data, such as its labels. The model folder keeps them.

        `chosen` are those of the config, and `inherited` those of the same task in the model that `init` names.
        """
        return {}

    def build_model(self, arch: Architecture, config: ModelConfig, positions: MakePositions) -> Transformer:
        embedder = TokenEmbedder(config, self.tokenizer.size)
        return Transformer(arch, config, positions, embedder, token_head=TokenHead(config, embedder.tokens))

    @property
    def template(self) -> Template:
        """How its first stack is used to seeing a text."""
        return Template(
            self.tokenizer, self.length, self.tokenizer.conventions.opens, self.tokenizer.conventions.closes
        )

    @property
    def widest(self) -> int:
        """The greatest width of a training example."""
        return self.length

    def span(self, width: int) -> int:
        """The most positions that an example of this width takes in one stack."""
        return width

    @property
    def loss_name(self) -> str:
        """What a report calls the loss beside one that measures something else."""
        return "loss"

    @abstractmethod
    def examples(self, split: Split) -> Examples[Example]: ...

    @abstractmethod
    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        """A value for each target or example, by metric. A metric is their mean over the split. "loss" is required."""

    def loss(self, model: Transformer, batch: Batch, whole: Counts) -> Loss:
        """`batch` is a part of a step's batch, and `whole` counts all of it."""
        total = self.measure(model, batch)["loss"].sum()
        return Loss(total / max(1, whole.targets), total)

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        """Metrics that follow from the means."""
        return {}

    def n_owners(self, examples: Examples[Example], split: Split) -> int:
        """Into how many parts a split's scores are broken down, so that a verdict can cover the choice of those."""
        return len(examples)

    def owners(self, metric: str, n_values: int, batch: Batch, indices: Ids, split: Split) -> Ids | None:
        """The part that each measured value belongs to: its example, if there is a value for each target or example."""
        if n_values == len(batch["places"]):
            return indices[(batch["places"] // batch["tokens"].size(1)).numpy()]
        return indices if n_values == len(indices) else None

    def derive_examples(self, examples: Mapping[str, Array], split: Split) -> dict[str, Array]:
        """Each part's statistics (parts, 2) for derived metrics that are not a function of the loss alone."""
        return {}

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        """Metrics that are no means, or too slow for every validation. This rank takes `part` of the split."""
        return Scores()

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """What a trivial model scores on `split`, whose `batches` are given."""
        return {}

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        return []

    @property
    def n_inputs(self) -> tuple[int, ...]:
        """How many texts one input of `predict` may have. None at all if it cannot predict."""
        return ()

    def predict(self, model: Transformer, inputs: Sequence[Record]) -> list[Prediction]:
        raise NotImplementedError

    def attention_example(self, model: Transformer, text: str) -> Example:
        """The example on which to show what the model attends to in `text`."""
        raise InputError("This model's task has no way to show its attention.")

    def picture(self, text: str) -> Picture | None:
        """The image that `text` names, if the model reads images."""
        return None

    def unigram_nats(self, train: Split) -> Tensor:
        """Each token's loss (V) under the training split's frequencies."""
        return prior_nats(torch.from_numpy(train.store.token_counts(self.tokenizer.size)))


def prior_nats(counts: Tensor) -> Tensor:
    """The loss of each class under their frequencies, with one added to each count."""
    return -((counts + 1.0) / (counts + 1.0).sum()).log()


def perplexity(loss: float) -> float:
    return torch.tensor(loss, dtype=torch.float64).exp().item()  # Overflows to infinity, where math.exp raises.


@torch.no_grad()
def in_batches(model: Transformer, examples: Sequence[Example], answer: Callable[[Batch], Iterable[T]]) -> list[T]:
    """One answer for each example, in their order, from batches of like widths."""
    answers: dict[int, T] = {}
    for group in by_width(np.array([example.width for example in examples], np.int64), BATCH_TOKENS):
        batch = moved(collate([examples[index] for index in group]), model.device)
        answers.update(zip(group.tolist(), answer(batch), strict=True))
    return [answers[index] for index in range(len(examples))]
