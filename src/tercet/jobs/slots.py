"""Sharing a machine between jobs that run side by side. A slot is one job's share of the cores and GPUs."""

import os
from dataclasses import dataclass

_USABLE_MEMORY = 0.8  # Estimates leave out the allocator's slack.
_PROCESS_BYTES = 10**9  # What a process takes before it holds a model: a CUDA context, or the libraries.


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


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
