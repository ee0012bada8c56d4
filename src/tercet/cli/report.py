"""`tercet report DIR`: compare the runs of a study."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="the folder of a study, such as outputs/pe")
    parser.add_argument("--metric", metavar="M", help="what to compare (default: test BLEU, chrF or loss)")
    parser.add_argument("--baseline", metavar="B", help="the variant to compare the others with, such as pe=learned")
    parser.add_argument("--margin", type=float, metavar="X", help="call differences within X equivalent")
    parser.add_argument("--best-lr", action="store_true", help="show each variant at its best rate on validation")
    parser.add_argument("--latex", action="store_true", help="also write the table to report.tex")
    parser.add_argument("--wandb", action="store_true", help="log the table and plots to W&B, and build a dashboard")


def run(arguments: argparse.Namespace) -> None:
    show(
        arguments.directory,
        metric=arguments.metric,
        baseline=arguments.baseline,
        margin=arguments.margin,
        best_lr=arguments.best_lr,
        latex=arguments.latex,
        wandb=arguments.wandb,
    )


def show(
    directory: Path,
    *,
    metric: str | None = None,
    baseline: str | None = None,
    margin: float | None = None,
    best_lr: bool = False,
    latex: bool = False,
    wandb: bool = False,
) -> None:
    """Print the report on the study in `directory`, and write its files there."""
    # Imported here, so that `tercet --help` waits for none of SciPy, matplotlib and W&B.
    from tercet.console import notice
    from tercet.studies.documents import as_text
    from tercet.studies.output import write_report
    from tercet.studies.plots import draw_plots
    from tercet.studies.report import build_report

    report = build_report(directory.expanduser(), metric=metric, baseline=baseline, margin=margin, best_lr=best_lr)
    print(as_text(report), flush=True)
    plots = draw_plots(report)
    write_report(report, plots, latex=latex)
    notice(f"Report: {report.directory / 'report.html'}, and beside it .md, .csv, .json{', .tex' * latex}")
    if wandb:
        from tercet.studies.dashboard import publish

        publish(report, plots)
