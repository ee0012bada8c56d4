"""What a run shows while it trains: a bar on a terminal, and everywhere a line for each validation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import MofNCompleteColumn, TextColumn, TimeRemainingColumn

from tercet.console import notice, progress_bar
from tercet.training.overseer import Row


@contextmanager
def showing_progress(first_step: int, steps: int) -> Iterator[Callable[[Row], None]]:
    with progress_bar(MofNCompleteColumn(), TextColumn("{task.fields[status]}"), TimeRemainingColumn()) as bar:
        task = bar.add_task("Training", total=steps, completed=first_step, status="")

        def show(row: Row) -> None:
            status = f"loss {row['train/loss']:.3f}  {row['perf/tokens_per_second']:,.0f} tokens/s"
            bar.update(task, completed=row["step"], status=status)
            if "val/loss" in row:
                notice(f"step {row['step']:>{len(f'{steps:,}')},}/{steps:,}  {status}  val/loss {row['val/loss']:.3f}")

        yield show
