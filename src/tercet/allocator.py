"""Settings of the memory managers that save time, and change no result. They are for processes of our own."""

import ctypes
import gc
import importlib
import platform
from collections.abc import Iterable
from importlib.util import find_spec

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these options.


def keep_memory() -> None:
    """Have glibc reuse freed tensors. By default it hands them back, and every step pays for the pages again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**25)  # The most that it allows.
        mallopt(_TRIM_THRESHOLD, 2**30)


def release_memory() -> None:
    """Have glibc hand back what is free. It keeps the holes that a freed model leaves, yet cannot fit the next in."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def preload(modules: Iterable[str]) -> None:
    """Import those that are installed, out of the garbage collector's sight: a pass over torch takes half a second."""
    gc.disable()
    for module in filter(find_spec, modules):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
