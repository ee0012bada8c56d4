"""What a process of our own does before it loads torch. None of it changes a result."""

import gc
import importlib
import os
import sys
from collections.abc import Iterable
from importlib.util import find_spec

from tercet.errors import InputError

_SPINS = 300  # Fewer slow an idle machine, and more a busy one: docs/performance.md has the figures.


def require_posix() -> None:
    """Before the first import of what Windows lacks, such as SIGHUP and `resource`."""
    if sys.platform == "win32":
        raise InputError("Tercet does not run on Windows itself. Run `wsl --install`, and set Tercet up inside WSL.")


def limit_spinning() -> None:
    """Have an idle OpenMP thread sleep after a short spin. OpenMP reads this once, as torch loads.

    By default it spins for milliseconds, on a core that the thread it waits for may need because its own is busy.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))


def preload(modules: Iterable[str]) -> None:
    """Import those that are installed, out of the garbage collector's sight: a pass over torch takes half a second."""
    limit_spinning()
    gc.disable()
    for module in filter(find_spec, modules):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
