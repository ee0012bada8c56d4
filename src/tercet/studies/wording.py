"""A report's numbers as words and cells, the same in every format."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median

from tercet.studies.metrics import lower_is_better
from tercet.studies.report import Report, Row, Table
from tercet.studies.settings import natural_order
from tercet.studies.statistics import ALPHA, Estimate

CONFIDENCE = f"{1 - ALPHA:.0%}"
NOTHING = "–"


@dataclass(frozen=True)
class Section:
    """One metric's table as text, with a sentence for each comparison."""

    title: str
    header: list[str]
    rows: list[list[str]]
    findings: list[str]
    text_columns: tuple[int, ...] = (0, 4)
    """The others hold numbers, and are aligned to the right."""


def sections(report: Report) -> list[Section]:
    return [_section(table, with_costs=table is report.tables[0]) for table in report.tables if table.rows]


def facts(report: Report) -> dict[str, str]:
    """What was run, on what, and for how long."""
    runs = [run for variant in report.variants for run in variant.counted.values()]
    statuses = Counter(["finished" for run in report.runs if run.finished] + [run.status for run in report.left_out])
    described = {
        key: _listed(variant.settings[key] for variant in report.variants if key in variant.settings)
        for key in ("task", "arch", "size", "recipe", "data")
    }
    if runs:
        steps = _span([run.result.steps for run in runs], "{:,}".format)
        tokens = _span([run.result.train_tokens for run in runs], _abbreviate)
        described |= {"budget": f"{steps} steps, {tokens} tokens", "seeds": _listed(str(run.seed) for run in runs)}
    described["runs"] = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    return {key: value for key, value in described.items() if value}


def method(report: Report) -> str:
    means = f"Scores are means over seeds with {CONFIDENCE} t intervals."
    if report.comparisons < 2:
        return f"{means} Differences are the variant minus the baseline, paired by seed."
    return (
        f"{means} Differences are the variant minus the baseline, paired by seed, with intervals widened "
        f"(Bonferroni) so that all {report.comparisons:,} hold together with {CONFIDENCE} confidence."
    )


def verdict(row: Row) -> str:
    return row.comparison.verdict if row.comparison else "baseline"


def direction(metric: str) -> str:
    return f"{'lower' if lower_is_better(metric) else 'higher'} is better"


def number_format(table: Table) -> str:
    """Four significant digits of the scores, or as many as it takes to show two of a typical interval."""
    scores = [row.score for row in table.rows if row.score]
    differences = [row.comparison.difference for row in table.rows if row.comparison and row.comparison.difference]
    reaches = [each.interval[1] - each.mean for each in scores + differences if each.interval]
    sizes = [abs(score.mean) for score in scores]
    if max(sizes, default=0) >= 1e9:
        return ".3e"
    decimals = [
        digits - 1 - math.floor(math.log10(median(values) or 1))
        for digits, values in ((4, sizes), (2, reaches))
        if values
    ]
    return f".{min(max([0, *decimals]), 8)}f"


def _section(table: Table, with_costs: bool) -> Section:
    spec = number_format(table)
    header = ["Variant", "Seeds", table.metric, f"Difference [{CONFIDENCE}]", "Verdict"]
    costs = {
        "Parameters": ("parameters", _abbreviate),
        "Tokens/s": ("tokens_per_second", "{:,.0f}".format),
        "Time": ("train_seconds", _duration),
    }
    shown = costs if with_costs else {}
    rows = [
        [
            row.variant.name,
            str(row.score.seeds if row.score else 0),
            _score(row.score, spec),
            _difference(row.comparison.difference if row.comparison else None, spec),
            verdict(row),
            *(NOTHING if (mean := row.variant.mean(key)) is None else show(mean) for key, show in shown.values()),
        ]
        for row in table.rows
    ]
    findings = [_finding(table, row, spec) for row in table.rows[1:]]
    return Section(f"{table.metric} ({direction(table.metric)})", [*header, *shown], rows, findings)


def _finding(table: Table, row: Row, spec: str) -> str:
    name, baseline = row.variant.name, table.rows[0].variant.name
    difference = row.comparison.difference if row.comparison else None
    undecided = f"{name} against {baseline} is undecided"
    if difference is None:
        return f"{undecided}: no seed has a score for both."
    if difference.seeds == 1:
        return f"{undecided}: one seed cannot tell a difference from chance. Run both with the same two or more."
    if difference.interval is None:
        return f"{undecided}: the difference is {difference.mean:+{spec}} on every seed, so its noise is unknown."

    sign = -1 if lower_is_better(table.metric) else 1
    least, most = sorted(sign * end for end in difference.interval)  # As gains: positive is good.
    match verdict(row):
        case "better":
            return f"{name} is better than {baseline}, by {least:{spec}} to {most:{spec}}."
        case "worse":
            return f"{name} is worse than {baseline}, by {-most:{spec}} to {-least:{spec}}."
        case "equivalent":
            low, high = difference.interval
            return (
                f"{name} is equivalent to {baseline} within {table.margin:g}: "
                f"the difference lies between {low:+{spec}} and {high:+{spec}}."
            )
    return f"{undecided}: the seeds rule out that it is over {most:{spec}} better or over {-least:{spec}} worse."


def _score(score: Estimate | None, spec: str) -> str:
    if score is None:
        return NOTHING
    return f"{score.mean:{spec}}" + (f" ± {score.interval[1] - score.mean:{spec}}" if score.interval else "")


def _difference(difference: Estimate | None, spec: str) -> str:
    if difference is None:
        return NOTHING
    ends = ", ".join(f"{end:+{spec}}" for end in difference.interval or ())
    return f"{difference.mean:+{spec}}" + (f" [{ends}]" if ends else "")


def _abbreviate(count: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size * 0.9995:  # Whatever rounds to a thousand takes the next suffix.
            return f"{count / size:.3g}{suffix}"
    return f"{count:.0f}"


def _duration(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"


def _span(values: list[int], show: Callable[[int], str]) -> str:
    return " to ".join(dict.fromkeys([show(min(values)), show(max(values))]))


def _listed(values: Iterable[str]) -> str:
    ordered = sorted(set(values), key=natural_order)
    return ", ".join(ordered) if len(ordered) <= 10 else f"{ordered[0]} to {ordered[-1]} ({len(ordered):,} in all)"
