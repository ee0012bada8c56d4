"""Intervals over seeds, and the verdicts that follow from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, stdev
from typing import Literal

from scipy import stats

ALPHA = 0.05

Scores = Mapping[int, float]
"""A score for each seed."""

Verdict = Literal["better", "worse", "equivalent", "undecided"]


@dataclass(frozen=True)
class Estimate:
    mean: float
    seeds: int
    standard_error: float | None
    """None where the seeds show no variation to measure: there is one, or they all agree exactly."""
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Comparison:
    difference: Estimate | None
    """The variant minus the baseline, on the seeds that both have. None if there are none."""
    p_value: float | None
    """Corrected as the interval is, so that it is below ALPHA just when the interval leaves out zero."""
    verdict: Verdict


def estimate(values: Sequence[float], alpha: float = ALPHA) -> Estimate | None:
    """The mean with Student's t interval."""
    if not values:
        return None
    mean, count = fmean(values), len(values)
    if math.isclose(min(values), max(values)):
        return Estimate(mean, count, None, None)
    standard_error = stdev(values) / math.sqrt(count)
    reach = _critical_t(alpha, count - 1) * standard_error
    return Estimate(mean, count, standard_error, (mean - reach, mean + reach))


def paired_differences(variant: Scores, baseline: Scores) -> list[float]:
    return [score - baseline[seed] for seed, score in variant.items() if seed in baseline]


def compare(
    variant: Scores, baseline: Scores, *, lower_is_better: bool, comparisons: int = 1, margin: float | None = None
) -> Comparison:
    """A paired t-test, as one of several `comparisons` whose intervals must all hold together.

    The correction is Bonferroni's. Holm's finds a little more, but has no intervals that agree with its verdicts.
    """
    difference = estimate(paired_differences(variant, baseline), ALPHA / comparisons)
    if difference is None or difference.interval is None or difference.standard_error is None:
        return Comparison(difference, None, "undecided")

    t = abs(difference.mean) / difference.standard_error
    p_value = min(1.0, 2 * float(stats.t.sf(t, difference.seeds - 1)) * comparisons)
    low, high = difference.interval
    if margin is not None and -margin < low and high < margin:
        return Comparison(difference, p_value, "equivalent")
    if low <= 0 <= high:
        return Comparison(difference, p_value, "undecided")
    return Comparison(difference, p_value, "better" if (high < 0) == lower_is_better else "worse")


@cache
def _critical_t(alpha: float, degrees_of_freedom: int) -> float:
    return float(stats.t.isf(alpha / 2, degrees_of_freedom))
