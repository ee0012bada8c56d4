"""Translation: read a source sentence, and write its target."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from torch import Tensor

from tercet.console import notice
from tercet.data.batching import by_width
from tercet.data.examples import Batch, Epoch, Examples, Exercise, joined
from tercet.data.posing import Continuation, Posed, pose
from tercet.data.prepare import Split
from tercet.data.records import sentences
from tercet.data.store import Ids, TokenStore
from tercet.nn.architectures import Transformer
from tercet.tasks import mask_predict
from tercet.tasks.base import Scores
from tercet.tasks.framing import Framing
from tercet.tasks.overlap import score_overlap
from tercet.tasks.tokens import label_measures
from tercet.tasks.writing import SEARCH_TOKENS, Writing
from tercet.text.tokenizer import Tokenizer

_EXTRA_TOKENS = 50  # How much longer than its source a translation may grow (Vaswani et al.).
_LONGEST_SOURCE = 1024  # A longer text is translated in parts.


@dataclass(frozen=True)
class Translation(Writing):
    layout = "pairs"
    architectures = ("enc_dec", "decoder", "encoder")

    @property
    def n_segments(self) -> int:
        return 2 if self.arch == "encoder" else 0

    @property
    def n_labels(self) -> int:
        return mask_predict.N_LENGTHS if self.arch == "encoder" else 0

    @property
    def loss_name(self) -> str:
        return "cloze_loss" if self.arch == "encoder" else "loss"

    @property
    def framing(self) -> Framing:
        return Framing(self.tokenizer, self.length, closed=True)

    def span(self, width: int) -> int:
        return width if self.arch == "enc_dec" else 2 * width + (self.arch == "encoder")

    def examples(self, split: Split) -> Examples[Exercise]:
        training = split.name == "train"
        pairs = Pairs(split.store, self.tokenizer, self.length if training else None)
        if self.arch == "encoder":
            return mask_predict.WithLengths(pairs, self.tokenizer, training)
        return Posed(pairs, self.arch, self.tokenizer)

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        if self.arch != "encoder":
            return super().measure(model, batch)
        scored, logits = self.score(model, batch)
        return {"loss": scored.nats, "cloze_accuracy": scored.correct} | label_measures("length", logits, batch)

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        return {} if self.arch == "encoder" else super().derive(means, split)

    def compare(self, outputs: Sequence[str], references: Sequence[str]) -> Scores:
        return score_overlap(outputs, references)

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The source, copied as it is."""
        return self.compare(*zip(*split.records(), strict=True)).metrics

    def illustrate(self, model: Transformer, text: str) -> Exercise:
        source = self.tokenizer.encode([text.strip()])[0]
        pair = _pair(source, self._search(model, [source])[0], self.tokenizer)
        if self.arch == "encoder":
            return mask_predict.draft(pair.target[1:-1], joined(source, [self.tokenizer.end]), self.tokenizer)
        return pose(pair, self.arch, self.tokenizer, seed=[])

    def write(self, model: Transformer, sources: Sequence[str]) -> list[str]:
        """One line for each text. A blank text gives an empty line."""
        whole = self.tokenizer.encode([text.strip() for text in sources])
        table = (model.max_length or 2**31) // (1 if self.arch == "enc_dec" else 2)  # One stack holds both sides.
        room = min(table, _LONGEST_SOURCE) - 1
        parts = [
            [tokens] if len(tokens) <= room else self._parts(text, room)
            for text, tokens in zip(sources, whole, strict=True)
        ]
        if n_split := sum(len(tokens) > room for tokens in whole):
            notice(f"Texts of over {room:,} tokens, translated sentence by sentence: {n_split:,}.")
        if n_long := sum(self.length <= len(tokens) <= room for tokens in whole):
            notice(f"Texts longer than the {self.length:,} tokens of training, which may come out badly: {n_long:,}.")
        outputs = iter(self._translate_all(model, [part for own in parts for part in own]))
        return [re.sub(r"[\r\n]+", " ", " ".join(islice(outputs, len(own)))).strip() for own in parts]

    def _parts(self, text: str, room: int) -> list[list[int]]:
        """Its sentences, and of one that is still too long, stretches of the length of training."""
        size = min(room, self.length - 1)
        encoded = self.tokenizer.encode(sentences([text]))
        return [tokens[start : start + size] for tokens in encoded for start in range(0, len(tokens), size)]

    def _translate_all(self, model: Transformer, sources: Sequence[list[int]]) -> list[str]:
        outputs = [""] * len(sources)
        for rows in self._groups(np.array([len(source) for source in sources], np.int64)):
            for row, tokens in zip(rows, self._search(model, [sources[row] for row in rows]), strict=True):
                outputs[row] = self.tokenizer.decode(tokens)
        return outputs

    def _groups(self, lengths: Ids) -> Iterator[list[int]]:
        """The rows to search together. A decoder's cache has no place for padding."""
        pools = [lengths == length for length in np.unique(lengths)] if self.arch == "decoder" else [lengths >= 0]
        for pool in pools:
            rows = np.flatnonzero(pool & (lengths > 0))
            yield from (rows[group].tolist() for group in by_width(lengths[rows] + 1, SEARCH_TOKENS // self.beam))

    def _search(self, model: Transformer, sources: Sequence[list[int]]) -> list[list[int]]:
        contexts = [joined(source, [self.tokenizer.end]) for source in sources]
        if self.arch == "encoder":
            return mask_predict.translate(model, contexts, self.tokenizer, self.beam)
        return self.search(model, contexts, [len(context) + _EXTRA_TOKENS for context in contexts])


class Pairs(Examples[Continuation]):
    """With a `limit`, as in training, it leaves out what cannot teach. Held-out pairs all count."""

    def __init__(self, store: TokenStore, tokenizer: Tokenizer, limit: int | None) -> None:
        self.store, self.tokenizer, self.limit = store, tokenizer, limit
        self.left_out_because = f"have an empty side, or one of over data.length={limit} tokens"

    def __len__(self) -> int:
        return len(self.store)

    def sizes(self, indices: Ids) -> Ids:
        source, target = self._lengths(indices)
        if self.limit is None:
            return target
        return target * ((np.minimum(source, target) > 1) & (np.maximum(source, target) <= self.limit))

    def widths(self, indices: Ids) -> Ids:
        return np.maximum(*self._lengths(indices))

    def sort_keys(self, indices: Ids) -> tuple[Ids, ...]:
        return self._lengths(indices)

    def draw(self, indices: Ids, epoch: Epoch) -> list[Continuation]:
        texts = self.store.texts
        return [_pair(texts(2 * index), texts(2 * index + 1), self.tokenizer) for index in indices.tolist()]

    def _lengths(self, indices: Ids) -> tuple[Ids, Ids]:
        return self.store.lengths(2 * indices) + 1, self.store.lengths(2 * indices + 1) + 1  # With the end token.


def _pair(source: Ids | list[int], target: Ids | list[int], tokenizer: Tokenizer) -> Continuation:
    return Continuation(joined([tokenizer.start], target, [tokenizer.end]), joined(source, [tokenizer.end]))
