"""`match=seconds`: timing short runs of each variant, and the steps with which it takes the baseline's time.

The short runs go through the study's launcher, so they meet the devices and the threads that its runs will.
"""

from collections.abc import Generator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple, Self

from tercet.console import notice
from tercet.errors import InputError
from tercet.jobs.ladder import only_budget
from tercet.jobs.progress import Outcome
from tercet.jobs.sweep import Job
from tercet.runs.folder import RunFolder
from tercet.studies.variants import BUDGET

TIMING_FOLDER = ".timing"
_TIMED_STEPS = 60
TURNS = 3  # One timing can be off by a quarter: a machine's speed drifts, and a job may have it to itself.
STEPS_A_LAP = 10  # The median lap counts. A shorter one would miss what an optimiser does every tenth step.


class Pace(NamedTuple):
    start: float
    """The seconds that the first steps take beyond their share, as for compiling."""
    per_step: float

    @classmethod
    def of(cls, log: Sequence[Mapping[str, float]]) -> Self:
        """By the median lap, so that a moment in which the machine was busy does not count."""
        laps = [(end["seconds"] - start["seconds"]) / (end["step"] - start["step"]) for start, end in pairwise(log)]
        per_step = median(laps)
        return cls(max(0.0, log[0]["seconds"] - per_step * log[0]["step"]), per_step)

    @classmethod
    def median(cls, paces: Sequence[Self]) -> Self:
        return cls(median(pace.start for pace in paces), median(pace.per_step for pace in paces))

    def seconds(self, steps: int) -> float:
        return self.start + steps * self.per_step

    def steps(self, seconds: float) -> int:
        return max(1, round((seconds - self.start) / self.per_step))


def measure_paces(variants: Mapping[str, Job], study: Path) -> Generator[list[Job], list[Outcome], dict[str, Pace]]:
    """The variants take turns, and each has the median of its own."""
    timed = {name: _short_run(job).moved_to(study / TIMING_FOLDER) for name, job in variants.items()}
    distinct = {job.variant: job for job in timed.values()}  # One serves every budget.
    jobs = [job.changed({"seed": turn}) for turn in range(TURNS) for job in distinct.values()]
    notice(f"Timing each variant: {len(jobs)} jobs of {_TIMED_STEPS} steps. Leave the machine idle meanwhile.")
    outcomes = yield jobs
    turns: dict[str, list[Pace]] = {name: [] for name in distinct}
    compiled = set()
    for job, outcome in zip(jobs, outcomes, strict=True):
        if outcome.error or outcome.folder is None:
            raise InputError(f"match=seconds could not time {job.variant}, since its run failed. {outcome.error}")
        run = RunFolder(outcome.folder)
        turns[job.variant].append(Pace.of(run.read_metrics()))
        compiled.add(bool(run.read_result().resolved.get("compile")))
    if len(compiled) > 1 and len({job.config.trainer.compile for job in jobs}) == 1:
        raise InputError(
            "match=seconds would be unfair, since only some of the variants were compiled. "
            "Pass trainer.compile=false, with a new study=NAME."
        )
    return {name: Pace.median(turns[job.variant]) for name, job in timed.items()}


def _short_run(job: Job) -> Job:
    changes = {
        BUDGET: 1,
        "varied": {key: value for key, value in job.config.varied.items() if key not in (BUDGET, "seed")},
        "trainer.log_every_n_steps": STEPS_A_LAP,
        "trainer.val_every_n_steps": _TIMED_STEPS,
        "checkpoint.every_n_steps": None,
        "logger": {"name": "none"},
    }
    return job.changed(only_budget("trainer.max_steps", _TIMED_STEPS) | changes)
