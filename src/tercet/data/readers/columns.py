"""The one rule for which column is read as what.

It chooses once, on the training data: what the user named, then the usual names, then content that leaves no doubt.
Every other file is held to that choice.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, islice, product
from typing import Literal, NamedTuple

from tercet.config.schema import DataConfig
from tercet.console import notice_once
from tercet.data.doubt import doubt, setting, shortened
from tercet.data.layouts import LAYOUTS, Layout, Reader, Record
from tercet.data.left_out import LeftOut
from tercet.data.readers import content as signs
from tercet.data.readers.content import Content, Kind, content_of, folded, language_of, last_name
from tercet.data.readers.formats.delimited import HEAD_ROWS, sheet_of
from tercet.data.readers.sources import READABLE, UnknownLayoutError
from tercet.data.readers.tables import Grid, Objects, Source, Table, TextFile
from tercet.errors import InputError

Chosen = dict[str, str]
"""For each role's key, the name of its column."""
Contents = Callable[[str], Content]

_SAMPLED_ROWS = 10_000  # Of a streamed split. Of any other, all rows count.
_CLEARLY_LONGER = 3
_SETTINGS = ("source", "target", "pair")
TEXT_KINDS: tuple[set[Kind], ...] = ({"text"}, {"text", "category"}, {"text", "category", "constant", "number"})


@dataclass(frozen=True, eq=False)
class Role:
    title: str
    key: str
    """The setting under `data.` that names its column, if there is one."""
    names: tuple[str, ...] = ()
    """Patterns of its usual names, the surest first."""
    kinds: tuple[set[Kind], ...] = TEXT_KINDS
    """What its column may hold, the likeliest first. With none, it is read only if it is named."""
    among_several: Literal["first", "longest", "ask"] = "ask"
    lists: bool = False
    """Whether a cell may hold a list."""
    is_label: bool = False
    """Then a test split may lack it."""
    couples: tuple[tuple[str, str], ...] = ()
    """Of a second text: patterns of the usual names of a first, each with that of its second."""


@dataclass(frozen=True)
class Columns:
    """What was decided on the training data. The other splits are given it, and a model's folder keeps it."""

    names: tuple[str, ...]
    chosen: Chosen
    headed: bool
    delimiter: str = ""
    numbers: tuple[str, ...] = ()
    """The labels that `data.label_names` stand for."""


