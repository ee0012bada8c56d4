"""From run folders to everything that a report says."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet.errors import InputError
from tercet.studies.caveats import find_notes, find_warnings
from tercet.studies.runs import (
    LeftOut,
    StudyRun,
    badness,
    choose_metric,
    lower_is_better,
    metrics_by_length,
    quantity,
    read_runs,
)
from tercet.studies.statistics import Comparison, Estimate, compare, estimate, paired_differences
from tercet.studies.variants import Variant, at_best_rates, choose_baseline, find_variants

MOST_POINTS = 200
"""A page cannot show more, and would only grow."""

Log = list[dict[str, Any]]
MOST_FEATURED = 10
"""More lines than this cannot be told apart by colour."""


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


@dataclass(frozen=True)
class Row:
    variant: Variant
    score: Estimate | None
    comparison: Comparison | None
    """None for the baseline."""


@dataclass(frozen=True)
class Table:
    metric: str
    margin: float | None
    rows: list[Row]
    """The baseline comes first."""


@dataclass(frozen=True, repr=False)
class Report:
    """It prints as a table and, in a notebook, shows as its page. The formats import it, so it imports them late."""

    directory: Path
    runs: list[StudyRun]
    tables: list[Table]
    """The main metric, then its relatives at other lengths."""
    comparisons: int
    """How many comparisons the intervals are corrected for."""
    featured: list[Variant]
    """The variants whose curves and samples are shown: the baseline and the best of the others."""
    curves: list[Curve]
    notes: list[str]
    warnings: list[str]
    left_out: list[LeftOut]

    @property
    def study(self) -> str:
        return self.directory.resolve().name

    @property
    def metric(self) -> str:
        return self.tables[0].metric

    @property
    def variants(self) -> list[Variant]:
        return [row.variant for row in self.tables[0].rows]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of `report.csv`: one for each metric and variant."""
        from tercet.studies.formats.files import as_records

        return as_records(self)

    def __repr__(self) -> str:
        from tercet.studies.formats.text import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from tercet.studies.formats.files import as_html
        from tercet.studies.plots import draw_plots

        page = html.escape(as_html(self, draw_plots(self)))  # In a frame, so that its style stays its own.
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 45em; border: 0"></iframe>'


def build_report(
    directory: Path,
    *,
    metric: str | None = None,
    baseline: str | None = None,
    margin: float | None = None,
    best_lr: bool = False,
) -> Report:
    """Compare the variants of the study in `directory`. The options are those of `tercet report`."""
    if margin is not None and not 0 < margin < math.inf:
        raise InputError(
            f"--margin {margin:g} is not a positive number. "
            "Give the largest difference that you would ignore, in the metric's units, such as 0.5 for BLEU."
        )
    runs, damaged = read_runs(directory)
    metric = choose_metric(runs, metric)
    metrics = list(dict.fromkeys([metric, *metrics_by_length(runs, metric)]))

    variants = find_variants(runs)
    variants, tuning_notes = at_best_rates(variants, metric) if best_lr else (variants, [])
    if variants:
        first = choose_baseline(variants, baseline)
        variants.sort(key=lambda variant: variant is not first)

    comparisons = sum(
        len(paired_differences(variant.scores(name), variants[0].scores(name))) > 1
        for name in metrics
        for variant in variants[1:]
    )
    tables = [
        _tabulate(variants, name, margin if quantity(name) == quantity(metric) else None, max(comparisons, 1))
        for name in metrics
    ]
    featured = leading(variants, metric, MOST_FEATURED)
    curves, faults = read_curves(featured)
    return Report(
        directory=directory,
        runs=runs,
        tables=tables,
        comparisons=comparisons,
        featured=featured,
        curves=curves,
        notes=[*find_notes(variants), *tuning_notes],
        warnings=[*find_warnings(variants, metrics), *faults],
        left_out=[*(_leave_out(run) for run in runs if not run.finished), *damaged],
    )


def leading(variants: Sequence[Variant], metric: str, count: int) -> list[Variant]:
    """The baseline and the best of the others, in their given order, and only those with a score."""
    means = {variant: mean for variant in variants if (mean := variant.mean(metric)) is not None}
    best = sorted(means, key=lambda variant: (variant is not variants[0], badness(metric, means[variant])))[:count]
    return [variant for variant in means if variant in best]


def _tabulate(variants: Sequence[Variant], metric: str, margin: float | None, comparisons: int) -> Table:
    rows = []
    for variant in variants:
        scores, comparison = variant.scores(metric), None
        if variant is not variants[0]:
            comparison = compare(
                scores,
                variants[0].scores(metric),
                lower_is_better=lower_is_better(metric),
                comparisons=comparisons,
                margin=margin,
            )
        rows.append(Row(variant, estimate(list(scores.values())), comparison))
    return Table(metric, margin, rows)


def _leave_out(run: StudyRun) -> LeftOut:
    result = run.result
    progress = f"at step {result.steps:,}" + (f" of {result.planned_steps:,}" if result.planned_steps else "")
    return LeftOut(run.name, result.status, result.error or progress)
