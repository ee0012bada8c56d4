"""Faults of a corpus that are cheaper to find before training than after: repeats, leaks, misaligned pairs."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from tercet.data.alignment import misalignment
from tercet.data.dataset import Split
from tercet.data.layouts import LAYOUTS, Layout
from tercet.data.store import TokenStore
from tercet.files import cached_value
from tercet.text.tokenizer import Tokenizer

Hashes = NDArray[np.uint64]

_BLOCK_TEXTS = 2**12
_ODD = np.uint64(0x9E3779B97F4A7C15)
_COMPARED_BLOCKS = 2**11  # Repeats are sought in the first 8 million texts, which keeps memory flat.
_SEARCHED_TEXTS, _FEW = 2**16, 0.01  # For unknown words.


def check_corpus(splits: Mapping[str, Split], layout: Layout) -> list[str]:
    """One sentence for each finding. It is made once for each corpus and tokenizer."""
    if not LAYOUTS[layout].distinct:
        return []

    def find() -> list[str]:
        found = list(_repeats(splits, layout))
        if layout == "pairs":
            found += [finding for split in splits.values() for finding in misalignment(split)]
        return found

    return list(cached_value("surveys", [split.folder.name for split in splits.values()], find))


def unknown_words(split: Split, tokenizer: Tokenizer) -> list[str]:
    """A warning if more than a few texts lose something to the unknown token, as Korean does to an English BERT's."""
    if not tokenizer.size or tokenizer.lossless:
        return []
    starts = split.store.text_starts[: _SEARCHED_TEXTS + 1]
    places = np.flatnonzero(split.store.tokens[: starts[-1]] == tokenizer.unknown)
    share = len(np.unique(np.searchsorted(starts, places, side="right"))) / (len(starts) - 1)
    finding = f"{share:.0%} of the {split.name} texts have a word that the tokenizer can only read as unknown."
    return [f"{finding} Another tokenizer, or a model of their language, may suit them better."] * bool(share > _FEW)


def _repeats(splits: Mapping[str, Split], layout: Layout) -> Iterator[str]:
    traits = LAYOUTS[layout]
    unit = "source sentences" if layout == "pairs" else traits.text_name if traits.streamed else traits.parts
    stride = 2 if layout == "pairs" else 1

    def hashes(split: Split) -> Iterator[Hashes]:
        if traits.streamed:
            return _hashes(split.store)
        inputs = [hash(traits.texts_of(record)) for record in split.records()]
        return iter([np.array(inputs).view(np.uint64)])

    held_out = {name: np.concatenate([*hashes(split)])[::stride] for name, split in splits.items() if name != "train"}
    wanted = np.unique(np.concatenate([*held_out.values()]))
    trained_on, compared = np.zeros(len(wanted), bool), []
    for number, texts in enumerate(hashes(splits["train"])):
        nearest = np.searchsorted(wanted, texts[::stride]).clip(max=len(wanted) - 1)
        trained_on[nearest[wanted[nearest] == texts[::stride]]] = True
        if number < _COMPARED_BLOCKS:
            compared.append(texts[::2] * _ODD + texts[1::2] if layout == "pairs" else texts)
    ordered = np.sort(np.concatenate(compared))
    if repeats := int(np.count_nonzero(ordered[1:] == ordered[:-1])):
        scope = " Later ones were not compared." * (number >= _COMPARED_BLOCKS)
        examples = "pairs" if layout == "pairs" else unit
        yield f"{_share(repeats, len(ordered))} training {examples} repeat an earlier one.{scope}"
    for name, texts in held_out.items():
        if leaked := int(np.count_nonzero(np.isin(texts, wanted[trained_on]))):
            yield f"{_share(leaked, len(texts))} {name} {unit} also occur in training. They are scored all the same."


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


def _share(count: int, total: int) -> str:
    return f"{count:,} of {total:,}" + f" ({count / total:.1%})" * (count >= total / 1000)
