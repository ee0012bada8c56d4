"""The user's own source: importing it, telling its versions apart, and keeping a copy that a model can load with."""

import ast
import builtins
import importlib.util
import sys
import sysconfig
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path, PurePosixPath
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, Self

from tercet.errors import InputError
from tercet.files import code_digest, digest, files_digest

SOURCE = "source"
"""The folder that holds the copy, in a run's folder and in a model's."""

_FRAMEWORKS = ("tercet", "torch", "pytorch_lightning")  # A run records their versions instead.
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class _ProjectFinder:
    """Looks in the current folder, but only for a module that a config names, or that such a module imports.

    On `sys.path`, the folder would also answer any library that probes for a module, and so run a stranger's file.
    """

    def __init__(self) -> None:
        self.named: set[str] = set()
        self.found: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stack = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
        importer = next((module for module in stack if not module.startswith("importlib")), "")
        if path is not None or not (name in self.named or _package(importer) in self.found):
            return None
        if spec := PathFinder.find_spec(name, [str(Path.cwd())]):
            self.found.add(name)
        return spec


_PROJECT = _ProjectFinder()
_LOADED_BY: dict[str, set[str]] = defaultdict(set)
"""The modules that importing each target brought in. No reading of the source finds a name that is computed."""


def import_name(target: str, key: str) -> Any:
    """The class or function `module.name`, which the setting `key` names."""
    if target.startswith("__main__"):
        raise InputError(f"{key}={target} is in the running script or notebook. Put it in a module of its own.")
    _PROJECT.named.add(_package(target))
    if _PROJECT not in sys.meta_path:
        sys.meta_path.append(_PROJECT)
    before = set(sys.modules)
    try:
        found = resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{key}={target} cannot be imported ({error}). "
            "Check the name, and that its module is installed or in the current folder."
        ) from None
    _LOADED_BY[target] |= sys.modules.keys() - before
    return found


@dataclass(frozen=True)
class Source:
    """The user's modules behind some settings, as they are now."""

    files: dict[PurePosixPath, bytes]
    """By the path from which each is imported."""
    digest: str | None
    """Of what they do: comments and layout do not count. None if the settings name no code of the user's."""

    @classmethod
    def of(cls, targets: Mapping[str, str]) -> Self:
        """`targets` has the name that each setting gives. An installed package counts whole, and is not copied."""
        paths: dict[PurePosixPath, Path] = {}
        digests: dict[str, str] = {}
        for key, target in targets.items():
            package = _package(target)
            if package in _FRAMEWORKS:
                continue
            import_name(target, key)
            _add_modules([target.replace(":", "."), *_LOADED_BY[target]], paths)
            if installed := _installed_files(package):
                digests[package] = files_digest(installed)
        for name, path in paths.items():
            digests[str(name)] = code_digest([path]) if path.suffix == ".py" else files_digest([path])
        return cls({name: path.read_bytes() for name, path in paths.items()}, digest(digests) if digests else None)

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def _add_modules(names: Sequence[str], paths: dict[PurePosixPath, Path]) -> None:
    """Add the user's modules among `names`, and all that they import, also inside a function."""
    for spec in (spec for name in names for spec in _specs_along(name)):
        path = Path(spec.origin or "")
        if not spec.has_location or _is_installed(path):
            continue
        depth = spec.name.count(".") + (2 if spec.submodule_search_locations else 1)
        name = PurePosixPath(*path.parts[-depth:])
        if name not in paths:
            paths[name] = path
            _add_modules(list(_imports_in(path, spec.parent or "")) if path.suffix == ".py" else [], paths)


def _specs_along(name: str) -> Iterator[ModuleSpec]:
    """Of the modules a, a.b and a.b.c, as far as they exist. None of them is imported."""
    package, *rest = name.split(".")
    if package in (*_FRAMEWORKS, "__main__", "__mp_main__"):
        return
    if package in sys.modules:
        spec = getattr(sys.modules[package], "__spec__", None)
    else:
        spec = importlib.util.find_spec(package) or PathFinder.find_spec(package, [str(Path.cwd())])
    while spec is not None:
        yield spec
        if not (rest and spec.submodule_search_locations):
            return
        spec = PathFinder.find_spec(f"{spec.name}.{rest.pop(0)}", list(spec.submodule_search_locations))


def _imports_in(path: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _installed_files(package: str) -> list[Path]:
    spec = next(_specs_along(package), None)
    if spec is None:
        return []
    folders = map(Path, spec.submodule_search_locations or [])
    files = sorted(path for folder in folders if _is_installed(folder) for path in folder.rglob("*.py"))
    return files or [path for path in [Path(spec.origin or "")] if _is_installed(path)]


def _is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(_STANDARD_LIBRARY)


def _package(name: str) -> str:
    return name.replace(":", ".").partition(".")[0]


def importing_from(folder: Path | None) -> AbstractContextManager[None]:
    """Meanwhile, the modules that are stored in `folder` stand in for any others of their names. This runs them."""
    return _stored_source(folder.resolve(), folder.stat().st_ctime_ns).active() if folder else nullcontext()


class _StoredSource:
    """Its modules are in `sys.modules` only while it is active, so one program can load several versions of a part."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.packages = {path.relative_to(folder).parts[0].partition(".")[0] for path in folder.rglob("*.py")}
        self.modules: dict[str, ModuleType] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        if self in sys.meta_path:
            yield
            return
        others = self._swap(self.modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.modules = self._swap(others)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if _package(name) not in self.packages:
            return None
        spec = PathFinder.find_spec(name, path or [str(self.folder)])
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _StoredLoader(name, spec.loader.path, self)
        return spec

    def import_statement(self, *arguments: Any, **options: Any) -> ModuleType:
        with self.active():
            return builtins.__import__(*arguments, **options)

    def _swap(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        taken = {name: sys.modules.pop(name) for name in list(sys.modules) if _package(name) in self.packages}
        sys.modules.update(modules)
        return taken


@cache
def _stored_source(folder: Path, version: int) -> _StoredSource:
    return _StoredSource(folder)


class _StoredLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: _StoredSource) -> None:
        super().__init__(name, path)
        self.source = source

    def exec_module(self, module: ModuleType) -> None:
        # An import inside a function runs later, and must find the stored module too.
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self.source.import_statement}
        try:
            super().exec_module(module)
        except (ImportError, AttributeError, SyntaxError) as error:
            raise InputError(
                f"{self.path} no longer imports ({error}). Install what it needs or, if a name of Tercet's has "
                "changed, apply the upgrade step in CHANGELOG.md to that file."
            ) from None

    def set_data(self, *arguments: Any, **options: Any) -> None:
        """Write no bytecode into a run's folder."""
