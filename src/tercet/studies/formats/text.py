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
from tercet.studies.formats import effects, resolution, scaling, scope
from tercet.studies.notes import is_training_score, listed
from tercet.studies.plan import FIRST_LOOK, StudyPlan
from tercet.studies.probes import SOLVED, counts_solved, fewest_seeds, n_solved
from tercet.studies.scores import choose_metric, lower_is_better, quantity, split_of
from tercet.studies.statistics import (
    ALPHA,
    MOST_SEEDS,
    Comparison,
    Estimate,
    level_of_a_look,
    seeds_to_decide,
    shortfall,
)
from tercet.studies.variants import SOURCE, StudyRun, choose_baseline, finished_runs, matches, natural_order
from tercet.studies.verdicts import Findings, Row, Table

CONFIDENCE = f"{1 - ALPHA:.0%}"
NOTHING = "–"
_USUAL_MARGINS = {"bleu": 0.5, "chrf": 0.5, "loss": 0.02}  # To suggest. For other metrics, a hundredth of the score.
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "×": r"$\times$", "–": "--"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # At the start of a row, these would be read as options of the last \\.
)


@dataclass(frozen=True)
class Section:
    """One metric's table as text, with a sentence for each comparison."""

    title: str
    header: list[str]
    rows: list[list[str]]
    findings: list[str]
    text_columns: tuple[int, ...]
    """The others hold numbers, and are aligned to the right."""
    reasons: Sequence[str] = ()
    """Those of the findings that say why a row has no difference, which a table cannot go without."""


def sections(report: Findings) -> list[Section]:
    found = [_effects_section(report, table) for table in report.tables if table.effects]
    found += [rows_section(report, table) for table in report.tables if table.rows]
    if ladder := report.ladder:
        title = f"{ladder.metric} against compute"
        rows = [scaling.cells(climb) for climb in ladder.climbs]
        found.append(Section(title, scaling.HEADER, rows, scaling.findings(ladder), text_columns=(0, 2)))
    return found


def facts(report: Findings) -> dict[str, str]:
    """What was run, on what, and for how long."""
    runs = finished_runs(report.variants)
    statuses = Counter(["finished" for run in report.runs if run.finished] + [run.status for run in report.left_out])
    described = {
        key: _summarised(variant.settings[key] for variant in report.variants if key in variant.settings)
        for key in ("task", "arch", "size", "recipe", "data")
    }
    if runs:
        steps = _span([run.result.steps for run in runs], "{:,}".format)
        tokens = _span([run.result.train_tokens for run in runs], _abbreviate)
        described |= {"budget": f"{steps} steps, {tokens} tokens", "seeds": _summarised(str(run.seed) for run in runs)}
    described["runs"] = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    return {key: value for key, value in described.items() if value}


def method(report: Findings) -> str:
    if not (n_effects := sum(len(table.effects) for table in report.tables)):
        return _method_of_rows(report)
    return (
        f"{_method_of_rows(report)} {effects.METHOD} The intervals of the {n_effects} effects are made in the same "
        f"way, and hold together with {CONFIDENCE} confidence of their own."
    )


def _method_of_rows(report: Findings) -> str:
    if counts_solved(report.variants, report.metric):
        return (
            f"Scores are means over seeds. A seed has solved a probe at an accuracy of {SOLVED}. Verdicts come from "
            f"Fisher's exact test on how many did, at a level of {report.rule.level:.2g}, so that all hold together "
            f"with {CONFIDENCE} confidence."
        )
    covered = "seeds alone"
    if any(row.on_test_set for table in report.tables for row in table.rows):
        covered = f'seeds and test examples ("{resolution.HEADING}" covers seeds alone)'
    plain = (
        f"Scores are means over seeds with {CONFIDENCE} t intervals. Verdicts cover the choice of {covered}. "
        "Differences are the variant minus the baseline, paired by seed"
    )
    n = report.rule.comparisons
    if report.rule.seeds:
        return (
            f"{plain}. The study looked after each of up to {len(report.rule.seeds)} seeds, and its intervals hold at "
            f"all of those looks, for {n:,} {'comparison' if n == 1 else 'comparisons'}, with {CONFIDENCE} confidence."
        )
    if n == 1:
        return f"{plain}."
    return f"{plain}, with intervals widened (Bonferroni) so that all {n:,} hold together with {CONFIDENCE} confidence."


def direction(metric: str) -> str:
    return f"{'lower' if lower_is_better(metric) else 'higher'} is better"


