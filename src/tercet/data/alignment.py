"""Whether the two sides of a parallel corpus are in line."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tercet.data.dataset import Split

_BLOCK_PAIRS, _WINDOW, _SHIFTS = 100_000, 100, range(-3, 4)


def misalignment(split: Split) -> Iterator[str]:
    """A long sentence has a long translation. Where that fails, the lines may have slipped."""
    lopsided, parts, varied = 0, [], False
    for first in range(0, 2 * len(split.store), 2 * _BLOCK_PAIRS):
        lengths = np.diff(split.store.text_starts[first : first + 2 * _BLOCK_PAIRS + 1]).astype(np.float32)
        source, target = lengths[::2], lengths[1::2]
        expected = source * (target.sum() + 1) / (source.sum() + 1)
        longer, shorter = np.maximum(expected, target), np.minimum(expected, target)
        lopsided += int(np.count_nonzero((longer > 3 * shorter + 10) & (shorter > 0)))
        parts.append(_correlations(source, target))
        varied = varied or bool(min(source.std(), target.std()) > 1)
    if lopsided:
        share = f"{lopsided:,} of {len(split.store):,} ({lopsided / len(split.store):.1%})"
        yield f"{share} {split.name} pairs have one side over three times as long as expected."

    correlations = np.concatenate(parts, axis=1)
    as_given = correlations[_SHIFTS.index(0)]
    if len(slipped := np.flatnonzero(correlations.max(axis=0) > np.maximum(as_given + 0.4, 0.6))):
        shift = _SHIFTS[int(correlations[:, slipped[0]].argmax())]
        yield (
            f"The {split.name} pairs look misaligned from near pair {max(1, slipped[0] * _WINDOW):,}: each source "
            f"matches the target {abs(shift)} {'below' if shift > 0 else 'above'} its own better in length."
        )
    elif len(as_given) and varied and as_given.mean() < 0.2:
        yield f"The {split.name} sources and targets hardly agree in length. Check that they translate each other."


def _correlations(source: NDArray[np.float32], target: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of the two sides' lengths, for each shift of the targets and each window of pairs."""

    def standardised(side: NDArray[np.float32]) -> NDArray[np.float32]:
        rows = side[: len(side) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
        return (rows - rows.mean(axis=1, keepdims=True)) / (rows.std(axis=1, keepdims=True) + 1e-6)

    sources = standardised(source)
    return np.stack([(sources * standardised(np.roll(target, -shift))).mean(axis=1) for shift in _SHIFTS])
