"""The examples on which a model is checked for leaks: the longest that a run trains on, and that it scores."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from tercet.data.examples import Epoch, Example, Examples
from tercet.tasks.base import Task

Side = Literal["tokens", "context"]

_AT_A_TIME = 2**20  # Examples whose widths are held, which keeps memory flat.


@dataclass(frozen=True)
class Probe:
    example: Example
    trained_on: bool
    """Whether the run trains at this length, or only scores."""
    ragged: bool
    """Whether training's examples differ in length, so that a length says where a text ends."""
    padded: bool
    """Whether any batch of the run has padding."""

    @property
    def predicts_next_tokens(self) -> bool:
        tokens, places, targets = self.example.tokens, self.example.places, self.example.targets
        return 1 < len(places) == len(targets) and np.array_equal(tokens[places[:-1] + 1], targets[:-1])


class _Widths(NamedTuple):
    least: int
    most: int
    widest: Example


def choose_probes(
    task: Task, training: Examples[Example], scored: Iterable[Examples[Example]], max_length: int | None
) -> list[Probe]:
    """One for training, and one for each scored length that training's examples do not have."""
    trained = _widths(training)
    held_out = [_widths(examples) for examples in scored]
    ragged = trained.least < trained.most
    padded = any(widths.least < widths.most for widths in (trained, *held_out))
    further = {widths.most: widths for widths in held_out if not trained.least <= widths.most <= trained.most}
    probes = []
    for widths in (trained, *further.values()):
        example = widths.widest
        if task.arch != "encoder":  # The widest example need not have the longest target.
            example = _stretched(example, int(min(task.span(widths.most), max_length or math.inf)))
        probes.append(Probe(example, widths is trained, ragged, padded))
    return probes


def shortened(example: Example, side: Side, length: int) -> Example:
    """Without what that side has from `length` on."""
    if side == "context" or example.context is None:
        segments = None if example.segments is None else example.segments[:length]
        example = replace(example, segments=segments, label_place=min(example.label_place, length - 1))
    if side == "tokens" and len(example.places) == len(example.targets):
        kept = example.places < length
        example = replace(example, places=example.places[kept], targets=example.targets[kept])
    return replace(example, **{side: getattr(example, side)[:length]})


def scrambled(example: Example, side: Side, start: int, seed: int = 0) -> Example:
    """With every token or vector of that side changed, from `start` on."""
    values, rng = getattr(example, side).copy(), np.random.default_rng([seed, start])
    if np.issubdtype(values.dtype, np.integer):
        n_known = max(2, int(values.max()) + 1)
        values[start:] = (values[start:] + rng.integers(1, n_known, values[start:].shape)) % n_known
    else:
        values[start:] += rng.normal(size=values[start:].shape)
    return replace(example, **{side: values})


def redrawn(example: Example, seed: int) -> Example:
    """Another example of the same shape."""
    example = scrambled(example, "tokens", 0, seed)
    return example if example.context is None else scrambled(example, "context", 0, seed)


def _widths(examples: Examples[Example]) -> _Widths:
    extremes = []
    for start in range(0, len(examples), _AT_A_TIME):
        indices = np.arange(start, min(start + _AT_A_TIME, len(examples)))
        indices = indices[examples.sizes(indices) > 0]
        if len(indices):
            widths = examples.widths(indices)
            extremes += [(int(widths[at]), int(indices[at])) for at in (widths.argmin(), widths.argmax())]
    (least, _), (most, index) = min(extremes), max(extremes)
    return _Widths(least, most, examples.draw(np.array([index]), Epoch(0, 0))[0])


def _stretched(example: Example, length: int) -> Example:
    """With its tokens repeated, until there are at least so many."""
    order = np.arange(max(length, len(example.tokens))) % len(example.tokens)
    if example.segments is not None and example.context is None:
        example = replace(example, segments=example.segments[order])
    return replace(example, tokens=example.tokens[order])
