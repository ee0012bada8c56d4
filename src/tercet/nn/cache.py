"""The key-value cache, with which decoding computes each token once."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

KeysValues = tuple[Tensor, Tensor]


class Cache:
    """Each attention layer's keys and values: of the tokens decoded so far, and of the encoder's states."""

    def __init__(self) -> None:
        self.length = 0
        self._past: dict[nn.Module, KeysValues] = {}  # A row for each hypothesis.
        self._memory: dict[nn.Module, KeysValues] = {}  # A row for each source, shared by its hypotheses.

    def extend(self, layer: nn.Module, keys: Tensor, values: Tensor) -> KeysValues:
        """Append the keys and values of new tokens, and return those of all tokens."""
        if layer in self._past:
            past_keys, past_values = self._past[layer]
            keys, values = torch.cat([past_keys, keys], dim=2), torch.cat([past_values, values], dim=2)
        self._past[layer] = keys, values
        return keys, values

    def once(self, layer: nn.Module, compute: Callable[[], KeysValues]) -> KeysValues:
        if layer not in self._memory:
            self._memory[layer] = compute()
        return self._memory[layer]

    def keep_hypotheses(self, rows: Tensor) -> None:
        self._past = _select(self._past, rows)

    def keep_sources(self, rows: Tensor) -> None:
        self._memory = _select(self._memory, rows)


def _select(entries: dict[nn.Module, KeysValues], rows: Tensor) -> dict[nn.Module, KeysValues]:
    return {layer: (k.index_select(0, rows), v.index_select(0, rows)) for layer, (k, v) in entries.items()}
