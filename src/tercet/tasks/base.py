"""What every task offers. Training, evaluation and the commands know a task through this class alone."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from tercet.data.batching import Counts
from tercet.data.examples import Batch, Example, Examples
from tercet.data.prepare import Split
from tercet.data.records import Layout
from tercet.nn.architectures import MakePositions, Transformer
from tercet.nn.config import Architecture, ModelConfig
from tercet.text.tokenizer import Tokenizer

Sample = dict[str, str]
"""An "input", the model's "output" and, where there is one, the "reference"."""

N_SAMPLES = 8


class Loss(NamedTuple):
    objective: Tensor
    """What to descend: this batch's part of the step's mean."""
    nats: Tensor
    """The summed loss of its tokens, without smoothing or further terms, to report."""


@dataclass
class Scores:
    metrics: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Task(ABC):
    """A subclass's further fields are its `task.` settings."""

    layout: ClassVar[Layout]
    architectures: ClassVar[tuple[Architecture, ...]]

    tokenizer: Tokenizer
    length: int
    """The most tokens that a training example holds."""

    def build_model(self, arch: Architecture, config: ModelConfig, positions: MakePositions) -> Transformer:
        return Transformer(arch, config, positions, self.tokenizer.size)

    @abstractmethod
    def examples(self, split: Split) -> Examples: ...

    @abstractmethod
    def loss(self, model: Transformer, batch: Batch, whole: Counts) -> Loss:
        """`batch` is a part of a step's batch, and `whole` counts all of it."""

    @abstractmethod
    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        """A value for each token or example, by metric. A metric is their mean over the split. "loss" is required."""

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        """Metrics that follow from the means."""
        return {}

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        """Metrics of decoded text, which are too slow for every validation. This rank takes `part` of the split."""
        return Scores()

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """What a trivial model scores on `split`, whose `batches` are given."""
        return {}

    @abstractmethod
    def samples(self, model: Transformer, split: Split) -> list[Sample]: ...

    @abstractmethod
    def illustrate(self, model: Transformer, text: str) -> Example:
        """The example on which to show what the model attends to in `text`."""

    def unigram_nats(self, train: Split) -> Tensor:
        """Each token's loss (V) under the training split's frequencies, with one added to each count."""
        counts = torch.from_numpy(train.store.token_counts(self.tokenizer.size)) + 1.0
        return -(counts / counts.sum()).log()


def perplexity(loss: float) -> float:
    return torch.tensor(loss, dtype=torch.float64).exp().item()  # Overflows to infinity, where math.exp raises.
