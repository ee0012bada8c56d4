"""BERT's examples: [CLS] A [SEP] B [SEP], with some tokens hidden. Half of the time, B is what follows A."""

import numpy as np
from numpy.random import Generator

from tercet.data.examples import Epoch, Examples, joined
from tercet.data.posing import Cloze
from tercet.data.store import Ids, TokenStore
from tercet.text.tokenizer import Tokenizer

IS_NEXT, NOT_NEXT = 0, 1  # As BERT numbers them.

_SPECIAL_TOKENS = 3
_SHORT_SHARE = 0.1  # Of the examples are cut to a random length, since later tasks have short inputs too.
_BLOCK_DOCUMENTS = 2**16


class SentencePairs(Examples[Cloze]):
    """One example for each chunk: those sentences of a document that begin within one example's length."""

    left_out_because = "are documents of one sentence, which has no next"

    def __init__(self, store: TokenStore, tokenizer: Tokenizer, length: int, mask_rate: float) -> None:
        self.store, self.tokenizer, self.mask_rate = store, tokenizer, mask_rate
        self.room = length - _SPECIAL_TOKENS
        self.ordinary_tokens = np.setdiff1d(np.arange(tokenizer.size), tokenizer.specials)
        blocks = (store.record_starts[at : at + _BLOCK_DOCUMENTS + 1] for at in range(0, len(store), _BLOCK_DOCUMENTS))
        # The first sentence of each chunk, and then the end.
        self.chunk_starts = joined(*map(self._find_chunks, blocks), store.record_starts[-1:])
        self.documents = np.searchsorted(store.record_starts, self.chunk_starts[:-1], side="right") - 1
        self.usable = np.flatnonzero(np.diff(store.record_starts)[self.documents] > 1)
        self._usable_documents = self.documents[self.usable]

    def __len__(self) -> int:
        return len(self.documents)

    @property
    def n_usable_documents(self) -> int:
        return len(np.unique(self._usable_documents))

    def sizes(self, indices: Ids) -> Ids:
        first, stop = (self.store.record_starts[self.documents[indices] + side] for side in (0, 1))
        remaining = self.store.text_starts[stop] - self.store.text_starts[self.chunk_starts[indices]]
        return (np.minimum(remaining, self.room) + _SPECIAL_TOKENS) * (stop - first > 1)

    def draw(self, indices: Ids, epoch: Epoch) -> list[Cloze]:
        return [self._example(index, np.random.default_rng([*epoch, index, 1])) for index in indices.tolist()]

    def _find_chunks(self, document_starts: Ids) -> Ids:
        sentences = np.arange(document_starts[0], document_starts[-1])
        firsts = np.repeat(document_starts[:-1], np.diff(document_starts))
        windows = (self.store.text_starts[sentences] - self.store.text_starts[firsts]) // self.room
        return sentences[(sentences == firsts) | (windows != np.roll(windows, 1))]

    def _example(self, chunk: int, rng: Generator) -> Cloze:
        room = int(rng.integers(2, self.room + 1)) if rng.random() < _SHORT_SHARE else self.room
        label = IS_NEXT if rng.random() < 0.5 else NOT_NEXT
        start, pivot = self._cut(chunk, rng)
        first = self.store.texts(start, pivot)
        # A false B is another chunk's true one, so that neither its length nor its place gives it away.
        if label == NOT_NEXT:
            chunk = self._chunk_elsewhere(chunk, rng)
            _, pivot = self._cut(chunk, rng)
        first, second = _truncate(first, self._sentences_from(pivot, chunk, room - len(first)), room, rng)

        tokens = joined([self.tokenizer.start], first, [self.tokenizer.end], second, [self.tokenizer.end])
        segments = (np.arange(len(tokens)) > len(first) + 1).astype(np.int64)
        words = joined(1 + np.arange(len(first)), len(first) + 2 + np.arange(len(second)))
        holes = np.sort(rng.permutation(words)[: max(1, round(self.mask_rate * len(words)))])
        answers = tokens[holes]
        fates = rng.random(len(holes))
        strangers = self.ordinary_tokens[rng.integers(len(self.ordinary_tokens), size=len(holes))]
        tokens[holes] = np.where(fates < 0.8, self.tokenizer.mask, np.where(fates < 0.9, strangers, answers))
        return Cloze(tokens, segments, holes, answers, label)

    def _cut(self, chunk: int, rng: Generator) -> tuple[int, int]:
        """The first sentence of A, and the one that truly follows A."""
        start, stop = self.chunk_starts[chunk : chunk + 2].tolist()
        if start + 1 == self._document_end(chunk):  # A document's last sentence can only be a B.
            return start - 1, start
        return start, int(rng.integers(start + 1, max(stop, start + 2)))

    def _sentences_from(self, start: int, chunk: int, wanted: int) -> Ids:
        """At least one sentence, and on until there are `wanted` tokens or the document ends."""
        starts = self.store.text_starts
        stop = int(np.searchsorted(starts, starts[start] + wanted))
        return self.store.texts(start, min(max(stop, start + 1), self._document_end(chunk)))

    def _chunk_elsewhere(self, chunk: int, rng: Generator) -> int:
        own, after = np.searchsorted(self._usable_documents, self.documents[chunk] + np.arange(2))
        place = rng.integers(len(self.usable) - (after - own))
        return int(self.usable[place if place < own else place + after - own])

    def _document_end(self, chunk: int) -> int:
        return int(self.store.record_starts[self.documents[chunk] + 1])


def _truncate(first: Ids, second: Ids, room: int, rng: Generator) -> tuple[Ids, Ids]:
    """Take tokens off the longer one, each from either end, until both fit."""
    keep_first = min(len(first), max(room - len(second), (room + 1) // 2))

    def trim(tokens: Ids, keep: int) -> Ids:
        start = rng.binomial(max(0, len(tokens) - keep), 0.5)
        return tokens[start : start + keep]

    return trim(first, keep_first), trim(second, room - keep_first)
