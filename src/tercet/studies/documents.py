"""The report as text for people: for a terminal, in Markdown and in LaTeX."""

import re
from collections.abc import Callable

from rich.cells import cell_len

from tercet.studies.report import Report
from tercet.studies.wording import Section, facts, method, sections

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "–": "--"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # At the start of a row, these would be read as options of the last \\.
)


def as_text(report: Report) -> str:
    blocks = [[f"Study {report.study}", _summary(report)]]
    for section in sections(report):
        header, *rows = ("  ".join(cells).rstrip() for cells in _aligned(section, one_line))
        blocks += [[section.title, header, "-" * max(map(cell_len, [header, *rows])), *rows], section.findings]
    blocks.append(
        [
            *(f"Note: {note}" for note in report.notes),
            *(f"Warning: {warning}" for warning in report.warnings),
            *(f"{run.status.capitalize()}: {run.run}: {run.reason}" for run in report.left_out),
        ]
    )
    return _join([[one_line(line) for line in block] for block in blocks])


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