def number_format(table: Table) -> str:
    """Four significant digits of the scores, or as many as it takes to show two of a typical interval."""
    if any(row.solved is not None for row in table.rows):
        return ".3f"
    scores = [row.score for row in table.rows if row.score]
    differences = [row.difference for row in table.rows if row.difference]
    reaches = [found.interval[1] - found.mean for found in scores + differences if found.interval]
    sizes = [abs(score.mean) for score in scores]
    if any(sizes) and not 1e-4 <= max(sizes) < 1e9:
        return ".3e"
    decimals = [
        digits - 1 - math.floor(math.log10(median(values) or 1))
        for digits, values in ((4, sizes), (2, reaches))
        if values
    ]
    return f".{min(max([0, *decimals]), 8)}f"


def _effects_section(report: Findings, table: Table) -> Section:
    spec = number_format(table)
    found = table.effects
    columns = {
        "Effect": [effects.label(effect.term) for effect in found],
        "Seeds": [str(effect.difference.seeds if effect.difference else 0) for effect in found],
        f"Difference [{CONFIDENCE}]": [difference_cell(effect.difference, spec) for effect in found],
        "Verdict": [effect.verdict for effect in found],
    }
    if any(effect.comparison.on_test_set for effect in found):
        columns[resolution.HEADING] = [(effect.comparison.on_test_set or effect).verdict for effect in found]
    findings = [*effects.findings(table, spec), *scope.of_effects(table, report)]
    is_open = any(effect.verdict == "undecided" and not effect.comparison.limited for effect in found)
    if is_open and split_of(table.metric):
        findings.append(_next_step_for_effects(report, table))
    return Section(
        f"The {effects.title(table)} ({direction(table.metric)})",
        header=list(columns),
        rows=[list(cells) for cells in zip(*columns.values(), strict=True)],
        findings=findings,
        text_columns=(0, 3, 4),
    )


def rows_section(report: Findings, table: Table) -> Section:
    rows = table.rows
    spec = number_format(table)
    columns = {
        "Variant": [row.variant.name for row in rows],
        "Seeds": [_seeds_cell(row, table.metric) for row in rows],
        table.metric: [_score_cell(row, table.metric, spec) for row in rows],
    }
    differences = [difference_cell(row.difference, spec) for row in rows]
    if any(row.solved is not None for row in rows):
        columns["Solved"] = [f"{row.solved} of {row.score.seeds}" if row.score else NOTHING for row in rows]
        columns["Difference"] = differences
    else:
        columns[f"Difference [{CONFIDENCE}]"] = differences
    columns["Verdict"] = [row.verdict for row in rows]
    if len(rows) > 1:
        columns[scope.HEADING] = [scope.rate_cell(row.variant) for row in rows]
    if any(row.on_test_set for row in rows):
        columns[resolution.HEADING] = [(row.on_test_set or row).verdict if row.difference else NOTHING for row in rows]
    if any(row.on_loss for row in rows):
        columns["On loss"] = [_loss_cell(row.on_loss) for row in rows]
    if any(row.also_differs for row in rows):
        columns["Also differs in"] = [listed(row.also_differs, 4) if row.also_differs else NOTHING for row in rows]
    if table.metric == report.metric:
        costs: dict[str, tuple[str, Callable[[float], str]]] = {
            "Parameters": ("parameters", _abbreviate),
            "Tokens/s": ("tokens_per_second", "{:,.0f}".format),
            "Time": ("train_seconds", duration),
        }
        for heading, (key, show) in costs.items():
            columns[heading] = [NOTHING if (mean := row.variant.mean(key)) is None else show(mean) for row in rows]

    title = f"{table.metric} ({direction(table.metric)})"
    if table.group:
        title += f", at {table.group}"
    words = ("Variant", "Verdict", scope.HEADING, resolution.HEADING, "On loss", "Also differs in")
    findings = [_finding(report, table, row, spec) for row in rows[1:]]
    return Section(
        title,
        header=list(columns),
        rows=[list(cells) for cells in zip(*columns.values(), strict=True)],
        findings=findings,
        text_columns=tuple(index for index, heading in enumerate(columns) if heading in words),
        reasons=[finding for finding, row in zip(findings, rows[1:], strict=True) if row.mismatch],
    )


def _seeds_cell(row: Row, metric: str) -> str:
    n_scored = row.score.seeds if row.score else 0
    n_failed = len(row.variant.failures(metric))
    return f"{n_scored} ({n_failed} failed)" if n_failed else str(n_scored)


