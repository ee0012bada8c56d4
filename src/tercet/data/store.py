"""The token store: a split's records, tokenised once and memory-mapped."""

import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet.data.layouts import Record
from tercet.text.tokenizer import Tokenizer, composed

Ids = NDArray[np.int64]
Array = NDArray[Any]
"""Tokens (T) as integers, or vectors (T, width) as floats."""

_BLOCK_CHARACTERS = 2**20
_BLOCK_TOKENS = 2**22


class TokenStore:
    """Records are runs of texts, and texts are runs of tokens."""

    def __init__(self, folder: Path) -> None:
        about = json.loads((folder / "about.json").read_text())
        self.n_bytes: int = about["bytes"]
        self.tokens = mapped(folder / "tokens.bin", about["dtype"])
        self.text_starts = mapped(folder / "texts.bin", "int64")  # Into `tokens`, and then its end.
        self.record_starts = mapped(folder / "records.bin", "int64")  # Into the texts, and then their end.

    def __len__(self) -> int:
        return len(self.record_starts) - 1

    def texts(self, first: int, stop: int | None = None) -> Ids:
        """The tokens of one text, or of all from `first` up to `stop`."""
        return self.tokens[self.text_starts[first] : self.text_starts[stop or first + 1]].astype(np.int64)

    def framed(self, texts: Ids, lead: list[int], end: int) -> list[Ids]:
        """Each text's tokens between `lead` and `end`. One copy for all is much quicker than one for each."""
        lengths = self.lengths(texts)
        columns = np.arange(lengths.max(initial=0))
        real = columns < lengths[:, None]  # (B, T)
        rows = np.full((len(texts), len(lead) + len(columns) + 1), end, np.int64)
        rows[:, : len(lead)] = lead
        rows[:, len(lead) : -1][real] = self.tokens[(self.text_starts[texts, None] + columns)[real]]
        return [row[:size] for row, size in zip(rows, (len(lead) + lengths + 1).tolist(), strict=True)]

    def lengths(self, texts: Ids) -> Ids:
        return self.text_starts[texts + 1] - self.text_starts[texts]

    def token_counts(self, vocab_size: int) -> Ids:
        counts = np.zeros(vocab_size, np.int64)
        for start in range(0, len(self.tokens), _BLOCK_TOKENS):
            counts += np.bincount(self.tokens[start : start + _BLOCK_TOKENS], minlength=vocab_size)
        return counts


def write_store(folder: Path, records: Iterable[Record], tokenizer: Tokenizer, paired: bool = False) -> None:
    """Streams in blocks, each of which the tokenizer spreads over the cores. `paired` records are translations."""
    folder.mkdir()
    dtype = "uint16" if tokenizer.size <= 2**16 else "int32"
    n_tokens = n_texts = n_bytes = 0
    with (
        (folder / "tokens.bin").open("wb") as tokens,
        (folder / "texts.bin").open("wb") as text_starts,
        (folder / "records.bin").open("wb") as record_starts,
    ):
        text_starts.write(np.int64(0).tobytes())
        record_starts.write(np.int64(0).tobytes())
        for block in _blocks(records):
            texts = list(chain.from_iterable(block))
            if paired:
                sides = tokenizer.encode(texts[::2]), tokenizer.encode_targets(texts[1::2])
                encoded = list(chain.from_iterable(zip(*sides, strict=True)))
            else:
                encoded = tokenizer.encode(texts)
            text_ends = n_tokens + np.cumsum(list(map(len, encoded)), dtype=np.int64)
            tokens.write(np.fromiter(chain.from_iterable(encoded), dtype).tobytes())
            text_starts.write(text_ends.tobytes())
            record_starts.write((n_texts + np.cumsum(list(map(len, block)), dtype=np.int64)).tobytes())
            n_tokens, n_texts = int(text_ends[-1]), n_texts + len(texts)
            n_bytes += sum(len(composed(text).encode()) for text in texts)
    (folder / "about.json").write_text(json.dumps({"dtype": dtype, "bytes": n_bytes}))


def _blocks(records: Iterable[Record]) -> Iterable[list[Record]]:
    block: list[Record] = []
    characters = 0
    for record in records:
        block.append(record)
        characters += sum(map(len, record))
        if characters >= _BLOCK_CHARACTERS:
            yield block
            block, characters = [], 0
    if block:
        yield block


def mapped(path: Path, dtype: str, size: int | None = None) -> Array:
    """As a plain array, which indexes several times faster than a memmap. A file short of `size` is refused."""
    if not (size or path.stat().st_size):  # An empty file cannot be mapped.
        return np.zeros(0, dtype)
    return np.asarray(np.memmap(path, dtype, "r", shape=size))
