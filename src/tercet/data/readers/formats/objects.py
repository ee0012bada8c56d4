"""The records of a JSON file: one on each line, one after another, in an array, or wrapped in an object."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from tercet.config.validation import flatten
from tercet.data.readers.lines import MAX_LINE_CHARACTERS, read_pieces, read_text
from tercet.data.readers.sources import SPLIT_NAMES, UnknownLayoutError, shown
from tercet.errors import InputError

Entry = tuple[int, Any]  # Its number, and its value.

DECODER = json.JSONDecoder(parse_constant=lambda name: None)  # NaN is how pandas spells a missing value.
_ONE_RECORDS = {"messages", "conversations", "conversation", "instruction", "paragraphs", "answers", "tokens"}
_NEXT_VALUE = re.compile(r"\S")


def is_line_by_line(path: Path, encoding: str | None) -> bool:
    """Whether a whole value stands on the first line, and more follows."""
    head = list(islice(filter(str.strip, read_pieces(path, encoding)), 2))
    with suppress(ValueError, RecursionError):
        return len(head) == 2 and len(head[0]) <= MAX_LINE_CHARACTERS and json.loads(head[0]) is not None
    return False


def json_lines(path: Path, encoding: str | None) -> Iterator[Entry]:
    for number, line in enumerate(read_pieces(path, encoding, any_length=False), start=1):
        if line.strip():
            try:
                yield number, as_object(DECODER.decode(line.strip()))
            except (ValueError, RecursionError) as error:
                raise _invalid(path, number, error) from None


def json_lists(path: Path, encoding: str | None) -> dict[str, list[Any]]:
    """Each list of records, by the key that it stands under, if any."""
    text = read_text(path, encoding)
    values = []
    end = 0
    while start := _NEXT_VALUE.search(text, end):
        try:
            value, end = DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            before = text[: getattr(error, "pos", start.start())]
            raise _invalid(path, len(re.findall("\r\n?|\n", before)) + 1, error) from None
        values.append(value)
    return _unwrapped(values[0]) if len(values) == 1 else {"": values}


def _unwrapped(whole: Any) -> dict[str, list[Any]]:
    if not isinstance(whole, dict) or not whole or whole.keys() & _ONE_RECORDS or isinstance(whole.get("text"), str):
        return {"": whole if isinstance(whole, list) else [whole]}
    values = list(whole.values())
    if any(name.lower() in SPLIT_NAMES and isinstance(value, list | dict) for name, value in whole.items()):
        inner = {name: _unwrapped(value) for name, value in whole.items() if isinstance(value, list | dict)}
        return {f"{name}.{key}" if len(held) > 1 else name: held[key] for name, held in inner.items() for key in held}
    if isinstance(whole.get("columns"), list) and is_list_of(whole.get("data"), list):  # pandas' orient="split".
        return {"": [dict(zip(whole["columns"], row, strict=False)) for row in whole["data"]]}
    if len(values) > 1 and is_list_of(values, dict) and all(value.keys() == values[0].keys() for value in values):
        if not all(map(str.isdecimal, values[0])):
            return {"": values}  # Each under its id.
        return {"": [{name: column[row] for name, column in whole.items()} for row in values[0]]}  # pandas' default.
    lists = {name: value for name, value in flatten(whole).items() if is_list_of(value, dict)}
    if not lists and is_list_of(values, list) and len(values) > 1 and len(set(map(len, values))) == 1:  # By column.
        return {"": [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]}
    lists = lists or {name: value for name, value in whole.items() if is_list_of(value, list | str)}
    return next(({name: lists[name]} for name in ("data", "rows") if name in lists), lists or {"": [whole]})


def is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def as_object(value: Any) -> Any:
    """A bare text, list of messages or row of cells gets the names that it lacks."""
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, list):
        cells = {f"column {number}": cell for number, cell in enumerate(value, start=1)}
        return {"messages": value} if is_list_of(value, dict) else cells
    return value


def _invalid(path: Path, line: int, error: Exception) -> InputError:
    if isinstance(error, RecursionError):
        return InputError(f"{shown(path)}, line {line:,}, is nested hundreds of levels deep. Flatten it.")
    return UnknownLayoutError(
        f"{shown(path)}, line {line:,}, is not valid JSON ({getattr(error, 'msg', error)}). "
        "Put one whole object on each line, or all of them in one array."
    )
