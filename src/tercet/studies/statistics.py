"""Intervals over seeds and test examples, and the verdicts that follow: at one look, or at a look after every seed."""

import math
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count, takewhile
from statistics import fmean
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import chdtri, stdtr, stdtrit

from tercet.errors import InputError
from tercet.studies.plan import FIRST_LOOK

K = TypeVar("K", bound=Hashable)
Array = NDArray[Any]

ALPHA = 0.05
MOST_SEEDS = 1000
"""That `decide.max_seeds` allows."""

Scores = Mapping[int, float]
"""A score for each seed."""

Verdict = Literal["better", "worse", "equivalent", "undecided", "incomparable"]

# The pooled variance is worth fewer degrees of freedom than it has, since all differences share the baseline's noise.
# However many variants are pooled, it is worth at most so many times a variant's own, since one may be the noisy one.
_POOLED_SHARE = 0.6
_MOST_GAIN = 2.4

_FORECAST_LEVEL = 0.1  # What more seeds will do is foretold from the 90% intervals of the mean and of the variance.
_LEAST_LEVEL = 1e-100  # The search for a p-value ends here.


@dataclass(frozen=True)
class Estimate:
    mean: float
    seeds: int
    standard_error: float | None = None
    """None where the seeds show no variation to measure: there are too few, or they all agree exactly."""
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Resolution:
    """How finely a test set tells a difference, however many seeds there are."""

    examples: int
    reach: float
    """Half the width of the interval that endless seeds would leave."""

    def hides(self, least: float, most: float, margin: float | None) -> bool:
        """Whether no difference between these sizes can get a verdict: all are too near both zero and the margin."""
        return most <= self.reach and least + self.reach >= (margin or 0)


@dataclass(frozen=True)
class Comparison:
    difference: Estimate | None
    """The variant minus the baseline, on the seeds that both have. None if there are none."""
    p_value: float | None = None
    """Corrected as the interval is, so that it is below ALPHA just when the interval leaves out zero."""
    verdict: Verdict = "undecided"
    on_test_set: "Comparison | None" = None
    """The same over seeds alone. It and `resolution` are None unless this one counts the choice of examples."""
    resolution: Resolution | None = None
    limited: bool = False
    """It is undecided, and more seeds will not help, since the test set is too small."""

    @property
    def settled(self) -> bool:
        return self.verdict != "undecided" or self.limited


@dataclass(frozen=True)
class Question:
    """What a contrast is asked, and how often the answer may be wrong."""

    lower_is_better: bool
    margin: float | None = None
    level: float = ALPHA
    """Over all looks. With several comparisons it is ALPHA divided among them, which is Bonferroni's correction.

    Holm's finds a little more, but has no intervals that agree with its verdicts.
    """
    looks: float = 1
    """Their effective number."""


class Noise(NamedTuple):
    variance: float
    freedom: float


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of variants' scores, such as a variant minus its baseline."""

    values: Sequence[float]
    """One for each seed."""
    shares: Array | None = None
    """How far each example moves each value (seeds, examples). A seed's shares add up to zero."""

    def first(self, n_seeds: int) -> Self:
        return replace(
            self, values=self.values[:n_seeds], shares=None if self.shares is None else self.shares[:n_seeds]
        )

    def over_seeds(self) -> Noise:
        """Of one value. It holds the interaction of seed and example, which averages out over seeds like the rest."""
        return Noise(_variance(self.values), len(self.values) - 1)

    def over_examples(self) -> Noise | None:
        """What the choice of examples adds to all values alike: the covariance of two different seeds' shares.

        A seed's own variance would count the interaction again. In a two-way analysis of variance, this is the mean
        square of the examples less that of the residuals, over the number of cells.
        """
        if self.shares is None or len(self.shares) < 2:
            return None
        n_seeds, n_examples = self.shares.shape
        products = np.square(self.shares.sum(axis=0)).sum() - np.square(self.shares).sum()
        covariance = float(products) / (n_seeds * (n_seeds - 1)) * n_examples / (n_examples - 1)
        return Noise(max(0.0, covariance), n_examples - 1)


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
    """A paired t-test, as one of several `comparisons` whose intervals must all hold together."""
    return judge(
        Contrast(paired_differences(variant, baseline)), Question(lower_is_better, margin, ALPHA / comparisons)
    )


