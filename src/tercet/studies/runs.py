"""The runs of a study."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tercet.config.schema import Config
from tercet.config.validation import flatten, plain, validate
from tercet.errors import InputError
from tercet.runs.folder import Result, RunFolder, find_runs


@dataclass(frozen=True)
class StudyRun:
    name: str
    folder: RunFolder
    config: dict[str, Any]
    """Flat, as in {"model.n_heads": 4}."""
    seed: int
    result: Result
    loss_name: str = "loss"
    """Another, if the study's losses measure unlike things, so that no table can mix them."""

    @property
    def finished(self) -> bool:
        return self.result.status == "finished"

    @cached_property
    def scores(self) -> dict[str, float]:
        """Everything that runs can be compared by: the metrics, and what they cost."""
        result = self.result
        costs = {"parameters": result.parameters, "train_tokens": result.train_tokens}
        speed = {"tokens_per_second": result.train_tokens / result.train_seconds} if result.train_seconds else {}
        metrics = {name.replace("/loss", f"/{self.loss_name}"): value for name, value in result.metrics.items()}
        return {**metrics, **costs, "train_seconds": result.train_seconds, **speed}


@dataclass(frozen=True)
class LeftOut:
    """A run that gives no score, and why."""

    run: str
    status: str
    reason: str


def read_runs(directory: Path) -> tuple[list[StudyRun], list[LeftOut]]:
    """Return the runs that can be read, and those that are damaged."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a folder. Give the folder of a study, such as outputs/pe.")
    folders = find_runs(directory)
    if not folders:
        raise InputError(
            f"There are no runs in {directory}: no folder below it has a result.json. "
            "Give the folder of a study, such as outputs/pe, or make one with `python train.py sweep=pe`."
        )
    runs, damaged = [], []
    for folder in folders:
        name = folder.path.relative_to(directory).as_posix()
        try:
            runs.append(read_run(name, folder))
        except InputError as error:
            damaged.append(LeftOut(name, "damaged", str(error)))
    names = [run.result.resolved.get("loss", "loss") for run in runs]
    if len(set(names)) > 1:
        runs = [replace(run, loss_name=name) for run, name in zip(runs, names, strict=True)]
    return runs, damaged


def read_run(name: str, folder: RunFolder) -> StudyRun:
    config = folder.read_config()
    # The schema fills in the settings that are newer than the run. A config that it refuses still has a story to tell.
    with suppress(InputError):
        config = plain(validate(Config, config))
    if not isinstance(config.get("seed"), int):
        raise InputError(f"{folder.path / 'config.yaml'} has no seed. Restore it, or move the run folder away.")
    return StudyRun(name, folder, flatten(config), config["seed"], folder.read_result())
