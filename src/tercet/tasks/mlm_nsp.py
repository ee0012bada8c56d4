"""BERT's pre-training: fill in hidden tokens, and tell whether one text follows another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.bounds import Share
from tercet.data.batching import moved
from tercet.data.examples import Batch, Epoch, Examples, Exercise, collate, joined
from tercet.data.layouts import Record
from tercet.data.posing import Cloze, Posed, pose
from tercet.data.prepare import Split
from tercet.data.store import Ids
from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.nn.heads import picked
from tercet.tasks.base import N_SAMPLES, Prediction, Sample, in_batches
from tercet.tasks.framing import Framing
from tercet.tasks.sentence_pairs import IS_NEXT, SentencePairs
from tercet.tasks.tokens import TokenTask, label_measures

NSP_LABELS = ("IsNext", "NotNext")
MASK = "[MASK]"


class Candidate(NamedTuple):
    text: str
    probability: float


@dataclass(frozen=True)
class MaskedModelling(TokenTask):
    layout = "documents"
    architectures = ("encoder", "enc_dec", "decoder")

    mask_rate: Share = 0.15
    eval_mask_rate: Share = 0.15  # Its own setting, so that models trained at different rates sit the same test.
    nsp: bool = True

    @property
    def n_segments(self) -> int:
        return 2

    @property
    def n_labels(self) -> int:
        return 2 * self.nsp

    @property
    def n_inputs(self) -> tuple[int, ...]:
        return (2,) if self.nsp else ()

    @property
    def loss_name(self) -> str:
        """A decoder knows the answers at the earlier holes, and an encoder does not."""
        return "loss" if self.arch == "encoder" else "infill_loss"

    @property
    def framing(self) -> Framing:
        return Framing(self.tokenizer, self.length, opened=True, closed=True)

    def span(self, width: int) -> int:
        return width + round(max(self.mask_rate, self.eval_mask_rate) * width + 1) * (self.arch == "decoder")

    def examples(self, split: Split) -> Examples[Exercise]:
        rate = self.mask_rate if split.name == "train" else self.eval_mask_rate
        pairs = SentencePairs(split.store, self.tokenizer, self.length, rate)
        if pairs.n_usable_documents < 2:
            raise InputError(
                f"The {split.name} split has {pairs.n_usable_documents} documents of two or more sentences, among "
                f"{len(split.store):,}, and sentence pairs need at least 2. Put a blank line between documents, and "
                "none inside one."
            )
        return Posed(pairs, self.arch, self.tokenizer)

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        scored, logits = self.score(model, batch)
        if self.arch == "encoder":
            masked = _shown(batch) == self.tokenizer.mask  # Elsewhere the model sees a token, often the answer.
            values = {"mask_loss": scored.nats[masked], "mlm_accuracy": scored.correct}
        else:
            values = {"infill_accuracy": scored.correct}
        return {"loss": scored.nats} | values | label_measures("nsp", logits, batch)

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        return {}  # A loss at some holes makes no perplexity.

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The unigram model at a [MASK], the token shown elsewhere, and the commoner label."""
        columns = zip(*((_shown(batch), batch["targets"], batch["labels"]) for batch in batches), strict=True)
        shown, targets, labels = map(torch.cat, columns)
        nats, true_pairs = self.unigram_nats(train), (labels == IS_NEXT).double().mean().item()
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
            filled, true = cloze.tokens.copy(), cloze.tokens.copy()
            filled[cloze.holes] = self._probabilities(model, cloze).argmax(dim=-1).numpy()
            true[cloze.holes] = cloze.answers
            texts = {"input": cloze.tokens, "output": filled, "reference": true}
            samples.append({name: self._spell(tokens) for name, tokens in texts.items()})
        return samples

    def predict(self, model: Transformer, inputs: Sequence[Record]) -> list[Prediction]:
        """Whether the second text follows the first."""
        framed = self.framing.announced(inputs)
        clozes = [Cloze(one.tokens, one.segments, one.tokens[:0], one.tokens[:0], IS_NEXT) for one in framed]

        def chances(batch: Batch) -> Tensor:
            return model.label_head(picked(model.read(batch).first, batch["label_places"])).softmax(dim=-1).cpu()

        found = in_batches(model, list(map(self._pose, clozes)), chances)
        return [{"label": NSP_LABELS[int(row.argmax())], "probability": row.max().item()} for row in found]

    def illustrate(self, model: Transformer, text: str) -> Exercise:
        cloze = self._cloze(text)
        if len(cloze.holes):
            cloze = replace(cloze, answers=self._probabilities(model, cloze).argmax(dim=-1).numpy())
        return self._pose(cloze)

    def _pose(self, cloze: Cloze) -> Exercise:
        if self.arch != "encoder" and not len(cloze.holes):  # A decoder needs something to predict.
            cloze = replace(cloze, answers=cloze.tokens[-1:])
        return pose(cloze, self.arch, self.tokenizer, seed=[])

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
        answers, rows = cloze.answers.copy(), list[Tensor]()
        while len(rows) < len(answers):
            batch = moved(collate([self._pose(replace(cloze, answers=answers))]), model.device)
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
