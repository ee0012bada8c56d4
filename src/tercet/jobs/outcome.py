"""What a job tells the process that started it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tercet.runs.result import Status


class Progress(NamedTuple):
    """Sent when a job begins to train, with an empty row, and then with each row of `metrics.jsonl`."""

    folder: Path
    step: int
    steps: int
    row: dict[str, float]


@dataclass(frozen=True)
class Outcome:
    status: Status
    folder: Path | None = None
    trained: bool = False
    """False if the run was finished before."""
    error: str | None = None
    signal: int = 0
    """The one that stopped it."""
