"""Giving each of the jobs that run side by side its own cores and GPUs."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import torch
from filelock import FileLock, Timeout


@dataclass(frozen=True)
class Slot:
    cores: tuple[int, ...]
    gpus: tuple[str, ...]

    def occupy(self) -> None:
        """Keep this process to the slot. It must not have touched CUDA yet."""
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, self.cores)
        if self.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpus)


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def divide(n_jobs: int, gpus_each: int) -> list[Slot]:
    """As many slots as there are jobs, or as the cores and GPUs allow."""
    cores = usable_cores()
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if "CUDA_VISIBLE_DEVICES" in os.environ else None
    gpus = gpus or [str(index) for index in range(torch.cuda.device_count())]
    n_slots = max(1, min(n_jobs, len(cores), len(gpus) // gpus_each if gpus_each else n_jobs))
    cores_each = len(cores) // n_slots
    return [
        Slot(tuple(cores[slot * cores_each :][:cores_each]), tuple(gpus[slot * gpus_each :][:gpus_each]))
        for slot in range(n_slots)
    ]


@contextmanager
def free_slot(slots: list[Slot], locks: Path) -> Iterator[Slot]:
    """Wait for one. Jobs end in any order, so a job's number cannot tell which is free."""
    for number in cycle(range(len(slots))):
        try:
            held = FileLock(locks / f"slot{number}", blocking=False).acquire()
        except Timeout:
            time.sleep(0.05)
            continue
        with held:
            yield slots[number]
        return
