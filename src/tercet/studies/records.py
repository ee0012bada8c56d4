"""The report as data for programs, with nothing rounded: CSV and JSON."""

import csv
import io
from dataclasses import asdict
from typing import Any

from tercet.studies.metrics import lower_is_better
from tercet.studies.report import Report, Row
from tercet.studies.statistics import ALPHA, Estimate
from tercet.studies.variants import factors
from tercet.studies.wording import facts, sections, verdict

FORMAT = 1


def as_records(report: Report) -> list[dict[str, Any]]:
    """One flat record for each metric and variant."""
    keys = factors(report.variants)
    return [
        {
            "variant": row.variant.name,
            **{key: row.variant.choices.get(key) for key in keys},
            **_numbers(row, table.metric),
        }
        for table in report.tables
        for row in table.rows
    ]


def as_csv(report: Report) -> str:
    records = as_records(report)
    text = io.StringIO()
    rows = [list(records[0]), *(record.values() for record in records)] if records else []
    csv.writer(text).writerows(map(_defuse, row) for row in rows)
    return text.getvalue()


def as_json(report: Report) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "study": report.study,
        "facts": facts(report),
        "metric": report.metric,
        "lower_is_better": lower_is_better(report.metric),
        "baseline": report.variants[0].name if report.variants else None,
        "varied": factors(report.variants),
        "confidence": 1 - ALPHA,
        "comparisons": report.comparisons,
        "margin": report.tables[0].margin,
        "rows": as_records(report),
        "findings": {
            table.metric: section.findings for table, section in zip(report.tables, sections(report), strict=False)
        },
        "runs": [
            {"run": run.name, "variant": variant.name, "seed": seed, "scores": run.scores}
            for variant in report.variants
            for seed, run in variant.counted.items()
        ],
        "notes": report.notes,
        "warnings": report.warnings,
        "left_out": [asdict(run) for run in report.left_out],
    }


def _numbers(row: Row, metric: str) -> dict[str, Any]:
    difference = row.comparison.difference if row.comparison else None
    return {
        "metric": metric,
        **_spread(row.score, ("seeds", "mean", "low", "high")),
        **_spread(difference, ("paired_seeds", "difference", "difference_low", "difference_high")),
        "p_value": row.comparison.p_value if row.comparison else None,
        "verdict": verdict(row),
        **{key: row.variant.mean(key) for key in ("parameters", "train_tokens", "tokens_per_second", "train_seconds")},
    }


def _spread(estimate: Estimate | None, names: tuple[str, ...]) -> dict[str, float | None]:
    values: tuple[float | None, ...] = (0, None, None, None)
    if estimate:
        values = (estimate.seeds, estimate.mean, *(estimate.interval or (None, None)))
    return dict(zip(names, values, strict=True))


def _defuse(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
