"""What a decoder remembers of earlier tokens, so that decoding computes each token once."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

KeysValues = tuple[Tensor, Tensor]


class _History:
    """A layer's keys or values, with room for more. Time comes first, so that a new token's go at the end."""

    def __init__(self, like: Tensor, reach: int | None) -> None:
        self.length = 0
        self.reach = reach
        self.room = like.permute(2, 0, 1, 3)[:0]  # (room, B, H, K)

    def extend(self, new: Tensor) -> Tensor:
        """Append (B, H, T, K), and return (B, H, S, K) of all tokens that it holds."""
        if self.length + new.size(2) > len(self.room):
            past = self._within_reach()
            self.length = len(past)
            self.room = new.new_empty(2 * (self.length + new.size(2)), *past.shape[1:])
            self.room[: self.length] = past
        start = self.length
        self.length += new.size(2)
        self.room[start : self.length] = new.permute(2, 0, 1, 3)
        return self.room[: self.length].permute(1, 2, 0, 3)

    def keep(self, rows: Tensor) -> None:
        past = self._within_reach()
        self.length = len(past)
        self.room = past.new_empty(self.length + 1, len(rows), *past.shape[2:])
        torch.index_select(past, 1, rows, out=self.room[: self.length])

    def _within_reach(self) -> Tensor:
        past = self.room[: self.length]
        return past if self.reach is None else past[-self.reach :]


class Cache:
    """Each attention's keys and values, of the tokens so far and of the encoder's states, and each part's state."""

    def __init__(self) -> None:
        self.length = 0
        self._past: dict[nn.Module, tuple[_History, _History]] = {}  # A row for each hypothesis.
        self._states: dict[nn.Module, dict[str, Tensor]] = {}  # The same.
        self._memory: dict[nn.Module, KeysValues] = {}  # A row for each source, shared by its hypotheses.

    def extend(self, layer: nn.Module, keys: Tensor, values: Tensor, reach: int | None = None) -> KeysValues:
        """Append the keys and values of new tokens, and return those of all, or of at least `reach` earlier ones."""
        if layer not in self._past:
            self._past[layer] = _History(keys, reach), _History(values, reach)
        past_keys, past_values = self._past[layer]
        return past_keys.extend(keys), past_values.extend(values)

    def state(self, part: nn.Module) -> dict[str, Tensor]:
        """The part's own tensors, each with the hypotheses in its first dimension. It starts empty."""
        return self._states.setdefault(part, {})

    def after_last(self, layer: nn.Module, x: Tensor, n: int) -> Tensor:
        """Put before `x` (B, T, C) the last `n` states that the layer was given, or zeros at the start."""
        state = self.state(layer)
        past = state["last_inputs"] if "last_inputs" in state else x.new_zeros(len(x), n, x.size(2))
        joined = torch.cat([past, x], dim=1)
        state["last_inputs"] = joined[:, x.size(1) :]
        return joined

    def once(self, layer: nn.Module, compute: Callable[[], KeysValues]) -> KeysValues:
        if layer not in self._memory:
            self._memory[layer] = compute()
        return self._memory[layer]

    def keep_hypotheses(self, rows: Tensor) -> None:
        for keys, values in self._past.values():
            keys.keep(rows)
            values.keep(rows)
        for state in self._states.values():
            state.update({name: value.index_select(0, rows) for name, value in state.items()})

    def keep_sources(self, rows: Tensor) -> None:
        for layer, (keys, values) in self._memory.items():
            self._memory[layer] = keys.index_select(0, rows), values.index_select(0, rows)
