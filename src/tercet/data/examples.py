"""The two kinds of example, and their batches."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from tercet.data.store import Ids

Batch = dict[str, Tensor]


class Example(Protocol):
    @property
    def n_tokens(self) -> int:
        """What it counts for in `data.batch_tokens` and in throughput."""

    @property
    def n_targets(self) -> int:
        """How many of its predictions carry a loss."""

    @classmethod
    def collate(cls, examples: Sequence[Self]) -> Batch: ...


@dataclass(frozen=True)
class Continuation:
    """Predict each token of `target` from those before it, and from `context` if there is one."""

    target: Ids  # Its first token is given, not predicted.
    context: Ids | None = None

    @property
    def n_tokens(self) -> int:
        return len(self.target) - 1

    @property
    def n_targets(self) -> int:
        return self.n_tokens

    @classmethod
    def collate(cls, examples: Sequence[Self]) -> Batch:
        tokens, real = pad([example.target[:-1] for example in examples])
        batch = {
            "tokens": tokens,  # (B, T)
            "places": real.flatten().nonzero().squeeze(1),  # (N)
            "targets": _flat([example.target[1:] for example in examples]),  # (N)
        }
        if contexts := [example.context for example in examples if example.context is not None]:
            batch["context"], batch["context_real"] = pad(contexts)  # (B, S)
        return batch


@dataclass(frozen=True)
class Cloze:
    """Predict the `answers` that belong at the `holes` of `tokens`, and a `label` for the whole."""

    tokens: Ids
    segments: Ids
    holes: Ids
    answers: Ids
    label: int

    @property
    def n_tokens(self) -> int:
        return len(self.tokens)

    @property
    def n_targets(self) -> int:
        return len(self.holes)

    @classmethod
    def collate(cls, examples: Sequence[Self]) -> Batch:
        tokens, real = pad([example.tokens for example in examples])
        return {
            "tokens": tokens,  # (B, T)
            "real": real,  # (B, T)
            "segments": pad([example.segments for example in examples])[0],  # (B, T)
            "places": _flat([row * tokens.size(1) + example.holes for row, example in enumerate(examples)]),  # (N)
            "targets": _flat([example.answers for example in examples]),  # (N)
            "labels": torch.tensor([example.label for example in examples]),  # (B)
        }


class Epoch(NamedTuple):
    """All the randomness that an example may use."""

    seed: int
    number: int


class Examples(ABC):
    """A split as a task reads it. Example i is a pure function of the epoch and i."""

    left_out_because = ""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sizes(self, indices: Ids) -> Ids:
        """About how many tokens each counts for, in any epoch. 0 leaves it out."""

    def widths(self, indices: Ids) -> Ids:
        """The length of each one's longest sequence."""
        return self.sizes(indices)

    def sort_keys(self, indices: Ids) -> tuple[Ids, ...]:
        """What to sort by, the last key first, so that a batch needs little padding."""
        return (self.sizes(indices),)

    @abstractmethod
    def draw(self, indices: Ids, epoch: Epoch) -> Sequence[Example]: ...


def pad(rows: Sequence[Ids | list[int]]) -> tuple[Tensor, Tensor]:
    """Return the rows filled up on the right (B, T), and where they are real. Nothing reads the filling."""
    lengths = np.array([len(row) for row in rows])
    real = np.arange(lengths.max()) < lengths[:, None]
    tokens = np.zeros(real.shape, np.int64)
    tokens[real] = np.concatenate(rows)
    return torch.from_numpy(tokens), torch.from_numpy(real)


def joined(*runs: Ids | list[int]) -> Ids:
    return np.concatenate(runs, dtype=np.int64, casting="unsafe")  # An empty list counts as floats.


def _flat(rows: Sequence[Ids]) -> Tensor:
    return torch.from_numpy(joined(*rows))
