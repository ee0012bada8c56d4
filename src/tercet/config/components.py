"""Building the class that a `_target_` names: a task, a part of the model, an optimiser, a callback or a logger."""

import inspect
from functools import partial
from typing import Annotated, Any, TypeVar, get_type_hints

from annotated_types import Len
from pydantic import StringConstraints

from tercet.config.schema import Component
from tercet.config.source import import_name
from tercet.config.validation import validate
from tercet.errors import InputError

T = TypeVar("T")

Layers = Annotated[tuple[Annotated[str, StringConstraints(pattern=r"^\w+$")], ...], Len(1)]
"""The choices that a hybrid repeats over the depth."""


def is_hybrid(component: Component) -> bool:
    return component.get("_target_") == "tercet.nn.config.hybrid"


def classes_in(component: Component, key: str) -> dict[str, Component]:
    """The classes that it stands for, by their keys in the config: itself or, in a hybrid, each choice of `layers`."""
    if not is_hybrid(component):
        return {key: component}
    return {f"{key}.{name}": component.get(name, {}) for name in component["layers"]}


def is_recurrent(attention: Component) -> bool:
    """Whether every layer is one of our linear mixers, which have no scores to bias, scale or drop."""
    layers = classes_in(attention, "attention").values()
    return all(str(layer.get("_target_")).startswith("tercet.nn.linear_attention.") for layer in layers)


def is_ours(component: Component) -> bool:
    return all(str(part.get("_target_")).startswith("tercet.") for part in classes_in(component, "").values())


def import_class(component: Component, base: type[T], key: str) -> type[T]:
    """`key` is the component's name in the config."""
    target = str(component.get("_target_"))
    cls = import_name(target, f"{key}._target_")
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
