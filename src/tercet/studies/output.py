"""Writing a report's files into the folder of its study."""

from collections.abc import Mapping

from tercet.errors import InputError
from tercet.files import write_json, write_text
from tercet.studies.documents import as_latex, as_markdown
from tercet.studies.page import as_html
from tercet.studies.records import as_csv, as_json
from tercet.studies.report import Report
from tercet.studies.style import Plot


def write_report(report: Report, plots: Mapping[str, Plot], *, latex: bool = False) -> None:
    texts = {"html": as_html(report, plots), "md": as_markdown(report), "csv": as_csv(report)}
    if latex:
        texts["tex"] = as_latex(report)
    try:
        for suffix, text in texts.items():
            write_text(report.directory / f"report.{suffix}", text)
        write_json(report.directory / "report.json", as_json(report))
    except OSError as error:
        raise InputError(
            f"The report cannot be written in {report.directory} ({error}). "
            "Make room there, or copy the study to a folder that you can write in."
        ) from None
