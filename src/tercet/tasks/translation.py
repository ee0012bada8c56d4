"""Translation: read a source sentence, and generate its target.

An encoder alone does so by mask-predict (Ghazvininejad et al., 2019): it guesses the length, then fills in masks.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from tercet.data.batching import by_width, moved
from tercet.data.dataset import Split
from tercet.data.examples import NO_LABEL, Batch, Epoch, Example, Examples, collate, joined
from tercet.data.readers.text import sentences
from tercet.data.store import Ids, TokenStore
from tercet.data.tally import report_count
from tercet.data.template import Template
from tercet.decoding.refinement import mask_predict
from tercet.metrics import score_overlap
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Scores
from tercet.tasks.objectives import Continuation, ObjectiveExamples, label_measures, to_example
from tercet.tasks.seq2seq import SEARCH_TOKENS, Output, Seq2Seq, Written
from tercet.text.tokenizer import Tokenizer

_EXTRA_TOKENS = 50  # How much longer than its source a translation may grow (Vaswani et al.).
_LONGEST_SOURCE = 1024  # A longer text is translated in parts.
_REACH = 64  # The length head scores how much longer than the source the target is, up to this far either way.
_N_LENGTHS = 2 * _REACH + 1
_LENGTH_EVERY = 6  # In training. It also sets the weight of the length's loss.


@dataclass(frozen=True)
class Translation(Seq2Seq):
    layout = "pairs"
    architectures = ("enc_dec", "decoder", "encoder")

    @property
    def n_segments(self) -> int:
        return 2 if self.arch == "encoder" else 0

    @property
    def n_labels(self) -> int:
        return _N_LENGTHS if self.arch == "encoder" else 0

    @property
    def loss_name(self) -> str:
        return "cloze_loss" if self.arch == "encoder" else "loss"

    @property
    def template(self) -> Template:
        return Template(self.tokenizer, self.length, self.tokenizer.conventions.opens, closed=True)

    def span(self, width: int) -> int:
        return width if self.arch == "enc_dec" else 2 * width + (self.arch == "encoder")

    def examples(self, split: Split) -> Examples[Example]:
        training = split.name == "train"
        pairs = Pairs(split.store, self.tokenizer, self.length if training else None)
        if self.arch == "encoder":
            return WithLengths(pairs, self.tokenizer, training)
        return ObjectiveExamples(pairs, self.arch, self.tokenizer)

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

    def attention_example(self, model: Transformer, text: str) -> Example:
        source = self.tokenizer.encode([text.strip()])[0]
        pair = sentence_pair(source, self._search(model, [source])[0].tokens, self.tokenizer)
        if self.arch == "encoder":
            return _draft(pair.target[1:-1], joined(source, [self.tokenizer.end]), self.tokenizer)
        return to_example(pair, self.arch, self.tokenizer, seed=[])

    def write(self, model: Transformer, sources: Sequence[str]) -> list[Written]:
        """One line for each text. A blank text gives an empty line."""
        whole = self.tokenizer.encode([text.strip() for text in sources])
        table = (model.max_length or 2**31) // (1 if self.arch == "enc_dec" else 2)  # One stack holds both sides.
        room = min(table, _LONGEST_SOURCE) - len(_context([], self.tokenizer))
        n_split = sum(len(tokens) > room for tokens in whole)
        report_count(n_split, len(whole), f"texts have over {room:,} tokens, and are translated sentence by sentence.")
        n_long = sum(self.length <= len(tokens) <= room for tokens in whole)
        report_count(
            n_long, len(whole), f"texts are longer than the {self.length:,} tokens of training, and may come out badly."
        )

        parts_of_texts = [
            [tokens] if len(tokens) <= room else self._parts(text, room)
            for text, tokens in zip(sources, whole, strict=True)
        ]
        outputs = iter(self._translate_all(model, list(chain.from_iterable(parts_of_texts))))
        return [self._as_line(list(islice(outputs, len(parts)))) for parts in parts_of_texts]

    def _as_line(self, outputs: Sequence[Output]) -> Written:
        text = " ".join(self.tokenizer.decode(output.tokens) for output in outputs)
        return Written(re.sub(r"[\r\n]+", " ", text).strip(), any(output.cut for output in outputs))

    def _parts(self, text: str, room: int) -> list[list[int]]:
        """Its sentences, and of one that is still too long, stretches of the length of training."""
        size = min(room, self.length - 1)
        encoded = self.tokenizer.encode(sentences([text]))
        return [tokens[start : start + size] for tokens in encoded for start in range(0, len(tokens), size)]

    def _translate_all(self, model: Transformer, sources: Sequence[list[int]]) -> list[Output]:
        outputs = [Output([], False)] * len(sources)
        for rows in self._groups(np.array([len(source) for source in sources], np.int64)):
            for row, output in zip(rows, self._search(model, [sources[row] for row in rows]), strict=True):
                outputs[row] = output
        return outputs

    def _groups(self, lengths: Ids) -> Iterator[list[int]]:
        """The rows to search together. A decoder's cache has no place for padding."""
        pools = [lengths == length for length in np.unique(lengths)] if self.arch == "decoder" else [lengths >= 0]
        for pool in pools:
            rows = np.flatnonzero(pool & (lengths > 0))
            yield from (rows[group].tolist() for group in by_width(lengths[rows] + 1, SEARCH_TOKENS // self.beam))

    def _search(self, model: Transformer, sources: Sequence[list[int]]) -> list[Output]:
        contexts = [_context(source, self.tokenizer) for source in sources]
        if self.arch == "encoder":
            return _mask_predict(model, contexts, self.tokenizer, self.beam, self.max_output)
        return self.search(model, contexts, [len(context) + _EXTRA_TOKENS for context in contexts])


class Pairs(Examples[Continuation]):
    """With a `limit`, as in training, it leaves out what cannot teach. Held-out pairs all count."""

    def __init__(self, store: TokenStore, tokenizer: Tokenizer, limit: int | None) -> None:
        self.store, self.tokenizer, self.limit = store, tokenizer, limit
        self._marks = len(_context([], tokenizer)), len(tokenizer.lead)  # The special tokens that each stack reads.
        self.left_out_because = f"have an empty side, or one of over data.length={limit} tokens"

    def __len__(self) -> int:
        return len(self.store)

    def sizes(self, indices: Ids) -> Ids:
        source, target = self._lengths(indices)
        if self.limit is None:
            return target
        filled = (source > self._marks[0]) & (target > self._marks[1])
        return target * (filled & (np.maximum(source, target) <= self.limit))

    def widths(self, indices: Ids) -> Ids:
        return np.maximum(*self._lengths(indices))

    def sort_keys(self, indices: Ids) -> tuple[Ids, ...]:
        return self._lengths(indices)

    def draw(self, indices: Ids, epoch: Epoch) -> list[Continuation]:
        texts = self.store.texts
        return [sentence_pair(texts(2 * index), texts(2 * index + 1), self.tokenizer) for index in indices.tolist()]

    def _lengths(self, indices: Ids) -> tuple[Ids, Ids]:
        return self.store.lengths(2 * indices) + self._marks[0], self.store.lengths(2 * indices + 1) + self._marks[1]


def sentence_pair(source: Ids | list[int], target: Ids | list[int], tokenizer: Tokenizer) -> Continuation:
    whole = joined(lead := tokenizer.lead, target, [tokenizer.end])
    return Continuation(whole, _context(source, tokenizer), asked=np.arange(len(lead), len(whole)))


def _context(source: Ids | list[int], tokenizer: Tokenizer) -> Ids:
    return joined(tokenizer.opening, source, [tokenizer.end])


class WithLengths(ObjectiveExamples):
    """Masks would give the target's length away, so asking for it is an example of its own, on the source alone."""

    def __init__(self, pairs: Examples[Continuation], tokenizer: Tokenizer, training: bool) -> None:
        super().__init__(pairs, "encoder", tokenizer)
        self.pairs, self.every = pairs, _LENGTH_EVERY if training else 1

    def draw(self, indices: Ids, epoch: Epoch) -> list[Example]:
        clozes = [replace(one, label=NO_LABEL) for one in super().draw(indices, epoch)]
        asked = self.pairs.draw(indices[(indices + epoch.number) % self.every == 0], epoch)
        return clozes + [
            _length_question(pair.context, self.tokenizer, pair.n_tokens) for pair in asked if pair.context is not None
        ]


def _draft(target: Ids, context: Ids, tokenizer: Tokenizer) -> Example:
    """A source and a target as the encoder reads them, with nothing hidden."""
    tokens = joined(context, [tokenizer.start], target, [tokenizer.end])
    return Example(tokens, segments=(np.arange(len(tokens)) > len(context)).astype(np.int64), label=NO_LABEL)


@torch.inference_mode()
def _mask_predict(
    model: Transformer, contexts: Sequence[Ids], tokenizer: Tokenizer, n_lengths: int, most: int | None
) -> list[Output]:
    """Write each target at its likeliest lengths, and keep the most certain."""
    questions = moved(collate([_length_question(context, tokenizer) for context in contexts]), model.device)
    offsets = model.label_head(model.read(questions).last[:, 0]).topk(min(n_lengths, _N_LENGTHS)).indices - _REACH
    room = (model.max_length or 2**31) - 2
    limits = [min(room - len(context), most or len(context) + _REACH - 1) for context in contexts]
    drafts = [
        _draft(np.full(np.clip(len(context) + offset - 1, 1, limit), tokenizer.mask), context, tokenizer)
        for context, own, limit in zip(contexts, offsets.tolist(), limits, strict=True)
        for offset in own
    ]
    batch = moved(collate(drafts), model.device)
    tokens, real, segments = batch["tokens"], batch["real"], batch["segments"]
    filled, certainty = mask_predict(model, tokens, real, segments, tokenizer.mask, tokenizer.specials)
    best = certainty.view(offsets.shape).argmax(dim=1).tolist()
    rows = [source * offsets.size(1) + choice for source, choice in enumerate(best)]
    written = [filled[row, tokens[row] == tokenizer.mask].tolist() for row in rows]
    return [Output(own, len(own) >= limit) for own, limit in zip(written, limits, strict=True)]


def _length_question(context: Ids, tokenizer: Tokenizer, length: int = 0) -> Example:
    tokens, label = joined([tokenizer.start], context), int(np.clip(length - len(context), -_REACH, _REACH)) + _REACH
    return Example(tokens, segments=np.zeros_like(tokens), label=label, counted=0)
