"""A ladder's laws and savings, in cells, in sentences and in plain values."""

import math
from typing import Any

from tercet.studies.ladder import Climb, Ladder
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
    law = climb.fit and climb.fit.laws[0]
    formula = f"{law.floor:.3f} + {law.scale:.3f} C^-{law.exponent:.3f}" if law else "–"
    error = f"{climb.fit.prediction_error():+.1%}" if climb.fit else "–"
    return [climb.name, str(len(climb.flops)), formula, f"{climb.flops[-1]:.2e}", error]


def findings(ladder: Ladder) -> list[str]:
    base = ladder.climbs[0].name
    found = [_finding(one.name, base, one.saving) if one.saving else one.caveat for one in ladder.climbs]
    if any(climb.fit for climb in ladder.climbs):
        flops = [one for climb in ladder.climbs for one in climb.flops]
        found.append(
            "Each prediction is from a law fitted without the top rung. "
            f"The laws say nothing of runs outside {min(flops):.1e} to {max(flops):.1e} FLOPs."
        )
    return list(filter(None, found))


def _finding(name: str, base: str, saving: Saving) -> str:
    (highest, lowest), ahead = saving.losses, sign(saving.last)
    if ahead:
        last = f"{name} needs {_share(saving.last)} of the compute of {base}"
        last += f", which saves {1 - math.exp(-saving.last.mean):.0%}" if ahead > 0 else ", so it is the dearer"
    else:
        last = f"{name} cannot be told from {base}: it needs {_share(saving.last)} of its compute"
    return (
        f"To reach a loss of {lowest:.3f}, {last}. {_TRENDS[saving.trend]}: "
        f"for a loss of {highest:.3f}, it needs {_share(saving.first)}."
    )


def _share(saving: Estimate) -> str:
    share, least, most = (f"{one:.0%}" if one < 10 else "over 1,000%" for one in _shares(saving))
    return f"{share} [{least} to {most}]"


def _shares(saving: Estimate) -> list[float]:
    """Of the baseline's FLOPs: the estimate, and the ends of its interval."""
    return [math.exp(min(-one, 20)) for one in (saving.mean, *reversed(saving.interval or ()))]


def as_values(ladder: Ladder) -> dict[str, Any]:
    return {"metric": ladder.metric, "variants": list(map(_values, ladder.climbs)), "findings": findings(ladder)}


def _values(climb: Climb) -> dict[str, Any]:
    found: dict[str, Any] = {"variant": climb.name, "flops": climb.flops, "losses": climb.losses}
    if climb.fit:
        found["law"] = {key: getattr(climb.fit.laws[0], key) for key in ("floor", "scale", "exponent")}
        found["prediction_error"] = climb.fit.prediction_error()
    if saving := climb.saving:
        found["trend"] = saving.trend
        found["compute_shares"] = [
            dict(zip(("loss", "share", "low", "high"), (loss, *_shares(one)), strict=True))
            for loss, one in zip(saving.losses, (saving.first, saving.last), strict=True)
        ]
    return found
