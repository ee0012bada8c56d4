"""The key-value cache, with which decoding computes each token once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

KeysValues = tuple[Tensor, Tensor]


class Cache:
    """Each attention layer's keys and values: of the tokens decoded so far, and of the encoder's states."""

    def __init__(self) -> None:
        self.length = 0
        self._past: dict[nn.Module, tuple[Tensor, ...]] = {}  # A row for each hypothesis.
        self._memory: dict[nn.Module, KeysValues] = {}  # A row for each source, shared by its hypotheses.

    def extend(self, layer: nn.Module, keys: Tensor, values: Tensor) -> KeysValues:
        """Append the keys and values of new tokens, and return those of all tokens."""
        if layer in self._past:
            past_keys, past_values = self._past[layer]
            keys, values = torch.cat([past_keys, keys], dim=2), torch.cat([past_values, values], dim=2)
        self._past[layer] = keys, values
        return keys, values

    def after_last(self, layer: nn.Module, x: Tensor, n: int) -> Tensor:
        """Put before `x` (B, T, C) the last `n` states that the layer was given, or zeros at the start."""
        [past] = self._past.get(layer) or [x.new_zeros(len(x), n, x.size(2))]
        joined = torch.cat([past, x], dim=1)
        self._past[layer] = (joined[:, -n:],)
        return joined

    def once(self, layer: nn.Module, compute: Callable[[], KeysValues]) -> KeysValues:
        if layer not in self._memory:
            self._memory[layer] = compute()
        return self._memory[layer]

    def keep_hypotheses(self, rows: Tensor) -> None:
        self._past = _select(self._past, rows)

    def keep_sources(self, rows: Tensor) -> None:
        self._memory = _select(self._memory, rows)


def _select(entries: dict[nn.Module, Any], rows: Tensor) -> dict[nn.Module, Any]:
    return {layer: tuple(one.index_select(0, rows) for one in own) for layer, own in entries.items()}
