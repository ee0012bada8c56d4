"""Timing rivals in turns, so that a machine whose speed drifts treats them alike, and what a benchmark yields."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from tercet.jobs.compose import Composer
from tercet.runs.folder import find_runs
from tercet.training.plan import Plan

Name = TypeVar("Name")

COMPILED = "trainer.compile=true"


class Row(NamedTuple):
    measure: str
    result: str


class Point(NamedTuple):
    """A trained model in the plot of quality against time."""

    race: str
    contender: str
    seconds: float
    score: float
    goal: float
    pilot: bool = False
    """A trial of a peer's search."""


class Timed(NamedTuple):
    """A training command's seconds from the prompt to its end, those of its steps alone, and its validation loss."""

    whole: float
    training: float
    loss: float


def run_timed(command: Sequence[str], folder: Path | str, env: Mapping[str, str] | None = None) -> tuple[float, str]:
    """Its seconds, and what it printed."""
    start = time.perf_counter()
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(ran.stderr)
    return time.perf_counter() - start, ran.stdout


def environment_of(checkout: Path, cache: Path) -> dict[str, str]:
    """For a process that runs this checkout's Tercet, with a cache of its own."""
    caches = {"TERCET_CACHE": str(cache), "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor")}
    return os.environ | {"PYTHONPATH": str(checkout.absolute() / "src")} | caches


def train_timed(overrides: str, env: Mapping[str, str] | None = None) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        whole, _ = run_timed([sys.executable, "-m", "tercet", "train", "logger=none", *overrides.split()], folder, env)
        [result] = [run.read_result() for run in find_runs(Path(folder))]
    return Timed(whole, result.train_seconds, result.metrics["val/loss"])


def plan_of(overrides: str) -> Plan:
    return Plan.make(Composer().config(overrides.split()))


def in_turns(
    rivals: Mapping[Name, Callable[[int], object]],
    rounds: int,
    warm_up: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[Name, list[float]]:
    """Each rival's seconds in each round. It is told the round's number. Who goes first alternates."""
    seconds: dict[Name, list[float]] = {name: [] for name in rivals}
    for number in range(warm_up + rounds):
        for name in reversed(list(rivals)) if number % 2 else rivals:
            start = clock()
            rivals[name](number)
            seconds[name].append(clock() - start)
    return {name: times[warm_up:] for name, times in seconds.items()}


def spread(values: Sequence[float], form: str = "{:.2f}×") -> str:
    """The median, and in brackets the quartiles."""
    low, middle, high = map(form.format, statistics.quantiles(values, n=4, method="inclusive"))
    return f"{middle} ({low} to {high})"


def speed_up(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return spread([their / our for our, their in zip(ours, theirs, strict=True)])