def _score_cell(row: Row, metric: str, spec: str) -> str:
    if row.score is None:
        return NOTHING
    cell = f"{row.score.mean:{spec}}"
    if row.score.interval:
        cell += f" ± {row.score.interval[1] - row.score.mean:{spec}}"
    return f"{cell} (training score)" if is_training_score(row.variant, metric) else cell


def difference_cell(difference: Estimate | None, spec: str) -> str:
    if difference is None:
        return NOTHING
    if difference.interval is None:
        return f"{difference.mean:+{spec}}"
    low, high = difference.interval
    return f"{difference.mean:+{spec}} [{low:+{spec}}, {high:+{spec}}]"


def _loss_cell(comparison: Comparison | None) -> str:
    if comparison is None or comparison.difference is None:
        return NOTHING
    return f"{comparison.verdict} ({comparison.difference.mean:+.3g})"


def _finding(report: Findings, table: Table, row: Row, spec: str) -> str:
    if row.mismatch:
        return row.mismatch.explain(row.variant.name, table.rows[0].variant.name)
    failures = table.failures(row)
    sentences = [_verdict_sentence(report, table, row, spec)]
    if failures:
        sentences.append(f"Seed {failures[0].seed} failed in {failures[0].name}, and no other takes its place.")
    elif row.difference and not report.rule.seeds and _seeds_differ(row, table):
        sentences.append(f"The difference is over the {row.difference.seeds} seeds that both have.")
    if not failures:
        sentences.append(_other_interval(row, spec))
    sentences += scope.sentences(row, table.rows[0].variant, report)
    if row.verdict == "undecided" and table.metric == report.metric and split_of(table.metric):
        sentences.append(_cure_for(failures[0]) if failures else _next_step(report, table, row, spec))
    return " ".join(filter(None, sentences))


def _other_interval(row: Row, spec: str) -> str:
    """That over seeds alone if it says something else, or that with the examples if the verdict leaves them out."""
    narrow = row.on_test_set
    if narrow and narrow.verdict != row.verdict:
        return f"{resolution.HEADING} alone it is {narrow.verdict}: {difference_cell(narrow.difference, spec)}."
    if narrow or not row.with_examples:
        return ""
    low, high = row.with_examples
    return f"Counting the choice of test examples too, the difference lies between {low:+{spec}} and {high:+{spec}}."


def _seeds_differ(row: Row, table: Table) -> bool:
    return row.variant.scores(table.metric).keys() != table.rows[0].variant.scores(table.metric).keys()


def _verdict_sentence(report: Findings, table: Table, row: Row, spec: str) -> str:
    name = row.variant.name
    baseline = table.rows[0].variant.name
    difference = row.difference
    undecided = f"{name} against {baseline} is undecided"
    if row.verdict == "undecided" and table.failures(row):
        return f"{undecided}: the seeds that finished cannot speak for those that failed."
    if difference is None:
        return f"{undecided}: no seed has a score for both."
    if row.solved is not None:
        return _solved_sentence(table, row)
    if difference.seeds == 1:
        return f"{undecided}: one seed cannot tell a difference from chance. Run both with the same two or more."
    if difference.interval is None and report.rule.seeds and difference.seeds < FIRST_LOOK:
        return f"{undecided}: a verdict takes {FIRST_LOOK} seeds."
    if difference.interval is None:
        return f"{undecided}: the difference is {difference.mean:+{spec}} on every seed, so its noise is unknown."

    sign = -1 if lower_is_better(table.metric) else 1
    least, most = sorted(sign * end for end in difference.interval)  # As gains: positive is good.
    match row.verdict:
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
    evidence = "seeds and examples" if row.on_test_set else "seeds"
    return f"{undecided}: the {evidence} rule out that it is over {most:{spec}} better or over {-least:{spec}} worse."


def _solved_sentence(table: Table, row: Row) -> str:
    name = row.variant.name
    baseline = table.rows[0].variant.name
    sides = [side.variant.scores(table.metric) for side in (row, table.rows[0])]
    counts = " against ".join(f"{n_solved(scores.values())} of {len(scores)}" for scores in sides)
    if row.verdict == "undecided":
        return f"{name} against {baseline} is undecided: {counts} seeds solved it."
    if row.verdict == "equivalent":
        return f"{name} is equivalent to {baseline} within a share of {table.margin:g}: {counts} seeds solved it."
    return f"{name} is {row.verdict} than {baseline}: {counts} seeds solved it."


def _cure_for(failure: StudyRun) -> str:
    if failure.result.diverged:
        return "It diverged: try a lower optim.lr."
    return "Mend the cause, and repeat the sweep."


