"""Where a sequential study stands after a round of seeds, by the rule of its report."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tercet.studies.effects import rule_of_effects, with_effects
from tercet.studies.formats import effects, resolution
from tercet.studies.formats.text import difference_cell, duration, number_format, one_line
from tercet.studies.plan import StudyPlan
from tercet.studies.scores import choose_metric
from tercet.studies.statistics import Comparison, seeds_to_decide
from tercet.studies.variants import Variant, find_variants, read_runs
from tercet.studies.verdicts import Row, Table, choose_rule, group_variants, pairs_in, tabulate, with_further_evidence


@dataclass(frozen=True)
class Standing:
    text: str
    going: set[Path]
    """The resolved run folders of the variants that need the plan's next seed, and of their baselines."""


@dataclass(frozen=True)
class _Open:
    """A comparison that takes another seed of each of its variants."""

    comparison: Comparison
    variants: Iterable[Variant]


def standing(directory: Path, plan: StudyPlan, n_seeds: int, seconds_per_run: float | None = None) -> Standing:
    """After the plan's first `n_seeds`. It ignores later ones, so that a study that was killed goes the same way."""
    taken, later = plan.seeds[:n_seeds], plan.seeds[n_seeds:]
    runs = [run for run in read_runs(directory)[0] if run.seed not in later or not run.config.get("decide.margin")]
    groups = group_variants(find_variants(runs), plan)
    metric = choose_metric(runs, plan.metric, pairs_in(groups))
    rule = choose_rule(groups, [metric], plan, as_planned=True)

    tables = [
        with_further_evidence(tabulate(rule.as_decided(group, plan.margin), metric, plan.margin, rule, name), rule)
        for name, group in groups.items()
        if group
    ]
    if plan.effects:
        tables = with_effects(tables, rule, plan)

    lines = []
    going: set[Path] = set()
    for table in tables:
        baseline = table.rows[0].variant
        if table.effects:
            level = rule_of_effects(rule, plan, len(table.effects)).level
            heading = effects.title(table)
            described, waiting = _of_effects(table, taken)
        else:
            level = rule.level
            heading = f"{metric} against {baseline.name}"
            described, waiting = _of_rows(table, taken)
        lines += [f"\nAfter {n_seeds} seeds, {heading}:", *(one_line(f"  {line}") for line in described)]
        if waiting and later:
            going |= {run.folder.path.resolve() for one in waiting for variant in one.variants for run in variant.runs}
            seconds = seconds_per_run or baseline.mean("train_seconds") or 0
            lines.append(_forecast(waiting, plan, level, len(later), seconds))
    return Standing("\n".join(lines), going)


def _of_rows(table: Table, seeds: list[int]) -> tuple[list[str], list[_Open]]:
    baseline, *rows = table.rows
    lines = []
    waiting = []
    for row in rows:
        assert row.comparison
        sides = (row.variant, baseline.variant)
        is_complete = _is_complete(sides, table.metric, seeds)
        lines.append(_describe(row, table, stalled=not (row.comparison.settled or is_complete)))
        if is_complete and not row.comparison.settled:
            waiting.append(_Open(row.comparison, sides))
    return lines, waiting


def _of_effects(table: Table, seeds: list[int]) -> tuple[list[str], list[_Open]]:
    """While any is open, all the variants go on, so that every effect has the same seeds."""
    spec = number_format(table)
    lines = [
        f"{effects.label(effect.term)}: {effect.verdict}, {difference_cell(effect.difference, spec)}"
        for effect in table.effects
    ]
    lines += effects.limits(table)
    variants = [row.variant for row in table.rows]
    if not _is_complete(variants, table.metric, seeds):
        return [*lines, "A run is missing, and every effect waits for it."], []
    return lines, [_Open(effect.comparison, variants) for effect in table.effects if not effect.comparison.settled]


def _is_complete(variants: Iterable[Variant], metric: str, seeds: list[int]) -> bool:
    """No other seed takes the place of one that failed or is missing."""
    return all(not variant.failures(metric) and variant.scores(metric).keys() >= set(seeds) for variant in variants)


def _describe(row: Row, table: Table, stalled: bool) -> str:
    spec = number_format(table)
    detail = f"since {row.mismatch.cause}" if row.mismatch else difference_cell(row.difference, spec)
    if row.limited:
        detail += f". {resolution.advice(row, table, spec)}"
    verdict = f"{row.verdict}, and a run is missing" if stalled else row.verdict
    return f"{row.variant.name}: {verdict}, {detail}"


def _forecast(waiting: list[_Open], plan: StudyPlan, level: float, seeds_left: int, seconds_per_run: float) -> str:
    more: dict[Variant, list[int]] = {}  # A variant goes on as long as any comparison that it is in.
    for one in waiting:
        assert one.comparison.difference
        totals = seeds_to_decide(one.comparison, plan.margin or 0, level)
        seeds = [min(total - one.comparison.difference.seeds, seeds_left) for total in totals]
        more |= {variant: list(map(max, seeds, more.get(variant, seeds))) for variant in one.variants}
    likely, fewest, most = map(sum, zip(*more.values(), strict=True))
    return f"About {likely:,} more runs are likely ({fewest:,} to {most:,}), in {duration(likely * seconds_per_run)}."
