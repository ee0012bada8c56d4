"""Language modelling: predict each token of running text from those before it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tercet.bounds import Rate
from tercet.data.batching import Counts
from tercet.data.examples import Batch, Continuation, Epoch, Examples, joined
from tercet.data.prepare import Split
from tercet.data.store import Ids
from tercet.decoding.sampling import Sampling, sample
from tercet.nn.architectures import Transformer
from tercet.nn.loss import TokenLoss
from tercet.tasks.base import Loss, Sample, Task, perplexity

_N_SAMPLES, _PROMPT_CHARACTERS, _SAMPLE_TOKENS = 4, 40, 48


@dataclass(frozen=True)
class LanguageModelling(Task):
    layout = "passages"
    architectures = ("decoder",)

    label_smoothing: Rate = 0.0

    def examples(self, split: Split) -> Examples:
        return Windows(split.store.tokens, self.tokenizer.start, self.length, shifted=split.name == "train")

    def loss(self, model: Transformer, batch: Batch, whole: Counts) -> Loss:
        scored = _score(model, batch, self.label_smoothing)
        return Loss(scored.objective / whole.targets, scored.nats.sum())

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        return {"loss": _score(model, batch).nats}

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        bits = means["loss"] * len(split.store.tokens) / math.log(2)
        return {"perplexity": perplexity(means["loss"]), "bits_per_byte": bits / split.store.n_bytes}

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The unigram model."""
        nats = self.unigram_nats(train)
        means = {"loss": torch.cat([nats[batch["targets"]] for batch in batches]).mean().item()}
        return means | self.derive(means, split)

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        prompts = [
            passage.strip()[:_PROMPT_CHARACTERS].rsplit(" ", 1)[0] for (passage,) in split.records()[:_N_SAMPLES]
        ]
        settings = Sampling(max_tokens=_SAMPLE_TOKENS, temperature=0.8, seed=0)
        return [{"input": prompt, "output": self.generate(model, prompt, settings)} for prompt in prompts]

    def illustrate(self, model: Transformer, text: str) -> Continuation:
        return Continuation(joined(self._prompt(text), [self.tokenizer.end]))

    @torch.no_grad()
    def generate(self, model: Transformer, prompt: str, settings: Sampling) -> str:
        """The prompt and what follows it."""
        tokens = self._prompt(prompt)
        following = sample(model, tokens, self.length, self.tokenizer.specials, settings)
        # Decoded together, since a token's spacing depends on the one before it.
        return prompt + self.tokenizer.decode(tokens + following)[len(self.tokenizer.decode(tokens)) :]

    def _prompt(self, text: str) -> list[int]:
        """Windows start anywhere, so a model has seen many a newline first, but its start token hardly ever."""
        return self.tokenizer.encode([text or "\n"])[0] or [self.tokenizer.start]


class Windows(Examples):
    """The text, packed into windows in which each token is a target once.

    Each epoch of training cuts the text at other places, and fills its last window from the beginning.
    """

    def __init__(self, tokens: Ids, start: int, length: int, shifted: bool) -> None:
        self.tokens, self.start, self.length, self.shifted = tokens, start, min(length, len(tokens)), shifted

    def __len__(self) -> int:
        return math.ceil(len(self.tokens) / self.length)

    def sizes(self, indices: Ids) -> Ids:
        if self.shifted:
            return np.full_like(indices, self.length)
        return np.minimum(self.length, len(self.tokens) - indices * self.length)

    def draw(self, indices: Ids, epoch: Epoch) -> list[Continuation]:
        shift = np.random.default_rng(epoch).integers(len(self.tokens)) if self.shifted else 0
        places = shift + indices[:, None] * self.length + np.arange(-1, self.length)  # (B, 1 + length)
        windows = np.where(places < 0, self.start, self.tokens[places % len(self.tokens)].astype(np.int64))
        return [Continuation(window[: size + 1]) for window, size in zip(windows, self.sizes(indices), strict=True)]


def _score(model: Transformer, batch: Batch, smoothing: float = 0.0) -> TokenLoss:
    return model.token_head.loss(model.decode(batch["tokens"]), batch["places"], batch["targets"], smoothing)