def judge(contrast: Contrast, question: Question, noise: Noise | None = None) -> Comparison:
    """One look. `noise` takes the place of the contrast's own variance over seeds, as a pooled one does."""
    if not contrast.values:
        return Comparison(None)
    variance, freedom = noise or contrast.over_seeds()
    level = question.level / question.looks
    difference = _estimate(contrast.values, variance, freedom, level)
    if difference.interval is None or difference.standard_error is None:
        return Comparison(difference)
    p_value = min(1.0, 2 * float(stdtr(freedom, -abs(difference.mean) / difference.standard_error)) * ALPHA / level)
    on_test_set = Comparison(difference, p_value, _verdict(difference.interval, question))
    if (examples := contrast.over_examples()) is None:
        return on_test_set
    seeds = Noise(variance / difference.seeds, freedom)
    return replace(_over_both(difference, seeds, examples, question), on_test_set=on_test_set)


def _over_both(difference: Estimate, seeds: Noise, examples: Noise, question: Question) -> Comparison:
    """From the two parts of the mean's variance. Each keeps the quantile of its own degrees of freedom.

    Satterthwaite's degrees of freedom would trust a few seeds most when they agree by chance. Only the seeds' part is
    corrected for looks, since every look sees the same examples.
    """

    def reach(level: float) -> float:
        return math.hypot(_reach(seeds, level / question.looks), _reach(examples, level))

    mean = difference.mean
    size = abs(mean)
    interval = (mean - reach(question.level), mean + reach(question.level))
    verdict = _verdict(interval, question)
    resolution = Resolution(int(examples.freedom) + 1, _reach(examples, question.level))
    drift = _reach(seeds, _FORECAST_LEVEL)  # How far more seeds may yet move the mean.
    return Comparison(
        Estimate(mean, difference.seeds, math.sqrt(seeds.variance + examples.variance), interval),
        _least_level(lambda alpha: size - reach(alpha * question.level / ALPHA)),
        verdict,
        resolution=resolution,
        limited=verdict == "undecided" and resolution.hides(max(0.0, size - drift), size + drift, question.margin),
    )


def _least_level(clearance: Callable[[float], float]) -> float:
    """The p-value: the level from which an interval clears zero."""
    if clearance(1.0) <= 0:
        return 1.0
    if clearance(_LEAST_LEVEL) >= 0:
        return _LEAST_LEVEL
    return math.exp(brentq(lambda log: clearance(math.exp(log)), math.log(_LEAST_LEVEL), 0))


def with_failures(comparison: Comparison, variant_failed: bool, baseline_failed: bool) -> Comparison:
    """A failed seed could have had any bad score, so the others cannot show that its side is as good or better."""
    if comparison.on_test_set and (variant_failed or baseline_failed):
        on_test_set = with_failures(comparison.on_test_set, variant_failed, baseline_failed)
        comparison = replace(comparison, on_test_set=on_test_set)
    favours_variant = comparison.verdict in ("better", "equivalent")
    favours_baseline = comparison.verdict in ("worse", "equivalent")
    if (variant_failed and favours_variant) or (baseline_failed and favours_baseline):
        return replace(comparison, verdict="undecided")
    return comparison


def effective_looks(max_seeds: int) -> float:
    """Looks are correlated, so they count as fewer. Fitted to simulations of one comparison, with caps to 1,000."""
    return 1 + 3.1 * math.log(max_seeds / FIRST_LOOK) ** 1.1


def level_of_a_look(comparisons: int, max_seeds: int) -> float:
    """As in Pocock's design, every look has the same level."""
    return ALPHA / comparisons / effective_looks(max_seeds)


def compare_sequentially(
    contrasts: Mapping[K, Contrast], question: Question, fewest: Mapping[K, int] | None = None
) -> dict[K, Comparison]:
    """Look at each contrast after every seed, until it is settled on its `fewest` seeds or more.

    A look takes the larger of the contrast's own variance over seeds and the pooled one.
    """
    fewest = fewest or {}
    found = {
        key: Comparison(Estimate(fmean(contrast.values), len(contrast.values)) if contrast.values else None)
        for key, contrast in contrasts.items()
    }
    seen: dict[K, Noise] = {}  # At each one's latest look.
    for n in count(FIRST_LOOK):
        going = (key for key in contrasts if not found[key].settled or n <= fewest.get(key, 0))
        looked_at = {key: contrasts[key].first(n) for key in going if len(contrasts[key].values) >= n}
        if not looked_at:
            break
        seen |= {key: contrast.over_seeds() for key, contrast in looked_at.items()}
        total = sum(noise.freedom for noise in seen.values())
        pooled = sum(noise.freedom * noise.variance for noise in seen.values()) / total
        freedom = min(max(n - 1, _POOLED_SHARE * total), _MOST_GAIN * (n - 1))
        for key, contrast in looked_at.items():
            found[key] = judge(contrast, question, Noise(max(seen[key].variance, pooled), freedom))
    return found


