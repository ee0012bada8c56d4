"""Picking the columns of a table that hold text: those that are named, or else the first."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tercet.config.validation import flatten
from tercet.data.delimited import HEAD_ROWS, Row
from tercet.data.tables import MOST_TITLE_ROWS, announce_title, cells_at, folded, is_json, read_cells, read_objects
from tercet.errors import InputError
from tercet.text.tokenizer import composed

Columns = Sequence[str | None]
"""For each text wanted, its column's name or number from 1, or None for the next column that holds text."""

_INDEX_NAME = re.compile(r"|#|id|idx|index|no\.?|번호|unnamed: \d+|\w+[_.]id")
_HEADER_WORD = re.compile(
    r"(en|ko|kr|de|fr|es|pt|nl|ru|ja|jp|zh|cn|vi|ar|tr|eng|kor|deu|fra|english|korean|german|french|spanish|japanese"
    r"|chinese|source|target|src|tgt|trg|text|sentence|translation|input|output|question|answer|q|a|id|label"
    r"|영어|한국어|원문|번역문?|문장)([-_ ]?\d|[-_]\w+| text| sentence)?"
)


def read_columns(path: Path, columns: Columns, encoding: str | None = None) -> Iterator[tuple[str, ...]]:
    if is_json(path):
        objects, place = read_objects(path, encoding)
        return pick_fields(objects, columns, place)
    return _pick_cells(read_cells(path, len(columns), encoding), columns, path)


def pick_fields(objects: Iterable[tuple[int, Any]], columns: Columns, place: str) -> Iterator[tuple[str, ...]]:
    """Read columns of numbered objects. A nested field, such as `translation.en`, also answers to its last name."""
    keys: list[str] = []
    for number, nested in objects:
        if not isinstance(nested, dict):
            raise InputError(f'{place} {number:,}, is not a JSON object. Write it as {{"en": "…", "ko": "…"}}.')
        fields = flatten(nested)
        if not keys:
            names = list(fields)
            spellings = [_folded(names), _folded([name.rpartition(".")[2] for name in names])]
            indices = _index_columns(spellings[0], [[str(value) for value in fields.values()]])
            places = next(filter(None, (_find(spelling, columns, indices) for spelling in spellings)), None)
            if places is None:
                raise _no_such_columns(f"{place} {number:,},", names, columns)
            keys = [names[index] for index in places]
        for key in keys:
            if not isinstance(fields.get(key), str | int | float) or re.search("[\ud800-\udfff]", str(fields[key])):
                raise InputError(
                    f'{place} {number:,}, has no text under "{key}". Put one text there, or remove the entry.'
                )
        yield tuple(composed(str(fields[key])) for key in keys)  # Escapes can hide decomposed Hangul.


def _pick_cells(rows: Iterator[Row], columns: Columns, path: Path) -> Iterator[tuple[str, ...]]:
    head = list(islice(rows, HEAD_ROWS))
    if not head:
        return
    header = _find_header(head, columns)
    if header:
        announce_title(path, head[header])
    body = head if header is None else head[header + 1 :]
    width = Counter(len(cells) for _, cells in head).most_common(1)[0][0] if header is None else len(head[header][1])
    names = [None] * width if header is None else _folded(head[header][1])
    places = _find(names, columns, _index_columns(names, [cells for _, cells in body]))
    if places is None:
        raise _no_such_columns(str(path), head[header or 0][1], columns)
    yield from cells_at(chain(body, rows), places, width, path)


def _find_header(head: list[Row], columns: Columns) -> int | None:
    """The header holds the names asked for, or else different words that usually name columns."""
    wanted = set(_folded([column for column in columns if column and not column.isdecimal()]))
    for index, (_, cells) in enumerate(head[: MOST_TITLE_ROWS + 1]):
        names = {name for name in _folded(cells) if name}
        usual = sum(_HEADER_WORD.fullmatch(name) is not None for name in names)
        if wanted <= names if wanted else len(names) >= len(columns) and usual >= min(2, len(names)):
            return index
    return None


def _index_columns(names: Sequence[str | None], rows: list[list[str]]) -> set[int]:
    """Those that number or label the rows, by their name or by holding only numbers."""
    return {
        index
        for index, name in enumerate(names)
        if (name is not None and _INDEX_NAME.fullmatch(name))
        or all(row[index].strip().isdecimal() for row in rows if index < len(row))
    }


def _find(names: Sequence[str | None], columns: Columns, indices: Collection[int]) -> list[int] | None:
    known = {str(index + 1): index for index in range(len(names))} | {name: names.index(name) for name in names if name}
    chosen = [known.get(folded(column), -1) if column else None for column in columns]
    free = [index for index in range(len(names)) if index not in chosen]
    textual = [index for index in free if index not in indices]
    defaults = iter(textual if len(textual) >= chosen.count(None) else free)  # Numbers may be the very text to learn.
    places = [next(defaults, -1) if place is None else place for place in chosen]
    return None if -1 in places else places


def _no_such_columns(place: str, names: list[str], columns: Columns) -> InputError:
    found = ", ".join(repr(name[:30]) for name in names[:10])
    if named := [column for column in columns if column]:
        return InputError(
            f"{place} lacks a column asked for ({', '.join(named)}): it has {found}. "
            "Set data.source and data.target to its columns' names, or to their numbers from 1."
        )
    return InputError(
        f"{place} has only {found}, and {len(columns)} columns are needed. "
        "Give a TSV, CSV or JSONL file of pairs, or two aligned files: data.train=[a.en,a.ko]."
    )


def _folded(names: list[str]) -> list[str]:
    return list(map(folded, names))
