"""Faults of a corpus that are cheaper to find before training than after: repeats, unknown words, misaligned pairs."""

from collections.abc import Iterator, Mapping
from itertools import islice, pairwise

import numpy as np

from tercet.data.alignment import mismatched_lengths
from tercet.data.dataset import Split
from tercet.data.layouts import LAYOUTS, Layout, Traits
from tercet.data.store import TokenStore
from tercet.files import cached_value
from tercet.text.tokenizer import Tokenizer

_COMPARED = 2**22  # Repeats are sought among this many examples, which keeps memory flat.
_SEARCHED_TEXTS = 2**16  # For unknown words.
_FEW = 0.01


def check_corpus(splits: Mapping[str, Split], layout: Layout, tokenizer: Tokenizer) -> list[str]:
    """One sentence for each finding. It is made once for each corpus and tokenizer."""
    if not LAYOUTS[layout].distinct:
        return []

    def find() -> list[str]:
        found = list(_repeats(splits["train"].store, LAYOUTS[layout], tokenizer.unknown))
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


def _repeats(store: TokenStore, traits: Traits, unknown: int) -> Iterator[str]:
    """Texts with an unknown word are not compared: their tokens may agree though they do not."""
    starts = store.text_starts
    if not traits.running:
        starts = starts[store.record_starts[: _COMPARED + 2]]
    examples = (store.tokens[start:stop] for start, stop in islice(pairwise(starts), _COMPARED))
    hashes = np.fromiter((hash(tokens.tobytes()) for tokens in examples if unknown not in tokens), np.int64)
    if repeats := len(hashes) - len(np.unique(hashes)):
        unit = traits.text_name if traits.running else traits.parts
        finding = f"{repeats:,} of {len(hashes):,} ({repeats / len(hashes):.1%}) training {unit} repeat an earlier one."
        rest = f"Those with an unknown word, and any after the first {_COMPARED:,}, were not compared."
        yield finding if len(hashes) == len(starts) - 1 else f"{finding} {rest}"
