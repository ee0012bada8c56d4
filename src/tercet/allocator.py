"""Settings of the memory allocator that save time, and change no result. They are for processes of our own."""

import ctypes
import platform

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
