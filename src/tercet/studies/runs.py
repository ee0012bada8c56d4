"""The runs of a study, and what the names of their metrics mean."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tercet.config.schema import Config
from tercet.config.validation import flatten, plain, validate
from tercet.errors import InputError
from tercet.runs.folder import Result, RunFolder, find_runs

_LOWER_IS_BETTER = ("loss", "perplexity", "bits_per_byte", "error_rate", "seconds", "parameters", "train_tokens")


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
            runs.append(_read_run(name, folder))
        except InputError as error:
            damaged.append(LeftOut(name, "damaged", str(error)))
    names = [run.result.resolved.get("loss", "loss") for run in runs]
    if len(set(names)) > 1:
        runs = [replace(run, loss_name=name) for run, name in zip(runs, names, strict=True)]
    return runs, damaged


def _read_run(name: str, folder: RunFolder) -> StudyRun:
    config = folder.read_config()
    # The schema fills in the settings that are newer than the run. A config that it refuses still has a story to tell.
    with suppress(InputError):
        config = plain(validate(Config, config))
    if not isinstance(config.get("seed"), int):
        raise InputError(f"{folder.path / 'config.yaml'} has no seed. Restore it, or move the run folder away.")
    return StudyRun(name, folder, flatten(config), config["seed"], folder.read_result())


def lower_is_better(metric: str) -> bool:
    return any(word in metric for word in _LOWER_IS_BETTER)


def badness(metric: str, score: float) -> float:
    """A sort key that puts the best score first."""
    return score if lower_is_better(metric) else -score


def quantity(metric: str) -> str:
    """What is measured, on whatever split and length: "loss" for "val/loss@256"."""
    return metric.rpartition("/")[2].partition("@")[0]


def length_of(metric: str) -> int | None:
    """The length that the metric was evaluated at, if its name gives one."""
    _, at, length = metric.rpartition("@")
    return int(length) if at and length.isdecimal() else None


def choose_metric(runs: Sequence[StudyRun], wanted: str | None) -> str:
    """Complete `wanted` with a split, or choose the usual metric that the most finished runs have."""
    finished = [run for run in runs if run.finished]
    counts = Counter(metric for run in finished for metric in run.scores)
    quantities = [wanted] if wanted else _usual_quantities(finished)
    candidates = [f"{split}{name}" for name in quantities for split in ("test/", "val/", "")]
    if not finished:
        return wanted or "val/loss"
    metric = max(candidates, key=counts.__getitem__)
    if wanted and not counts[metric]:
        raise InputError(f"No finished run has the metric {wanted}. Choose one of {', '.join(sorted(counts))}.")
    return metric if counts[metric] else next(iter(counts))


def validation_metric(folder: RunFolder, wanted: str | None) -> str:
    """The name that a study's metric has on the validation split, by one of its finished runs."""
    run = _read_run(folder.path.name, folder)
    name = f"val/{choose_metric([run], wanted).rpartition('/')[2]}"
    return name if name in run.result.metrics else "val/loss"


def metrics_by_length(runs: Sequence[StudyRun], metric: str) -> list[str]:
    """The scores at other lengths, shortest first: those of `metric`, or else of its nearest relative."""
    lengths = {name: length for run in runs for name in run.scores if (length := length_of(name))}
    stems = sorted({stem_of(name) for name in lengths})
    nearest = max(
        stems,
        key=lambda stem: (stem == stem_of(metric), quantity(stem) == quantity(metric), quantity(stem) == "loss"),
        default=None,
    )
    return sorted((name for name in lengths if stem_of(name) == nearest), key=lengths.__getitem__)


def stem_of(metric: str) -> str:
    """The same metric at the length of training."""
    return metric.partition("@")[0]


def _usual_quantities(runs: Sequence[StudyRun]) -> list[str]:
    # Where words are not told apart by spaces, as in Korean, BLEU counts characters, and chrF does that better.
    by_character = any("tok:char" in signature for run in runs for signature in run.result.signatures.values())
    labels = ["accuracy"] * any(run.result.confusion for run in runs)  # Elsewhere it is that of single tokens.
    outputs = ["chrf" if by_character else "bleu", "word_error_rate", "return", *labels, "f1", "micro_f1", "spearman"]
    return [*outputs, "loss", "next_token_loss", "nsp_accuracy"]  # The last two are alike for all architectures.
