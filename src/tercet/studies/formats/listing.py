"""`tercet runs`: each run's status, what tells it from the others, its main score and its time."""

import math
from pathlib import Path
from typing import Any

from tercet.console import notice
from tercet.studies.formats.text import NOTHING, Section, duration, text_table
from tercet.studies.scores import badness, choose_metric, mismatch
from tercet.studies.variants import find_variants, read_runs


def describe_runs(directory: Path, sort: str | None = None) -> list[dict[str, Any]]:
    runs, damaged = read_runs(directory)
    choices = {run.name: variant.choices for variant in find_variants(runs) for run in variant.runs}
    wanted = sort and choose_metric(runs, sort)
    described: list[dict[str, Any]] = []
    for run in runs:
        metric = wanted or choose_metric([run], None)
        described.append(
            {
                "folder": str(run.folder.path),
                "status": run.result.status,
                "settings": choices[run.name] | {"seed": run.seed},
                "metric": metric,
                "score": run.scores.get(metric) if run.finished else None,
                "train_seconds": run.result.train_seconds,
                "metrics": run.result.metrics,
                "error": run.result.error,
            }
        )
    if wanted:
        described.sort(key=lambda run: math.inf if run["score"] is None else badness(wanted, run["score"]))
        if found := mismatch([run for run in runs if run.finished and wanted in run.scores], wanted):
            notice(f"This order is no ranking: some runs are incomparable on {wanted}, since {found.cause}.")
    return described + [
        {"folder": str(directory / run.run), "status": run.status, "error": run.reason} for run in damaged
    ]


def as_table(runs: list[dict[str, Any]]) -> str:
    rows = [
        [
            run["folder"],
            run["status"],
            " ".join(f"{key}={value}" for key, value in run.get("settings", {}).items()),
            *([NOTHING] * 2 if run.get("score") is None else [run["metric"], f"{run['score']:,.4g}"]),
            duration(run["train_seconds"]) if "train_seconds" in run else NOTHING,
        ]
        for run in runs
    ]
    header = ["Run", "Status", "Settings", "Metric", "Score", "Time"]
    return "\n".join(text_table(Section("", header, rows, [], text_columns=(0, 1, 2, 3))))
