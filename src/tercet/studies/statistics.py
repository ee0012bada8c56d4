"""Intervals over seeds, and the verdicts that follow from them: at one look, or at a look after every seed."""

import math
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from statistics import fmean
from typing import Any, Literal, NamedTuple, TypeVar

from scipy.special import chdtri, stdtr, stdtrit

from tercet.errors import InputError
from tercet.studies.plan import FIRST_LOOK

K = TypeVar("K", bound=Hashable)

ALPHA = 0.05

Scores = Mapping[int, float]
"""A score for each seed."""

Verdict = Literal["better", "worse", "equivalent", "undecided", "incomparable"]

# The pooled variance is worth fewer degrees of freedom than it has, since all differences share the baseline's noise.
# However many variants are pooled, it is worth at most so many times a variant's own, since one may be the noisy one.
_POOLED_SHARE = 0.6
_MOST_GAIN = 2.4

_FORECAST_LEVEL = 0.1  # A forecast of seeds spans the 90% intervals of the mean and of the variance.


@dataclass(frozen=True)
class Estimate:
    mean: float
    seeds: int
    standard_error: float | None = None
    """None where the seeds show no variation to measure: there are too few, or they all agree exactly."""
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Comparison:
    difference: Estimate | None
    """The variant minus the baseline, on the seeds that both have. None if there are none."""
    p_value: float | None = None
    """Corrected as the interval is, so that it is below ALPHA just when the interval leaves out zero."""
    verdict: Verdict = "undecided"


def estimate(values: Sequence[float], alpha: float = ALPHA) -> Estimate | None:
    """The mean with Student's t interval."""
    return _estimate(values, _variance(values), len(values) - 1, alpha) if values else None


def paired_differences(variant: Scores, baseline: Scores) -> list[float]:
    return [score - baseline[seed] for seed, score in variant.items() if seed in baseline]


def unbroken(seeds: Iterable[int], scored: Container[int]) -> list[int]:
    """The seeds up to the first without a score. No later one takes the place of a seed that failed."""
    return list(takewhile(lambda seed: seed in scored, seeds))


def compare(
    variant: Scores, baseline: Scores, *, lower_is_better: bool, comparisons: int = 1, margin: float | None = None
) -> Comparison:
    """A paired t-test, as one of several `comparisons` whose intervals must all hold together.

    The correction is Bonferroni's. Holm's finds a little more, but has no intervals that agree with its verdicts.
    """
    values = paired_differences(variant, baseline)
    return _judge(values, _variance(values), len(values) - 1, ALPHA / comparisons, margin, lower_is_better)


def with_failures(comparison: Comparison, variant_failed: bool, baseline_failed: bool) -> Comparison:
    """A failed seed could have had any bad score, so the others cannot show that its side is as good or better."""
    favours_variant = comparison.verdict in ("better", "equivalent")
    favours_baseline = comparison.verdict in ("worse", "equivalent")
    if (variant_failed and favours_variant) or (baseline_failed and favours_baseline):
        return replace(comparison, verdict="undecided")
    return comparison


def level_of_a_look(comparisons: int, max_seeds: int) -> float:
    """As in Pocock's design, every look has the same level. Looks are correlated, so they count as fewer.

    Their effective number was fitted to simulations of one comparison, with caps from 3 to 1,000.
    """
    return ALPHA / comparisons / (1 + 3.1 * math.log(max_seeds / FIRST_LOOK) ** 1.1)


def compare_sequentially(
    differences: Mapping[K, Sequence[float]],
    level: float,
    *,
    lower_is_better: bool,
    margin: float | None = None,
    fewest: Mapping[K, int] | None = None,
) -> dict[K, Comparison]:
    """Look at each variant's paired differences after every seed, and keep its first verdict on its `fewest` or more.

    A look takes the larger of the variant's own variance and the pooled one.
    """
    fewest = fewest or {}
    found = {
        key: Comparison(Estimate(fmean(values), len(values)) if values else None) for key, values in differences.items()
    }
    seen: dict[K, tuple[int, float]] = {}  # Each variant's degrees of freedom and variance, at its latest look.
    for n in range(FIRST_LOOK, max(map(len, differences.values()), default=0) + 1):
        going = (key for key in differences if found[key].verdict == "undecided" or n <= fewest.get(key, 0))
        looked_at = {key: differences[key][:n] for key in going if len(differences[key]) >= n}
        if not looked_at:
            break
        seen |= {key: (n - 1, _variance(values)) for key, values in looked_at.items()}
        total = sum(freedom for freedom, _ in seen.values())
        pooled = sum(freedom * variance for freedom, variance in seen.values()) / total
        freedom = min(max(n - 1, _POOLED_SHARE * total), _MOST_GAIN * (n - 1))
        for key, values in looked_at.items():
            found[key] = _judge(values, max(seen[key][1], pooled), freedom, level, margin, lower_is_better)
    return found


class Forecast(NamedTuple):
    likely: int
    fewest: int
    most: int


