"""The learning rate, as a function of the step alone: there is no state to save."""

import math
from dataclasses import dataclass

from tercet.config.schema import OptimConfig

_PAPER_WARMUP = 4000


@dataclass(frozen=True)
class Schedule:
    config: OptimConfig
    steps: int
    d_model: int

    @property
    def warmup(self) -> int:
        """`optim.warmup` counts steps or, below 1, a share of the run."""
        return math.ceil(self.config.warmup * (self.steps if self.config.warmup < 1 else 1))

    @property
    def peak(self) -> float:
        """Without `optim.lr`, that of Vaswani et al. A warm-up scaled to a short run keeps the paper's peak."""
        if self.config.lr is not None:
            return self.config.lr
        return (self.d_model * (self.warmup if self.config.warmup >= 1 else _PAPER_WARMUP)) ** -0.5

    def __call__(self, step: int) -> float:
        """The rate of a step, counted from 1."""
        if step <= self.warmup:
            return self.peak * step / self.warmup
        if self.config.schedule == "inverse_sqrt":
            return self.peak * math.sqrt(max(1, self.warmup) / step)
        decay_steps = min(self.config.decay_share * self.steps, self.steps - self.warmup)
        left = min(1.0, (self.steps - step + 1) / max(1.0, decay_steps))  # The last step still moves.
        height = left if self.config.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2
        return self.peak * (self.config.final_lr_share + (1 - self.config.final_lr_share) * height)
