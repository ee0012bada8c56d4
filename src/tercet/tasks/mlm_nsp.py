"""BERT's pre-training: fill in hidden tokens, and tell whether one text follows another.

An example is [CLS] A [SEP] B [SEP], with some tokens hidden. Half of the time, B is what follows A.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from tercet.bounds import Proportion
from tercet.data.batching import moved
from tercet.data.dataset import Dataset, Split
from tercet.data.examples import Batch, Epoch, Example, Examples, collate, joined
from tercet.data.layouts import Record
from tercet.data.store import Ids, TokenStore
from tercet.data.template import Template
from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.nn.heads import picked
from tercet.tasks.base import N_SAMPLES, Prediction, Sample, Settings, in_batches
from tercet.tasks.objectives import Cloze, Infilling, ObjectiveExamples, TokenTask, label_measures, to_example
from tercet.text.tokenizer import Tokenizer

NSP_LABELS = ("IsNext", "NotNext")
MASK = "[MASK]"
IS_NEXT, NOT_NEXT = 0, 1  # As BERT numbers them.

_SPECIAL_TOKENS = 3
_SHORT_SHARE = 0.1  # Of the examples are cut to a random length, since later tasks have short inputs too.
_BLOCK_DOCUMENTS = 2**16


class Candidate(NamedTuple):
    text: str
    probability: float


@dataclass(frozen=True)
class MaskedModelling(TokenTask):
    layout = "documents"
    architectures = ("encoder", "enc_dec", "decoder")

    mask_rate: Proportion = 0.15
    eval_mask_rate: Proportion = 0.15  # Its own setting, so that models trained at different rates sit the same test.
    nsp: bool = True
    infilling: Infilling = "rewrite"
    """From a list, a decoder must count holes to know which one it is filling, and hardly learns."""

    @classmethod
    def adapt(cls, dataset: Dataset, chosen: Settings, inherited: Settings) -> Settings:
        return {"infilling": chosen.get("infilling") or inherited.get("infilling") or cls.infilling}

    @property
    def n_segments(self) -> int:
        return 2

    @property
    def n_labels(self) -> int:
        return len(NSP_LABELS) if self.nsp else 0

    @property
    def n_inputs(self) -> tuple[int, ...]:
        return (2,) if self.nsp else ()

    @property
    def loss_name(self) -> str:
        """A decoder knows the answers at the earlier holes, and an encoder does not."""
        return "loss" if self.arch == "encoder" else "infill_loss"

    @property
    def template(self) -> Template:
        return Template(self.tokenizer, self.length, opened=True, closed=True)

    def span(self, width: int) -> int:
        """A decoder alone reads its answers after the text."""
        if self.arch != "decoder":
            return width
        n_holes = round(max(self.mask_rate, self.eval_mask_rate) * width + 1)
        return width + (n_holes if self.infilling == "list" else width)

    def examples(self, split: Split) -> Examples[Example]:
        rate = self.mask_rate if split.name == "train" else self.eval_mask_rate
        pairs = SentencePairs(split.store, self.tokenizer, self.length, rate, self.infilling)
        if pairs.n_usable_documents < 2:
            raise InputError(
                f"The {split.name} split has {pairs.n_usable_documents} documents of two or more sentences, among "
                f"{len(split.store):,}, and sentence pairs need at least 2. Put a blank line between documents, and "
                "none inside one."
            )
        return ObjectiveExamples(pairs, self.arch, self.tokenizer)

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        scored, logits = self.score(model, batch)
        if self.arch == "encoder":
            masked = _shown(batch) == self.tokenizer.mask  # Elsewhere the model sees a token, often the answer.
            values = {"mask_loss": scored.nats[masked], "mlm_accuracy": scored.correct}
        else:
            values = {"infill_accuracy": scored.correct}
        return {"loss": scored.nats} | values | label_measures("nsp", logits, batch)

    def owners(self, metric: str, n_values: int, batch: Batch, indices: Ids, split: Split) -> Ids | None:
        if metric == "mask_loss":
            batch = batch | {"places": batch["places"][_shown(batch) == self.tokenizer.mask]}
        return super().owners(metric, n_values, batch, indices, split)

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        return {}  # A loss at some holes makes no perplexity.

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The unigram model at a [MASK], the token shown elsewhere, and the commoner label."""
        columns = zip(*((_shown(batch), batch["targets"], batch["labels"]) for batch in batches), strict=True)
        shown, targets, labels = map(torch.cat, columns)
        nats = self.unigram_nats(train)
        true_pairs = (labels == IS_NEXT).double().mean().item()
        masked = (shown == self.tokenizer.mask) | (self.arch != "encoder")
        loss, accuracy = ("mask_loss", "mlm_accuracy") if self.arch == "encoder" else ("loss", "infill_accuracy")
        return {
            loss: nats[targets[masked]].mean().item(),
            accuracy: (torch.where(masked, nats.argmin(), shown) == targets).double().mean().item(),
        } | ({"nsp_accuracy": max(true_pairs, 1 - true_pairs)} if self.nsp else {})

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        pairs = SentencePairs(split.store, self.tokenizer, self.length, self.eval_mask_rate)
        samples = []
        for cloze in pairs.draw(pairs.usable[:N_SAMPLES], Epoch(0, 0)):
            filled = cloze.tokens.copy()
            true = cloze.tokens.copy()
            filled[cloze.holes] = self._probabilities(model, cloze).argmax(dim=-1).numpy()
            true[cloze.holes] = cloze.answers
            texts = {"input": cloze.tokens, "output": filled, "reference": true}
            samples.append({name: self._spell(tokens) for name, tokens in texts.items()})
        return samples

    def predict(self, model: Transformer, inputs: Sequence[Record]) -> list[Prediction]:
        """Whether the second text follows the first."""
        encoded = self.template.encode_inputs(inputs)
        clozes = [Cloze(pair.tokens, pair.segments, pair.tokens[:0], pair.tokens[:0], IS_NEXT) for pair in encoded]

        def chances(batch: Batch) -> Tensor:
            return model.label_head(picked(model.read(batch).first, batch["label_places"])).softmax(dim=-1).cpu()

        found = in_batches(model, list(map(self._to_example, clozes)), chances)
        return [{"label": NSP_LABELS[int(row.argmax())], "probability": row.max().item()} for row in found]

    def attention_example(self, model: Transformer, text: str) -> Example:
        cloze = self._cloze(text)
        if len(cloze.holes):
            cloze = replace(cloze, answers=self._probabilities(model, cloze).argmax(dim=-1).numpy())
        return self._to_example(cloze)

    def _to_example(self, cloze: Cloze) -> Example:
        if self.arch != "encoder" and not len(cloze.holes):  # A decoder needs something to predict.
            cloze = replace(cloze, answers=cloze.tokens[-1:])
        return to_example(replace(cloze, infilling=self.infilling), self.arch, self.tokenizer, seed=[])

    def _cloze(self, text: str) -> Cloze:
        """A sentence as segment A. Here, and nowhere in a corpus, the text [MASK] is the mask token."""
        first, *others = text.split(MASK)
        parts = [self.tokenizer.encode([first.strip()])[0]]  # A hidden token holds the space before it.
        for other in others:
            parts += [[self.tokenizer.mask], self.tokenizer.encode_rest(other.rstrip())]
        tokens = joined([self.tokenizer.start], *parts, [self.tokenizer.end])
        holes = np.flatnonzero(tokens == self.tokenizer.mask)
        return Cloze(tokens, np.zeros_like(tokens), holes, tokens[holes], IS_NEXT)

    def fill_mask(self, model: Transformer, text: str, top_k: int) -> list[list[Candidate]]:
        if MASK not in text:
            raise InputError(f'The text has no {MASK}. Write it for each token to fill in: "I {MASK} you."')
        probabilities = self._probabilities(model, self._cloze(text))
        best = probabilities.topk(min(top_k, self.tokenizer.size - len(self.tokenizer.specials)))
        return [
            [Candidate(self.tokenizer.label(token).strip(), p) for token, p in zip(tokens, row, strict=True)]
            for tokens, row in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    @torch.no_grad()
    def _probabilities(self, model: Transformer, cloze: Cloze) -> Tensor:
        """Of each token at each hole (N, V). A decoder goes on from its likeliest. No special token is an answer."""
        answers = cloze.answers.copy()
        rows = list[Tensor]()
        while len(rows) < len(answers):
            batch = moved(collate([self._to_example(replace(cloze, answers=answers))]), model.device)
            probabilities = model.token_head(picked(model.read(batch).last, batch["places"])).softmax(dim=-1).cpu()
            probabilities[:, self.tokenizer.specials] = 0
            if self.arch == "encoder":
                return probabilities
            rows.append(probabilities[len(rows)])
            answers[len(rows) - 1] = rows[-1].argmax()
        return torch.stack(rows)

    def _spell(self, tokens: Ids) -> str:
        """Decode, with the masks and the separator written out."""
        inner = tokens[1:-1]
        marks = {self.tokenizer.mask: MASK, self.tokenizer.end: "[SEP]"}
        runs = np.split(inner, np.flatnonzero(np.isin(inner, list(marks))))
        words = (word for run in runs if len(run) for word in (marks.get(run[0]), self.tokenizer.decode(run.tolist())))
        return " ".join(filter(None, words))


def _shown(batch: Batch) -> Tensor:
    """What the model sees where it must predict (N)."""
    return batch["tokens"].flatten()[batch["places"]]


class SentencePairs(Examples[Cloze]):
    """One example for each chunk: those sentences of a document that begin within one example's length."""

    left_out_because = "are documents of one sentence, which has no next"

    def __init__(
        self, store: TokenStore, tokenizer: Tokenizer, length: int, mask_rate: float, infilling: Infilling = "list"
    ) -> None:
        self.store = store
        self.tokenizer = tokenizer
        self.mask_rate = mask_rate
        self.infilling = infilling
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
        return np.where(stop - first > 1, np.minimum(remaining, self.room) + _SPECIAL_TOKENS, 0)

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
        return Cloze(tokens, segments, holes, answers, label, self.infilling)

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
        first, after = np.searchsorted(self._usable_documents, self.documents[chunk] + np.arange(2))
        place = rng.integers(len(self.usable) - (after - first))
        return int(self.usable[place if place < first else place + after - first])

    def _document_end(self, chunk: int) -> int:
        return int(self.store.record_starts[self.documents[chunk] + 1])


def _truncate(first: Ids, second: Ids, room: int, rng: Generator) -> tuple[Ids, Ids]:
    """Take tokens off the longer one, each from either end, until both fit."""
    keep_first = min(len(first), max(room - len(second), (room + 1) // 2))

    def trim(tokens: Ids, keep: int) -> Ids:
        start = rng.binomial(max(0, len(tokens) - keep), 0.5)
        return tokens[start : start + keep]

    return trim(first, keep_first), trim(second, room - keep_first)