class Forecast(NamedTuple):
    likely: int
    fewest: int
    most: int


def seeds_to_decide(comparison: Comparison, margin: float, level: float) -> Forecast:
    """How many seeds a verdict takes in all. A few seeds say little of the mean and the variance, hence the range."""
    difference = (comparison.on_test_set or comparison).difference
    assert difference
    least_reach = comparison.resolution.reach if comparison.resolution else 0.0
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
        room = max(size, margin - size) ** 2 - least_reach**2  # For the square of the seeds' reach.
        more = range(max(FIRST_LOOK, difference.seeds + 1), MOST_SEEDS)
        return next((n for n in more if (_critical_t(level, n - 1) * deviation) ** 2 / n < room), MOST_SEEDS)

    fewest = min(seeds(smallest, least_deviation), seeds(largest, least_deviation))
    return Forecast(seeds(size, deviation), fewest, seeds(hardest, most_deviation))


class Shortfall(NamedTuple):
    """A test set that is too small, and two ways to a verdict, should the difference stay as it is."""

    resolution: Resolution
    examples: int | None
    """With so many, the examples take half of the variance that a verdict allows. None if no number would do."""
    margin: float
    """The least that holds the interval."""


def shortfall(comparison: Comparison | None, margin: float | None) -> Shortfall | None:
    """None unless the comparison is undecided, and endless seeds with the same mean would leave it so."""
    if comparison is None or comparison.verdict != "undecided":
        return None
    difference = comparison.difference
    resolution = comparison.resolution
    if not (difference and difference.interval and resolution and resolution.reach):
        return None
    size = abs(difference.mean)
    if not resolution.hides(size, size, margin):
        return None
    room = max(size, (margin or 0) - size)
    examples = math.ceil(_rounded_up(2 * resolution.examples * (resolution.reach / room) ** 2)) if room else None
    return Shortfall(resolution, examples, _rounded_up(max(map(abs, difference.interval))))


def _rounded_up(value: float) -> float:
    """To the next number of two significant digits."""
    decimals = 1 - math.floor(math.log10(value))
    return round((math.floor(value * 10**decimals) + 1) / 10**decimals, decimals)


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
        contrasts = {
            name: Contrast([variant[seed] - base[seed] for seed in unbroken(range(max_seeds), variant.keys() & base)])
            for name, variant in by_seed.items()
        }
        question = Question(lower_is_better, margin, ALPHA / len(by_seed), effective_looks(max_seeds))
        found = compare_sequentially(contrasts, question)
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


def _verdict(interval: tuple[float, float], question: Question) -> Verdict:
    low, high = interval
    if question.margin is not None and -question.margin < low and high < question.margin:
        return "equivalent"
    if low <= 0 <= high:
        return "undecided"
    return "better" if (high < 0) == question.lower_is_better else "worse"


def _estimate(values: Sequence[float], variance: float, freedom: float, level: float) -> Estimate:
    mean = fmean(values)
    n_seeds = len(values)
    if not variance:
        return Estimate(mean, n_seeds)
    reach = _reach(Noise(variance / n_seeds, freedom), level)
    return Estimate(mean, n_seeds, math.sqrt(variance / n_seeds), (mean - reach, mean + reach))


def _reach(noise: Noise, level: float) -> float:
    """Half the width of a t interval."""
    return _critical_t(level, noise.freedom) * math.sqrt(noise.variance)


def _variance(values: Sequence[float]) -> float:
    """0 where the values agree up to rounding."""
    if not values or math.isclose(min(values), max(values)):
        return 0.0
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


@lru_cache(maxsize=4096)
def _critical_t(level: float, freedom: float) -> float:
    return -float(stdtrit(freedom, level / 2))
