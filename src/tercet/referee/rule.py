"""When a challenger is kept, dropped or given another seed. It deals in numbers alone, so that it can be simulated.

A gain is by how much the challenger beats the champion on one seed.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import median
from typing import Literal

from scipy.special import chdtri, stdtrit

OPENING_SEEDS = 3
"""The first champion's runs, which give the first measure of the noise."""

_FEWEST_SEEDS = 3  # To keep a challenger.
_LEVEL = 0.0008  # One-sided, of each look. benchmarks/nights.py measures what all the looks of a night come to.
_FULL_LOOKS = 12  # Later ones have ever lower levels, so that more seeds bring no more errors.
_POOLED_FREEDOM = 2  # What knowing the other ideas' noise is worth. Not more, since this one may be the noisy one.
_HOPE = 0.7  # In standard errors: how far below the margin a mean may be, and still get another seed.
_SEEDS_SERVE = 20  # Attempts.
_SEEDS_APART = 1000
_CLEARLY_BEHIND = 1.01


@dataclass(frozen=True)
class Ruling:
    outcome: Literal["beyond doubt", "out of reach", "out of seeds"]
    gain: float
    reach: float
    """Half the width of the gain's interval."""


def seeds_for(n_entries: int, champion: int, max_seeds: int) -> range:
    """Of the attempt that follows so many entries of the ledger, of which number `champion` holds the title.

    A new champion gets new seeds, since it was chosen for its luck on the old ones as well. So does one that has stood
    for long, since its challengers may have been.
    """
    since = champion + (n_entries - champion) // _SEEDS_SERVE * _SEEDS_SERVE
    return range(since * _SEEDS_APART + 1, since * _SEEDS_APART + 1 + max_seeds)


def pooled_variance(opening_scores: Sequence[float], earlier_gains: Iterable[Sequence[float]]) -> float:
    """Of one gain, for a typical idea. It is a median, so that an idea which nearly diverges spoils nothing.

    Each idea counts by its degrees of freedom. So do the first champion's scores, which vary as much as a gain does
    where two runs of one seed share half of their variance.
    """
    estimates: list[float] = []
    for values in (opening_scores, *earlier_gains):
        if freedom := max(0, len(values) - 1):
            estimates += [_variance(values) / _median_share(freedom)] * freedom
    return median(estimates)


def decide(gains: Iterable[float], pooled: float, margin: float) -> Ruling | None:
    """Take gains, a seed at a time, until the mean is beyond doubt or the margin out of reach. None without any."""
    seen: list[float] = []
    ruling = None
    for gain in gains:
        seen.append(gain)
        n = len(seen)
        mean = sum(seen) / n
        reach = _critical_t(max(n, _FEWEST_SEEDS)) * math.sqrt(max(_variance(seen), pooled) / n)
        if n >= _FEWEST_SEEDS and mean > reach:
            return Ruling("beyond doubt", mean, reach)
        if mean + _HOPE * math.sqrt(pooled / n) < margin:
            return Ruling("out of reach", mean, reach)
        ruling = Ruling("out of seeds", mean, reach)
    return ruling


def is_hopeless(losses: Sequence[float], champions: Sequence[float]) -> bool:
    """From the validations of a run so far, and all of the champion's.

    Rankings change while the rate decays, so the bar is low: from halfway on, it must do as well as the champion did in
    half the time, or improve at a pace that would reach the champion's best. A loss that rises again, as where both
    overfit, is no sign either way: the run's best counts, against the champion's worst since half the time.
    """
    done = len(losses)
    left = len(champions) - done
    if done < 2 or not 0 < left <= done:
        return False
    pace = max(0.0, losses[-2] - losses[-1])
    is_behind = min(losses) > _CLEARLY_BEHIND * max(champions[done // 2 - 1 : done])
    return is_behind and losses[-1] - left * pace > min(champions)


def _variance(values: Sequence[float]) -> float:
    mean = sum(values) / len(values)
    return sum((value - mean) ** 2 for value in values) / max(1, len(values) - 1)


@cache
def _median_share(freedom: int) -> float:
    """The median of a variance's estimate, as a share of the truth."""
    return float(chdtri(freedom, 0.5)) / freedom


@cache
def _critical_t(n_seeds: int) -> float:
    return -float(stdtrit(n_seeds - 1 + _POOLED_FREEDOM, _LEVEL * min(1, _FULL_LOOKS / n_seeds) ** 2))
