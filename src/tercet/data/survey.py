"""Faults of a corpus that are cheaper to find before training than after: repeats, leaks and misaligned pairs."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tercet.data.prepare import Split, cached
from tercet.data.records import Layout
from tercet.data.store import TokenStore

Hashes = NDArray[np.uint64]

_VERSION = 1  # Raise it whenever the findings change, to outdate the cached ones.
_BLOCK_TEXTS = 2**12
_ODD = np.uint64(0x9E3779B97F4A7C15)
_WINDOW, _FURTHEST_SLIP = 100, 3


def survey(splits: Mapping[str, Split], layout: Layout) -> list[str]:
    """One sentence for each finding. It is made once for each corpus and tokenizer."""

    def write(folder: Path) -> None:
        found = list(_repeats({name: split.store for name, split in splits.items()}, layout))
        if layout == "pairs":
            found += [finding for split in splits.values() for finding in _misalignment(split)]
        folder.mkdir()
        (folder / "findings.json").write_text(json.dumps(found))

    key = [_VERSION, [split.folder.name for split in splits.values()]]
    return list(json.loads((cached("surveys", key, write) / "findings.json").read_text()))


def _repeats(stores: Mapping[str, TokenStore], layout: Layout) -> Iterator[str]:
    unit = {"pairs": "source sentences", "passages": "passages", "documents": "sentences"}[layout]
    stride = 2 if layout == "pairs" else 1
    texts = _hash_texts(stores["train"])
    whole = texts[::2] * _ODD + texts[1::2] if layout == "pairs" else texts
    ordered = np.sort(whole)
    if repeats := np.count_nonzero(ordered[1:] == ordered[:-1]):
        yield f"{_share(repeats, len(whole))} training {'pairs' if stride == 2 else unit} repeat an earlier one."
    trained = np.sort(texts[::stride])
    for name in [name for name in stores if name != "train"]:
        held_out = _hash_texts(stores[name])[::stride]
        nearest = trained[np.searchsorted(trained, held_out).clip(max=len(trained) - 1)]
        if leaked := np.count_nonzero(nearest == held_out):
            yield f"{_share(leaked, len(held_out))} {name} {unit} also occur in training. They are scored all the same."


def _hash_texts(store: TokenStore) -> Hashes:
    """64 bits for each text: the sum of its tokens, each scrambled together with its place."""
    hashes = np.zeros(len(store.text_starts) - 1, np.uint64)
    for first in range(0, len(hashes), _BLOCK_TEXTS):
        starts = store.text_starts[first : first + _BLOCK_TEXTS + 1]
        places = np.arange(starts[0], starts[-1]) - np.repeat(starts[:-1], np.diff(starts))
        mixed = ((places << 32) + store.tokens[starts[0] : starts[-1]] + 1).astype(np.uint64)
        for _ in range(2):
            mixed *= _ODD
            mixed ^= mixed >> np.uint64(32)
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed)])
        hashes[first : first + _BLOCK_TEXTS] = np.diff(sums[starts - starts[0]])
    return hashes


def _misalignment(split: Split) -> Iterator[str]:
    """A long sentence has a long translation. Where that fails, the lines may have slipped."""
    lengths = np.diff(split.store.text_starts).astype(np.float32)
    source, target = lengths[::2], lengths[1::2]
    usual = (target.sum() + 1) / (source.sum() + 1)
    longer, shorter = np.maximum(usual * source, target), np.minimum(usual * source, target)
    if lopsided := np.count_nonzero((longer > 3 * shorter + 10) & (shorter > 0)):
        yield f"{_share(lopsided, len(source))} {split.name} pairs have one side over three times as long as expected."

    n_windows = (len(source) - 2 * _FURTHEST_SLIP) // _WINDOW
    if n_windows < 1:
        return

    def windows(side: NDArray[np.float32], shift: int) -> NDArray[np.float32]:
        rows = side[_FURTHEST_SLIP + shift :][: n_windows * _WINDOW].reshape(n_windows, _WINDOW)
        return (rows - rows.mean(axis=1, keepdims=True)) / (rows.std(axis=1, keepdims=True) + 1e-6)

    shifts = range(-_FURTHEST_SLIP, _FURTHEST_SLIP + 1)
    sources = windows(source, 0)
    correlations = np.stack([(sources * windows(target, shift)).mean(axis=1) for shift in shifts])  # (shifts, windows)
    as_given = correlations[_FURTHEST_SLIP]
    if len(slipped := np.flatnonzero(correlations.max(axis=0) > np.maximum(as_given + 0.4, 0.6))):
        shift = shifts[int(correlations[:, slipped[0]].argmax())]
        yield (
            f"The {split.name} pairs look misaligned from near pair {max(1, slipped[0] * _WINDOW):,}: each source "
            f"matches the target {abs(shift)} {'below' if shift > 0 else 'above'} its own better in length."
        )
    elif as_given.mean() < 0.2 and min(source.std(), target.std()) > 1:
        yield f"The {split.name} sources and targets hardly agree in length. Check that they translate each other."


def _share(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({count / total:.1%})"
