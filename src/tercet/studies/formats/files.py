"""A report's files: CSV and JSON with nothing rounded, and one HTML page that needs no script and no network."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from filelock import FileLock
from jinja2 import Environment, PackageLoader, StrictUndefined

from tercet.console import notice
from tercet.errors import InputError
from tercet.files import write_json, write_text
from tercet.studies.formats import effects, resolution, scaling, scope
from tercet.studies.formats.text import as_latex, as_markdown, facts, method, rows_section, sections
from tercet.studies.notes import is_training_score, mean_cut_outputs
from tercet.studies.plots import INK, MUTED, RULE, VERDICT_COLOURS, Plot
from tercet.studies.scores import lower_is_better, split_of
from tercet.studies.statistics import ALPHA, difference_fields, estimate_fields
from tercet.studies.variants import factors
from tercet.studies.verdicts import Findings, Row, Table

FORMAT = 1
MOST_SAMPLES = 6


def write_report(report: Findings, plots: Mapping[str, Plot], latex: bool) -> None:
    texts = {"html": as_html(report, plots), "md": as_markdown(report), "csv": as_csv(report)}
    if latex:
        texts["tex"] = as_latex(report)
    try:
        with FileLock(report.directory / ".locks" / "report"):  # Two copies of a sweep end together.
            for suffix, text in texts.items():
                write_text(report.directory / f"report.{suffix}", text)
            write_json(report.directory / "report.json", as_json(report))
    except OSError as error:
        raise InputError(
            f"The report cannot be written in {report.directory} ({error}). "
            "Make room there, or copy the study to a folder that you can write in."
        ) from None
    others = ", ".join(f".{suffix}" for suffix in [*texts, "json"] if suffix != "html")
    notice(f"Report: {report.directory / 'report.html'}, and beside it {others}")


def as_records(report: Findings) -> list[dict[str, Any]]:
    """One flat record for each metric and variant."""
    keys = factors(report.variants)
    return [
        {
            "variant": row.variant.name,
            **{key: row.variant.choices.get(key) for key in keys},
            **_numbers(row, table),
            **scope.fields(row, report),
        }
        for table in report.tables
        for row in table.rows
    ]


def as_csv(report: Findings) -> str:
    records = as_records(report)
    text = io.StringIO()
    rows = [list(records[0]), *(record.values() for record in records)] if records else []
    csv.writer(text).writerows(map(_defuse, row) for row in rows)
    return text.getvalue()


def as_json(report: Findings) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "study": report.study,
        "headlines": scope.headlines(report),
        "facts": facts(report),
        "metric": report.metric,
        "lower_is_better": lower_is_better(report.metric),
        "baseline": report.variants[0].name if report.variants else None,
        "varied": factors(report.variants),
        "confidence": 1 - ALPHA,
        "comparisons": report.rule.comparisons,
        "margin": report.tables[0].margin,
        "max_seeds": len(report.rule.seeds) or None,
        "learning_rates": report.plan.rates,
        "weight_decays": report.plan.decays,
        "trends": list(map(scope.trend_values, report.trends)),
        "scaling": report.ladder and scaling.as_values(report.ladder),
        "rows": as_records(report),
        "effects": effects.as_values(report.tables),
        "findings": {
            f"{table.metric} {table.group}".strip(): rows_section(report, table).findings
            for table in report.tables
            if table.rows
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


def _numbers(row: Row, table: Table) -> dict[str, Any]:
    metric = table.metric
    on_loss = difference_fields(row.on_loss)
    return {
        "metric": metric,
        **estimate_fields(row.score, ("seeds", "mean", "low", "high")),
        **difference_fields(row.comparison),
        "verdict": row.verdict,
        **{key: row.variant.mean(key) for key in ("parameters", "train_tokens", "tokens_per_second", "train_seconds")},
        **resolution.fields(row, table.margin),
        **{f"loss_{key}": on_loss[key] for key in ("difference", "difference_low", "difference_high")},
        "loss_verdict": row.on_loss and row.on_loss.verdict,
        "failed_seeds": len(row.variant.failures(metric)),
        "reason": row.mismatch and f"{row.mismatch.cause}. {row.mismatch.cure}.",
        "also_differs": ", ".join(row.also_differs) or None,
        "training_score": is_training_score(row.variant, metric),
        "cut_outputs": mean_cut_outputs(row.variant, split_of(metric)),
        "solved": row.solved / row.score.seeds if row.score and row.solved is not None else None,
    }


def _defuse(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@dataclass(frozen=True)
class Sample:
    input: str
    reference: str | None
    outputs: dict[str, str]
    """By the name of the variant."""


def render(template: str, **values: Any) -> str:
    """A page in the style that all reports share. Every value is escaped."""
    environment = Environment(
        loader=PackageLoader("tercet.studies"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(colours={"ink": INK, "muted": MUTED, "rule": RULE}, **values)


def as_html(report: Findings, plots: Mapping[str, Plot]) -> str:
    return render(
        "report.html.jinja",
        report=report,
        headlines=scope.headlines(report),
        facts=facts(report),
        sections=sections(report),
        method=method(report),
        plots=plots,
        samples=_samples(report),
        verdict_colours=VERDICT_COLOURS,
    )


def _samples(report: Findings) -> list[Sample]:
    """What each variant's first seed made of the same inputs."""
    outputs: dict[tuple[str, str | None], dict[str, str]] = defaultdict(dict)
    for variant in report.featured:
        for sample in variant.finished[0].result.samples:
            outputs[sample.get("input", ""), sample.get("reference")][variant.name] = sample.get("output", "")
    return [Sample(*example, by_variant) for example, by_variant in outputs.items()][:MOST_SAMPLES]
