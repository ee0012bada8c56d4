"""Writing that survives a crash or a full disk, hashing, and the cache."""

import ast
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

_LARGE_BYTES = 2**27
_READING = 1  # Raise it whenever the same files come to give other records or another tokenizer, to outdate caches.


def cache_root() -> Path:
    return Path(os.environ.get("TERCET_CACHE") or user_cache_path("tercet")).expanduser()


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at, which becomes `target` only once all of it is on disk.

    One writer at a time: the draft's name is fixed, so that the next attempt clears what a killed one left.
    """
    draft = target.with_name(f".{target.name}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove(draft)
    try:
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _sync(path)
        if draft.is_dir():
            _remove(target)  # A rename cannot replace a folder.
        draft.replace(target)
        _sync(target.parent)
    finally:
        _remove(draft)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def digest(value: Any) -> str:
    """Hash anything that JSON can express, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """That of a large file is remembered until the file changes, since every job and rank asks for it."""
    return _read_digest(path) if path.stat().st_size < _LARGE_BYTES else _remembered([path], _read_digest)


def files_digest(paths: Sequence[Path]) -> str:
    """Of many files' contents, in order. It is remembered until one of them changes."""
    return _remembered(paths, lambda *paths: digest(list(map(_read_digest, paths))))


def code_digest(paths: Sequence[Path]) -> str:
    """Of what Python files do, in order: comments, docstrings and layout do not count. Remembered as above."""
    return _remembered(paths, _parse_digest)


def _parse_digest(*paths: Path) -> str:
    trees = [ast.parse(path.read_bytes()) for path in paths]
    for tree in trees:
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [statement for statement in body if not _is_docstring(statement)]
    return digest([ast.unparse(tree) for tree in trees])


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _remembered(paths: Sequence[Path], compute: Callable[..., str]) -> str:
    statuses = [(str(path.absolute()), path.stat()) for path in paths]
    identity = [[name, status.st_size, status.st_mtime_ns, status.st_ctime_ns] for name, status in statuses]
    remembered = cache_root() / "digests" / digest([compute.__name__, identity])
    with FileLock(f"{remembered}.lock"):
        if not remembered.exists():
            write_text(remembered, compute(*paths))
    return remembered.read_text()


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def cached(kind: str, key: object, make: Callable[[Path], None]) -> Path:
    """Jobs that need the same folder at once wait for the first of them to make it."""
    folder = cache_root() / kind / digest([_READING, key])[:24]
    if not folder.exists():
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                with atomic(folder) as draft:
                    make(draft)
    return folder
