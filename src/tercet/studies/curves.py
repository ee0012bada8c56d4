"""Learning curves, joined over each variant's seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet.errors import InputError
from tercet.studies.scores import alike, quantity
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


def read_curves(variants: Sequence[Variant], metric: str) -> tuple[list[Curve], list[str]]:
    """Return the curves that compare with the first variant's, and any faults.

    They are of the validation loss, of `metric` if more compare on that, or of the training loss for want of points.
    """
    logs: dict[Variant, list[Log]] = {variant: [] for variant in variants}
    faults = []
    for variant in variants:
        for run in variant.finished:
            try:
                logs[variant].append(run.folder.read_metrics())
            except InputError as error:
                faults.append(f"A learning curve is left out: {error}")

    def curves_of(name: str, fewest_points: int) -> list[Curve]:
        shown = [variant for variant in variants if alike([variants[0], variant], name)]
        curves = [curve for variant in shown if (curve := _join(variant, logs[variant], name))]
        return curves if any(len(curve.steps) >= fewest_points for curve in curves) else []

    validated = max(curves_of("val/loss", 3), curves_of(f"val/{quantity(metric)}", 3), key=len)
    return validated or curves_of("train/loss", 2), faults


def _join(variant: Variant, logs: Sequence[Log], metric: str) -> Curve | None:
    seeds = [rows for log in logs if (rows := {row["step"]: row for row in log if _is_point(row, metric)})]
    shared = sorted(set.intersection(*map(set, seeds))) if seeds else []
    if not shared:
        return None
    stride = math.ceil(len(shared) / MOST_POINTS)
    steps = shared[(len(shared) - 1) % stride :: stride]  # Thinned so as to keep the last step.
    seconds = np.array([[rows[step]["seconds"] for step in steps] for rows in seeds])
    values = np.array([[rows[step][metric] for step in steps] for rows in seeds])
    return Curve(variant, metric, np.array(steps), seconds.mean(axis=0), values)


def _is_point(row: Any, metric: str) -> bool:
    return isinstance(row, dict) and all(
        isinstance(row.get(key), int | float) and math.isfinite(row[key]) for key in (metric, "step", "seconds")
    )
