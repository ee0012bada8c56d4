"""BERT's pre-training: fill in hidden tokens, and tell whether one text follows another."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tercet.bounds import Share
from tercet.data.batching import Counts, collate, moved
from tercet.data.examples import Batch, Cloze, Epoch, Examples, joined
from tercet.data.prepare import Split
from tercet.data.store import Ids
from tercet.errors import InputError
from tercet.nn.architectures import MakePositions, Transformer
from tercet.nn.config import Architecture, ModelConfig
from tercet.tasks.base import N_SAMPLES, Loss, Sample, Task
from tercet.tasks.sentence_pairs import IS_NEXT, SentencePairs

MASK = "[MASK]"


class Candidate(NamedTuple):
    text: str
    probability: float


@dataclass(frozen=True)
class MaskedModelling(Task):
    layout = "documents"
    architectures = ("encoder",)

    mask_rate: Share = 0.15
    eval_mask_rate: Share = 0.15  # Its own setting, so that models trained at different rates sit the same test.
    nsp: bool = True

    def build_model(self, arch: Architecture, config: ModelConfig, positions: MakePositions) -> Transformer:
        return Transformer(arch, config, positions, self.tokenizer.size, n_segments=2, n_labels=2 * self.nsp)

    def examples(self, split: Split) -> Examples:
        rate = self.mask_rate if split.name == "train" else self.eval_mask_rate
        pairs = SentencePairs(split.store, self.tokenizer, self.length, rate)
        if pairs.n_usable_documents < 2:
            raise InputError(
                f"The {split.name} split has {pairs.n_usable_documents} documents of two or more sentences, among "
                f"{len(split.store):,}, and sentence pairs need at least 2. Put a blank line between documents, and "
                "none inside one."
            )
        return pairs

    def loss(self, model: Transformer, batch: Batch, whole: Counts) -> Loss:
        states = _read(model, batch)
        scored = model.token_head.loss(states, batch["places"], batch["targets"])
        objective = scored.objective / max(1, whole.targets)
        if self.nsp:
            logits = model.label_head(states[:, 0])
            objective = objective + F.cross_entropy(logits, batch["labels"], reduction="sum") / whole.examples
        return Loss(objective, scored.nats.sum())

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        states = _read(model, batch)
        scored = model.token_head.loss(states, batch["places"], batch["targets"])
        masked = _shown(batch) == self.tokenizer.mask  # At the other places the model sees a token, often the answer.
        values = {"loss": scored.nats, "mask_loss": scored.nats[masked], "mlm_accuracy": scored.correct}
        if self.nsp:
            logits = model.label_head(states[:, 0])
            values["nsp_loss"] = F.cross_entropy(logits, batch["labels"], reduction="none")
            values["nsp_accuracy"] = logits.argmax(dim=-1) == batch["labels"]
        return values

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The unigram model at a [MASK], the token shown elsewhere, and the commoner label."""
        columns = zip(*((_shown(batch), batch["targets"], batch["labels"]) for batch in batches), strict=True)
        shown, targets, labels = map(torch.cat, columns)
        nats, masked = self.unigram_nats(train), shown == self.tokenizer.mask
        true_pairs = (labels == IS_NEXT).double().mean().item()
        return {
            "mask_loss": nats[targets[masked]].mean().item(),
            "mlm_accuracy": (torch.where(masked, nats.argmin(), shown) == targets).double().mean().item(),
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

    def illustrate(self, model: Transformer, text: str) -> Cloze:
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
        probabilities = self._probabilities(model, self.illustrate(model, text))
        best = probabilities.topk(min(top_k, self.tokenizer.size - len(self.tokenizer.specials)))
        return [
            [Candidate(self.tokenizer.label(token).strip(), p) for token, p in zip(tokens, row, strict=True)]
            for tokens, row in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    @torch.no_grad()
    def _probabilities(self, model: Transformer, cloze: Cloze) -> Tensor:
        """Of each token at each hole (N, V). Special tokens are never the answer."""
        batch = moved(collate([cloze]), model.device)
        probabilities = model.token_head(_read(model, batch)[0, batch["places"]]).softmax(dim=-1).cpu()
        probabilities[:, self.tokenizer.specials] = 0
        return probabilities

    def _spell(self, tokens: Ids) -> str:
        """Decode, with the masks and the separator written out."""
        inner = tokens[1:-1]
        marks = {self.tokenizer.mask: MASK, self.tokenizer.end: "[SEP]"}
        runs = np.split(inner, np.flatnonzero(np.isin(inner, list(marks))))
        words = (word for run in runs if len(run) for word in (marks.get(run[0]), self.tokenizer.decode(run.tolist())))
        return " ".join(filter(None, words))


def _read(model: Transformer, batch: Batch) -> Tensor:
    return model.encode(batch["tokens"], batch["real"], batch["segments"]).states  # (B, T, C)


def _shown(batch: Batch) -> Tensor:
    """What the model sees where it must predict (N)."""
    return batch["tokens"].flatten()[batch["places"]]
