"""Running a job's ranks as processes of their own, so that nothing leaks out of a job and no death ends a sweep."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from tercet.config.schema import Config
from tercet.errors import InputError, describe, explain
from tercet.jobs.outcome import Outcome
from tercet.jobs.rank import run_rank, uses_wandb
from tercet.jobs.slots import Slot
from tercet.runs.folder import RunFolder
from tercet.training.signals import SIGNALS, StopRequest
from tercet.training.world import World

_GRACE_SECONDS = 10  # For the other ranks to notice a failure, and to record it.


@dataclass
class _Rank:
    process: BaseProcess
    reports: Connection
    outcome: Outcome | None = None
    """The last that it reported."""


def supervise(config: Config, worlds: list[World], stop: StopRequest, slot: Slot | None = None) -> Outcome:
    """Run the ranks to their end, passing on a request to stop."""
    # A fork has the imports done, which take longer than a small job. It is safe: this process never runs a model.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    if uses_wandb(config):
        import tercet.training.tracking  # noqa: F401
    sys.stdout.flush()
    ranks = []
    try:
        for world in worlds:
            receiver, sender = context.Pipe(duplex=False)
            ranks.append(_Rank(context.Process(target=_rank_main, args=(config, world, slot, sender)), receiver))
            ranks[-1].process.start()
            sender.close()
        failure = _watch(ranks, stop)
    finally:
        for rank in ranks:
            rank.process.kill()
            rank.process.join()

    outcome = ranks[0].outcome or Outcome("unfinished")
    if outcome.status == "finished" or failure is None:
        return outcome
    if stop.requested:  # It was stopped outside its training loop, where there is nothing to save.
        return Outcome("unfinished", outcome.folder, signal=max(stop.received, default=signal.SIGTERM))
    if outcome.folder and worlds[0].leads:
        folder = RunFolder(outcome.folder)
        with suppress(InputError, OSError), folder.locked():
            if folder.read_result().status != "finished":
                folder.update_result(status="failed", error=failure)
    return Outcome("failed", outcome.folder, error=failure)


def _watch(ranks: list[_Rank], stop: StopRequest) -> str | None:
    """Return the reason for the first failure. The other ranks only fail in its wake."""
    failure, deadline, passed_on = None, float("inf"), False
    running = list(ranks)
    while running and time.monotonic() < deadline:
        wait([rank.process.sentinel for rank in running], timeout=0.1)
        if stop.requested and not passed_on:
            passed_on = True
            for rank in running:
                rank.process.terminate()
        for rank in list(running):
            code = rank.process.exitcode
            with suppress(EOFError):
                while rank.reports.poll():
                    rank.outcome = rank.reports.recv()
            if code is None:
                continue
            running.remove(rank)
            if code and failure is None:
                failure = (rank.outcome and rank.outcome.error) or _death(code)
                deadline = time.monotonic() + _GRACE_SECONDS
    return failure


def _death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "The job was killed (SIGKILL), perhaps for lack of memory."
    return f"The job was ended by {signal.Signals(-code).name}." if code < 0 else f"The job exited with status {code}."


def _rank_main(config: Config, world: World, slot: Slot | None, reports: Connection) -> None:
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if slot:
        slot.occupy()
        torch.set_num_threads(max(1, len(slot.cores) // world.per_node))
    elif world.per_node > 1 and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // world.per_node))
    outcome = Outcome("unfinished")

    def on_claim(folder: RunFolder) -> None:
        nonlocal outcome
        outcome = Outcome("unfinished", folder.path)
        reports.send(outcome)

    try:
        reports.send(run_rank(config, world, on_claim))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if explain(error) is None and not _lost_a_peer(error):
            traceback.print_exc()
        reports.send(replace(outcome, status="failed", error=describe(error)[:2000]))
        sys.exit(1)


def _lost_a_peer(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and "by peer" in str(error)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
