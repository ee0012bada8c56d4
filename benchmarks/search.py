"""What a peer is given to make it as quick as it can be: a search of its settings, and the best way to compute."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

from tercet.config.schema import Config

# Each is tried once, from the best settings so far. With the start, they make a dozen trials.
MOVES = [
    ("lr", 2),
    ("lr", 1 / 2),
    ("batch_tokens", 2),
    ("batch_tokens", 1 / 2),
    ("width", 4 / 3),
    ("width", 2 / 3),
    ("layers", 3 / 2),
    ("layers", 1 / 2),
    ("batch_tokens", 3 / 4),
    ("lr", 1.4),
    ("lr", 1 / 1.4),
]


class Settings(NamedTuple):
    lr: float
    batch_tokens: int
    width: int
    layers: int

    @classmethod
    def like(cls, config: Config, lr: float) -> Self:
        return cls(lr, config.data.batch_tokens, config.model.d_model, config.model.n_layers)

    def scaled(self, name: str, factor: float) -> Self:
        value = getattr(self, name) * factor
        multiple = 8 if name == "width" else 1  # So that the heads divide it.
        return self._replace(**{name: value if name == "lr" else multiple * max(1, round(value / multiple))})

    def __str__(self) -> str:
        return f"width {self.width}, depth {self.layers}, {self.batch_tokens:,} tokens a step, rate {self.lr:.2g}"


class Way(NamedTuple):
    bf16: bool = False
    compiled: bool = False

    def __str__(self) -> str:
        return f"{'bf16' if self.bf16 else 'fp32'}, {'compiled' if self.compiled else 'not compiled'}"


class Trial(NamedTuple):
    settings: Settings
    seconds: float
    final: bool
    """A trial of the search is not compiled and decodes greedily. Either would take longer than its training."""


class Raced(NamedTuple):
    score: float
    seconds: float
    way: Way


def candidates(start: Settings, badness: Callable[[Settings], float]) -> Iterator[Settings]:
    """`badness` is asked only about those that have been yielded."""
    tried = [start]
    yield start
    for move in MOVES:
        if (candidate := min(tried, key=badness).scaled(*move)) not in tried:
            tried.append(candidate)
            yield candidate
