"""The report as one HTML page that needs no other file, no script and no network."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from tercet.studies.report import Report
from tercet.studies.style import INK, MUTED, RULE, VERDICT_COLOURS, Plot
from tercet.studies.wording import facts, method, sections

MOST_SAMPLES = 6


@dataclass(frozen=True)
class Sample:
    input: str
    reference: str | None
    outputs: dict[str, str]
    """By the name of the variant."""


def as_html(report: Report, plots: Mapping[str, Plot]) -> str:
    environment = Environment(
        loader=PackageLoader("tercet.studies"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        report=report,
        facts=facts(report),
        sections=sections(report),
        method=method(report),
        plots=plots,
        samples=_samples(report),
        colours={"ink": INK, "muted": MUTED, "rule": RULE},
        verdict_colours=VERDICT_COLOURS,
    )


def _samples(report: Report) -> list[Sample]:
    """What each variant's first seed made of the same inputs."""
    outputs: dict[tuple[str, str | None], dict[str, str]] = defaultdict(dict)
    for variant in report.featured:
        for sample in variant.counted[min(variant.counted)].result.samples:
            outputs[sample.get("input", ""), sample.get("reference")][variant.name] = sample.get("output", "")
    return [Sample(*example, by_variant) for example, by_variant in outputs.items()][:MOST_SAMPLES]
