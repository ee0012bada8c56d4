"""A setting of the C allocator that makes a CPU quicker, and changes no result."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these options.


def keep_memory() -> None:
    """Have glibc reuse freed tensors. By default it hands them back, and every step pays for the pages again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**25)  # The most that it allows.
        mallopt(_TRIM_THRESHOLD, 2**30)
