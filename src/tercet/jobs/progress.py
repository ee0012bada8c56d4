"""What a job tells the process that started it, and how that shows it: a bar on a terminal, and everywhere notices."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rich.progress import MofNCompleteColumn, TextColumn, TimeRemainingColumn

from tercet.console import notice, progress_bar
from tercet.errors import InputError
from tercet.runs.folder import Status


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
    error: InputError | None = None
    signal: int = 0
    """The one that stopped it."""


Show = Callable[[Progress | str], None]


class Display:
    """Jobs that run side by side leave out their validations, and say only once what they all have to say."""

    def __init__(self, side_by_side: bool = False) -> None:
        self.side_by_side = side_by_side
        self._said: set[str] = set()
        self._bars = progress_bar(MofNCompleteColumn(), TextColumn("{task.fields[status]}"), TimeRemainingColumn())

    @contextmanager
    def job(self, name: str) -> Iterator[Show]:
        bar = self._bars.add_task(name, status="", visible=False)

        def show(message: Progress | str) -> None:
            if isinstance(message, str):
                self._say(message)
                return
            _, step, steps, row = message
            status = f"loss {row['train/loss']:.3f}  {row['perf/tokens_per_second']:,.0f} tokens/s" if row else ""
            if not (row or self._bars.disable):  # No sooner, since preparing the data has bars of its own.
                self._bars.start()
            self._bars.update(bar, completed=step, total=steps, status=status, visible=True)
            if "val/loss" in row and not self.side_by_side:
                notice(f"step {step:>{len(f'{steps:,}')},}/{steps:,}  {status}  val/loss {row['val/loss']:.3f}")

        try:
            yield show
        finally:
            self._bars.remove_task(bar)
            if not (self._bars.tasks or self._bars.disable):
                self._bars.stop()

    def _say(self, message: str) -> None:
        if not (self.side_by_side and message in self._said):
            self._said.add(message)
            notice(message)
