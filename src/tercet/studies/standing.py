"""Where a sequential study stands after a round of seeds, by the rule of its report."""

from dataclasses import dataclass
from pathlib import Path

from tercet.studies.formats import resolution
from tercet.studies.formats.text import difference_cell, duration, number_format, one_line
from tercet.studies.plan import StudyPlan
from tercet.studies.scores import choose_metric
from tercet.studies.statistics import seeds_to_decide
from tercet.studies.variants import find_variants, read_runs
from tercet.studies.verdicts import Row, Table, choose_rule, group_variants, pairs_in, tabulate, with_further_evidence


@dataclass(frozen=True)
class Standing:
    text: str
    going: set[Path]
    """The resolved run folders of the variants that need the plan's next seed, and of their baselines."""


def standing(directory: Path, plan: StudyPlan, n_seeds: int, seconds_per_run: float | None = None) -> Standing:
    """After the plan's first `n_seeds`. It ignores later ones, so that a study that was killed goes the same way."""
    taken, later = plan.seeds[:n_seeds], plan.seeds[n_seeds:]
    runs = [run for run in read_runs(directory)[0] if run.seed not in later or not run.config.get("decide.margin")]
    groups = group_variants(find_variants(runs), plan)
    metric = choose_metric(runs, plan.metric, pairs_in(groups))
    rule = choose_rule(groups, [metric], plan, as_planned=True)

    lines = []
    going: set[Path] = set()
    for group in filter(None, groups.values()):
        table = with_further_evidence(tabulate(rule.as_decided(group, plan.margin), metric, plan.margin, rule), rule)
        baseline, *rows = table.rows
        unsettled = [row for row in rows if row.comparison and not row.comparison.settled]
        stalled = [row for row in unsettled if not _is_complete(row, table, taken)]
        lines.append(f"\nAfter {n_seeds} seeds, {metric} against {baseline.variant.name}:")
        lines += [_describe(row, table, row in stalled) for row in rows]
        open_rows = [row for row in unsettled if row not in stalled]
        if open_rows and later:
            going |= {run.folder.path.resolve() for row in [baseline, *open_rows] for run in row.variant.runs}
            seconds = seconds_per_run or baseline.variant.mean("train_seconds") or 0
            lines.append(_forecast(open_rows, plan, rule.level, len(later), seconds))
    return Standing("\n".join(lines), going)


def _is_complete(row: Row, table: Table, seeds: list[int]) -> bool:
    """No other seed takes the place of one that failed or is missing."""
    sides = (row.variant, table.rows[0].variant)
    return not table.failures(row) and all(seed in side.scores(table.metric) for side in sides for seed in seeds)


def _describe(row: Row, table: Table, stalled: bool) -> str:
    spec = number_format(table)
    detail = f"since {row.mismatch.cause}" if row.mismatch else difference_cell(row.difference, spec)
    if row.limited:
        detail += f". {resolution.advice(row, table, spec)}"
    verdict = f"{row.verdict}, and a run is missing" if stalled else row.verdict
    return one_line(f"  {row.variant.name}: {verdict}, {detail}")


def _forecast(rows: list[Row], plan: StudyPlan, level: float, seeds_left: int, seconds_per_run: float) -> str:
    more = []
    for row in rows:
        if row.comparison and row.difference:
            totals = seeds_to_decide(row.comparison, plan.margin or 0, level)
            more.append([min(total - row.difference.seeds, seeds_left) for total in totals])
    # The baseline goes on as long as any other.
    likely, fewest, most = (sum(seeds) + max(seeds) for seeds in zip(*more, strict=True))
    return f"About {likely:,} more runs are likely ({fewest:,} to {most:,}), in {duration(likely * seconds_per_run)}."
