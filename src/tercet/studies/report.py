"""From run folders to a report."""

import html
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tercet.console import notice
from tercet.errors import InputError
from tercet.studies.curves import learning_curves, logged_curves, read_logs
from tercet.studies.effects import rule_of_effects, with_effects
from tercet.studies.formats import effects, resolution
from tercet.studies.formats.files import as_html, as_records, write_report
from tercet.studies.formats.text import as_text
from tercet.studies.ladder import read_ladder
from tercet.studies.notes import departure_warning, find_notes, find_warnings
from tercet.studies.plan import StudyPlan
from tercet.studies.plots import draw_plots
from tercet.studies.rates import at_best_rates
from tercet.studies.scope import scope_of
from tercet.studies.scores import choose_metric, leading, metrics_by_length, metrics_by_test, quantity
from tercet.studies.statistics import Comparison
from tercet.studies.trends import Stage, Trend, find_trends
from tercet.studies.variants import BUDGET, RUNG, LeftOut, StudyRun, factors, find_variants, matches, read_runs
from tercet.studies.verdicts import (
    Findings,
    Groups,
    Row,
    Rule,
    Table,
    choose_rule,
    group_variants,
    pairs_in,
    tabulate,
    with_further_evidence,
)

MOST_FEATURED = 10
"""More lines than this cannot be told apart by colour."""


