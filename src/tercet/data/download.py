"""Finding a named corpus's files: under $TERCET_DATA, in the cache, or at their publisher."""

import os
from pathlib import Path

from tercet.console import console
from tercet.errors import InputError
from tercet.files import cache_root

_RETRIES = 3


def local_copy(corpus: str, name: str = "") -> Path | None:
    root = os.environ.get("TERCET_DATA")
    path = Path(root, corpus, name).expanduser() if root else None
    return path if path and path.exists() else None


def fetch(corpus: str, name: str, url: str, sha256: str | None) -> Path:
    """A copy under $TERCET_DATA is the user's own, and is taken as it is. A download must match `sha256`."""
    if path := local_copy(corpus, name) or local_copy(corpus, name.removesuffix(".gz")):
        return path
    import pooch  # Here, since it is slow to import.

    files = pooch.Pooch(cache_root() / "corpora" / corpus, "", {name: sha256}, {name: url}, retry_if_failed=_RETRIES)
    try:
        return Path(files.fetch(name, progressbar=console.is_terminal and not console.quiet))
    except (OSError, ValueError) as error:
        fault = "has changed at its publisher" if isinstance(error, ValueError) else f"cannot be downloaded ({error})"
        raise InputError(f"{url} {fault}. Put the file at $TERCET_DATA/{corpus}/{name}, or try again.") from None
