"""Scaling laws, loss = floor + scale · FLOPs^−exponent, and what two of them say about the compute that one saves.

Between the rungs a fit is nearly linear in their mean log losses, so each figure is a weighted sum of those, and its
interval follows from their noise (the delta method).
"""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar, nnls
from scipy.special import fdtri, stdtrit

from tercet.studies.statistics import ALPHA, Estimate

Array = NDArray[np.float64]
Trend = Literal["grows", "holds", "shrinks", "crosses", "unknown"]

N_PARAMETERS = 3
FEWEST_RUNGS = N_PARAMETERS + 1
NARROWEST_RANGE = 8
HOLDS_WITHIN = 1.25
"""A saving holds if it surely changes by less than this factor."""
MOST_MISS = 0.01
MOST_PREDICTION_ERROR = 0.02
"""A law fits if it is this near to every rung's loss, and this near to the top rung's when fitted without that."""
_EXPONENTS = (0.01, 2.0)


@dataclass(frozen=True)
class Law:
    floor: float
    scale: float
    exponent: float
    rungs: Array
    """The FLOPs that it was fitted at, rising. `scale` is for FLOPs counted in the largest of them."""

    @classmethod
    def fit(cls, flops: Array, log_losses: Array) -> Self:
        """Least squares in relative error. At any one exponent the law is linear, so only that is searched for."""

        def linear(exponent: float) -> tuple[Array, float]:
            terms = np.stack([np.ones_like(flops), (flops / flops[-1]) ** -exponent], axis=1)
            return nnls(terms / np.exp(log_losses)[:, None], np.ones_like(flops))

        exponent = float(minimize_scalar(lambda tried: linear(tried)[1], bounds=_EXPONENTS).x)
        floor, scale = map(float, linear(exponent)[0])
        return cls(floor, max(scale, 1e-9), exponent, flops)

    def loss(self, flops: Array | float) -> Array:
        return self.floor + self.scale * np.power(flops / self.rungs[-1], -self.exponent)

    def flops(self, loss: float) -> float:
        return float(self.rungs[-1] * ((loss - self.floor) / self.scale) ** (-1 / self.exponent))

    def influence(self, flops: float) -> Array:
        """How the log loss here moves with that of each rung (R)."""
        return self._jacobian(np.array([flops]))[0] @ np.linalg.pinv(self._jacobian(self.rungs))

    def influence_on_flops(self, loss: float) -> Array:
        """The same for the log FLOPs at which it reaches a loss."""
        return self.influence(self.flops(loss)) * loss / (self.exponent * (loss - self.floor))

    def _jacobian(self, flops: Array) -> Array:
        """Up to a factor for each column, which the pseudo-inverse undoes."""
        x = np.log(flops / self.rungs[-1])
        power = np.exp(-self.exponent * x)
        return np.stack([np.ones_like(x), power, x * power], axis=1) / self.loss(flops)[:, None]


