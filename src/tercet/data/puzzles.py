"""The generated tasks of `task=probe`: sequences of numbered symbols, with exact answers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from tercet.data.corpora.generated import N_HELD_OUT
from tercet.data.examples import Epoch, Example, Examples, joined
from tercet.data.keys import hashed
from tercet.data.store import Ids
from tercet.errors import InputError

_PER_EPOCH = 2**14  # It only sets the default budget: no epoch repeats another.
_SIDES = ("val", "test", *["train"] * 6)
_FEWEST_DISTINCT = 16
_SHORTEST = 8  # That `data.length` may be.
_BLANK = 0


@dataclass(frozen=True)
class Puzzle(ABC):
    vocab_size: int

    @abstractmethod
    def pose(self, rng: Generator, length: int) -> Example:
        """An example of `length` tokens, as it is scored."""

    def teach(self, rng: Generator, length: int) -> Example:
        """An example to train on."""
        return self.pose(rng, length)

    def training_lengths(self, length: int) -> Ids:
        return np.array([length])

    def require(self, length: int) -> None:  # noqa: B027 (most lengths suit most puzzles)
        """Refuse a length at which it cannot be posed."""

    @property
    @abstractmethod
    def n_answers(self) -> int:
        """How many symbols an answer may be."""


@dataclass(frozen=True)
class Recall(Puzzle):
    """Multi-query associative recall (Arora et al., 2023): `3 7 1 5 0 1 0 3` asks for 5 at the 1, and for 7 at the 3.

    Pairs of a key and its value come first. Each key then recurs once, among blanks. Keys are from the lower half of
    the vocabulary, and values from the upper.
    """

    n_pairs: int

    def pose(self, rng: Generator, length: int) -> Example:
        half = self.vocab_size // 2
        keys = 1 + rng.choice(half - 1, self.n_pairs, replace=False)
        values = half + rng.choice(self.n_answers, self.n_pairs, replace=False)
        n_listed = 2 * self.n_pairs
        places = n_listed + rng.choice(length - n_listed, self.n_pairs, replace=False)
        tokens = np.full(length, _BLANK)
        tokens[:n_listed:2] = keys
        tokens[1:n_listed:2] = values
        tokens[places] = keys
        order = places.argsort()
        return Example(tokens, places[order], values[order])

    def require(self, length: int) -> None:
        if length < 3 * self.n_pairs or self.vocab_size < 2 * self.n_pairs + 2:
            raise InputError(
                f"data.n_pairs={self.n_pairs} needs a data.vocab_size of at least {2 * self.n_pairs + 2}, and at least "
                f"{3 * self.n_pairs} for data.length and data.eval_lengths."
            )

    @property
    def n_answers(self) -> int:
        return self.vocab_size - self.vocab_size // 2


@dataclass(frozen=True)
class Copying(Puzzle):
    """Repeat a string after a blank (Jelassi et al., 2024): `4 9 2 0 4 9` asks for 4, 9 and 2 from the blank on."""

    def pose(self, rng: Generator, length: int) -> Example:
        string = rng.integers(1, self.vocab_size, length // 2)
        return Example(joined(string, [_BLANK], string[:-1]), np.arange(len(string), length), string)

    def training_lengths(self, length: int) -> Ids:
        """At one length alone, a model would learn to look a fixed distance back."""
        return np.arange(_SHORTEST, length + 1, 2)

    def require(self, length: int) -> None:
        if length % 2:
            raise InputError("data=copy holds a string twice, so data.length and data.eval_lengths must be even.")

    @property
    def n_answers(self) -> int:
        return self.vocab_size - 1


@dataclass(frozen=True)
class Parity(Puzzle):
    """The sum of all symbols, modulo the size of the vocabulary: `1 0 1 1` asks for 1 at its end."""

    def pose(self, rng: Generator, length: int) -> Example:
        tokens = rng.integers(self.vocab_size, size=length)
        return Example(tokens, np.array([length - 1]), tokens.sum(keepdims=True) % self.vocab_size)

    def teach(self, rng: Generator, length: int) -> Example:
        """It asks after each token, and so teaches the shorter strings too, but for those that may be scored."""
        tokens = rng.integers(self.vocab_size, size=length)
        places = np.flatnonzero([n < _SHORTEST or split_of(tokens[:n]) == "train" for n in range(1, length + 1)])
        return Example(tokens, places, tokens.cumsum()[places] % self.vocab_size)

    @property
    def n_answers(self) -> int:
        return self.vocab_size


def puzzle_of(name: str, vocab_size: int, n_pairs: int | None) -> Puzzle:
    if name != "mqar":
        return Copying(vocab_size) if name == "copy" else Parity(vocab_size)
    if n_pairs is None:
        raise InputError("data=mqar needs data.n_pairs, the number of its keys.")
    return Recall(vocab_size, n_pairs)


def split_of(tokens: Ids) -> str:
    """An example's tokens decide, so that no seed or step can train on what another run is scored on."""
    return _SIDES[hashed(tokens.astype("<i8").tobytes()) % len(_SIDES)]


@lru_cache(maxsize=16)
def held_out(puzzle: Puzzle, split: str, length: int, seed: int) -> list[Example]:
    """`N_HELD_OUT` examples of that split. They repeat only if the puzzle has few."""
    rng = np.random.default_rng([seed, _SIDES.index(split), length])
    found = []
    for _ in range(4 * len(_SIDES) * N_HELD_OUT):
        example = puzzle.pose(rng, length)
        if split_of(example.tokens) == split:
            found.append(example)
        if len(found) == N_HELD_OUT:
            break
    if len(found) < N_HELD_OUT or len({example.tokens.tobytes() for example in found}) < _FEWEST_DISTINCT:
        raise InputError(
            f"With {puzzle.vocab_size} symbols and {length} tokens, there are too few examples to hold some out. "
            "Raise data.vocab_size or data.length."
        )
    return found


@dataclass
class FreshExamples(Examples[Example]):
    """Training examples, drawn anew in each epoch."""

    puzzle: Puzzle
    length: int

    def __len__(self) -> int:
        return _PER_EPOCH

    def sizes(self, indices: Ids) -> Ids:
        return self.puzzle.training_lengths(self.length).take(indices, mode="wrap")

    def draw(self, indices: Ids, epoch: Epoch) -> list[Example]:
        sized = zip(indices.tolist(), self.sizes(indices).tolist(), strict=True)
        return [self._unscored(np.random.default_rng([*epoch, index]), length) for index, length in sized]

    def _unscored(self, rng: Generator, length: int) -> Example:
        while True:
            example = self.puzzle.teach(rng, length)
            if split_of(example.tokens) == "train":
                return example
