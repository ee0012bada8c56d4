"""From run folders to everything that a report says."""

import html
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet.errors import InputError
from tercet.studies.bootstrap import interval_over_examples
from tercet.studies.caveats import departures, find_notes, find_warnings, losses_compare, unequal_conditions
from tercet.studies.ladder import Ladder, read_ladder
from tercet.studies.plan import StudyPlan
from tercet.studies.runs import LeftOut, StudyRun, read_runs
from tercet.studies.scores import badness, choose_metric, lower_is_better, metrics_by_length, quantity
from tercet.studies.statistics import (
    ALPHA,
    Comparison,
    Estimate,
    compare,
    compare_sequentially,
    differences_in_order,
    estimate,
    level_of_a_look,
    paired_differences,
)
from tercet.studies.variants import RUNG, Variant, at_best_rates, choose_baseline, factors, find_variants, matches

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
    on_loss: Comparison | None = None
    """The same comparison of the losses, where they compare. It is often decided when BLEU is not."""
    with_examples: tuple[float, float] | None = None
    """The difference's interval, widened to cover the choice of test examples too."""

    @property
    def paired_seeds(self) -> int:
        return self.comparison.difference.seeds if self.comparison and self.comparison.difference else 0


@dataclass(frozen=True)
class Table:
    metric: str
    margin: float | None
    rows: list[Row]
    """The baseline comes first."""
    group: str = ""
    """With `--by`, the setting and its value here."""

    @property
    def open_rows(self) -> list[Row]:
        return [row for row in self.rows if row.comparison and row.comparison.verdict == "undecided"]


@dataclass(frozen=True)
class Rule:
    """How a report reaches its verdicts: at one look or, if it has `seeds` to take in order, at a look after each."""

    comparisons: int
    seeds: Sequence[int] = ()

    @property
    def level(self) -> float:
        return level_of_a_look(self.comparisons, len(self.seeds)) if self.seeds else ALPHA / self.comparisons

    def apply(
        self, variants: Sequence[Variant], metric: str, margin: float | None, stopping: bool = False
    ) -> dict[Variant, Comparison]:
        """Compare the others with the first."""
        base, lower = variants[0].scores(metric), lower_is_better(metric)
        if self.seeds:
            differences = {one: differences_in_order(one.scores(metric), base, self.seeds) for one in variants[1:]}
            return compare_sequentially(
                differences, self.level, lower_is_better=lower, margin=margin, stopping=stopping
            )
        return {
            one: compare(one.scores(metric), base, lower_is_better=lower, comparisons=self.comparisons, margin=margin)
            for one in variants[1:]
        }


@dataclass(frozen=True, repr=False)
class Report:
    """It prints as a table and, in a notebook, shows as its page. The formats import it, so it imports them late."""

    directory: Path
    runs: list[StudyRun]
    tables: list[Table]
    """The main metric, then its relatives at other lengths. With `--by`, each for every group."""
    plan: StudyPlan
    rule: Rule
    featured: list[Variant]
    """The variants whose curves and samples are shown: the baseline and the best of the others."""
    curves: list[Curve]
    notes: list[str]
    warnings: list[str]
    left_out: list[LeftOut]
    ladder: Ladder | None = None

    @property
    def study(self) -> str:
        return self.directory.resolve().name

    @property
    def metric(self) -> str:
        return self.tables[0].metric

    @property
    def variants(self) -> list[Variant]:
        return [row.variant for table in self.tables if table.metric == self.metric for row in table.rows]

    @property
    def comparisons(self) -> int:
        """How many the intervals are corrected for."""
        return self.rule.comparisons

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
    by: str | None = None,
    best_lr: bool = False,
) -> Report:
    """Compare the variants of the study in `directory`. The options are those of `tercet report`."""
    if margin is not None and not 0 < margin < math.inf:
        raise InputError(
            f"--margin {margin:g} is not a positive number. "
            "Give the largest difference that you would ignore, in the metric's units, such as 0.5 for BLEU."
        )
    (runs, damaged), plan = read_runs(directory), StudyPlan.read(directory)
    metric, planned = choose_metric(runs, metric or plan.metric), False
    with suppress(InputError):  # A plan whose metric was mistyped must not bar a report on another.
        planned = metric == choose_metric(runs, plan.metric)
    margin = margin or (plan.margin if planned else None)  # The plan's is in the units of its metric.
    metrics = list(dict.fromkeys([metric, *metrics_by_length(runs, metric)]))

    variants = _named_variants(runs, plan)
    variants, notes = at_best_rates(variants, metric) if best_lr else (variants, [])
    groups = _groups(variants, by, baseline, plan)
    rule = _rule(list(groups.values()), metrics, plan)
    chosen = [own[0] for own in groups.values() if own]
    warnings = departures(plan, metric if not planned else None, chosen, margin, bool(by or best_lr))
    stopping = bool(plan.margin) and not warnings  # Seeds were added for this very comparison.
    if stopping:
        groups = {name: _as_decided(own, metric, margin, rule) for name, own in groups.items()}
    variants = [variant for own in groups.values() for variant in own]
    tables = [
        _tabulate(
            own, name, margin if quantity(name) == quantity(metric) else None, rule, group, name == metric, stopping
        )
        for name in metrics
        for group, own in groups.items()
    ]
    featured = leading(variants, metric, MOST_FEATURED)
    curves, faults = read_curves(featured)
    unused = sum(run.finished for run in runs) - sum(run.finished for one in variants for run in one.runs)
    if stopping and unused:
        notes.append(f"{unused:,} finished runs are not counted: their seeds follow a verdict, or are not in the plan.")
    fairness = dict.fromkeys(warning for own in groups.values() for warning in find_warnings(own, metrics, plan))
    if climbs := _is_ladder(variants) and by in (None, RUNG):
        fairness |= dict.fromkeys(unequal_conditions(variants))
    return Report(
        directory=directory,
        runs=runs,
        tables=tables,
        plan=plan,
        rule=rule,
        featured=featured,
        curves=curves,
        notes=[*find_notes(variants, plan), *notes],
        warnings=[*warnings, *plan.changes, *fairness, *faults],
        left_out=[*(_leave_out(run) for run in runs if not run.finished), *damaged],
        ladder=read_ladder(list(groups.values()), metric, best_lr) if climbs else None,
    )