@dataclass(frozen=True)
class Fit:
    """The laws of V variants that ran the same seeds at each of R rungs."""

    laws: list[Law]
    log_losses: list[Array]
    """For each rung, (V, seeds)."""

    @classmethod
    def of(cls, flops: Array, losses: list[Array]) -> Self:
        """`flops` is (V, R)."""
        logs = list(map(np.log, losses))
        return cls(list(map(Law.fit, flops, _means(logs))), logs)

    def estimate(self, value: float, weights: Array, level: float = ALPHA) -> Estimate:
        """For a figure that moves with the mean log losses by `weights` (V, R).

        Its noise is that of the seeds, paired across the variants. But where the laws miss the rungs by more than the
        seeds explain (a lack-of-fit test), it is that of the misses.
        """
        seeds = np.array([rung.shape[1] for rung in self.log_losses])
        misses = _means(self.log_losses) - np.log([law.loss(law.rungs) for law in self.laws])
        freedom = len(seeds) - N_PARAMETERS
        variance = np.square(weights.T @ misses).sum() / freedom
        if seeds.min() > 1:
            # (R, R): the variance of each rung's term of the sum, if it had each rung's noise.
            terms = np.stack([(weights.T @ rung).var(axis=1, ddof=1) / seeds for rung in self.log_losses], axis=1)
            pooled = np.average(terms.sum(axis=0), weights=seeds - 1)
            if variance < pooled * fdtri(freedom, (seeds - 1).sum(), 1 - ALPHA):
                variance = terms.trace()
                freedom = variance**2 / (terms.diagonal() ** 2 / (seeds - 1)).sum()  # Welch's.
        error = math.sqrt(variance)
        reach = -float(stdtrit(freedom, level / 2)) * error
        return Estimate(value, int(seeds.min()), error, (value - reach, value + reach))

    def band(self, flops: Array) -> Array:
        """The first law's interval (2, N) at each of `flops`."""
        law = self.laws[0]
        found = [self.estimate(math.log(law.loss(point)), law.influence(point)[None]) for point in flops]
        return np.exp([estimate.interval or () for estimate in found]).T

    def worst_miss(self) -> float:
        """The largest share by which the first law misses a rung's loss."""
        law = self.laws[0]
        return float(np.abs(law.loss(law.rungs) / np.exp(_means(self.log_losses)[0]) - 1).max())

    @property
    def fits(self) -> bool:
        """Of the first law."""
        return self.worst_miss() <= MOST_MISS and abs(self.prediction_error()) <= MOST_PREDICTION_ERROR

    def prediction_error(self) -> float:
        """By what share the first law, fitted without the top rung, misses its loss."""
        flops = self.laws[0].rungs
        means = _means(self.log_losses)[0]
        return float(Law.fit(flops[:-1], means[:-1]).loss(flops[-1])) / math.exp(means[-1]) - 1


@dataclass(frozen=True)
class Saving:
    """The log of how many times a variant's FLOPs the baseline needs, at the ends of the losses that both reach."""

    losses: tuple[float, float]
    """The highest, and the lowest."""
    first: Estimate
    last: Estimate
    change: Estimate

    @classmethod
    def of(cls, fit: Fit, comparisons: int = 1) -> Self | None:
        """`fit` is of the baseline and the variant. None if they share no loss: that would take extrapolation.

        A comparison makes two claims, `last` and `change`, and those of all `comparisons` hold together.
        """
        base, variant = fit.laws
        highest = min(float(law.loss(law.rungs[0])) for law in fit.laws)
        lowest = max(float(law.loss(law.rungs[-1])) for law in fit.laws)
        if lowest >= highest:
            return None
        first, last = (math.log(base.flops(loss) / variant.flops(loss)) for loss in (highest, lowest))
        on_first, on_last = (
            np.stack([base.influence_on_flops(loss), -variant.influence_on_flops(loss)]) for loss in (highest, lowest)
        )
        level = ALPHA / 2 / comparisons
        return cls(
            losses=(highest, lowest),
            first=fit.estimate(first, on_first, level),
            last=fit.estimate(last, on_last, level),
            change=fit.estimate(last - first, on_last - on_first, level),
        )

    @property
    def trend(self) -> Trend:
        """Of the lead of whichever is ahead."""
        first, last, change = map(sign, (self.first, self.last, self.change))
        if change and first * last < 0:
            return "crosses"
        if max(map(abs, self.change.interval or (math.inf,))) < math.log(HOLDS_WITHIN):
            return "holds"
        ahead = last or first
        if not change or not ahead:
            return "unknown"
        return "grows" if change == ahead else "shrinks"


def sign(found: Estimate) -> int:
    """0 if the interval holds zero."""
    low, high = found.interval or (0, 0)
    return (low > 0) - (high < 0)


def _means(log_losses: list[Array]) -> Array:
    return np.stack([rung.mean(axis=1) for rung in log_losses], axis=1)  # (V, R)
