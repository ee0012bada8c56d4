"""Starting jobs and seeing them to their end. It imports no torch: whatever needs that happens in a worker.

Each rank of a job is a worker of its own, so that nothing leaks out of a job and no death ends a sweep. Jobs that run
side by side each take a slot: a share of the machine's cores and GPUs.
"""

import queue
import signal
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tercet.config.schema import Config
from tercet.console import notice_once
from tercet.errors import BusyError, InputError
from tercet.jobs.progress import Display, Outcome, Progress, Show
from tercet.jobs.workers import Worker, poll_all
from tercet.runs.folder import RunFolder
from tercet.runs.identity import run_name
from tercet.signals import StopRequest
from tercet.startup import preload

_USABLE_MEMORY = 0.8  # Estimates leave out the allocator's slack.
_PROCESS_BYTES = 10**9  # What a process takes before it holds a model: a CUDA context, or the libraries.
_RETRY_SECONDS = 2
_GRACE_SECONDS = 10  # For the other ranks to notice a failure, and to record it.


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: tuple[str, ...]
    """As CUDA_VISIBLE_DEVICES names them. Empty if the jobs run on the CPU."""
    memory: int
    """In bytes, of one GPU or else of the host."""


@dataclass(frozen=True)
class Slot:
    threads: int | None = None
    """By default, as many as torch takes."""
    gpus: tuple[str, ...] = ()

    @property
    def env(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {}


def divide(machine: Machine, most: int, devices: int, job_bytes: int) -> list[Slot]:
    """Up to `most` slots for jobs of `devices` ranks, which each need `job_bytes`.

    Jobs share a GPU only once every GPU has one, and only as many as fit in its memory.
    """
    fitting = max(1, int(_USABLE_MEMORY * machine.memory // (job_bytes + _PROCESS_BYTES)))
    n_groups = max(1, len(machine.gpus) // devices)
    n_slots = max(1, min(most, n_groups * fitting if machine.gpus else min(machine.cores, fitting // devices)))
    return [
        Slot(max(1, machine.cores // n_slots), machine.gpus[number % n_groups * devices :][:devices])
        for number in range(n_slots)
    ]


def run_alone(config: Config) -> Outcome:
    """A job of one rank runs in this process, where a debugger can follow it."""
    preload(["tercet.jobs.run"])
    from tercet.jobs.placement import own_ranks, share_threads
    from tercet.jobs.run import run_rank

    with Display().job("Training") as show:
        if len(worlds := own_ranks(config, 0, Path())) == 1:
            share_threads()
            return run_rank(config, worlds[0], show)
    return run_apart(config)


def run_apart(config: Config) -> Outcome:
    """In workers, so that the job changes nothing in this process, nor depends on what this one has done."""
    with StopRequest().listening() as stop, Display().job("Training") as show:
        return supervise(config, 0, Slot(), stop, show)


def run_in_slots(configs: Sequence[Config], slots: Sequence[Slot], stop: StopRequest) -> list[Outcome]:
    """Run each job as soon as a slot is free. A failure is returned, so that the others go on.

    A run that another process is training is put off until that has ended, so two copies of a sweep share its work.
    """
    display, free = Display(side_by_side=len(slots) > 1), queue.SimpleQueue[Slot]()
    for slot in slots:
        free.put(slot)

    def run(number: int) -> Outcome:
        config, again = configs[number], number in outcomes
        if stop.requested:
            return Outcome("unfinished")
        slot = free.get()
        with display.job(run_name(config)) as show:
            if not again:
                show("\n" * (len(slots) == 1) + f"Job {number + 1} of {len(configs)}: {run_name(config)}")
            outcome = supervise(config, number, slot, stop, show)
            if outcome.error and not outcome.busy:
                show(f"Failed: {run_name(config)}: {outcome.error}")
        free.put(slot)
        return outcome

    outcomes, waiting = dict[int, Outcome](), list(range(len(configs)))
    with ThreadPoolExecutor(len(slots)) as pool:
        while waiting:
            outcomes |= zip(waiting, pool.map(run, waiting), strict=True)
            if waiting := [number for number in waiting if outcomes[number].busy]:
                notice_once("Another process is training some of these runs. Waiting for it.")
                time.sleep(_RETRY_SECONDS)
    return list(outcomes.values())


def supervise(config: Config, number: int, slot: Slot, stop: StopRequest, show: Show) -> Outcome:
    """Run this process's ranks of the sweep's job `number` to their end, passing on a request to stop."""
    ranks: list[Worker] = []
    folder: Path | None = None

    def hear(message: Progress | str | int) -> None:
        nonlocal folder
        if isinstance(message, int):  # The first rank has seen the devices, and says how many ranks there are.
            ranks.extend(start(index) for index in range(1, message))
            return
        folder = message.folder if isinstance(message, Progress) else folder
        show(message)

    def start(index: int) -> Worker:
        return Worker(_run_rank, (config, number, Path(scratch), index, slot.threads), slot.env, hear)

    with tempfile.TemporaryDirectory() as scratch:
        try:
            ranks.append(start(0))
            failure = _watch(ranks, stop)
        finally:
            for rank in ranks:
                rank.close()

    outcome: Outcome = ranks[0].result or Outcome("unfinished", folder)
    if stop.requested and outcome.status != "finished":  # Outside its training loop, the signal itself ended it.
        return replace(outcome, signal=stop.received[0])
    if outcome.status == "finished" or failure is None:
        return outcome
    if folder:
        with suppress(InputError, OSError), (run := RunFolder(folder)).locked():
            if run.read_result().status != "finished":
                run.update_result(status="failed", error=failure)
    return Outcome("failed", folder, error=failure)


def _watch(ranks: list[Worker], stop: StopRequest) -> str | None:
    """Return the reason for the first failure. The other ranks only fail in its wake."""
    failure, deadline, stopped = None, float("inf"), set[Worker]()
    while running := [rank for rank in ranks if rank.running]:
        for rank in running:
            if time.monotonic() > deadline:
                rank.signal(signal.SIGKILL)
            elif stop.requested and rank not in stopped:
                stopped.add(rank)
                rank.signal(signal.SIGTERM)
        poll_all(running)
        if failure is None and (errors := [rank.error for rank in running if rank.error]):
            failure, deadline = min(errors, key=lambda error: "by peer" in error), time.monotonic() + _GRACE_SECONDS
    return failure


def _run_rank(send: Any, config: Config, number: int, scratch: Path, index: int, threads: int | None) -> Outcome:
    from tercet.jobs.placement import own_ranks, share_threads
    from tercet.jobs.run import run_rank

    worlds = own_ranks(config, number, scratch)
    if index == 0:
        send(len(worlds))
    share_threads(threads, len(worlds))
    try:
        return run_rank(config, worlds[index], send)
    except BusyError as error:
        return Outcome("failed", error=str(error), busy=True)
