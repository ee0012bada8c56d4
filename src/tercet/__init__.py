"""Tercet: train and compare Transformers.

Each function imports what it needs when it is called, so that `import tercet` does not wait for torch.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tercet.errors import InputError

if TYPE_CHECKING:
    from tercet.inference.model import Model
    from tercet.referee.arena import Entry
    from tercet.referee.report import ArenaReport
    from tercet.runs.run import Run
    from tercet.studies.report import Report

__all__ = ["InputError", "challenge", "compare", "list_runs", "load", "report", "study", "train"]


def train(*overrides: str | Mapping[str, Any], config_dir: str | PathLike[str] | None = None) -> Run:
    """Train, resume or find one run, as `tercet train` does. Overrides are strings such as "task=lm", or dicts.

    It trains in a process of its own. A run that fails raises `InputError`.
    """
    from tercet.jobs.command import Command
    from tercet.jobs.launch import run_apart
    from tercet.jobs.overrides import as_overrides
    from tercet.runs.run import Run

    command = Command(as_overrides(overrides), config_dir)
    if command.is_sweep:
        raise InputError("These overrides make several runs. Give them to tercet.study.")
    _, outcome = command.run(run_apart)
    if outcome.signal or outcome.folder is None:
        raise KeyboardInterrupt("The run is saved, and the same call goes on from there.")
    return Run(outcome.folder.absolute(), trusted=True)


def study(*overrides: str | Mapping[str, Any], config_dir: str | PathLike[str] | None = None) -> Report:
    """Run a sweep, as `tercet train -m` does, and return its report. In a dict, a list gives the values to sweep.

    If a run fails, the others go on, the report is written, and then `InputError` is raised.
    """
    from tercet.jobs.command import Command
    from tercet.jobs.overrides import as_overrides
    from tercet.runs.identity import run_name
    from tercet.studies.report import make_report

    result = Command(as_overrides(overrides, sweeping=True), config_dir).study()
    if result.signal:
        raise KeyboardInterrupt("The runs are saved, and the same call goes on from there.")
    reports = [make_report(folder) for folder in result.folders if any(folder.glob("*/result.json"))]
    if failed := [f"{run_name(config)}: {outcome.error}" for config, outcome in result.jobs if outcome.error]:
        raise InputError(f"{len(failed)} of {len(result.jobs)} runs in {result.folders[0]} failed. {failed[0]}")
    if not reports:
        raise InputError("trainer.max_time stopped the study before its first run. The same call goes on from there.")
    return reports[0]


def challenge(
    folder: str | PathLike[str],
    *overrides: str | Mapping[str, Any],
    note: str = "",
    config_dir: str | PathLike[str] | None = None,
    restore: str | PathLike[str] | None = None,
    final: bool = False,
    timeout: float | None = None,
) -> Entry:
    """Open an arena, or set a challenger against its champion, as `tercet challenge` does. Return the ledger's entry.

    A challenger that is refused or fails raises nothing: the entry's `outcome` says so.
    """
    from tercet.jobs.overrides import as_overrides
    from tercet.referee.calls import answer
    from tercet.referee.entering import Idea

    idea = Idea(as_overrides(overrides), note, config_dir, timeout)
    return answer(Path(folder), idea, None if restore is None else Path(restore), final)


def report(
    directory: str | PathLike[str],
    *others: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    metric: str | None = None,
    baseline: str | None = None,
    margin: float | None = None,
    by: str | Sequence[str] | None = None,
    best_lr: bool = False,
    latex: bool = False,
    wandb: bool = False,
) -> Report | ArenaReport:
    """Compare the runs below the folders or show an arena's ledger, and write the files, as `tercet report` does."""
    from tercet.referee.report import make_report

    return make_report(
        *map(Path, [directory, *others]),
        out=None if out is None else Path(out),
        metric=metric,
        baseline=baseline,
        margin=margin,
        by=by,
        best_lr=best_lr,
        latex=latex,
        wandb=wandb,
    )


def compare(
    scores: Mapping[str, Sequence[float | None]],
    *,
    baseline: str,
    margin: float | None = None,
    max_seeds: int | None = None,
    lower_is_better: bool = False,
) -> list[dict[str, Any]]:
    """The statistics of a study, for scores from anywhere: a dict for each variant but the baseline.

    Each list is in the order of the seeds. With `max_seeds`, the verdicts are those of a study that looked after every
    seed, and stopped at a variant's first verdict or missing score. Without, they are those of one look.
    """
    from tercet.studies.statistics import compare_scores

    return compare_scores(scores, baseline, margin, max_seeds, lower_is_better)


def list_runs(directory: str | PathLike[str] = "outputs") -> list[Run]:
    """The runs at or below `directory`, in the order of their paths."""
    from tercet.runs.folder import find_runs
    from tercet.runs.run import Run

    if not (root := Path(directory).expanduser()).is_dir():
        raise InputError(f"{root} is not a folder. Give one that holds runs, such as outputs.")
    return [Run(folder.path.absolute()) for folder in find_runs(root)]


def load(model: str | PathLike[str], *, device: str | None = None, trust_code: bool = False) -> Model:
    """Load a run folder, the `model` folder inside one, or a Hugging Face name or folder.

    `device` defaults to a GPU where there is one. A model built on someone's own classes imports them, and so runs
    their code, only with `trust_code`.
    """
    from tercet.console import notice
    from tercet.inference.model import Model
    from tercet.interop.importing import find_model

    loaded = Model.load(find_model(fspath(model)), device=device, trust_code=trust_code)
    if suggested := ", ".join(f"{key}={value}" for key, value in loaded.spec.suggested.items()):
        notice(f"{model} suggests decoding with {suggested}. Tercet decodes by its own options.")
    return loaded