def look(directory: Path, plan: StudyPlan, n_seeds: int) -> Iterator[Table]:
    """Where a sequential study, or each of its rungs, stands after its first `n_seeds`, whatever later runs it has."""
    runs = [run for run in read_runs(directory)[0] if run.seed in plan.seeds[:n_seeds]]
    metric, groups = choose_metric(runs, plan.metric), _groups(_named_variants(runs, plan), None, None, plan)
    rule = _rule(list(groups.values()), [metric], plan)
    for variants in groups.values():
        found = rule.apply(variants, metric, plan.margin, stopping=True)
        rows = [Row(one, estimate([*one.scores(metric).values()]), found.get(one)) for one in variants]
        yield Table(metric, plan.margin, rows)


def _is_ladder(variants: Sequence[Variant]) -> bool:
    return RUNG in factors(variants)


def _named_variants(runs: Sequence[StudyRun], plan: StudyPlan) -> list[Variant]:
    return [
        replace(one, also=tuple(twin for twin, same in plan.same_runs.items() if matches(one, same)))
        for one in find_variants(runs)
    ]


def _groups(variants: list[Variant], by: str | None, baseline: str | None, plan: StudyPlan) -> dict[str, list[Variant]]:
    """The variants that are compared with each other, each group's baseline first."""
    if by and (by not in factors(variants) or len(factors(variants)) < 2):
        varied = ", ".join(factors(variants)) or "nothing"
        raise InputError(f"--by {by} needs a study that varies it beside another setting. This one varies {varied}.")
    by = by or (RUNG if _is_ladder(variants) else None)
    groups: dict[str, list[Variant]] = {} if by else {"": []}
    for variant in variants:
        groups.setdefault(f"{by}={variant.choices.get(by)}" if by else "", []).append(variant)
    for own in filter(None, groups.values()):
        planned = plan.baseline and any(matches(variant, plan.baseline) for variant in own)
        first = choose_baseline(own, baseline or (plan.baseline if planned else None))
        own.sort(key=lambda variant: variant is not first)
    return groups


def _rule(groups: Sequence[Sequence[Variant]], metrics: Sequence[str], plan: StudyPlan) -> Rule:
    if plan.margin:  # Other lengths are no part of the plan, and must not change its verdicts.
        return Rule(max(1, plan.comparisons, sum(len(own) - 1 for own in groups)), plan.seeds)
    pairs = [(one.scores(name), own[0].scores(name)) for name in metrics for own in groups for one in own[1:]]
    return Rule(max(1, sum(len(paired_differences(*pair)) > 1 for pair in pairs)))


def _as_decided(variants: list[Variant], metric: str, margin: float | None, rule: Rule) -> list[Variant]:
    """Without the runs that came after each one's verdict."""
    if len(variants) < 2:
        return variants
    used = {
        one: found.difference.seeds if found.difference and found.verdict != "undecided" else len(rule.seeds)
        for one, found in rule.apply(variants, metric, margin, stopping=True).items()
    }
    used[variants[0]] = max(used.values())
    return [replace(one, runs=[run for run in one.runs if run.seed in rule.seeds[: used[one]]]) for one in variants]


def leading(variants: Sequence[Variant], metric: str, count: int) -> list[Variant]:
    """The baseline and the best of the others, in their given order, and only those with a score."""
    means = {variant: mean for variant in variants if (mean := variant.mean(metric)) is not None}
    best = sorted(means, key=lambda variant: (variant is not variants[0], badness(metric, means[variant])))[:count]
    return [variant for variant in means if variant in best]


def _tabulate(
    variants: list[Variant], metric: str, margin: float | None, rule: Rule, group: str, main: bool, stopping: bool
) -> Table:
    if not variants:
        return Table(metric, margin, [], group)
    found, loss = rule.apply(variants, metric, margin, stopping and main), f"{metric.partition('/')[0]}/loss"
    beside = main and quantity(metric) not in ("loss", "perplexity") and losses_compare(variants, loss)
    on_loss = rule.apply(variants, loss, None) if beside else {}

    def with_examples(variant: Variant) -> tuple[float, float] | None:
        if not (main and variant in found and (difference := found[variant].difference)):
            return None
        seeds = [seed for seed in variant.scores(metric) if seed in variants[0].scores(metric)]
        runs = [(variant.counted[seed], variants[0].counted[seed]) for seed in seeds]
        pairs = [(own.folder.read_examples(metric), base.folder.read_examples(metric)) for own, base in runs]
        alike = len({run.result.fingerprints.get("data") for pair in runs for run in pair}) == 1
        stored = all(statistics is not None for pair in pairs for statistics in pair)
        return interval_over_examples(quantity(metric), pairs, difference, rule.level) if alike and stored else None

    rows = [
        Row(one, estimate(list(one.scores(metric).values())), found.get(one), on_loss.get(one), with_examples(one))
        for one in variants
    ]
    return Table(metric, margin, rows, group)


def _leave_out(run: StudyRun) -> LeftOut:
    result = run.result
    progress = f"at step {result.steps:,}" + (f" of {result.planned_steps:,}" if result.planned_steps else "")
    return LeftOut(run.name, result.status, result.error or progress)
