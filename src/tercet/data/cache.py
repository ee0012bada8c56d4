"""Folders that are made once, and found again by what they were made from."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from tercet.files import atomic, cache_root, digest

_READING = 1  # Raise it whenever the same files come to give other records or another tokenizer, to outdate caches.


def cached(kind: str, key: object, make: Callable[[Path], None]) -> Path:
    """Jobs that need the same folder at once wait for the first of them to make it."""
    folder = cache_root() / kind / digest([_READING, key])[:24]
    if not folder.exists():
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                with atomic(folder) as draft:
                    make(draft)
    return folder
