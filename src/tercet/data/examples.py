"""An example as a model reads it, a split as a sequence of examples, and a batch of them as tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from tercet.data.store import Array, Ids

Batch = dict[str, Tensor]

T = TypeVar("T", covariant=True)

NO_LABEL = -100  # Cross-entropy passes over it.


def nothing() -> Ids:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Example:
    """Read `tokens`, and predict `targets` from the states at their `places`. Every task comes down to this."""

    tokens: Array
    places: Ids = field(default_factory=nothing)
    targets: Array = field(default_factory=nothing)
    context: Array | None = None
    """What the encoder of an encoder-decoder reads."""
    segments: Ids | None = None
    """Of the context if there is one, and otherwise of the tokens. So is `label_place`."""
    label: int | None = None
    """A further target, for the whole."""
    label_place: int = 0
    counted: int | None = None

    @property
    def n_tokens(self) -> int:
        """What it counts for in `data.batch_tokens` and in throughput: `counted`, or else its tokens."""
        return len(self.tokens) if self.counted is None else self.counted

    @property
    def width(self) -> int:
        return max(len(self.tokens), 0 if self.context is None else len(self.context))


def collate(examples: Sequence[Example]) -> Batch:
    """A place counts through the flattened batch."""
    tokens, real = pad([one.tokens for one in examples])
    row_starts = np.repeat(np.arange(len(examples)) * tokens.size(1), [len(one.places) for one in examples])
    batch = {
        "tokens": tokens,  # (B, T, ...)
        "real": real,  # (B, T)
        "places": torch.from_numpy(row_starts + np.concatenate([one.places for one in examples])),  # (N)
        "targets": torch.from_numpy(np.concatenate([one.targets for one in examples])),  # (N, ...)
    }
    if contexts := [one.context for one in examples if one.context is not None]:
        batch["context"], batch["context_real"] = pad(contexts)  # (B, S, ...)
    if batch.get("context_real", real).all():  # Noted here, since on a GPU the host would have to wait to find out.
        batch["unpadded"] = torch.empty(0)
    if segments := [one.segments for one in examples if one.segments is not None]:
        batch["segments"] = pad(segments)[0]
    if labels := [one.label for one in examples if one.label is not None]:
        width = batch.get("context", tokens).size(1)
        batch["labels"] = torch.tensor(labels)  # (B)
        batch["label_places"] = torch.tensor([row * width + one.label_place for row, one in enumerate(examples)])
    return batch


class Epoch(NamedTuple):
    """All the randomness that an example may use."""

    seed: int
    number: int


class Examples(ABC, Generic[T]):
    """A split as a task reads it. Example i is a pure function of the epoch and i."""

    left_out_because = ""
    notes: Sequence[str] = ()
    """What else the user should hear of, such as texts that were cut short."""
    exact_sizes = False
    """Whether each counts for exactly its size and has as many targets, so that a batch can be counted undrawn."""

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
    def draw(self, indices: Ids, epoch: Epoch) -> Sequence[T]: ...

    def draw_part(self, indices: Ids, epoch: Epoch, part: slice) -> Sequence[T]:
        """`draw(indices, epoch)[part]`, without the work for the rest."""
        return self.draw(indices[part], epoch)


@dataclass
class ExampleList(Examples[Example]):
    """Examples that are the same in every epoch."""

    get: Callable[[int], Example]
    all_sizes: Ids
    notes: Sequence[str] = ()
    left_out_because: str = ""
    all_widths: Ids | None = None

    @classmethod
    def of(cls, examples: Sequence[Example], notes: Sequence[str] = ()) -> Self:
        return cls(examples.__getitem__, np.array([one.n_tokens for one in examples], np.int64), notes)

    def __len__(self) -> int:
        return len(self.all_sizes)

    def sizes(self, indices: Ids) -> Ids:
        return self.all_sizes[indices]

    def widths(self, indices: Ids) -> Ids:
        return (self.all_sizes if self.all_widths is None else self.all_widths)[indices]

    def draw(self, indices: Ids, epoch: Epoch) -> list[Example]:
        return list(map(self.get, indices.tolist()))


def pad(rows: Sequence[Array | list[int]]) -> tuple[Tensor, Tensor]:
    """Return the rows filled up on the right (B, T, ...), and where they are real. Nothing reads the filling."""
    lengths, values = np.array([len(row) for row in rows]), np.concatenate(rows)
    real = np.arange(lengths.max()) < lengths[:, None]
    padded = np.zeros(real.shape + values.shape[1:], np.float32 if values.ndim > 1 else np.int64)
    padded[real] = values
    return torch.from_numpy(padded), torch.from_numpy(real)


def joined(*runs: Ids | list[int]) -> Ids:
    return np.concatenate(runs, dtype=np.int64, casting="unsafe")  # An empty list counts as floats.
