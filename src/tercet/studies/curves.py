"""Learning curves, joined over seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet.errors import InputError
from tercet.studies.variants import Variant

MOST_POINTS = 200
"""A page cannot show more, and would only grow."""

Log = list[dict[str, Any]]


@dataclass(frozen=True)
class Curve:
    variant: Variant
    metric: str
    steps: NDArray[np.int_]
    seconds: NDArray[np.float64]
    """The mean over seeds of the time at each step."""
    values: NDArray[np.float64]
    """(seeds, steps)"""


def read_curves(variants: Sequence[Variant]) -> tuple[list[Curve], list[str]]:
    """Return the validation losses, or the training losses if those are too few for a line, and any faults."""
    logs: dict[Variant, list[Log]] = {variant: [] for variant in variants}
    faults = []
    for variant in variants:
        for run in (run for run in variant.counted.values() if run.loss_name == "loss"):
            try:
                logs[variant].append(run.folder.read_metrics())
            except InputError as error:
                faults.append(f"A learning curve is left out: {error}")

    for metric, fewest_points in (("val/loss", 3), ("train/loss", 2)):
        curves = [curve for variant in variants if (curve := _join(variant, logs[variant], metric))]
        if any(len(curve.steps) >= fewest_points for curve in curves):
            return curves, faults
    return [], faults


def _join(variant: Variant, logs: Sequence[Log], metric: str) -> Curve | None:
    seeds = [rows for log in logs if (rows := {row["step"]: row for row in log if _is_point(row, metric)})]
    shared = sorted(set.intersection(*map(set, seeds))) if seeds else []
    if not shared:
        return None
    steps = shared[:: -math.ceil(len(shared) / MOST_POINTS)][::-1]  # Thinned from the end, to keep the last step.
    seconds, values = (np.array([[rows[step][key] for step in steps] for rows in seeds]) for key in ("seconds", metric))
    return Curve(variant, metric, np.array(steps), seconds.mean(axis=0), values)


def _is_point(row: Any, metric: str) -> bool:
    return isinstance(row, dict) and all(
        isinstance(row.get(key), int | float) and math.isfinite(row[key]) for key in (metric, "step", "seconds")
    )
