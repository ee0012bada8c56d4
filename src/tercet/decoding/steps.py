"""A decoder as the searches see it: tokens in, scores of the next token out."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tercet.nn.architectures import Transformer
from tercet.nn.attention import Mask, Memory
from tercet.nn.cache import Cache


class CachedStepper:
    """Steps a model on its key-value cache. A source's hypotheses lie next to each other, the same number for each."""

    def __init__(self, model: Transformer, memory: Memory | None = None, banned: Sequence[int] = ()) -> None:
        self.model = model
        self.memory = memory
        self.banned = list(banned)
        self.cache = Cache()
        self.read: Tensor | None = None  # (N, T), in place of the cache for a model that cannot use one.

    def advance(self, tokens: Tensor) -> Tensor:
        """Append tokens (N, T) to the N hypotheses, and return the log-probabilities (N, V) of the next."""
        logits = self.logits(tokens)
        return torch.log_softmax(logits, -1, out=logits if logits.is_cpu else None)  # In place: memory sets its pace.

    def logits(self, tokens: Tensor) -> Tensor:
        logits = self.model.token_head(self._states(tokens)[:, -1]).float()
        logits[:, self.banned] = -math.inf
        return logits

    def keep(self, hypotheses: Tensor, sources: Tensor | None) -> None:
        """Go on with these rows of the hypotheses and, if some have finished, with only these sources."""
        self.cache.keep_hypotheses(hypotheses)
        self.read = None if self.read is None else self.read[hypotheses]
        if sources is not None and self.memory is not None:
            self.cache.keep_sources(sources)
            padding = self.memory.mask.bias
            self.memory = Memory(self.memory.states[sources], Mask(None if padding is None else padding[sources]))

    def _states(self, tokens: Tensor) -> Tensor:
        if self.model.cacheable:
            return self.model.decode(tokens, self.memory, self.cache)
        self.read = tokens if self.read is None else torch.cat([self.read, tokens], dim=1)
        self.cache.length = self.read.size(1)
        return self.model.decode(self.read, self.memory)
