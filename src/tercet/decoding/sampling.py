"""Drawing a continuation token by token."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from annotated_types import Ge, Le
from torch import Tensor

from tercet.bounds import Count, NonNegative, Proportion
from tercet.decoding.steps import CachedStepper
from tercet.nn.architectures import Transformer


@dataclass(frozen=True, kw_only=True)
class Sampling:
    max_tokens: Count = 100
    temperature: NonNegative = 1.0  # 0 always takes the likeliest token.
    top_k: Count | None = None
    top_p: Proportion = 1.0
    repetition_penalty: Annotated[float, Ge(0.01), Le(100)] = 1.0
    seed: int | None = None

    def penalised(self, logits: Tensor, seen: Sequence[int]) -> Tensor:
        """Keskar et al. (2019): the logit (V) of each token that the text holds already is lowered by a factor."""
        if self.repetition_penalty == 1:
            return logits
        tokens = logits.new_tensor(list(set(seen)), dtype=torch.int64)
        repeated = logits[tokens]
        return logits.index_put([tokens], repeated * self.repetition_penalty ** -repeated.sign())

    def probabilities(self, logits: Tensor) -> Tensor:
        """Reshape a distribution (V): sharpen it, keep the k likeliest, then the fewest that add up to p."""
        if self.temperature and self.top_k is None and self.top_p == 1:  # Sorting a large vocabulary is slow.
            return ((logits.double() - logits.max()) / self.temperature).softmax(dim=0)
        ranked, order = logits.double().sort(descending=True)
        ranked = (ranked - ranked[0]) / (self.temperature or 1.0)
        ranked[(self.top_k or len(ranked)) if self.temperature else 1 :] = -math.inf
        probs = ranked.softmax(dim=0)
        probs[probs.cumsum(dim=0) - probs >= self.top_p] = 0
        return torch.zeros_like(probs).scatter(0, order, probs / probs.sum())

    def generator(self) -> torch.Generator:
        generator = torch.Generator()
        return generator.manual_seed(generator.seed() if self.seed is None else self.seed % 2**64)

    def draw(self, logits: Tensor, generator: torch.Generator, seen: Sequence[int] = ()) -> int:
        logits = self.penalised(logits.cpu(), seen)
        if not self.temperature:
            return int(logits.argmax())
        return int(torch.multinomial(self.probabilities(logits), 1, generator=generator))


@torch.no_grad()
def sample(
    model: Transformer,
    prompt: list[int],
    window: int,
    banned: list[int],
    settings: Sampling,
    opening: Sequence[int] = (),
) -> Iterator[int]:
    """Continue `prompt`, never showing a stack more than `window` tokens. Its `opening` is always among them."""
    generator = settings.generator()
    tokens = list(prompt)
    n_fixed = len(opening) if prompt[: len(opening)] == list(opening) else 0

    def latest(text: list[int], count: int) -> list[int]:
        return text[:n_fixed] + text[n_fixed:][n_fixed - count :]

    def start(kept: int) -> tuple[CachedStepper, list[int]]:
        if model.arch == "decoder":
            return CachedStepper(model, banned=banned), latest(tokens, kept)
        prefix = torch.tensor([latest(tokens[:-1], window) or tokens], device=model.device)
        return CachedStepper(model, model.encode(prefix), banned), tokens[-1:]

    stepper, unread = start(window)
    for _ in range(settings.max_tokens):
        if stepper.cache.length + len(unread) > window:  # Cached keys hold their positions, so cannot slide.
            stepper, unread = start(window // 2)
        unread = [settings.draw(stepper.logits(torch.tensor([unread], device=model.device))[0], generator, tokens)]
        tokens += unread
        yield unread[0]
