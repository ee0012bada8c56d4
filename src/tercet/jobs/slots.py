"""Running a study's jobs side by side on this machine. Each takes a slot: a share of the cores and the GPUs."""

import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace

from tercet.config.schema import Config, devices_in_a_slot
from tercet.config.validation import changed
from tercet.console import notice_once
from tercet.errors import BusyError
from tercet.jobs.launch import Send, supervise
from tercet.jobs.progress import Display, Outcome
from tercet.runs.environment import started_once, users_threads
from tercet.signals import StopRequest

_USABLE_MEMORY = 0.8  # Estimates leave out the allocator's slack.
_PROCESS_BYTES = 10**9  # What a process takes before it holds a model: a CUDA context, or the libraries.
_RETRY_SECONDS = 2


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


@dataclass(frozen=True)
class Sharing:
    slots: Sequence[Slot] = (Slot(),)
    threads: int | None = None
    """Of each rank, where they affect its result: on a CPU."""
    in_slots: bool = False
    """Otherwise each job has the whole machine."""

    def placed(self, config: Config) -> Config:
        """With the devices that the job gets."""
        if not self.in_slots:
            return config
        return changed(config, {"trainer.devices": devices_in_a_slot(config.trainer.devices)})


def share(
    machine: Machine, job_bytes: int, configs: Sequence[Config], n_jobs: int | None, threads: int | None
) -> Sharing:
    """`n_jobs` is how many are asked for at a time, and `threads` those that the study's earlier runs had."""
    trainers = [config.trainer for config in configs]
    devices = max(devices_in_a_slot(trainer.devices) for trainer in trainers)
    spread = devices > 1 or any(trainer.strategy != "auto" or trainer.num_nodes > 1 for trainer in trainers)
    large = bool(machine.gpus) and (job_bytes > machine.memory / 2 or len(configs) < len(machine.gpus))
    if not started_once() or (n_jobs is None and (spread or large)):
        return Sharing()

    threads = None if machine.gpus else threads or users_threads()
    if n_jobs is None:
        n_jobs = machine.cores // (threads or 1)
    elif n_jobs < 0:  # As in joblib, -1 is one for each core.
        n_jobs += machine.cores + 1
    slots = divide(machine, min(n_jobs, len(configs)), devices, job_bytes)
    if threads:
        slots = [replace(slot, threads=threads * devices) for slot in slots]
    return Sharing(slots, None if machine.gpus else max(1, (slots[0].threads or 1) // devices), in_slots=True)


def divide(machine: Machine, most: int, devices: int, job_bytes: int) -> list[Slot]:
    """Up to `most` slots for jobs of `devices` ranks, which each need `job_bytes`.

    Jobs share a GPU only once every GPU has one, and only as many as fit in its memory.
    """
    fitting = max(1, int(_USABLE_MEMORY * machine.memory // (job_bytes + _PROCESS_BYTES)))
    n_groups = max(1, len(machine.gpus) // devices)
    n_slots = max(1, min(most, n_groups * fitting if machine.gpus else min(machine.cores, fitting // devices)))
    groups = [machine.gpus[group * devices : (group + 1) * devices] for group in range(n_groups)]
    return [Slot(max(1, machine.cores // n_slots), groups[number % n_groups]) for number in range(n_slots)]


def run_in_slots(
    n_jobs: int, prepare: Callable[[int, Slot], tuple[str, Callable[[Send], Outcome]]], slots: Sequence[Slot]
) -> list[Outcome]:
    """Run each job as soon as a slot is free, until a signal comes. `prepare` gives a job's name and its work.

    A run that another process is training is put off until that has ended, so two copies of a sweep share its work.
    """
    display = Display(side_by_side=len(slots) > 1)
    outcomes: dict[int, Outcome] = {}
    free = queue.SimpleQueue[Slot]()
    for slot in slots:
        free.put(slot)

    def run(index: int) -> Outcome:
        if stop.requested:
            return Outcome("unfinished")
        with ExitStack() as undo:
            slot = free.get()
            undo.callback(free.put, slot)  # After an error too, or the next job would wait for ever.
            name, work = prepare(index, slot)
            show = undo.enter_context(display.job(name))
            if index not in outcomes:
                show(f"Job {index + 1} of {n_jobs}: {name}")
            env = {"CUDA_VISIBLE_DEVICES": ",".join(slot.gpus)} if slot.gpus else {}
            outcome = supervise(work, env, stop, show)
            if outcome.error and not isinstance(outcome.error, BusyError):
                show(f"Failed: {name}: {outcome.error}")
        return outcome

    waiting = list(range(n_jobs))
    with StopRequest().listening() as stop, ThreadPoolExecutor(len(slots)) as pool:
        while waiting:
            outcomes |= zip(waiting, pool.map(run, waiting), strict=True)
            if waiting := [index for index in waiting if isinstance(outcomes[index].error, BusyError)]:
                notice_once("Another process is training some of these runs. Waiting for it.")
                time.sleep(_RETRY_SECONDS)
    return [replace(outcome, signal=stop.received[0]) if stop.requested else outcome for outcome in outcomes.values()]