def seeds_to_decide(difference: Estimate, margin: float, level: float) -> Forecast:
    """How many seeds a verdict takes in all. A few seeds say little of the mean and the variance, hence the range."""
    error = difference.standard_error or 0.0
    freedom = difference.seeds - 1
    deviation = error * math.sqrt(difference.seeds)
    least_deviation = deviation * math.sqrt(freedom / chdtri(freedom, _FORECAST_LEVEL / 2))
    most_deviation = deviation * math.sqrt(freedom / chdtri(freedom, 1 - _FORECAST_LEVEL / 2))
    size = abs(difference.mean)
    reach = _critical_t(_FORECAST_LEVEL, freedom) * error
    smallest, largest = max(0.0, size - reach), size + reach
    hardest = min(max(smallest, margin / 2), largest)  # Half the margin is furthest from any verdict.

    def seeds(size: float, deviation: float) -> int:
        room = max(size, margin - size)
        n = max(FIRST_LOOK, difference.seeds + 1, math.floor((_critical_t(level, math.inf) * deviation / room) ** 2))
        while _critical_t(level, n - 1) * deviation / math.sqrt(n) >= room:
            n += 1
        return n

    fewest = min(seeds(smallest, least_deviation), seeds(largest, least_deviation))
    return Forecast(seeds(size, deviation), fewest, seeds(hardest, most_deviation))


def compare_scores(
    scores: Mapping[str, Sequence[float | None]],
    baseline: str,
    margin: float | None,
    max_seeds: int | None,
    lower_is_better: bool,
) -> list[dict[str, Any]]:
    """`tercet.compare`."""
    if baseline not in scores or len(scores) < 2:
        raise InputError(f"Give the scores of baseline={baseline!r} and of others. These are of {list(scores)}.")
    if margin is not None and not 0 < margin < math.inf:
        raise InputError(f"margin={margin} is not valid: give the largest difference that you would ignore, above 0.")
    if max_seeds is not None and max(FIRST_LOOK, *map(len, scores.values())) > max_seeds:
        raise InputError(f"max_seeds={max_seeds} is not valid: it is at least {FIRST_LOOK}, and no list is longer.")
    by_seed = {
        name: {seed: float(score) for seed, score in enumerate(values) if score is not None and math.isfinite(score)}
        for name, values in scores.items()
    }
    n_failed = {name: len(scores[name]) - len(by_seed[name]) for name in scores}
    base = by_seed.pop(baseline)
    if max_seeds is None:
        found = {
            name: compare(variant, base, lower_is_better=lower_is_better, comparisons=len(by_seed), margin=margin)
            for name, variant in by_seed.items()
        }
    else:
        differences = {
            name: [variant[seed] - base[seed] for seed in unbroken(range(max_seeds), variant.keys() & base.keys())]
            for name, variant in by_seed.items()
        }
        level = level_of_a_look(len(by_seed), max_seeds)
        found = compare_sequentially(differences, level, lower_is_better=lower_is_better, margin=margin)
    return [
        {
            "variant": name,
            "failed_seeds": n_failed[name],
            **difference_fields(comparison),
            "verdict": with_failures(comparison, n_failed[name] > 0, n_failed[baseline] > 0).verdict,
        }
        for name, comparison in found.items()
    ]


def difference_fields(comparison: Comparison | None) -> dict[str, float | None]:
    names = ("paired_seeds", "difference", "difference_low", "difference_high")
    comparison = comparison or Comparison(None)
    return estimate_fields(comparison.difference, names) | {"p_value": comparison.p_value}


def estimate_fields(found: Estimate | None, names: tuple[str, ...]) -> dict[str, float | None]:
    values = (found.seeds, found.mean, *(found.interval or (None, None))) if found else (0, None, None, None)
    return dict(zip(names, values, strict=True))


def _judge(
    values: Sequence[float], variance: float, freedom: float, level: float, margin: float | None, lower_is_better: bool
) -> Comparison:
    difference = _estimate(values, variance, freedom, level) if values else None
    if difference is None or difference.interval is None or difference.standard_error is None:
        return Comparison(difference)
    p_value = min(1.0, 2 * float(stdtr(freedom, -abs(difference.mean) / difference.standard_error)) * ALPHA / level)
    low, high = difference.interval
    if margin is not None and -margin < low and high < margin:
        return Comparison(difference, p_value, "equivalent")
    if low <= 0 <= high:
        return Comparison(difference, p_value)
    return Comparison(difference, p_value, "better" if (high < 0) == lower_is_better else "worse")


def _estimate(values: Sequence[float], variance: float, freedom: float, level: float) -> Estimate:
    mean = fmean(values)
    count = len(values)
    if not variance:
        return Estimate(mean, count)
    standard_error = math.sqrt(variance / count)
    reach = _critical_t(level, freedom) * standard_error
    return Estimate(mean, count, standard_error, (mean - reach, mean + reach))


def _variance(values: Sequence[float]) -> float:
    """0 where the values agree up to rounding."""
    if not values or math.isclose(min(values), max(values)):
        return 0.0
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


@cache
def _critical_t(level: float, freedom: float) -> float:
    return -float(stdtrit(freedom, level / 2))
