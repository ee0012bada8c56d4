"""Faults of a corpus that are cheaper to find before training than after: repeats, unknown words, misaligned pairs."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tercet.data.alignment import mismatched_lengths
from tercet.data.dataset import Split
from tercet.data.layouts import LAYOUTS, Layout
from tercet.data.store import TokenStore
from tercet.files import cached_value
from tercet.text.tokenizer import Tokenizer

Hashes = NDArray[np.uint64]

_BLOCK_TEXTS = 2**12
_ODD = np.uint64(0x9E3779B97F4A7C15)
_COMPARED_BLOCKS = 2**11  # Repeats are sought in the first 8 million texts, which keeps memory flat.
_SEARCHED_TEXTS = 2**16  # For unknown words.
_FEW = 0.01


def check_corpus(splits: Mapping[str, Split], layout: Layout) -> list[str]:
    """One sentence for each finding. It is made once for each corpus and tokenizer."""
    if not LAYOUTS[layout].distinct:
        return []

    def find() -> list[str]:
        found = list(_repeats(splits["train"], layout))
        if layout == "pairs":
            found += [finding for split in splits.values() for finding in mismatched_lengths(split.store, split.name)]
        return found

    return list(cached_value("surveys", [split.folder.name for split in splits.values()], find))


def unknown_words(split: Split, tokenizer: Tokenizer) -> list[str]:
    """A warning if more than a few texts lose something to the unknown token, as Korean does to an English BERT's."""
    if not tokenizer.size or tokenizer.lossless:
        return []
    starts = split.store.text_starts[: _SEARCHED_TEXTS + 1]
    places = np.flatnonzero(split.store.tokens[: starts[-1]] == tokenizer.unknown)
    share = len(np.unique(np.searchsorted(starts, places, side="right"))) / (len(starts) - 1)
    if share <= _FEW:
        return []
    return [
        f"{share:.0%} of the {split.name} texts have a word that the tokenizer can only read as unknown. "
        "Another tokenizer, or a model of their language, may suit them better."
    ]


def _repeats(train: Split, layout: Layout) -> Iterator[str]:
    traits = LAYOUTS[layout]
    if traits.streamed:
        hashes = np.concatenate(list(islice(_hashes(train.store), _COMPARED_BLOCKS)))
    else:
        hashes = np.array([hash(traits.texts_of(record)) for record in train.records()]).view(np.uint64)
    are_all = not traits.streamed or len(hashes) == len(train.store.text_starts) - 1
    if layout == "pairs":
        hashes = hashes[::2] * _ODD + hashes[1::2]
    if repeats := len(hashes) - len(np.unique(hashes)):
        unit = traits.text_name if traits.running else traits.parts
        finding = f"{repeats:,} of {len(hashes):,} ({repeats / len(hashes):.1%}) training {unit} repeat an earlier one."
        yield finding if are_all else f"{finding} Later ones were not compared."


def _hashes(store: TokenStore) -> Iterator[Hashes]:
    """Block by block, 64 bits for each text: the sum of its tokens, each scrambled together with its place."""
    for first in range(0, len(store.text_starts) - 1, _BLOCK_TEXTS):
        starts = store.text_starts[first : first + _BLOCK_TEXTS + 1]
        places = np.arange(starts[0], starts[-1]) - np.repeat(starts[:-1], np.diff(starts))
        mixed = ((places << 32) + store.tokens[starts[0] : starts[-1]] + 1).astype(np.uint64)
        for _ in range(2):
            mixed *= _ODD
            mixed ^= mixed >> np.uint64(32)
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed)])
        yield np.diff(sums[starts - starts[0]])
