"""Writing that survives a crash or a full disk, hashing, and the cache."""

import ast
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from tercet.errors import InputError

_LARGE_BYTES = 2**27
_MANIFEST = ".sizes.json"


def cache_root() -> Path:
    return Path(os.environ.get("TERCET_CACHE") or user_cache_path("tercet")).expanduser()


def bundled(name: str) -> Path:
    """`conf` or `sweeps`: inside the package if a wheel installed it, and otherwise in the checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parents[1] / name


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
    identity = [[str(path.absolute()), *stamp(path)] for path in paths]
    remembered = cache_root() / "digests" / digest([compute.__name__, identity])
    with FileLock(f"{remembered}.lock"):
        if not remembered.exists():
            write_text(remembered, compute(*paths))
    return remembered.read_text()


def stamp(path: Path) -> tuple[int, int, int]:
    """What any change to a file changes, even one that is undone."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Watch:
    """Made before files are hashed and checked after they are read, it keeps other content from taking their hash."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._stamps = {path: stamp(path) for path in paths}

    def __or__(self, other: "Watch") -> "Watch":
        both = Watch()
        both._stamps = self._stamps | other._stamps
        return both

    def check(self) -> None:
        for path, before in self._stamps.items():
            if not path.exists() or stamp(path) != before:
                raise InputError(f"{path} changed while it was being read. Repeat the command once it is complete.")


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


def cached(kind: str, key: object, make: Callable[[Path], None], code: tuple[str, ...] = ("data", "text")) -> Path:
    """A folder that is made once, and again if it is damaged or if `code`, the parts of Tercet that make it, changes.

    Jobs that need the same folder at once wait for the first of them to make it.
    """
    folder = cache_root() / kind / digest([_own_code(code), key])[:24]
    if not _is_whole(folder):
        with FileLock(f"{folder}.lock"):
            if not _is_whole(folder):
                with atomic(folder) as draft:
                    make(draft)
                    files = (path for path in draft.rglob("*") if path.is_file())
                    sizes = {str(path.relative_to(draft)): path.stat().st_size for path in files}
                    (draft / _MANIFEST).write_text(json.dumps(sizes))
    return folder


def cached_value(kind: str, key: object, compute: Callable[[], Any]) -> Any:
    """The same for anything that JSON can express."""

    def write(folder: Path) -> None:
        folder.mkdir()
        (folder / "value.json").write_text(json.dumps(compute()))

    return json.loads((cached(kind, key, write) / "value.json").read_text())


@cache
def _own_code(parts: tuple[str, ...]) -> str:
    roots = [Path(__file__).parent / part for part in parts]
    return code_digest([path for root in roots for path in (sorted(root.rglob("*.py")) if root.is_dir() else [root])])


def _is_whole(folder: Path) -> bool:
    try:
        sizes = json.loads((folder / _MANIFEST).read_text())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False
