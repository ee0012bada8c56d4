"""Translation: read a source sentence, and write its target."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import numpy as np
import torch
from annotated_types import Ge, Le
from torch import Tensor

from tercet.bounds import NonNegative, Rate
from tercet.console import notice
from tercet.data.batching import Counts, by_width
from tercet.data.examples import Batch, Continuation, Epoch, Examples, joined, pad
from tercet.data.prepare import Split
from tercet.data.records import sentences
from tercet.data.store import Ids, TokenStore
from tercet.decoding.beam import beam_search
from tercet.decoding.steps import CachedStepper
from tercet.nn.architectures import Transformer
from tercet.nn.loss import TokenLoss
from tercet.tasks.base import N_SAMPLES, Loss, Sample, Scores, Task, perplexity
from tercet.text.tokenizer import Tokenizer

_EXTRA_TOKENS = 50  # How much longer than its source a translation may grow (Vaswani et al.).
_LONGEST_SOURCE = 1024  # A longer text is translated in parts.
_SEARCH_TOKENS = 8192  # Source tokens times beams, searched at a time.


@dataclass(frozen=True)
class Translation(Task):
    layout = "pairs"
    architectures = ("enc_dec",)

    label_smoothing: Rate = 0.1
    beam: Annotated[int, Ge(1), Le(1000)] = 4
    length_penalty: NonNegative = 0.6

    def examples(self, split: Split) -> Examples:
        return Pairs(split.store, self.tokenizer, self.length if split.name == "train" else None)

    def loss(self, model: Transformer, batch: Batch, whole: Counts) -> Loss:
        scored = _score(model, batch, self.label_smoothing)
        return Loss(scored.objective / whole.targets, scored.nats.sum())

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        scored = _score(model, batch)
        return {"loss": scored.nats, "accuracy": scored.correct}

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        return {"perplexity": perplexity(means["loss"])}

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        from tercet.tasks.overlap import Overlap  # Here, so that translating does not wait for torchmetrics.

        pairs = split.records()
        overlap = Overlap()
        overlap.update(self.translate(model, [source for source, _ in pairs[part]]), [pair[1] for pair in pairs[part]])
        return overlap.compute()

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The source, copied as it is."""
        from tercet.tasks.overlap import score_overlap

        sources, references = zip(*split.records(), strict=True)
        return score_overlap(sources, references).metrics

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        pairs = split.records()[:N_SAMPLES]
        outputs = self.translate(model, [source for source, _ in pairs])
        return [
            {"input": source, "output": output, "reference": reference}
            for (source, reference), output in zip(pairs, outputs, strict=True)
        ]

    def illustrate(self, model: Transformer, text: str) -> Continuation:
        source = self.tokenizer.encode([text.strip()])[0]
        return _pair(source, self._search(model, [source])[0], self.tokenizer)

    def translate(self, model: Transformer, texts: Sequence[str]) -> list[str]:
        """One line for each text. A blank text gives an empty line."""
        whole = self.tokenizer.encode([text.strip() for text in texts])
        room = min(model.max_length or _LONGEST_SOURCE, _LONGEST_SOURCE) - 1
        parts = [
            [tokens] if len(tokens) <= room else self._parts(text, room)
            for text, tokens in zip(texts, whole, strict=True)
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
        filled = np.flatnonzero([len(source) for source in sources])
        for group in by_width(np.array([len(source) + 1 for source in sources if source]), _SEARCH_TOKENS // self.beam):
            rows: list[int] = filled[group].tolist()
            for row, tokens in zip(rows, self._search(model, [sources[row] for row in rows]), strict=True):
                outputs[row] = self.tokenizer.decode(tokens)
        return outputs

    @torch.inference_mode()
    def _search(self, model: Transformer, sources: Sequence[list[int]]) -> list[list[int]]:
        tokenizer = self.tokenizer
        tokens, real = (part.to(model.device) for part in pad([[*source, tokenizer.end] for source in sources]))
        limits = (real.sum(dim=1) + _EXTRA_TOKENS).clamp(max=model.max_length or 2**31)
        banned = [token for token in tokenizer.specials if token != tokenizer.end]
        stepper = CachedStepper(model, model.encode(tokens, real), banned)
        found = beam_search(stepper, limits, tokenizer.start, tokenizer.end, self.beam, self.length_penalty)
        return [hypothesis.tokens for hypothesis in found]


class Pairs(Examples):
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


def _score(model: Transformer, batch: Batch, smoothing: float = 0.0) -> TokenLoss:
    states = model.decode(batch["tokens"], model.encode(batch["context"], batch["context_real"]))  # (B, T, C)
    return model.token_head.loss(states, batch["places"], batch["targets"], smoothing)
