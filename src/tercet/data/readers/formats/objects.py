"""The records of a JSON file: one on each line, one after another, in an array, or wrapped in an object."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from tercet.console import notice_once
from tercet.data.readers.lines import MAX_LINE_CHARACTERS, read_pieces, read_text
from tercet.data.readers.sources import shown
from tercet.errors import InputError

Entry = tuple[int, Any]  # Its number, and its value.

_OWN_LISTS = {
    "messages",
    "conversations",
    "conversation",
    "instances",
    "paragraphs",
    "qas",
    "answers",
}  # Of one record.
_NEXT_VALUE = re.compile(r"\S")


def is_line_by_line(path: Path, encoding: str | None) -> bool:
    """Whether a whole value stands on the first line, and more follows."""
    head = list(islice(filter(str.strip, read_pieces(path, encoding)), 2))
    return len(head) == 2 and len(head[0]) <= MAX_LINE_CHARACTERS and is_json(head[0])


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def json_lines(path: Path, encoding: str | None) -> Iterator[Entry]:
    for number, line in enumerate(read_pieces(path, encoding), start=1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{shown(path)}, line {number:,}, is over {MAX_LINE_CHARACTERS:,} characters. Split it up."
            )
        if line.strip():
            try:
                value = json.loads(line.strip())
            except (ValueError, RecursionError) as error:
                raise _invalid(path, number, error) from None
            yield number, _as_object(value)


def json_entries(path: Path, encoding: str | None) -> list[Entry]:
    text, decoder, values, end = read_text(path, encoding), json.JSONDecoder(), [], 0
    while start := _NEXT_VALUE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            before = text[: getattr(error, "pos", start.start())]
            raise _invalid(path, len(re.findall("\r\n?|\n", before)) + 1, error) from None
        values.append(value)
    records = _unwrapped(values[0], path) if len(values) == 1 else values
    return list(enumerate(map(_as_object, records), start=1))


def _unwrapped(whole: Any, path: Path) -> list[Any]:
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else [whole]
    values = list(whole.values())
    if whole.keys() & _OWN_LISTS or not values:
        return [whole]
    if isinstance(whole.get("columns"), list) and _is_list_of(whole.get("data"), list):  # pandas' orient="split".
        return [dict(zip(whole["columns"], row, strict=False)) for row in whole["data"]]
    lists = [name for name, value in whole.items() if _is_list_of(value, dict)]
    if lists := ["data"] if "data" in lists else ["rows"] if "rows" in lists else lists:
        if len(lists) > 1:
            raise InputError(
                f"{shown(path)} holds several lists of records ({', '.join(lists[:5])}). Save each as its own file."
            )
        notice_once(f"{shown(path)} has its records under {lists[0]!r}.")
        return list(whole[lists[0]])
    if len(values) > 1 and _is_list_of(values, dict) and all(own.keys() == values[0].keys() for own in values):
        if not all(map(str.isdecimal, values[0])):
            return values  # Each under its id.
        return [{name: own[row] for name, own in whole.items()} for row in values[0]]  # pandas' default, by column.
    if _is_list_of(values, list) and len(set(map(len, values))) == 1 and "tokens" not in whole:  # By column too.
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    return [whole]


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _as_object(value: Any) -> Any:
    """A bare text, list of messages or row of cells gets the names that it lacks."""
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, list):
        cells = {f"column {number}": cell for number, cell in enumerate(value, start=1)}
        return {"messages": value} if _is_list_of(value, dict) else cells
    return value


def _invalid(path: Path, line: int, error: Exception) -> InputError:
    if isinstance(error, RecursionError):
        return InputError(f"{shown(path)}, line {line:,}, is nested hundreds of levels deep. Flatten it.")
    return InputError(
        f"{shown(path)}, line {line:,}, is not valid JSON ({getattr(error, 'msg', error)}). "
        "Put one whole object on each line, or all of them in one array."
    )
