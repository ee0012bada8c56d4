"""Between plain values and typed settings."""

from collections.abc import Hashable, Mapping
from functools import cache, reduce
from operator import getitem
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from tercet.errors import InputError

T = TypeVar("T")

# Hydra reads a file named 2024 as a number, hence the coercion.
_RULES = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def validate(kind: type[T], value: Any, key: str = "") -> T:
    """Convert `value`, the setting `key`, or refuse it in one message."""
    try:
        return _adapter(cast(Hashable, kind)).validate_python([value])[0]
    except ValidationError as error:
        fault = error.errors()[0]
        parts = [key, *fault["loc"][1:]]
        # pydantic's path also names the members of a union, such as "constrained-int".
        setting = ".".join(part for part in map(str, parts) if part.replace(".", "").isidentifier())
        if fault["type"] == "missing":
            raise InputError(f"{setting} is not set. Pass {setting}=VALUE.") from None
        if fault["type"] == "unexpected_keyword_argument":
            raise InputError(f"There is no setting {setting}. `--cfg job` lists the settings.") from None
        reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise InputError(f"{setting}={fault['input']} is not valid: {reason}.") from None


def plain(settings: Any) -> dict[str, Any]:
    """Typed settings as JSON values."""
    return _adapter(cast(Hashable, type(settings))).dump_python([settings], mode="json")[0]


def changed(settings: T, changes: Mapping[str, Any]) -> T:
    """A valid copy with other values, which are given by keys such as "seed" and "model.d_ff"."""
    values = plain(settings)
    for key, value in changes.items():
        *sections, name = key.split(".")
        reduce(getitem, sections, values)[name] = value
    return validate(type(settings), values)


def flatten(settings: dict[str, Any]) -> dict[str, Any]:
    """Turn {"model": {"d_k": 8}} into {"model.d_k": 8}."""
    flat, pending = {}, list(reversed(settings.items()))
    while pending:  # Not by recursion, since users' files can be nested deeply.
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{key}.{inner}", held) for inner, held in reversed(value.items())]
        else:
            flat[key] = value
    return flat


@cache
def _adapter(kind: Any) -> TypeAdapter[list[Any]]:
    return TypeAdapter(list[kind], config=_RULES)  # pydantic takes rules for a list of dataclasses, but not for one.