def _next_step(report: Findings, table: Table, row: Row, spec: str) -> str:
    """The command that would settle an open comparison, and what that is likely to cost."""
    baseline = table.rows[0]
    if not baseline.score or table.effects:  # A crossed study adds seeds for its effects.
        return ""
    if row.solved is not None:
        return _seeds_for_a_verdict(report, row)
    margin = _margin_to_suggest(table)
    if shortfall(row.comparison, margin):
        return resolution.advice(row, table, spec)
    if _was_pretrained(report):
        return "To narrow it, pretrain more seeds and repeat this sweep."

    cap = report.plan.max_seeds
    cost = ""
    if row.comparison and (difference := row.difference) and difference.interval:
        needed = seeds_to_decide(row.comparison, margin, level_of_a_look(report.rule.comparisons, cap)).likely
        if needed > cap:
            cap = min(2 * needed, MOST_SEEDS)
        forecast = seeds_to_decide(row.comparison, margin, level_of_a_look(report.rule.comparisons, cap))
        likely, fewest, most = (2 * (seeds - difference.seeds) for seeds in forecast)
        seconds = likely * fmean(side.variant.mean("train_seconds") or 0 for side in (row, baseline))
        cost = (
            f" (about {likely:,} more runs and {duration(seconds)} of training, but it may take {fewest:,} to {most:,})"
        )
    return f"To settle it{cost}, run: {_sequential_command(report, table, margin, cap)}"


def _next_step_for_effects(report: Findings, table: Table) -> str:
    if _was_pretrained(report):
        return "To narrow the undecided effects, pretrain more seeds and repeat this sweep."
    cap = report.plan.max_seeds
    if len(table.rows[0].variant.counted) >= cap:
        cap = min(2 * cap, MOST_SEEDS)
    command = _sequential_command(report, table, _margin_to_suggest(table), cap)
    return f"To settle the undecided effects, run: {command}"


def _was_pretrained(report: Findings) -> bool:
    """`decide.margin` cannot pretrain further seeds."""
    return any(run.config.get("pretraining") for run in report.runs)


def _margin_to_suggest(table: Table) -> float:
    score = table.rows[0].variant.mean(table.metric) or 1
    return table.margin or _USUAL_MARGINS.get(quantity(table.metric)) or float(f"{abs(score) / 100:.1g}")


def _sequential_command(report: Findings, table: Table, margin: float, cap: int) -> str:
    plan = report.plan
    baseline = table.rows[0]
    decide = [f"decide.margin={margin:g}"]  # And of the rest, only what the study would not choose by itself.
    if cap != StudyPlan.max_seeds:
        decide.append(f"decide.max_seeds={cap}")
    if table.metric != choose_metric(report.runs, plan.metric):
        decide.append(f"decide.metric={table.metric}")
    in_order = sorted((other.variant for other in table.rows), key=lambda variant: natural_order(variant.name))
    usual = plan.baseline or choose_baseline(in_order, None).name_on_any_rung(SOURCE)
    if not matches(baseline.variant, usual):
        decide.append(f"decide.baseline={baseline.variant.name_on_any_rung(SOURCE)}")
    command = train_command(plan.command) if plan.command else "the sweep's command with"
    return f"{command} {shlex.join(decide)}"


def _seeds_for_a_verdict(report: Findings, row: Row) -> str:
    needed = fewest_seeds(report.rule.level)
    if row.difference is None or row.difference.seeds >= needed:
        return ""
    return f"A verdict takes at least {needed} seeds."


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


def _summarised(values: Iterable[str]) -> str:
    ordered = sorted(set(values), key=natural_order)
    return ", ".join(ordered) if len(ordered) <= 10 else f"{ordered[0]} to {ordered[-1]} ({len(ordered):,} in all)"


def as_text(report: Findings) -> str:
    blocks = [[f"Study {report.study}", _summary(report)], scope.headlines(report)]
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


def as_markdown(report: Findings) -> str:
    headlines = [[f"**{_markdown(headline)}**"] for headline in scope.headlines(report)]
    blocks = [[f"# Study {_markdown(report.study)}"], *headlines, [_markdown(_summary(report))]]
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


def as_latex(report: Findings) -> str:
    blocks = [[r"% Needs \usepackage{booktabs}."]]
    for section in sections(report):
        header, *rows = (" & ".join(cells) + r" \\" for cells in _aligned(section, _latex))
        columns = "".join("l" if column in section.text_columns else "r" for column in range(len(section.header)))
        opening = [f"{section.title}.", *scope.headlines(report), f"{_summary(report)}."]
        caption = " ".join([*opening, method(report), *section.reasons, *report.notes])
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


def _summary(report: Findings) -> str:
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
