"""Jobs that run side by side: each has its own cores and GPUs, and all stop together."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from types import FrameType

import torch
from filelock import FileLock, Timeout

from tercet.training.signals import StopRequest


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


class Crew(StopRequest):
    """The worker processes of one sweep. They share a folder of slots' locks, and a signal to one stops all."""

    _VARIABLE = "TERCET_CREW"

    def __init__(self, leader: int, folder: Path) -> None:
        super().__init__()
        self.leader, self.folder = leader, folder

    @classmethod
    @contextmanager
    def led(cls) -> Iterator["Crew"]:
        """Lead the workers that this process starts from now on, and outlast them when signalled."""
        with tempfile.TemporaryDirectory() as folder:
            os.environ[cls._VARIABLE] = f"{os.getpid()} {folder}"
            crew = cls(os.getpid(), Path(folder))
            with crew.listening():
                yield crew

    @classmethod
    def joined(cls) -> "Crew | None":
        """The crew that this process works in, if it is a worker."""
        leader, _, folder = os.environ.get(cls._VARIABLE, "").partition(" ")
        return cls(int(leader), Path(folder)) if leader and int(leader) != os.getpid() else None

    @property
    def requested(self) -> bool:
        return (self.folder / "stop").exists() or self.leader not in (os.getpid(), os.getppid())

    def receive(self, number: int, frame: FrameType | None) -> None:
        super().receive(number, frame)
        with suppress(OSError):
            (self.folder / "stop").touch()
