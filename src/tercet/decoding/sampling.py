"""Drawing a continuation token by token."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from tercet.bounds import Count, NonNegative, Share
from tercet.decoding.steps import CachedStepper
from tercet.nn.architectures import Transformer


@dataclass(frozen=True, kw_only=True)
class Sampling:
    max_tokens: Count = 100
    temperature: NonNegative = 1.0
    top_k: Count | None = None
    top_p: Share = 1.0
    seed: int | None = None

    def probabilities(self, log_probs: Tensor) -> Tensor:
        """Reshape a distribution (V): sharpen it, keep the k likeliest, then the fewest that add up to p."""
        ranked, order = log_probs.double().sort(descending=True)
        ranked = (ranked - ranked[0]) / (self.temperature or 1.0)
        ranked[(self.top_k or len(ranked)) if self.temperature else 1 :] = -math.inf
        probs = ranked.softmax(dim=0)
        probs[probs.cumsum(dim=0) - probs >= self.top_p] = 0
        return torch.zeros_like(probs).scatter(0, order, probs / probs.sum())


def sample(model: Transformer, prompt: list[int], context: int, banned: list[int], settings: Sampling) -> list[int]:
    """Continue `prompt`, never showing the model more than `context` tokens."""
    generator = torch.Generator()
    generator.manual_seed(generator.seed() if settings.seed is None else settings.seed % 2**64)
    tokens = list(prompt)
    stepper, unread = CachedStepper(model, banned=banned), tokens[-context:]
    for _ in range(settings.max_tokens):
        if stepper.cache.length + len(unread) > context:  # Cached keys hold their positions, so cannot slide.
            stepper, unread = CachedStepper(model, banned=banned), tokens[-(context // 2) :]
        log_probs = stepper.advance(torch.tensor([unread], device=model.device))[0].cpu()
        unread = torch.multinomial(settings.probabilities(log_probs), 1, generator=generator).tolist()
        tokens += unread
    return tokens[len(prompt) :]
