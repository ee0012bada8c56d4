"""How a job ended."""

from dataclasses import dataclass
from pathlib import Path

from tercet.runs.result import Status


@dataclass(frozen=True)
class Outcome:
    status: Status
    folder: Path | None = None
    trained: bool = False
    """False if the run was finished before."""
    error: str | None = None
    signal: int = 0
    """The one that stopped it."""
