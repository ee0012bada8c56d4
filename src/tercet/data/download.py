"""Finding a named corpus's files: under $TERCET_DATA, in the cache, or at their publisher."""

import os
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock

from tercet.console import notice
from tercet.errors import InputError
from tercet.files import atomic, cache_root, file_digest


def local_copy(corpus: str, name: str = "") -> Path | None:
    root = os.environ.get("TERCET_DATA")
    path = Path(root, corpus, name).expanduser() if root else None
    return path if path and path.exists() else None


def fetch(corpus: str, name: str, url: str, sha256: str | None) -> Path:
    """A copy under $TERCET_DATA is the user's own, and is taken as it is. A download must match `sha256`."""
    if path := local_copy(corpus, name) or local_copy(corpus, name.removesuffix(".gz")):
        return path
    path = cache_root() / "corpora" / corpus / name
    advice = f"Put the file at $TERCET_DATA/{corpus}/{name}"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            notice(f"Downloading {url}")
            with atomic(path) as draft:
                try:
                    with urlopen(url, timeout=30) as response, draft.open("wb") as file:
                        shutil.copyfileobj(response, file)
                        cut_short = bool(response.length)
                except (OSError, HTTPException) as error:
                    raise InputError(f"{url} cannot be downloaded ({error}). {advice}, or try again online.") from None
                if cut_short or (sha256 and file_digest(draft) != sha256):
                    raise InputError(f"The download of {url} is cut short or has changed. {advice}, or try again.")
    return path
