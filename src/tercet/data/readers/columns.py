"""Choosing which columns of a table to read."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from tercet.config.schema import DataConfig
from tercet.config.validation import flatten
from tercet.console import notice_once
from tercet.data.layouts import Record
from tercet.data.readers.tables import (
    HEAD_ROWS,
    MOST_TITLE_ROWS,
    Row,
    announce_title,
    cells_at,
    folded,
    is_json,
    read_cells,
    read_objects,
)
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
Cells = Sequence[str]

_SEEN_ROWS = 2000
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_PAIRS = [  # Usual names of a text and of the second that goes with it.
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("text_a", "text_b"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("instruction", "input"),
]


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


class Role(NamedTuple):
    title: str
    setting: str
    """The key under `data.` that names its column."""
    names: str = ""
    """A pattern of the usual names."""
    fitness: Callable[[Cells], float] | None = None
    """How well some cells suit it. Without, it is a second text, which there need not be."""


SECOND = Role("second text", "pair")


def wordiness(cells: Cells) -> int:
    return sum(character.isalpha() for cell in cells for character in cell)


def read_roles(path: Path, roles: Sequence[Role], config: DataConfig) -> Iterator[Record]:
    """Each row's cell for each role. Earlier roles choose first. A choice that could be wrong is announced."""
    return (_read_objects if is_json(path) else _read_rows)(path, roles, config)


def _read_objects(path: Path, roles: Sequence[Role], config: DataConfig) -> Iterator[Record]:
    found, place = read_objects(path, config.encoding)
    objects = iter(found)
    head = list(islice(objects, _SEEN_ROWS))
    flat = [flatten(one) for _, one in head if isinstance(one, dict)]
    keys = list(flat[0]) if flat else []
    rows = [[str(one.get(key)) for key in keys] for one in flat]
    places = _choose(path, roles, config, keys, rows) if rows else []
    return pick_fields(chain(head, objects), [str(at + 1) for at in places], place)


def _read_rows(path: Path, roles: Sequence[Role], config: DataConfig) -> Iterator[Record]:
    rows = read_cells(path, 2, config.encoding)
    if not (first := list(islice(rows, _SEEN_ROWS))):
        return iter(())
    [(width, _)] = Counter(len(cells) for _, cells in first).most_common(1)
    full = [(index, cells[:width]) for index, (_, cells) in enumerate(first) if len(cells) >= width]
    header = _find_role_header([cells for _, cells in full], roles, config)
    start, names = (0, [""] * width) if header is None else (full[header][0] + 1, full[header][1])
    if start > 1:
        announce_title(path, first[start - 1])
    places = _choose(path, roles, config, names, [cells for index, cells in full if index >= start])
    return cells_at(chain(first[start:], rows), places, width, path)


def _is_usual(name: str, role: Role) -> bool:
    return bool(role.names and re.fullmatch(role.names, folded(name).rpartition(".")[2]))


def _find_role_header(rows: list[list[str]], roles: Sequence[Role], config: DataConfig) -> int | None:
    """It has a usual name or one asked for, numbers its cells from 0, or is unlike all that stands below it."""
    asked = {folded(name) for role in roles if (name := getattr(config, role.setting)) and not name.isdecimal()}
    for index, cells in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        below = [Counter(folded(row[at]) for row in rows[index + 1 :]) for at in range(len(cells))]
        named = zip(map(folded, cells), below, strict=True)
        strangers = [(name, column) for name, column in named if name not in column]
        if any(name in asked or any(_is_usual(name, role) for role in roles) for name, _ in strangers):
            return index
        numbered = [cell for cell in cells if cell] == [str(at) for at in range(sum(map(bool, cells)))]
        terse = all(len(cell.split()) < 3 for cell in cells)
        apart = terse and any(_stands_apart(name, column) for name, column in strangers)
        if index == 0 and (numbered or apart):
            return 0
    return None


def _stands_apart(name: str, column: Counter[str]) -> bool:
    """As a word does above labels that all repeat, above numbers, or above names of files."""
    files = all(re.search(r"\.[a-z]\w{1,3}$", cell) for cell in column) and "." not in name
    numbers = all(map(_NUMBER.fullmatch, column))
    return bool(column) and not _NUMBER.fullmatch(name) and (files or numbers or min(column.values()) >= 5)


def _choose(path: Path, roles: Sequence[Role], config: DataConfig, names: Cells, rows: list[list[str]]) -> list[int]:
    columns = [[row[at] for row in rows] for at in range(len(names))]
    shown = [repr(name[:30]) if name.strip() else f"column {number}" for number, name in enumerate(names, start=1)]
    known = {folded(name).rpartition(".")[2]: at for at, name in enumerate(names) if name}
    known |= {folded(name): at for at, name in enumerate(names) if name}
    known |= {str(at + 1): at for at in range(len(names))}

    asked = {role.setting: name for role in roles if (name := getattr(config, role.setting))}
    if SECOND in roles and not asked.keys() & {"source", "pair"}:
        asked |= next(({"source": one, "pair": other} for one, other in _PAIRS if {one, other} <= known.keys()), {})
    if lacking := next((setting for setting, name in asked.items() if folded(name) not in known), None):
        raise InputError(
            f"{path} has no column {asked[lacking]}, only {', '.join(shown[:10])}. Set data.{lacking} to one."
        )
    chosen = {role: known[folded(asked[role.setting])] for role in roles if role.setting in asked}

    def free() -> list[int]:
        return [at for at in range(len(names)) if at not in chosen.values()]

    for role in roles:
        if role not in chosen and (usual := [at for at in free() if _is_usual(names[at], role)]):
            chosen[role] = usual[0]
    guessed = {role: role.fitness for role in roles if role not in chosen and role.fitness}
    for role, fitness in guessed.items():
        if not free():
            raise InputError(f"{path} has only {', '.join(shown)}, and no column for the {role.title}. Add one.")
        chosen[role] = max(free(), key=[fitness(cells) for cells in columns].__getitem__)
    if guessed or (free() and len(asked) < len(chosen)):
        read = ", ".join(f"{shown[at]} as the {role.title} (data.{role.setting})" for role, at in chosen.items())
        unread = f" Not read: {', '.join(shown[at] for at in free())}." if free() else ""
        notice_once(f"{path} is read with {read}.{unread}")
    return [chosen[role] for role in roles if role in chosen]
