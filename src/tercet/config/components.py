"""Building the class that a `_target_` names: a task, a position encoding, a callback or a logger."""

import inspect
import sys
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar, get_type_hints

from tercet.config.schema import Component
from tercet.config.validation import validate
from tercet.errors import InputError

T = TypeVar("T")


def is_ours(component: Component) -> bool:
    return str(component.get("_target_")).startswith("tercet.")


def import_class(component: Component, base: type[T], key: str) -> type[T]:
    """`key` is the component's name in the config."""
    target = str(component.get("_target_"))
    if not is_ours(component) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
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
