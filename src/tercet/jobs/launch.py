"""Starting a job's ranks and seeing them to their end. It imports no torch: whatever needs that happens in a worker.

Each rank is a worker of its own, so that nothing leaks out of a job and no death ends a sweep.
"""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tercet.config.schema import Config
from tercet.console import notice
from tercet.errors import BusyError, InputError, PeerLostError
from tercet.jobs.progress import Display, Outcome, Progress, Show
from tercet.jobs.workers import Worker, poll_all
from tercet.runs.environment import is_first_process, stopped_status
from tercet.runs.folder import RunFolder
from tercet.runs.identity import run_name
from tercet.signals import StopRequest
from tercet.startup import preload

if TYPE_CHECKING:
    from tercet.distributed import World

Send = Callable[[Any], None]
RunRank = Callable[[Config, "World", Send], Outcome]

_GRACE_SECONDS = 10  # For the other ranks to notice a failure, and to record it.


class _OtherRank(NamedTuple):
    """The first rank has seen the devices, and asks for this one."""

    work: Callable[[Send], Outcome]
    env: dict[str, str]


def run_alone(config: Config) -> Outcome:
    """A job of one rank runs in this process, where a debugger can follow it."""
    preload(["tercet.jobs.run"])
    from tercet.jobs.placement import own_ranks

    world, *others = own_ranks(config, 0, Path())
    if others:
        return run_apart(config)
    with Display().job("Training") as show:
        return _rank(show, config, world, None, 1)


def run_apart(config: Config) -> Outcome:
    """In workers, so that the job changes nothing in this process, nor depends on what this one has done."""
    with StopRequest().listening() as stop, Display().job("Training") as show:
        return supervise(partial(first_rank, config=config), {}, stop, show)


def run_for_launcher(config: Config, number: int, threads: int | None) -> Outcome:
    """Job `number` of a sweep, wherever one of Hydra's launchers has put it."""
    with StopRequest().listening() as stop, Display().job(run_name(config)) as show:
        outcome = supervise(partial(first_rank, config=config, number=number, threads=threads), {}, stop, show)
    if outcome.error and is_first_process():
        notice(f"Failed: {outcome.error}")
    for received in stop.received:  # Now that the run is saved, the launcher may act: submitit requeues the job.
        if callable(handler := signal.getsignal(received)):
            handler(received, None)
    if stop.received:
        sys.exit(stopped_status(stop.received[0]))
    return outcome


def supervise(
    work: Callable[[Send], Outcome], env: Mapping[str, str], stop: StopRequest, show: Show, timeout: float | None = None
) -> Outcome:
    """Run `work`, which calls `first_rank`, in a worker, and any other ranks beside it. A failure is returned.

    A job that says nothing for `timeout` seconds fails.
    """
    ranks: list[Worker] = []
    folder: Path | None = None

    def hear(message: Progress | str | _OtherRank) -> None:
        nonlocal folder
        if isinstance(message, _OtherRank):
            ranks.append(Worker(message.work, message.env, hear))
            return
        if isinstance(message, Progress):
            folder = message.folder
        show(message)

    with tempfile.TemporaryDirectory() as scratch:
        try:
            ranks.append(Worker(work, {**env, "TERCET_SCRATCH": scratch}, hear, timeout))
            failure = _watch(ranks, stop)
        finally:
            for rank in ranks:
                rank.close()

    outcome: Outcome = ranks[0].result or Outcome("unfinished", folder)
    if stop.requested and outcome.status != "finished":  # Outside its training loop, the signal itself ended it.
        return replace(outcome, signal=stop.received[0])
    if outcome.status == "finished" or failure is None:
        return outcome
    if folder and not isinstance(failure, BusyError):
        with suppress(InputError, OSError), (run := RunFolder(folder)).locked():
            if run.read_result().status != "finished":
                run.update_result(status="failed", error=str(failure))
    return Outcome("failed", folder, error=failure)


def first_rank(
    send: Send, config: Config, number: int = 0, threads: int | None = None, run: RunRank | None = None
) -> Outcome:
    """In a worker of `supervise`. `threads` are for all its ranks together, and `run` stands in for `run_rank`."""
    from tercet.jobs.placement import own_ranks

    worlds = own_ranks(config, number, Path(os.environ["TERCET_SCRATCH"]))
    first, *others = (
        partial(_rank, config=config, world=world, threads=threads, n_ranks=len(worlds), run=run) for world in worlds
    )
    for work in others:
        send(_OtherRank(work, dict(os.environ)))
    return first(send)


def _rank(
    send: Send, config: Config, world: "World", threads: int | None, n_ranks: int, run: RunRank | None = None
) -> Outcome:
    from tercet.jobs.placement import share_threads
    from tercet.jobs.run import run_rank

    share_threads(threads, n_ranks)
    return (run or run_rank)(config, world, send)


def _watch(ranks: list[Worker], stop: StopRequest) -> InputError | None:
    """Pass on a request to stop, and return the first failure. The other ranks only fail in its wake."""
    failures: list[InputError] = []
    stopped: set[Worker] = set()
    deadline = float("inf")
    while running := [rank for rank in ranks if rank.running]:
        for rank in running:
            if time.monotonic() > deadline:
                rank.signal(signal.SIGKILL)
            elif stop.requested and rank not in stopped:
                stopped.add(rank)
                rank.signal(signal.SIGTERM)
        poll_all(running)
        if not failures and (failures := [rank.error for rank in running if rank.error]):
            deadline = time.monotonic() + _GRACE_SECONDS
    return min(failures, key=lambda error: isinstance(error, PeerLostError), default=None)
