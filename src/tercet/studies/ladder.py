"""A ladder's runs as a scaling law for each variant, and each one's saving over the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tercet.studies.notes import CONDITIONS
from tercet.studies.scaling import FEWEST_RUNGS, NARROWEST_RANGE, Fit, Saving
from tercet.studies.scores import Mismatch, incomparable, mismatch, quantity, split_of
from tercet.studies.variants import RUNG, Variant, finished_runs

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
    mismatch: Mismatch | None = None
    """Why its losses are incomparable with the baseline's."""
    fit: Fit | None = None
    misfit: Fit | None = None
    """In place of `fit`, a law that does not fit the rungs. No figure is taken from it."""
    saving: Saving | None = None
    caveat: str = ""
    """Why it has no law, or no saving."""


@dataclass(frozen=True)
class Ladder:
    metric: str
    climbs: list[Climb]
    """The baseline's comes first."""
    also_differs: list[str]
    """The conditions that are not alike in all its runs."""


def read_ladder(groups: Sequence[Sequence[Variant]], metric: str) -> Ladder | None:
    """`groups` are the variants of each rung, its baseline first. A rate that was tuned may vary by rung."""
    if quantity(metric) not in ("loss", "bits_per_byte"):  # No other score follows a power law.
        metric = f"{split_of(metric)}/loss"
    by_name: dict[str, Rungs] = {}
    for variant in (variant for group in groups for variant in group):
        name = variant.name_on_any_rung(*variant.tuned)
        by_name.setdefault(name or "all runs", {})[float(variant.settings[RUNG])] = variant
    by_name = {name: rungs for name, rungs in by_name.items() if _scored(rungs, metric)}
    if not by_name:
        return None
    base = next(iter(by_name.values()))
    climbs = [_climb(name, rungs, base, metric, len(by_name) - 1) for name, rungs in by_name.items()]
    runs = [run for rungs in by_name.values() for run in finished_runs(rungs.values())]
    return Ladder(metric, climbs, [name for name, read in CONDITIONS.items() if len(set(map(read, runs))) > 1])


def _climb(name: str, rungs: Rungs, base: Rungs, metric: str, comparisons: int) -> Climb:
    scored = list(_scored(rungs, metric).values())
    top_of_base = list(_scored(base, metric).values())[-1]
    climb = Climb(
        name,
        flops=[variant.flops for variant in scored],
        losses=[list(variant.scores(metric).values()) for variant in scored],
        mismatch=incomparable(scored[-1], top_of_base, metric),
    )
    try:
        fit = _fit([rungs], metric)
    except _UntoldError as reason:
        return replace(climb, caveat=f"{name} has no law, since {reason}.")
    if not fit.fits:
        caveat = (
            f"The law of {name} does not fit its rungs, so no figure is taken from it. It misses one by "
            f"{fit.worst_miss():.1%}, and its prediction of the top one is off by {fit.prediction_error():+.1%}. "
            "More seeds, more data or wider rungs may mend that."
        )
        return replace(climb, misfit=fit, caveat=caveat)
    climb = replace(climb, fit=fit)
    if rungs is base or climb.mismatch:
        return climb
    try:
        return replace(climb, saving=_saving(base, rungs, metric, comparisons))
    except _UntoldError as reason:
        return replace(climb, caveat=f"What {name} saves cannot be told, since {reason}.")


def _saving(base: Rungs, rungs: Rungs, metric: str, comparisons: int) -> Saving:
    if failed := [run for variant in [*rungs.values(), *base.values()] for run in variant.failures(metric).values()]:
        raise _UntoldError(f"{failed[0].name} failed")
    fit = _fit([base, rungs], metric)
    if not _fit([base], metric).fits:
        raise _UntoldError("the baseline's law does not fit its rungs")
    if saving := Saving.of(fit, comparisons):
        return saving
    raise _UntoldError("it and the baseline reach no loss in common. Add rungs")


def _fit(climbers: Sequence[Rungs], metric: str) -> Fit:
    """On the rungs and the seeds that all of them have. A rung with a failed seed would count by its survivors."""
    if found := mismatch([run for rungs in climbers for run in finished_runs(rungs.values())], metric):
        raise _UntoldError(f"its rungs do not compare: {found.cause}")
    flops = []
    losses = []
    for rung in sorted(set.intersection(*(set(_scored(rungs, metric)) for rungs in climbers))):
        variants = [rungs[rung] for rungs in climbers]
        scores = [variant.scores(metric) for variant in variants]
        seeds = sorted(set.intersection(*map(set, scores)))
        if seeds and not any(variant.failures(metric) for variant in variants):
            flops.append([variant.flops for variant in variants])
            losses.append(np.array([[by_seed[seed] for seed in seeds] for by_seed in scores]))
    if len(flops) < FEWEST_RUNGS:
        raise _UntoldError(f"a law needs {FEWEST_RUNGS} finished rungs, not {len(flops)}")
    if (span := min(np.divide(flops[-1], flops[0]))) < NARROWEST_RANGE:
        raise _UntoldError(f"a law needs rungs that span {NARROWEST_RANGE} times the FLOPs, not {span:.1f}")
    if not (losses[-1].max(axis=1) < losses[0].min(axis=1)).all() or min(rung.min() for rung in losses) <= 0:
        raise _UntoldError("the loss does not clearly fall from the lowest rung to the highest")
    return Fit.of(np.array(flops).T, losses)


def _scored(rungs: Rungs, metric: str) -> Rungs:
    return {rung: rungs[rung] for rung in sorted(rungs) if rungs[rung].scores(metric) and rungs[rung].flops}