@dataclass(frozen=True, repr=False)
class Report(Findings):
    """It prints as a table and, in a notebook, shows as its page."""

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of `report.csv`: one for each metric and variant."""
        return as_records(self)

    @property
    def effects(self) -> list[dict[str, Any]]:
        """For crossed settings, each main effect and two-way interaction."""
        return effects.as_values(self.tables)

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        page = html.escape(as_html(self, draw_plots(self)))  # In a frame, so that its style stays its own.
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 45em; border: 0"></iframe>'


def make_report(
    *directories: Path, out: Path | None = None, latex: bool = False, wandb: bool = False, **options: Any
) -> Report:
    """Build a report and write its files. That on several folders belongs in none of them, so it needs `out`."""
    has_home = out is not None or len(directories) == 1
    if (latex or wandb) and not has_home:
        raise InputError(
            "--latex and --wandb need a place for the files of a report on several folders. Add --out DIR."
        )
    report = build_report(*(directory.expanduser() for directory in directories), **options)
    if not has_home:
        notice("To write the files of a report on several folders, add --out DIR.")
        return report
    if out is not None:
        report = replace(report, directory=out.expanduser())
    plots = draw_plots(report)
    write_report(report, plots, latex)
    if wandb:
        from tercet.studies.formats.dashboard import publish  # Here, since W&B is slow to import.

        publish(report, plots)
    return report


def build_report(
    *directories: Path,
    metric: str | None = None,
    baseline: str | None = None,
    margin: float | None = None,
    by: str | Sequence[str] | None = None,
    best_lr: bool = False,
) -> Report:
    """Compare the variants of the runs in `directories`. The options are those of `tercet report`."""
    if margin is not None and not 0 < margin < math.inf:
        raise InputError(
            f"--margin {margin:g} is not a positive number. "
            "Give the largest difference that you would ignore, in the metric's units, such as 0.5 for BLEU."
        )
    by = [by] if isinstance(by, str) else by or []
    runs, damaged = read_runs(*directories)
    plan = _read_plan(directories)
    variants = find_variants(runs)
    groups = group_variants(variants, plan, baseline, by)

    notes: list[str] = []
    wanted = metric or plan.metric
    metric = choose_metric(runs, wanted, pairs_in(groups))
    if metric != (usual := choose_metric(runs, wanted)):
        notes.append(f"The report compares {metric}, since not all variants compare on {usual}.")
    is_planned_metric = metric == _planned_metric(runs, groups, plan)
    if margin is None and is_planned_metric:  # The plan's margin is in the units of its metric.
        margin = plan.margin
    metrics = list(dict.fromkeys([metric, *metrics_by_length(runs, metric), *metrics_by_test(runs, metric)]))

    if best_lr:
        variants, on_rates = at_best_rates(variants, metric, by)
        notes += on_rates
        groups = group_variants(variants, plan, baseline, by)

    departures = {
        "metric": not is_planned_metric,
        "baseline": not _has_planned_baselines(groups, plan),
        "margin": margin != plan.margin,
        "choice of variants": bool(by) or any(variant.chosen for variant in variants) or len(directories) > 1,
    }
    departed = [name for name, differs in departures.items() if differs and plan.margin]
    rule = choose_rule(groups, metrics, plan, as_planned=not departed)
    groups = {name: rule.as_decided(group, margin) for name, group in groups.items()}
    shown = [variant for group in groups.values() for variant in group]
    if n_late := sum(len(variant.runs) for variant in variants) - sum(len(variant.runs) for variant in shown):
        notes.append(f"{n_late:,} finished runs are not counted, since the plan stops a variant at its first verdict.")

    tables = [_with_scopes(table, plan) for table in _tables(groups, metrics, margin, rule, plan)]
    notes += resolution.notes(tables, rule)

    featured = leading(groups.values(), metric, MOST_FEATURED)
    logs, faults = read_logs(featured)
    warnings = [departure_warning(plan, departed)] if departed else []
    is_ladder = RUNG in factors(shown) and set(by) <= {RUNG}
    return Report(
        study=", ".join(dict.fromkeys(directory.resolve().name for directory in directories)),
        directory=directories[0],
        runs=runs,
        tables=tables,
        plan=plan,
        rule=rule,
        featured=featured,
        curves=learning_curves(logs, metric),
        logged=logged_curves(logs, metric),
        notes=[*find_notes(shown, metrics, plan), *notes],
        warnings=[*warnings, *plan.changes, *find_warnings(shown, metric), *faults],
        left_out=[*(_leave_out(run) for run in runs if not run.finished), *damaged],
        ladder=read_ladder(list(groups.values()), metric) if is_ladder else None,
        trends=_trends([table for table in tables if table.metric == metric], metric, rule, plan),
    )


def _tables(groups: Groups, metrics: Sequence[str], margin: float | None, rule: Rule, plan: StudyPlan) -> list[Table]:
    main, *relatives = metrics
    tables = [with_further_evidence(tabulate(group, main, margin, rule, name), rule) for name, group in groups.items()]
    tables = with_effects(tables, rule, plan)
    for metric in relatives:
        same_margin = margin if quantity(metric) == quantity(main) else None
        scored = {name: group for name, group in groups.items() if any(variant.scores(metric) for variant in group)}
        tables += [tabulate(group, metric, same_margin, rule, name) for name, group in scored.items()]
    return tables


def _with_scopes(table: Table, plan: StudyPlan) -> Table:
    def scoped(row: Row) -> Row:
        if row.difference is None:
            return row
        return replace(row, scope=scope_of(row.variant, table.rows[0].variant, table.metric, row.difference.mean, plan))

    return replace(table, rows=list(map(scoped, table.rows)))


def _trends(tables: Sequence[Table], metric: str, rule: Rule, plan: StudyPlan) -> list[Trend]:
    """Those of the effects, and then of the rows. Each change is judged as strictly as what changes."""
    of_rows = [stage for table in tables for stage in _stages_of_rows(table)]
    if any(row.solved is not None for table in tables for row in table.rows):  # Counts of seeds have no t-test.
        return find_trends(of_rows, lambda changes: dict.fromkeys(changes, Comparison(None)))
    of_effects = [stage for table in tables for stage in _stages_of_effects(table)]
    families = [(of_effects, rule_of_effects(rule, plan, len(of_effects))), (of_rows, replace(rule, stops_on=None))]
    return [
        trend
        for stages, judged_by in families
        for trend in find_trends(stages, partial(judged_by.judge, metric=metric, margin=None))
    ]


def _stages_of_effects(table: Table) -> Iterator[Stage]:
    group = [term for term in table.group.split() if not term.startswith(f"{BUDGET}=")]
    for effect in table.effects:
        changes = " + ".join(" × ".join(map(str, part)) for part in effect.term.parts)
        yield Stage(" at ".join([f"the effect of {changes}", *group]), effect.weights, effect.comparison)


def _stages_of_rows(table: Table) -> Iterator[Stage]:
    for row in table.rows[1:]:
        sides = (row.variant, table.rows[0].variant)
        subject = " against ".join(side.name_on_any_rung(*side.tuned) for side in sides)
        if row.comparison:
            yield Stage(subject, dict(zip(sides, (1, -1), strict=True)), row.comparison)


def _has_planned_baselines(groups: Groups, plan: StudyPlan) -> bool:
    baselines = [group[0] for group in groups.values() if group and group[0].counted]
    return all(matches(baseline, plan.baseline or "") for baseline in baselines)


def _read_plan(directories: Sequence[Path]) -> StudyPlan:
    """Of several plans, the one that allowed for the most looks holds for all, since its seeds were added by those."""
    plans = [StudyPlan.read(directory) for directory in directories]
    if len(plans) == 1:
        return plans[0]
    strictest = max(plans, key=lambda plan: len(plan.seeds) if plan.margin else 0)
    changes = [change for plan in plans for change in plan.changes]
    return replace(strictest, command=[], changes=changes, counts_examples=any(plan.counts_examples for plan in plans))


def _planned_metric(runs: Sequence[StudyRun], groups: Groups, plan: StudyPlan) -> str | None:
    with suppress(InputError):  # A plan whose metric was mistyped must not bar a report on another.
        return choose_metric(runs, plan.metric, pairs_in(groups))
    return None


def _leave_out(run: StudyRun) -> LeftOut:
    result = run.result
    progress = f"at step {result.steps:,}" + (f" of {result.planned_steps:,}" if result.planned_steps else "")
    return LeftOut(run.name, result.status, result.error or progress)
