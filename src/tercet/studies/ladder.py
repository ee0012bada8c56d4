"""A ladder's runs as a scaling law for each variant, and each one's saving over the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from tercet.studies.caveats import losses_compare
from tercet.studies.scaling import FEWEST_RUNGS, NARROWEST_RANGE, Fit, Saving
from tercet.studies.scores import quantity
from tercet.studies.variants import RATE, RUNG, Variant

Rungs = dict[float, Variant]


class _UntoldError(Exception):
    """Its text says why the runs allow no claim."""


@dataclass(frozen=True)
class Climb:
    """One variant, up all the rungs that have a score."""

    name: str
    flops: list[float]
    losses: list[list[float]]
    """Of each rung's seeds."""
    fit: Fit | None = None
    saving: Saving | None = None
    caveat: str = ""
    """Why it has no law, or no saving."""


@dataclass(frozen=True)
class Ladder:
    metric: str
    climbs: list[Climb]
    """The baseline's comes first."""


def read_ladder(groups: Sequence[Sequence[Variant]], metric: str, best_lr: bool) -> Ladder | None:
    """`groups` are the variants of each rung, its baseline first. With `best_lr`, a variant's rate may vary by rung."""
    if quantity(metric) not in ("loss", "bits_per_byte"):  # No other score follows a power law.
        metric = f"{metric.partition('/')[0]}/loss"
    by_name: dict[str, Rungs] = {}
    for variant in (variant for own in groups for variant in own):
        if variant.scores(metric) and _flops(variant):
            name = variant.name_on_any_rung(*[RATE] * best_lr) or "all runs"
            by_name.setdefault(name, {})[float(variant.settings[RUNG])] = variant
    if not by_name:
        return None
    base = next(iter(by_name.values()))
    return Ladder(metric, [_climb(name, own, base, metric, len(by_name) - 1) for name, own in by_name.items()])


def _climb(name: str, own: Rungs, base: Rungs, metric: str, comparisons: int) -> Climb:
    rungs = [own[rung] for rung in sorted(own)]
    climb = Climb(name, list(map(_flops, rungs)), [list(one.scores(metric).values()) for one in rungs])
    try:
        climb = replace(climb, fit=_fit([own], metric))
    except _UntoldError as reason:
        return replace(climb, caveat=f"{name} has no law, since {reason}.")
    try:
        return climb if own is base else replace(climb, saving=_saving(base, own, metric, comparisons))
    except _UntoldError as reason:
        return replace(climb, caveat=f"What {name} saves cannot be told, since {reason}.")


def _saving(base: Rungs, own: Rungs, metric: str, comparisons: int) -> Saving:
    if quantity(metric) == "loss" and not losses_compare([*base.values(), *own.values()], metric):
        raise _UntoldError("the two losses are of different tokens. Try --metric bits_per_byte")
    if saving := Saving.of(_fit([base, own], metric), comparisons):
        return saving
    raise _UntoldError("it and the baseline reach no loss in common. Add rungs")


def _fit(climbers: Sequence[Rungs], metric: str) -> Fit:
    """On the rungs and the seeds that all of them have."""
    flops, losses = [], []
    for rung in sorted(set.intersection(*map(set, climbers))):
        scores = [own[rung].scores(metric) for own in climbers]
        if seeds := sorted(set.intersection(*map(set, scores))):
            flops.append([_flops(own[rung]) for own in climbers])
            losses.append(np.array([[own[seed] for seed in seeds] for own in scores]))
    if len(flops) < FEWEST_RUNGS:
        raise _UntoldError(f"a law needs {FEWEST_RUNGS} finished rungs, not {len(flops)}")
    if (span := min(np.divide(flops[-1], flops[0]))) < NARROWEST_RANGE:
        raise _UntoldError(f"a law needs rungs that span {NARROWEST_RANGE} times the FLOPs, not {span:.1f}")
    if not (losses[-1].max(axis=1) < losses[0].min(axis=1)).all() or min(own.min() for own in losses) <= 0:
        raise _UntoldError("the loss does not clearly fall from the lowest rung to the highest")
    return Fit.of(np.array(flops).T, losses)


def _flops(variant: Variant) -> float:
    return fmean((run.result.flops_per_step or 0) * run.result.steps for run in variant.counted.values())
