"""Whether the two sides of a parallel corpus are in line. A long sentence has a long translation."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tercet.data.doubt import doubt
from tercet.data.layouts import Reader, Record
from tercet.data.store import TokenStore

Lengths = NDArray[np.float64]

_BLOCK_PAIRS = 20_000
_COMPARED_PAIRS = 10**6
_WINDOW = 100
_SHIFTS = sorted(range(-10, 11), key=abs)


def in_line(read: Reader, origin: str) -> Iterator[Record]:
    """The same pairs, up to a block in which one side has slipped."""
    pairs = iter(read())
    n_before = 0
    while block := list(islice(pairs, _BLOCK_PAIRS)):
        if slip := _first_slip(block):
            start, shift = slip
            raise doubt(
                f"{origin} slips out of line near line {n_before + start + 1:,}. From there, each source matches the "
                f"target {abs(shift)} {'below' if shift > 0 else 'above'} its own in length. Mend the lines here:",
                ([str(n_before + at + 1), *block[at]] for at in range(max(0, start - 1), len(block))),
                {"data.check_alignment=false": "the pairs are right as they are"},
            )
        n_before += len(block)
        yield from block


def _first_slip(pairs: list[Record]) -> tuple[int, int] | None:
    """The index of the pair, and how far below its source each target then stands."""
    if len(pairs) < _WINDOW:
        return None
    source, target = np.log1p([[len(text) for text in side] for side in zip(*pairs, strict=True)])
    starts = [*range(0, len(pairs) - _WINDOW, _WINDOW // 2), len(pairs) - _WINDOW]

    def windows(side: Lengths) -> Lengths:
        rows = sliding_window_view(side, _WINDOW)[starts]
        return (rows - rows.mean(axis=1, keepdims=True)) / (rows.std(axis=1, keepdims=True) + 1e-6)

    sources = windows(source)
    correlations = np.stack([(sources * windows(np.roll(target, -shift))).mean(axis=1) for shift in _SHIFTS])
    for window in np.flatnonzero(correlations.max(axis=0) > np.maximum(correlations[0] + 0.4, 0.6)):
        shift = _SHIFTS[correlations[:, window].argmax()]
        end = starts[window] + _WINDOW
        # In a dialogue cut into pairs, each reply is the next source.
        if sum(pairs[at][0] == pairs[(at + shift) % len(pairs)][1] for at in range(starts[window], end)) < _WINDOW / 4:
            expected = source - source.mean() + target.mean()
            gains = np.square(expected - target) - np.square(expected - np.roll(target, -shift))
            return int(np.argmin(np.cumsum([0, *gains[:end]]))), shift
    return None


def mismatched_lengths(store: TokenStore, split: str) -> Iterator[str]:
    """Signs of pairs that are no translations, though nothing shows that they are out of line."""
    lengths = np.diff(store.text_starts[: 2 * _COMPARED_PAIRS + 1]).astype(np.float64)
    source, target = lengths[::2], lengths[1::2]
    expected = source * (target.sum() + 1) / (source.sum() + 1)
    longer, shorter = np.maximum(expected, target), np.minimum(expected, target)
    if lopsided := int(np.count_nonzero((longer > 3 * shorter + 10) & (shorter > 0))):
        share = f"{lopsided:,} of {len(source):,} ({lopsided / len(source):.1%})"
        yield f"{share} {split} pairs have one side over three times as long as expected."
    if len(source) >= _WINDOW and min(source.std(), target.std()) > 1 and np.corrcoef(source, target)[0, 1] < 0.2:
        yield f"The {split} sources and targets hardly agree in length. Check that they translate each other."
