"""What a process of our own does before it loads torch. None of it changes a result."""

import gc
import importlib
import os
import sys
import time
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from tercet.errors import InputError

_IDLE_SPINS, _BUSY_SPINS = 300_000, 300  # The first is GNU's default. docs/performance.md has the figures.
_LOAD, _LOOKS = Path("/proc/loadavg"), 5


def require_posix() -> None:
    """Before the first import of what Windows lacks, such as SIGHUP and `resource`."""
    if sys.platform == "win32":
        raise InputError("Tercet does not run on Windows itself. Run `wsl --install`, and set Tercet up inside WSL.")


def limit_spinning() -> None:
    """On a busy machine, have a waiting OpenMP thread sleep after a short spin. OpenMP reads this once, as torch loads.

    By default it spins for milliseconds, on a core that the thread it waits for may need because its own is busy.
    But waking it takes time, so on an idle machine the default is the quicker.
    """
    if "OMP_WAIT_POLICY" not in os.environ and "GOMP_SPINCOUNT" not in os.environ:
        os.environ["GOMP_SPINCOUNT"] = str(_IDLE_SPINS if _runs_alone() else _BUSY_SPINS)


def _runs_alone() -> bool:
    """Linux counts the threads that want a core now. The shell that started us may take a moment to go to sleep."""
    for _ in range(_LOOKS if _LOAD.exists() else 0):
        if _LOAD.read_text().split()[3].startswith("1/"):  # As in "0.20 0.18 0.12 1/80 11206".
            return True
        time.sleep(0.001)
    return False


def preload(modules: Iterable[str]) -> None:
    """Import those that are installed, out of the garbage collector's sight: a pass over torch takes half a second."""
    limit_spinning()
    gc.disable()
    for module in filter(find_spec, modules):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
