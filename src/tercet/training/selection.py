"""Which weights a run ends with: the best on validation, the last, or an average."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from tercet.config.schema import CheckpointConfig

Weights = dict[str, Tensor]

_AVERAGE_SPACING = 0.015  # Of the run. Vaswani et al. saved every 10 minutes of 12 hours.


class Selection:
    """Holds one copy of the weights, however many are averaged. It travels inside the checkpoint."""

    def __init__(self, config: CheckpointConfig, steps: int) -> None:
        spacing = config.average_every_n_steps or math.ceil(_AVERAGE_SPACING * steps)
        n_averaged = {"best": 0, "last": 1, "average": config.average_last}[config.select]
        self.averaged_steps = range(steps, 0, -spacing)[:n_averaged]
        self.weights: Weights = {}
        self.best_loss = math.inf

    def consider(self, step: int, val_loss: float | None, copy_weights: Callable[[], Weights]) -> None:
        if val_loss is not None and val_loss < self.best_loss:
            self.best_loss = val_loss
            if not self.averaged_steps:
                self.weights = copy_weights()
        if step in self.averaged_steps:
            for name, value in copy_weights().items():
                self.weights[name] = value / len(self.averaged_steps) + self.weights.get(name, 0)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "best_loss": self.best_loss}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights, self.best_loss = state["weights"], state["best_loss"]
