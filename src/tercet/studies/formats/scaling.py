"""A ladder's laws and savings, in cells, in sentences and in plain values."""

import math
from typing import Any

from tercet.studies.ladder import Climb, Ladder
from tercet.studies.notes import listed
from tercet.studies.scaling import HOLDS_WITHIN, Saving, sign
from tercet.studies.statistics import Estimate

HEADER = ["Variant", "Rungs", "Law (C = FLOPs / the top rung's)", "Top rung", "Its prediction is off by"]
_TRENDS = {
    "grows": "The lead grows with scale",
    "holds": f"That holds across the ladder, within a factor of {HOLDS_WITHIN:g}",
    "shrinks": "The lead shrinks with scale",
    "crosses": "The laws cross, so the verdict does not survive scale",
    "unknown": "Whether that grows or shrinks with scale cannot be told",
}


def cells(climb: Climb) -> list[str]:
    formula = error = "–"
    if climb.fit:
        law = climb.fit.laws[0]
        formula = f"{law.floor:.3f} + {law.scale:.3f} C^-{law.exponent:.3f}"
    if climb.misfit:
        formula = "does not fit"
    if tried := climb.fit or climb.misfit:
        error = f"{tried.prediction_error():+.1%}"
    name = f"{climb.name} (incomparable)" if climb.mismatch else climb.name
    return [name, str(len(climb.flops)), formula, f"{climb.flops[-1]:.2e}", error]


def findings(ladder: Ladder) -> list[str]:
    base = ladder.climbs[0].name
    found = []
    for climb in ladder.climbs:
        if climb.mismatch:
            found.append(climb.mismatch.explain(climb.name, base))
        if climb.saving:
            found.append(_finding(climb.name, base, climb.saving))
        if climb.caveat:
            found.append(climb.caveat)
    if ladder.also_differs:
        found.append(f"The ladder's runs also differ in {listed(ladder.also_differs)}.")
    if any(climb.fit for climb in ladder.climbs):
        flops = [rung for climb in ladder.climbs for rung in climb.flops]
        found.append(
            "Each prediction is from a law fitted without the top rung. "
            f"The laws say nothing of runs outside {min(flops):.1e} to {max(flops):.1e} FLOPs."
        )
    return found


def _finding(name: str, base: str, saving: Saving) -> str:
    highest, lowest = saving.losses
    needs = f"{name} needs {_share(saving.last)} of the compute of {base}"
    match sign(saving.last):
        case 1:
            claim = f"{needs}, which saves {1 - math.exp(-saving.last.mean):.0%}"
        case -1:
            claim = f"{needs}, so it is the dearer"
        case _:
            claim = f"{name} cannot be told from {base}: it needs {_share(saving.last)} of its compute"
    return (
        f"To reach a loss of {lowest:.3f}, {claim}. {_TRENDS[saving.trend]}: "
        f"for a loss of {highest:.3f}, it needs {_share(saving.first)}."
    )


def _share(saving: Estimate) -> str:
    likely, least, most = (f"{share:.0%}" if share < 10 else "over 1,000%" for share in _shares(saving))
    return f"{likely} [{least} to {most}]"


def _shares(saving: Estimate) -> list[float]:
    """Of the baseline's FLOPs: the estimate, and the ends of its interval."""
    return [math.exp(min(-log_ratio, 20)) for log_ratio in (saving.mean, *reversed(saving.interval or ()))]


def as_values(ladder: Ladder) -> dict[str, Any]:
    return {"metric": ladder.metric, "variants": list(map(_values, ladder.climbs)), "findings": findings(ladder)}


def _values(climb: Climb) -> dict[str, Any]:
    found: dict[str, Any] = {"variant": climb.name, "flops": climb.flops, "losses": climb.losses}
    if climb.mismatch:
        found["verdict"] = "incomparable"
    if tried := climb.fit or climb.misfit:
        law = tried.laws[0]
        found["law"] = {"floor": law.floor, "scale": law.scale, "exponent": law.exponent}
        found["law_fits"] = tried.fits
        found["prediction_error"] = tried.prediction_error()
    if saving := climb.saving:
        found["trend"] = saving.trend
        found["compute_shares"] = [
            dict(zip(("loss", "share", "low", "high"), (loss, *_shares(estimate)), strict=True))
            for loss, estimate in zip(saving.losses, (saving.first, saving.last), strict=True)
        ]
    return found
