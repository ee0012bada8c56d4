"""Learning curves, joined over each variant's seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet.errors import InputError
from tercet.studies.scores import alike, quantity
from tercet.studies.variants import Variant, finished_runs, natural_order

MOST_POINTS = 200
"""A page cannot show more, and would only grow."""

Log = list[dict[str, Any]]
Logs = dict[Variant, list[Log]]


@dataclass(frozen=True)
class Curve:
    variant: Variant
    metric: str
    steps: NDArray[np.int_]
    seconds: NDArray[np.float64]
    """The mean over seeds of the time at each step."""
    values: NDArray[np.float64]
    """(seeds, steps)"""


def read_logs(variants: Sequence[Variant]) -> tuple[Logs, list[str]]:
    """Return the log of each finished run, and any faults."""
    logs: Logs = {variant: [] for variant in variants}
    faults = []
    for variant in variants:
        for run in variant.finished:
            try:
                logs[variant].append(run.folder.read_metrics())
            except InputError as error:
                faults.append(f"A learning curve is left out: {error}")
    return logs, faults


def learning_curves(logs: Logs, metric: str) -> list[Curve]:
    """Those that compare with the first variant's.

    They are of the validation loss, of `metric` if more compare on that, or of the training loss for want of points.
    """
    variants = list(logs)

    def curves_of(name: str, fewest_points: int) -> list[Curve]:
        shown = [variant for variant in variants if alike([variants[0], variant], name)]
        curves = [curve for variant in shown if (curve := _join(variant, logs[variant], name))]
        return curves if any(len(curve.steps) >= fewest_points for curve in curves) else []

    validated = max(curves_of("val/loss", 3), curves_of(f"val/{quantity(metric)}", 3), key=len)
    return validated or curves_of("train/loss", 2)


def logged_curves(logs: Logs, metric: str) -> dict[str, list[Curve]]:
    """Of what parts and callbacks logged. The training loss and the gradient's norm count only as the `metric`."""
    names = {name for run in finished_runs(list(logs)) for name in run.result.logged}
    names -= {"train/loss", "train/grad_norm"} - {metric}
    curves = {
        name: [curve for variant in logs if (curve := _join(variant, logs[variant], name))]
        for name in sorted(names, key=lambda name: (name != metric, natural_order(name)))
    }
    return {name: drawn for name, drawn in curves.items() if drawn}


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
