"""Finding each variant's learning rate, on a grid of factor 2 that widens while the best rate is at an edge."""

import math
from collections.abc import Generator, Mapping
from pathlib import Path

from tercet.console import notice
from tercet.errors import DivergedError, InputError
from tercet.jobs.progress import Outcome
from tercet.jobs.sweep import Job
from tercet.runs.folder import RunFolder
from tercet.studies.scores import badness, validation_metric

TUNING_SEED = 1_000_003
TUNING_FOLDER = ".tuning"  # Reports pass over hidden folders.
_MOST_DOUBLINGS = 6  # How far a search may take a rate from the config's, either way.


class Tuning:
    def __init__(self, variants: Mapping[str, Job], study: Path, wanted_metric: str | None) -> None:
        """`variants` have the seed for tuning."""
        self.variants = variants
        self.folder = study / TUNING_FOLDER
        self.wanted_metric = wanted_metric
        self.metric = ""
        self.scores: dict[str, dict[int, float | None]] = {name: {} for name in variants}
        """By the power of 2 that the rate is multiplied by. A trial that diverged has none."""

    def rounds(self) -> Generator[list[Job], list[Outcome], None]:
        trials = [(name, power) for name in self.variants for power in (-1, 0, 1)]
        while trials:
            notice(f"Tuning the learning rate: {len(trials)} jobs")
            outcomes = yield [self._trial(name, power) for name, power in trials]
            for (name, power), outcome in zip(trials, outcomes, strict=True):
                self.scores[name][power] = self._score(outcome, f"{name} optim.lr={self._rate(name, power):g}".strip())
            trials = [
                (name, power)
                for name in self.variants
                for power in (self._best(name) - 1, self._best(name) + 1)
                if power not in self.scores[name] and abs(power) <= _MOST_DOUBLINGS
            ]
        for name, scores in self.scores.items():
            if scores[self._best(name)] is None:
                raise InputError(f"{name or 'The run'} diverged at every rate. Its runs are in {self.folder}.")

    def best_rate(self, name: str) -> float:
        return self._rate(name, self._best(name))

    def tried(self, name: str) -> list[tuple[float, float | None]]:
        return [(self._rate(name, power), score) for power, score in sorted(self.scores[name].items())]

    def _rate(self, name: str, power: int) -> float:
        return (self.variants[name].config.optim.lr or 0.0) * 2.0**power

    def _trial(self, name: str, power: int) -> Job:
        job = self.variants[name]
        rate = self._rate(name, power)
        varied = job.config.varied | {"optim.lr": f"{rate:g}"}
        return job.changed(
            {"optim.lr": rate, "varied": varied, "output_dir": str(self.folder.parent), "study": self.folder.name}
        )

    def _score(self, outcome: Outcome, trial: str) -> float | None:
        if isinstance(outcome.error, DivergedError):
            return None
        if outcome.error or outcome.folder is None:  # No other failure says that the rate is bad.
            raise InputError(f"No rate was chosen, since the trial of {trial} failed. {outcome.error}")
        folder = RunFolder(outcome.folder)
        self.metric = self.metric or validation_metric(folder, self.wanted_metric)
        return folder.read_result().metrics.get(self.metric)

    def _best(self, name: str) -> int:
        """Of equal scores, the one nearest to the config's rate. If all diverged, the lowest rate."""

        def rank(power: int) -> tuple[float, int]:
            score = self.scores[name][power]
            return (math.inf, power) if score is None else (badness(self.metric, score), abs(power))

        return min(self.scores[name], key=rank)
