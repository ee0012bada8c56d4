"""A report's numbers as words and cells, and those as text for a terminal, in Markdown and in LaTeX."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from rich.cells import cell_len

from tercet.console import train_command
from tercet.studies.formats import scaling
from tercet.studies.plan import FIRST_LOOK, StudyPlan
from tercet.studies.report import Report, Row, Table
from tercet.studies.scores import choose_metric, lower_is_better, quantity
from tercet.studies.statistics import ALPHA, Comparison, Estimate, level_of_a_look, seeds_to_decide
from tercet.studies.variants import choose_baseline, matches, natural_order

CONFIDENCE = f"{1 - ALPHA:.0%}"
NOTHING = "–"
_USUAL_MARGINS = {"bleu": 0.5, "chrf": 0.5, "loss": 0.02}  # To suggest. For other metrics, a hundredth of the score.
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "–": "--"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # At the start of a row, these would be read as options of the last \\.
)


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
    found = [_section(report, table) for table in report.tables if table.rows]
    if ladder := report.ladder:
        rows = list(map(scaling.cells, ladder.climbs))
        found.append(
            Section(f"{ladder.metric} against compute", scaling.HEADER, rows, scaling.findings(ladder), (0, 2))
        )
    return found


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
    if report.rule.seeds:
        return (
            f"{means} Differences are the variant minus the baseline, paired by seed. The study looked after each of "
            f"up to {len(report.rule.seeds)} seeds, and its intervals hold at all of those looks, for "
            f"{report.comparisons:,} comparison{'s' * (report.comparisons > 1)}, with {CONFIDENCE} confidence."
        )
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


def _section(report: Report, table: Table) -> Section:
    spec, with_costs = number_format(table), table.metric == report.metric
    on_loss = any(row.on_loss for row in table.rows)
    header = ["Variant", "Seeds", table.metric, f"Difference [{CONFIDENCE}]", "Verdict", *["On loss"] * on_loss]
    costs = {
        "Parameters": ("parameters", _abbreviate),
        "Tokens/s": ("tokens_per_second", "{:,.0f}".format),
        "Time": ("train_seconds", duration),
    }
    shown = costs if with_costs else {}
    rows = [
        [
            row.variant.name,
            str(row.score.seeds if row.score else 0),
            _score(row.score, spec),
            _difference(row.comparison.difference if row.comparison else None, spec),
            verdict(row),
            *[_on_loss(row.on_loss)] * on_loss,
            *(NOTHING if (mean := row.variant.mean(key)) is None else show(mean) for key, show in shown.values()),
        ]
        for row in table.rows
    ]
    findings = [
        _finding(table, row, spec, bool(report.rule.seeds))
        + _on_other_examples(table, row, spec)
        + _next_step(report, table, row)
        for row in table.rows[1:]
    ]
    title = f"{table.metric} ({direction(table.metric)})" + f", at {table.group}" * bool(table.group)
    return Section(title, [*header, *shown], rows, findings, (0, 4, *[5] * on_loss))


def _finding(table: Table, row: Row, spec: str, sequential: bool) -> str:
    name, baseline = row.variant.name, table.rows[0].variant.name
    difference = row.comparison.difference if row.comparison else None
    undecided = f"{name} against {baseline} is undecided"
    if difference is None:
        return f"{undecided}: no seed has a score for both."
    if difference.seeds == 1:
        return f"{undecided}: one seed cannot tell a difference from chance. Run both with the same two or more."
    if difference.interval is None and sequential and difference.seeds < FIRST_LOOK:
        return f"{undecided}: a verdict takes {FIRST_LOOK} seeds."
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


def _on_loss(comparison: Comparison | None) -> str:
    return (
        f"{comparison.verdict} ({comparison.difference.mean:+.3f})" if comparison and comparison.difference else NOTHING
    )


def _on_other_examples(table: Table, row: Row, spec: str) -> str:
    if row.with_examples is None:
        return ""
    low, high = row.with_examples
    return f" Counting the choice of test examples too, the difference lies between {low:+{spec}} and {high:+{spec}}."


def _next_step(report: Report, table: Table, row: Row) -> str:
    """For an open comparison of the main metric: the command that would settle it, and what that is likely to cost."""
    plan, baseline = report.plan, table.rows[0]
    if row not in table.open_rows or table.metric != report.metric or "/" not in table.metric or not baseline.score:
        return ""
    if any(run.config.get("pretraining") for run in report.runs):  # `decide.margin` cannot pretrain further seeds.
        return " To narrow it, pretrain more seeds and repeat this sweep."
    margin = (
        table.margin
        or _USUAL_MARGINS.get(quantity(table.metric))
        or float(f"{abs(baseline.score.mean) / 100 or 0.01:.1g}")
    )
    cap, difference, cost = plan.max_seeds, row.comparison and row.comparison.difference, ""
    if difference and difference.interval:
        needed = seeds_to_decide(difference, margin, level_of_a_look(report.comparisons, cap))
        cap = cap if needed <= cap else min(2 * needed, 1000)
        n_runs = 2 * (seeds_to_decide(difference, margin, level_of_a_look(report.comparisons, cap)) - difference.seeds)
        seconds = n_runs * fmean(one.variant.mean("train_seconds") or 0 for one in (row, baseline))
        cost = f" (about {n_runs:,} more runs, {duration(seconds)} of training)"

    # Only what the study would not choose by itself.
    decide = [f"decide.margin={margin:g}", *[f"decide.max_seeds={cap}"] * (cap != StudyPlan.max_seeds)]
    decide += [f"decide.metric={table.metric}"] * (table.metric != choose_metric(report.runs, plan.metric))
    usual = choose_baseline(sorted((one.variant for one in table.rows), key=lambda one: natural_order(one.name)), None)
    if not (matches(baseline.variant, plan.baseline) if plan.baseline else baseline.variant is usual):
        decide.append("decide.baseline=" + baseline.variant.name_on_any_rung())
    command = train_command(plan.command) if plan.command else "the sweep's command with"
    failed = [run for one in (row, baseline) for run in one.variant.runs if run.result.status == "failed"]
    first = (
        f" Seed {failed[0].seed} failed in {failed[0].name}, and no other takes its place: mend that." if failed else ""
    )
    return f"{first} To settle it{cost}, run: {command} {shlex.join(decide)}"


def standing(table: Table, going: Sequence[Row], n_seeds: int, plan: StudyPlan, seconds_per_run: float | None) -> str:
    """Where a sequential study stands after a round. `going` are the comparisons that get another seed."""
    spec, lines = (
        number_format(table),
        [f"\nAfter {n_seeds} seeds, {table.metric} against {table.rows[0].variant.name}:"],
    )
    for row in table.rows[1:]:
        difference = _difference(row.comparison.difference if row.comparison else None, spec)
        stalled = ", and a run is missing" * (row in table.open_rows and row.paired_seeds < n_seeds)
        lines.append(one_line(f"  {row.variant.name}: {verdict(row)}{stalled}, {difference}"))
    level = level_of_a_look(plan.comparisons, plan.max_seeds)
    differences = [row.comparison.difference for row in going if row.comparison and row.comparison.difference]
    if more := [min(seeds_to_decide(one, plan.margin or 0, level), plan.max_seeds) - n_seeds for one in differences]:
        n_runs = sum(more) + max(more)  # The baseline goes on as long as any other.
        seconds = n_runs * (seconds_per_run or table.rows[0].variant.mean("train_seconds") or 0)
        lines.append(f"About {n_runs:,} more runs are likely, in {duration(seconds)}.")
    return "\n".join(lines)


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


def duration(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"


def _span(values: list[int], show: Callable[[int], str]) -> str:
    return " to ".join(dict.fromkeys([show(min(values)), show(max(values))]))


def _listed(values: Iterable[str]) -> str:
    ordered = sorted(set(values), key=natural_order)
    return ", ".join(ordered) if len(ordered) <= 10 else f"{ordered[0]} to {ordered[-1]} ({len(ordered):,} in all)"


def as_text(report: Report) -> str:
    blocks = [[f"Study {report.study}", _summary(report)]]
    for section in sections(report):
        blocks += [[section.title, *text_table(section)], section.findings]
    blocks.append(
        [
            *(f"Note: {note}" for note in report.notes),
            *(f"Warning: {warning}" for warning in report.warnings),
            *(f"{run.status.capitalize()}: {run.run}: {run.reason}" for run in report.left_out),
        ]
    )
    return _join([[one_line(line) for line in block] for block in blocks])


def text_table(section: Section) -> list[str]:
    header, *rows = ("  ".join(cells).rstrip() for cells in _aligned(section, one_line))
    return [header, "-" * max(map(cell_len, [header, *rows])), *rows]


def as_markdown(report: Report) -> str:
    blocks = [[f"# Study {_markdown(report.study)}"], [_markdown(_summary(report))]]
    for section in sections(report):
        header, *rows = _aligned(section, _markdown)
        rule = [
            "-" * (cell_len(cell) - 1) + ("-" if column in section.text_columns else ":")
            for column, cell in enumerate(header)
        ]
        table = [f"| {' | '.join(cells)} |" for cells in (header, rule, *rows)]
        blocks += [[f"## {_markdown(section.title)}"], table, [f"- {_markdown(line)}" for line in section.findings]]
    blocks.append([method(report)])
    left_out = [f"{run.run} ({run.status}): {run.reason}" for run in report.left_out]
    for title, lines in {"Notes": report.notes, "Warnings": report.warnings, "Runs left out": left_out}.items():
        if lines:
            blocks += [[f"## {title}"], [f"- {_markdown(line)}" for line in lines]]
    return _join(blocks)


def as_latex(report: Report) -> str:
    blocks = [[r"% Needs \usepackage{booktabs}."]]
    for section in sections(report):
        header, *rows = (" & ".join(cells) + r" \\" for cells in _aligned(section, _latex))
        columns = "".join("l" if column in section.text_columns else "r" for column in range(len(section.header)))
        caption = " ".join([f"{section.title}.", f"{_summary(report)}.", method(report), *report.notes])
        blocks.append(
            [
                *(f"% Warning: {one_line(warning)}" for warning in report.warnings),
                r"\begin{table}",
                r"\centering\small",
                rf"\caption{{{_latex(caption)}}}",
                rf"\begin{{tabular}}{{{columns}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
                r"\end{tabular}",
                r"\end{table}",
            ]
        )
    return _join(blocks)


def one_line(text: str) -> str:
    """Replace line breaks and other control characters, which would break a table or steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def _markdown(text: str) -> str:
    # An underscore inside a word and a bracket that opens no link are plain already, and read better left so.
    return re.sub(r"[\\`*<>|&$~#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^[-+]\s", r"\\\g<0>", one_line(text))


def _latex(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", one_line(text).translate(_LATEX))


def _summary(report: Report) -> str:
    return "; ".join(f"{key}: {value}" for key, value in facts(report).items())


def _aligned(section: Section, escape: Callable[[str], str]) -> list[list[str]]:
    """The header and the rows, padded by the width that they show at: a Hangul syllable takes two columns."""
    rows = [[escape(cell) for cell in row] for row in (section.header, *section.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column in section.text_columns else space + cell

    return [[pad(column, cell) for column, cell in enumerate(row)] for row in rows]


def _join(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
