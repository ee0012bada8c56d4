"""The commands that read run folders."""

import argparse
import json
from pathlib import Path

from tercet.cli import AddCommand


def add_commands(add: AddCommand) -> None:
    parser = add("report", "compare the runs of a study", _report)
    parser.add_argument("directories", type=Path, metavar="DIR", nargs="+", help="a folder of runs, as in outputs/pe")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the files go (default: the one DIR)")
    parser.add_argument("--metric", metavar="M", help="what to compare (default: the task's usual test score)")
    parser.add_argument("--baseline", metavar="B", help="the variant to compare the others with, such as pe=learned")
    parser.add_argument("--margin", type=float, metavar="X", help="call differences within X equivalent")
    parser.add_argument(
        "--by", metavar="KEY", action="append", help="give the verdicts at each value of this setting (repeatable)"
    )
    parser.add_argument("--best-lr", action="store_true", help="show each variant at its best rate on validation")
    parser.add_argument("--latex", action="store_true", help="also write the table to report.tex")
    parser.add_argument("--wandb", action="store_true", help="log the table and plots to W&B, and build a dashboard")

    parser = add("runs", "list the runs below a folder", _runs)
    parser.add_argument(
        "directory", type=Path, metavar="DIR", nargs="?", default=Path("outputs"), help="default: outputs"
    )
    parser.add_argument("--sort", metavar="METRIC", help="show this score, and list the best run first")
    parser.add_argument("--json", action="store_true", help="print a JSON list, with every score")


def _report(arguments: argparse.Namespace) -> None:
    from tercet.referee.report import make_report

    options = {name: value for name, value in vars(arguments).items() if name not in ("run", "directories")}
    print(make_report(*arguments.directories, **options), flush=True)


def _runs(arguments: argparse.Namespace) -> None:
    from tercet.studies.formats.listing import as_table, describe_runs

    runs = describe_runs(arguments.directory.expanduser(), arguments.sort)
    print(json.dumps(runs, ensure_ascii=False, indent=2) if arguments.json else as_table(runs))
