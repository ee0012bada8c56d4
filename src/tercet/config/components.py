"""Building the class that a `_target_` names: a task, a part of the model, an optimiser, a callback or a logger."""

import inspect
import sys
import traceback
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar, get_type_hints

from tercet.config.schema import Component
from tercet.config.validation import validate
from tercet.errors import InputError

T = TypeVar("T")


class _ProjectFinder:
    """Looks in the current folder, but only for a module that a config names, or that such a module imports.

    On `sys.path`, the folder would also answer any library that probes for a module, and so run a stranger's file.
    """

    def __init__(self) -> None:
        self.named, self.found = set[str](), set[str]()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stack = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
        importer = next((module for module in stack if not module.startswith("importlib")), "")
        if path is not None or not (name in self.named or importer.partition(".")[0] in self.found):
            return None
        if spec := PathFinder.find_spec(name, [str(Path.cwd())]):
            self.found.add(name)
        return spec


_PROJECT = _ProjectFinder()


def is_ours(component: Component) -> bool:
    return str(component.get("_target_")).startswith("tercet.")


def import_class(component: Component, base: type[T], key: str) -> type[T]:
    """`key` is the component's name in the config."""
    target = str(component.get("_target_"))
    if target.startswith("__main__"):
        raise InputError(
            f"{key}._target_={target} is in the running script or notebook. Put it in a module of its own."
        )
    if not is_ours(component):
        _PROJECT.named.add(target.partition(".")[0].partition(":")[0])
        sys.meta_path += [_PROJECT] * (_PROJECT not in sys.meta_path)
    try:
        cls = resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{key}._target_={target} cannot be imported ({error}). "
            "Check the name, and that its module is installed or in the current folder."
        ) from None
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise InputError(f"{key}._target_={target} must be a subclass of {base.__module__}.{base.__name__}.")
    return cls


def instantiate(component: Component, base: type[T], key: str, *given: Any, **offered: Any) -> T:
    """Build a class that may be any library's, from its settings and those of `offered` that it takes."""
    cls = import_class(component, base, key)
    arguments = {name: value for name, value in component.items() if name != "_target_" and name not in offered}
    taken = offered.keys() & inspect.signature(cls).parameters
    try:
        return cls(*given, **arguments, **{name: component.get(name, offered[name]) for name in taken})
    except (TypeError, ValueError, ImportError) as error:
        raise InputError(f"{key}._target_={component['_target_']} cannot be built: {error}") from None


def factory(component: Component, base: type[T], key: str) -> partial[T]:
    """A class written for Tercet, with its settings validated against its annotations, and bound."""
    cls = import_class(component, base, key)
    types = get_type_hints(cls.__init__, include_extras=True)
    arguments = {}
    for name in component.keys() - {"_target_", "name"}:
        if name not in inspect.signature(cls).parameters:
            raise InputError(f"There is no setting {key}.{name}: {cls.__name__} takes no such argument.")
        arguments[name] = validate(types.get(name, Any), component[name], f"{key}.{name}")
    return partial(cls, **arguments)


def essentials(built: partial[Any]) -> dict[str, Any]:
    """What identifies a component: its class, and the arguments that differ from the class's defaults."""
    parameters = inspect.signature(built.func).parameters
    changed = {name: value for name, value in built.keywords.items() if value != parameters[name].default}
    return {"_target_": f"{built.func.__module__}.{built.func.__qualname__}", **changed}