@dataclass(frozen=True)
class Reading:
    """What a reader is told of the split that it opens."""

    config: DataConfig
    layout: Layout
    split: str = "train"
    columns: Columns | None = None
    n_files: int = 1
    left_out: LeftOut = field(default_factory=LeftOut)

    @property
    def n_sampled(self) -> int | None:
        return max(2 * HEAD_ROWS, _SAMPLED_ROWS // self.n_files) if LAYOUTS[self.layout].streamed else None

    @property
    def asked(self) -> Chosen:
        return {key: name for key in _SETTINGS if (name := getattr(self.config, key))}

    def leave_out(self, origin: str, what: str, count: int) -> None:
        self.left_out.add(self.split, origin, what, count)


class Opened(NamedTuple):
    readers: Sequence[Reader | None]
    """One for each source. Of two aligned files, one has the reader."""
    columns: Columns | None


class Picked(NamedTuple):
    table: Table
    keys: list[str]
    """Of the roles that the table fills."""
    read: Reader


def open_table(source: Source, roles: Sequence[Role], reading: Reading, n_columns: int | None = None) -> Table:
    """Any text that is of no other format is taken for cells."""
    n_columns = n_columns or sum(not _may_lack(role, reading) for role in roles)
    if isinstance(source, TextFile):
        if source.form in ("html", "xml"):
            what = "a web page" if source.form == "html" else "XML, but neither TMX nor a test set of WMT"
            raise UnknownLayoutError(f"{source.origin} is {what}, so Tercet does not read it. {READABLE}")
        source = sheet_of(source, n_columns, reading.columns.delimiter if reading.columns else "")
    if isinstance(source, Table):
        return source
    find_header = partial(_header, source.origin, roles, reading, n_columns)
    return Grid(source, reading.n_sampled, find_header, partial(reading.leave_out, source.origin))


def read_tables(
    tables: Sequence[Table], roles: Sequence[Role], reading: Reading
) -> tuple[list[Picked], Columns | None]:
    tables = [_innermost(table, roles, reading) for table in tables]
    groups: dict[tuple[str, ...], list[Table]] = {}
    for table in sorted((table for table in tables if table.sample), key=lambda table: table.names):
        groups.setdefault(tuple(sorted(table.names)), []).append(table)
    if groups and not reading.columns:  # All the tables that have the commonest columns are judged together.
        alike = max(groups.values(), key=lambda group: (group[0].headed, sum(len(table.sample) for table in group)))
        first = alike[0]
        columns = Columns(tuple(first.names), _choose(alike, roles, reading), first.headed, first.delimiter)
        reading = replace(reading, columns=columns)
    leaders = [group[0] for group in groups.values()]
    return [_pick(table, roles, reading, table in leaders) for table in tables], reading.columns


def announce(origin: str, read_as: Sequence[str], example: Record, unread: Sequence[str] = ()) -> None:
    message = f"{origin} is read with {', '.join(read_as)}."
    if unread:
        message += f" Not read: {shortened(', '.join(map(_quoted, unread)), 400)}."
    if example:
        message += f" For example: {' | '.join(repr(shortened(cell, 40)) for cell in example)}"
    notice_once(message)


def preview(table: Table, wanted: Collection[str] = ()) -> list[Sequence[str]]:
    """The first rows. Of a wide table, the `wanted` columns come first."""
    names = table.names if len(table.names) <= 8 else sorted(table.names, key=lambda name: name not in wanted)[:8]
    return [names, *islice(zip(*map(table.cells, names), strict=True), 3)]


def _header(origin: str, roles: Sequence[Role], reading: Reading, n_columns: int, rows: list[list[str]]) -> int | None:
    if reading.config.header is False or not rows:
        return None
    trained = reading.columns
    held = trained.chosen if trained and trained.headed else {}
    asked = {folded(name) for name in (reading.asked | held).values() if not name.isdecimal()}
    usual = "|".join([*(name for role in roles for name in chain(role.names, *role.couples)), "title|url|date"])
    if (found := signs.find_header(rows, asked, usual, n_columns, alone=reading.layout != "pairs")) is not None:
        return found
    first = next((index for index, cells in enumerate(rows) if signs.n_filled(cells) >= n_columns), 0)
    if reading.config.header is True:
        return first
    if signs.n_filled(rows[first]) < n_columns or not signs.may_be_header(rows[first], rows[first + 1 :]):
        return None
    if trained:
        return first if trained.headed else None
    readings = {"data.header=true": "the first row names the columns", "data.header=false": "it is an example"}
    raise doubt(f"{origin} may or may not begin with a header:", rows[first:], readings)


def _innermost(table: Table, roles: Sequence[Role], reading: Reading) -> Table:
    """The records in its nested lists, if those have the names that it lacks."""
    wanted = reading.asked | (reading.columns.chosen if reading.columns else {})

    def named(table: Table) -> set[str]:
        return set(_by_names(table, roles, reading, wanted, _contents([table])))

    required = {role.key for role in _required(roles)}
    if not isinstance(table, Objects) or not table.nested() or named(table) >= required:
        return table
    inner = {name: _innermost(table.unnested(name), roles, reading) for name in table.nested()}
    mostly_inside = 2 * _size(table) < max(map(_size, inner.values()))
    fitting = [name for name in inner if named(inner[name]) >= required]
    if len(fitting) == 1 and (mostly_inside or wanted or "source" in named(table)):  # Else they are notes on its text.
        reading.leave_out(table.origin, "entries without records", sum(not row.get(fitting[0]) for row in table.flat))
        return inner[fitting[0]]
    if wanted or not mostly_inside:
        return table
    readings = {setting("data.sheet", name): f"each object under {name!r} is an example" for name in inner}
    if reading.layout == "dialogues":
        readings = {setting("data.source", name): f"{name!r} lists the messages" for name in inner} | readings
    raise doubt(f"Most of the text of {table.origin} is in nested lists:", preview(table), readings)


def _size(table: Table) -> int:
    """Of its different texts, outside any lists."""
    return sum(len(cell) for name in table.names for cell in set(table.cells(name)) if not cell.startswith("[{"))


def _pick(table: Table, roles: Sequence[Role], reading: Reading, announced: bool) -> Picked:
    if not (table.sample and reading.columns):
        return Picked(table, [role.key for role in _required(roles)], lambda: iter(()))
    held = _hold(table, roles, reading, reading.columns)
    filled = {held[role.key]: role for role in roles if role.key in held}
    if len(filled) < len(held):
        raise InputError(f"One column of {table.origin} is asked for twice. Give each setting a column of its own.")
    optional = {name for name, role in filled.items() if not role.kinds or role.is_label}
    read = partial(table.pick, list(filled), optional, {name for name, role in filled.items() if role.lists})
    if announced:
        settings = {key: f" (data.{key})" for key in _SETTINGS}
        read_as = [f"{_quoted(name)} as the {role.title}{settings.get(role.key, '')}" for name, role in filled.items()]
        announce(table.origin, read_as, next(read()), [name for name in table.names if name not in filled])
    return Picked(table, [role.key for role in filled.values()], read)


def _choose(tables: Sequence[Table], roles: Sequence[Role], reading: Reading) -> Chosen:
    table = tables[0]
    content = _contents(tables)
    chosen = _by_names(table, roles, reading, reading.asked, content)
    doubts: dict[Role, list[str]] = {}
    for role in roles:
        if role.key in reading.asked and role.key not in chosen:
            raise _lacking(table, f"asked for ({reading.asked[role.key]})")
        if role.key in chosen or not role.kinds:
            continue
        found = _candidates(table, role, _required(roles), chosen, content)
        if len(found) == 1:
            chosen[role.key] = found[0]
        elif found:
            doubts[role] = sorted(found, key=lambda name: content(name).repeats)
        elif not _may_lack(role, reading):
            titles = [other.title for other in roles if other.key not in chosen and other.kinds == role.kinds]
            raise _lacking(table, f"for the {' or the '.join(titles)}")
    if doubts:
        raise _in_doubt(table, doubts, reading)
    return chosen


def _in_doubt(table: Table, doubts: dict[Role, list[str]], reading: Reading) -> InputError:
    readings = {}
    for names in islice((names for names in product(*doubts.values()) if len(set(names)) == len(names)), 12):
        parts = list(zip(doubts, names, strict=True))
        settings = " ".join(_setting(role.key, name) for role, name in parts)
        readings[settings] = ", ".join(f"{_quoted(name)} is the {role.title}" for role, name in parts)
    for role, (first, second, *_) in doubts.items():
        if role.key == "source" and reading.layout == "labelled":
            readings[f"{_setting('source', first)} {_setting('pair', second)}"] = "the two are a pair of texts"
    question = f"In {table.origin}, several columns could be the {' and the '.join(role.title for role in doubts)}:"
    return doubt(question, preview(table, {*chain(*doubts.values())}), readings)


def _by_names(table: Table, roles: Sequence[Role], reading: Reading, wanted: Chosen, content: Contents) -> Chosen:
    """The roles that names settle: the `wanted` ones, then a usual name that one column has, then languages."""
    chosen = {role.key: name for role in roles if role.key in wanted and (name := _find(table.names, wanted[role.key]))}
    unasked = [role for role in roles if role.key not in reading.asked]
    for couple in (couple for role in unasked for couple in role.couples):
        first, second = (_matching(table, pattern, chosen) for pattern in couple)
        if len(first) == len(second) == 1 and not (chosen | reading.asked).keys() & {"source", "pair"}:
            chosen |= {"source": first[0], "pair": second[0]}
    for role in unasked:
        found = [] if role.key in chosen else _usually_named(table, role, chosen, content)
        if len(found) == 1 or (found and not role.kinds):
            chosen[role.key] = min(found)
    # Languages choose once. A later file in others must not pass for the same pair.
    sides = [role.key for role in unasked if role.key not in chosen | wanted and reading.layout == "pairs"]
    texts = [name for name in table.names if sides and name not in chosen.values() and content(name).kind == "text"]
    named = [name for name in texts if language_of(name) in signs.LANGUAGES]
    named = [name for name in named if not content(name).repeats] if len(named) > 2 else named  # Such as en_speaker.
    one_each = len(set(map(language_of, named))) == len(named) >= len(sides)
    return chosen | dict(zip(sides, named, strict=False)) if one_each else chosen


def _usually_named(table: Table, role: Role, taken: Chosen, content: Contents) -> list[str]:
    for pattern in role.names:
        found = _matching(table, pattern, taken)
        if not _matching(table, "target", taken):  # Then "source" more often says where a text is from.
            found = [name for name in found if last_name(name) != "source" or content(name).kind == "text"]
        if found:
            return [name for name in found if role.kinds and content(name).kind in role.kinds[0]] or found
    return []


def _matching(table: Table, pattern: str, taken: Chosen) -> list[str]:
    return [name for name in table.names if name not in taken.values() and re.fullmatch(pattern, last_name(name))]


def _candidates(table: Table, role: Role, required: list[Role], taken: Chosen, content: Contents) -> list[str]:
    """The columns that could fill a role."""
    if found := _usually_named(table, role, taken, content):
        return found
    free = [name for name in table.names if name not in taken.values() and content(name).kind != "empty"]
    waiting = [other for other in required if other.key not in taken]
    needed = sum(other.kinds == role.kinds for other in waiting)
    no_choice = len(free) == len(waiting)
    prose = any(content(name).kind == "text" and content(name).words >= 3 for name in table.names)
    # Beside prose, a category or a number is taken only for the answer to it, and only if there is nothing else.
    forced = no_choice and (role.key != "source" or content(free[0]).kind == "text")
    for kinds in role.kinds[:1] if role.kinds is TEXT_KINDS and prose and not forced else role.kinds:
        if len(found := [name for name in free if content(name).kind in kinds]) >= needed:
            return found[:1] if len(found) == needed else _narrowed(role, found, needed, no_choice, content)
    # Numbers or dates may be the very text to learn, if the table has nothing else.
    plain = not any(signs.BOOKKEEPING.fullmatch(last_name(name)) for name in free)
    return free[:1] if no_choice and plain and not (prose and role.kinds is TEXT_KINDS) else []


def _narrowed(role: Role, found: list[str], needed: int, no_choice: bool, content: Contents) -> list[str]:
    longest, second, *_ = sorted(found, key=lambda name: (-content(name).size, name))
    if role.among_several == "longest":
        return [longest] if no_choice or content(longest).size >= _CLEARLY_LONGER * content(second).size else found
    # A title or a category is passed over only by its name.
    minor = any(_CLEARLY_LONGER * content(name).size < content(longest).size for name in found[:needed])
    repeats = any(content(name).repeats for name in found[:needed]) and not all(content(name).repeats for name in found)
    return found[:1] if role.among_several == "first" and not minor and not repeats else found


def _hold(table: Table, roles: Sequence[Role], reading: Reading, trained: Columns) -> Chosen:
    """Its columns for those of training: of the same name, of a usual one or, without a header, in their place."""
    content = _contents([table])
    if table.headed and (held := _as_trained(table, roles, reading, trained, content)):
        return held
    if trained.headed and table.headed:
        if reading.split != "train" or any(_find(table.names, name) for name in trained.chosen.values()):
            raise _lacking(table, f"that training reads ({', '.join(trained.chosen.values())})")
    elif len(table.names) == len(trained.names):
        placed = {key: table.names[trained.names.index(name)] for key, name in trained.chosen.items()}
        kinds = {content(name).kind for name in table.names}
        likely = [role for role in _required(roles) if not role.is_label and kinds & role.kinds[0]]
        if reading.asked or all(content(placed[role.key]).kind in role.kinds[0] for role in likely):
            return placed
    return _choose([table], roles, reading)  # Such as another corpus in the mix.


def _as_trained(table: Table, roles: Sequence[Role], reading: Reading, trained: Columns, content: Contents) -> Chosen:
    if trained.names == tuple(table.names):
        return trained.chosen
    kept = {key: name for key, name in trained.chosen.items() if not _is_nameless(name) and _find(table.names, name)}
    wanted = trained.chosen | reading.asked | kept
    new = [name for name in table.names if not _find(trained.names, name)]
    found = _by_names(table, roles, reading, wanted, content)
    held = {key: name for key, name in found.items() if key in reading.asked | kept or name in new}
    # Under another name, the labels of a test split must not pass for missing.
    renamed = len(new) == 1 and len(table.names) == len(trained.names) and new[0] not in held.values()
    if renamed and content(new[0]).kind in ("category", "number") and reading.layout.startswith("labelled"):
        held.setdefault("target", new[0])
    return held if all(role.key in held or _may_lack(role, reading) for role in roles) else {}


def _required(roles: Sequence[Role]) -> list[Role]:
    return [role for role in roles if role.kinds]


def _may_lack(role: Role, reading: Reading) -> bool:
    return not role.kinds or (role.is_label and reading.split == "test")


def _contents(tables: Sequence[Table]) -> Contents:
    return cache(lambda name: content_of(name, [cell for table in tables for cell in table.cells(name)]))


def _find(names: Sequence[str], asked: str) -> str | None:
    """By its name in any case, its last name, its number from 1, or its language."""
    for spelling in (folded, last_name):
        if found := [name for name in names if spelling(name) == folded(asked)]:
            return found[0]
    if asked.isdecimal():
        return names[int(asked) - 1] if 0 < int(asked) <= len(names) else None
    found = [name for name in names if language_of(name) == language_of(asked)]
    return found[0] if len(found) == 1 else None


def _lacking(table: Table, column: str) -> InputError:
    held = ", ".join(f"{_quoted(name)} ({content_of(name, table.cells(name)).kind})" for name in table.names[:10])
    return UnknownLayoutError(
        f"{table.origin} lacks a column {column}: it has {held}. Add or rename one, or choose among those with "
        "data.source and data.target, by name or by number from 1."
    )


def _setting(key: str, name: str) -> str:
    return setting(f"data.{key}", name.removeprefix("column ") if _is_nameless(name) else name)


def _is_nameless(name: str) -> bool:
    return re.fullmatch(r"column \d+", name) is not None


def _quoted(name: str) -> str:
    return name if _is_nameless(name) else repr(name[:30])
