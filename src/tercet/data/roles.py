"""Finding the columns of a table that play given roles, such as a label and a text, by their names or their cells."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from tercet.config.schema import DataConfig
from tercet.config.validation import flatten
from tercet.console import notice_once
from tercet.data.columns import pick_fields
from tercet.data.layouts import Record
from tercet.data.tables import MOST_TITLE_ROWS, announce_title, cells_at, folded, is_json, read_cells, read_objects
from tercet.errors import InputError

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
    header = _find_header([cells for _, cells in full], roles, config)
    start, names = (0, [""] * width) if header is None else (full[header][0] + 1, full[header][1])
    if start > 1:
        announce_title(path, first[start - 1])
    places = _choose(path, roles, config, names, [cells for index, cells in full if index >= start])
    return cells_at(chain(first[start:], rows), places, width, path)


def _is_usual(name: str, role: Role) -> bool:
    return bool(role.names and re.fullmatch(role.names, folded(name).rpartition(".")[2]))


def _find_header(rows: list[list[str]], roles: Sequence[Role], config: DataConfig) -> int | None:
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
