"""The commands that read run folders."""

import argparse
from pathlib import Path
from typing import Any


def _report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="the folder of a study, such as outputs/pe")
    parser.add_argument("--metric", metavar="M", help="what to compare (default: test BLEU, chrF or loss)")
    parser.add_argument("--baseline", metavar="B", help="the variant to compare the others with, such as pe=learned")
    parser.add_argument("--margin", type=float, metavar="X", help="call differences within X equivalent")
    parser.add_argument("--best-lr", action="store_true", help="show each variant at its best rate on validation")
    parser.add_argument("--latex", action="store_true", help="also write the table to report.tex")
    parser.add_argument("--wandb", action="store_true", help="log the table and plots to W&B, and build a dashboard")


def _report(arguments: argparse.Namespace) -> None:
    print_report(**{name: value for name, value in vars(arguments).items() if name != "run"})


def print_report(directory: Path, latex: bool = False, wandb: bool = False, **options: Any) -> None:
    # Imported here, so that `tercet --help` waits for none of SciPy, matplotlib and W&B.
    from tercet.studies.formats.files import write_report
    from tercet.studies.formats.text import as_text
    from tercet.studies.report import build_report

    report = build_report(directory.expanduser(), **options)
    print(as_text(report), flush=True)
    write_report(report, latex=latex, wandb=wandb)


COMMANDS = [("report", "compare the runs of a study", _report_arguments, _report)]
