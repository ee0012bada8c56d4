"""Timing rivals in turns, so that a machine whose speed drifts treats them alike, and what a benchmark yields."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tercet.jobs.compose import Composer
from tercet.training.plan import Plan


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
    lr: float


def plan_of(overrides: str) -> Plan:
    return Plan.make(Composer().config(overrides.split()))


def in_turns(rivals: Mapping[str, Callable[[int], object]], rounds: int, warm_up: int = 1) -> dict[str, list[float]]:
    """Each rival's seconds in each round. It is told the round's number. Who goes first alternates."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for number in range(warm_up + rounds):
        for name in reversed(list(rivals)) if number % 2 else rivals:
            start = time.perf_counter()
            rivals[name](number)
            seconds[name].append(time.perf_counter() - start)
    return {name: times[warm_up:] for name, times in seconds.items()}


def spread(values: Sequence[float], form: str = "{:.2f}×") -> str:
    """The median, and in brackets the quartiles."""
    low, middle, high = map(form.format, statistics.quantiles(values, n=4, method="inclusive"))
    return f"{middle} ({low} to {high})"


def speed_up(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return spread([their / our for our, their in zip(ours, theirs, strict=True)])
