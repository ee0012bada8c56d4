"""The best value of one setting, such as the learning rate, from single runs on a geometric grid.

A trial's place on the grid is its power: it has the value `start * factor**power`.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.polynomial import Polynomial

_REACH = 64  # How far a search may take a value from its start, either way.
_FITTED_POWERS = 2  # Further from the best trial, scores no longer follow a parabola.
_ROUNDING = 0.01  # In doublings: a chosen value has three digits.


@dataclass
class Search:
    start: float
    factor: float = 2.0
    fits_curve: bool = True
    """Otherwise the best trial wins."""
    losses: dict[int, float] = field(default_factory=dict)
    """By the trial's power. Lower is better, and a trial that diverged has an infinite one."""

    def value(self, power: float) -> float:
        return self.start * self.factor**power

    def due(self) -> list[int]:
        """The powers to try next. The search ends once its trials reach a whole factor beyond the best value."""
        best = self._best_power() if self.losses else 0
        limit = round(math.log(_REACH, self.factor))
        around = range(math.floor(best) - 1, math.ceil(best) + 2)
        return [power for power in around if power not in self.losses and abs(power) <= limit]

    def best(self) -> float | None:
        """None if every trial diverged."""
        if min(self.losses.values()) == math.inf:
            return None
        power = self._best_power()
        return self.value(power) if power in self.losses else float(f"{self.value(power):.3g}")

    def _best_trial(self) -> int:
        """Of equal ones, the nearest to the start. If all diverged, the lowest."""
        if min(self.losses.values()) == math.inf:
            return min(self.losses)
        return min(self.losses, key=lambda power: (self.losses[power], abs(power), power))

    def _best_power(self) -> float:
        """The lowest point of a parabola through the trials near the best one, between those beside it."""
        best = self._best_trial()
        near = {
            power: loss
            for power, loss in self.losses.items()
            if abs(power - best) <= _FITTED_POWERS and loss < math.inf
        }
        if not self.fits_curve or len(near) < 3:
            return best
        excess = np.array(list(near.values())) - near[best]
        scale = np.sort(excess)[2]
        if not scale:
            return best
        # A trial counts the less the worse it is. One on the brink of diverging would otherwise bend the whole curve.
        _, slope, curvature = np.polynomial.polynomial.polyfit(
            list(near), excess / scale, 2, w=scale / (scale + excess)
        )
        if curvature <= 0:
            return best
        beside = [power for power in near if abs(power - best) <= 1]
        return round(float(np.clip(-slope / (2 * curvature), min(beside), max(beside))), 3)


def score_at(value: float, trials: list[tuple[float, float | None]]) -> float | None:
    """Read off the curve through the nearest trials. None unless those on both sides of `value` have a score."""
    distances = {math.log2(tried / value): score for tried, score in trials}
    below = [distance for distance in distances if distance < _ROUNDING]
    above = [distance for distance in distances if distance > -_ROUNDING]
    if not (below and above) or None in (distances[max(below)], distances[min(above)]):
        return None
    scored = {distance: score for distance, score in distances.items() if score is not None}
    nearest = sorted(scored, key=abs)[:3]
    if len(nearest) == 1:
        return scored[nearest[0]]
    return float(Polynomial.fit(nearest, [scored[distance] for distance in nearest], len(nearest) - 1)(0))
