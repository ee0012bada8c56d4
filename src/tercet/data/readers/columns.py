"""The one rule for which column is read as what.

It chooses once, on the training data: what the user named, then the usual names, then content. Every other file is
held to that choice.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Literal

from tercet.config.schema import DataConfig
from tercet.console import notice_once
from tercet.data.layouts import LAYOUTS, Layout, Reader, Record
from tercet.data.readers.content import Content, Kind, content_of
from tercet.data.readers.formats.delimited import HEAD_ROWS, Row, delimiter_of, row_reader
from tercet.data.readers.formats.sheets import sheet_rows
from tercet.data.readers.headers import BOOKKEEPING, find_header, folded, language_of, last_name
from tercet.data.readers.sources import READABLE, shown
from tercet.data.readers.tables import Grid, Table, format_of, named_format, open_objects
from tercet.errors import InputError

Source = Path | Table
Chosen = dict[str, str]
"""For each role's key, the name of its column."""

_SAMPLED_ROWS = 10_000  # Of a streamed split. Of any other, all rows count.
_CLEARLY_LONGER = 3
_SETTINGS = ("source", "target", "pair")
TEXT_KINDS: tuple[set[Kind], ...] = ({"text"}, {"text", "category"}, {"text", "category", "constant", "number"})


@dataclass(frozen=True)
class Role:
    title: str
    key: str
    """The setting under `data.` that names its column, if there is one."""
    names: tuple[str, ...] = ()
    """Patterns of its usual names, the surest first."""
    kinds: tuple[set[Kind], ...] = TEXT_KINDS
    """What its column may hold, the likeliest first. With none, it is read only if it is named."""
    among_several: Literal["first", "longest", "refuse"] = "first"
    lists: bool = False
    """Whether a cell may hold a list."""


@dataclass(frozen=True)
class Columns:
    """A choice, as a model's folder keeps it."""

    names: tuple[str, ...]
    chosen: Chosen
    headed: bool


class ColumnRule:
    def __init__(self, config: DataConfig, layout: Layout, columns: Columns | None = None) -> None:
        self.config, self.layout, self.columns = config, layout, columns
        self.split, self.n_files = "train", 1
        self.roles: Sequence[Role] = ()
        self.couples: Sequence[tuple[str, str]] = ()
        """Usual names of a text and of the second that goes with it."""
        self._announced: set[object] = set()

    @property
    def n_sampled(self) -> int | None:
        return max(2 * HEAD_ROWS, _SAMPLED_ROWS // self.n_files) if LAYOUTS[self.layout].streamed else None

    def format_of(self, path: Path) -> str:
        form = format_of(path, self.config.encoding)
        if form in ("html", "xml") and (named_format(path) or not LAYOUTS[self.layout].running):
            what = "a web page" if form == "html" else "XML, but neither TMX nor a test set of WMT"
            raise InputError(f"{shown(path)} is {what}, so Tercet does not read it. {READABLE}")
        return form

    def open(self, source: Source, n_columns: int | None = None) -> Table:
        """Any text that is of no other format is taken for cells."""
        if isinstance(source, Table):
            return source
        n_columns, encoding, form = n_columns or len(self._required), self.config.encoding, self.format_of(source)
        if form == "xlsx":
            rows = sheet_rows(source, n_columns)
            return self.grid(source, lambda: iter(rows), n_columns)
        if form in ("json", "parquet", "tmx", "wmt"):
            return open_objects(source, form, encoding, self.n_sampled)
        delimiter = delimiter_of(source, encoding, n_columns)
        return self.grid(source, row_reader(source, encoding, delimiter), n_columns)

    def grid(self, path: Path, read: Callable[[], Iterator[Row]], n_columns: int = 2) -> Grid:
        held = self.columns.chosen if self.columns and self.columns.headed else {}
        asked = {folded(name) for name in (self._asked | held).values() if not name.isdecimal()}
        usual = "|".join([*chain(*(role.names for role in self.roles), *self.couples), "title|url|date"])
        find = partial(find_header, asked=asked, usual=usual, n_columns=n_columns, alone=self.layout != "pairs")
        return Grid(shown(path), read, self.n_sampled, find)

    def choose(self, tables: Sequence[Table]) -> None:
        """On all those tables together that have the commonest columns. A choice that is made already stays."""
        groups: dict[tuple[str, ...], list[Table]] = {}
        for table in sorted((table for table in tables if table.sample), key=lambda table: table.names):
            groups.setdefault(tuple(sorted(table.names)), []).append(table)
        if groups and not self.columns:
            alike = max(groups.values(), key=lambda own: (own[0].headed, sum(len(table.sample) for table in own)))
            self.columns = Columns(tuple(alike[0].names), self._choose(alike), alike[0].headed)

    def read(self, table: Table) -> tuple[list[str], Reader]:
        """The keys of the roles that the table fills, and a function that reads their cells."""
        if not table.sample:
            return [role.key for role in self._required], lambda: iter(())
        held = self._hold(table)
        roles = [role for role in self.roles if role.key in held]
        names = [held[role.key] for role in roles]
        optional = {held[role.key] for role in roles if not role.kinds or role.title == "label"}
        read = partial(table.pick, names, optional, {held[role.key] for role in roles if role.lists})
        read_as = [
            f"{_quoted(name)} as the {role.title}" + f" (data.{role.key})" * (role.key in _SETTINGS)
            for role, name in zip(roles, names, strict=True)
        ]
        self.announce(table.origin, read_as, next(read()), [name for name in table.names if name not in names])
        return [role.key for role in roles], read

    def announce(self, origin: str, read_as: Sequence[str], example: Record, unread: Sequence[str] = ()) -> None:
        """Once for all the files of a split that are read alike."""
        if (key := (self.split, *read_as, *unread)) not in self._announced:
            self._announced.add(key)
            cells = " | ".join(repr(cell[:40] + "…" * (len(cell) > 40)) for cell in example)
            rest = f" Not read: {', '.join(map(_quoted, unread[:20]))}{', …' * (len(unread) > 20)}." if unread else ""
            notice_once(f"{origin} is read with {', '.join(read_as)}.{rest}" + f" For example: {cells}" * bool(cells))

    @property
    def _required(self) -> list[Role]:
        return [role for role in self.roles if role.kinds]

    @property
    def _asked(self) -> Chosen:
        return {
            role.key: name for role in self.roles if role.key in _SETTINGS and (name := getattr(self.config, role.key))
        }

    def _may_lack(self, role: Role) -> bool:
        return not role.kinds or (role.title == "label" and self.split == "test")

    def _choose(self, tables: Sequence[Table]) -> Chosen:
        table, content = tables[0], _contents(tables)
        chosen = {key: self._require(table, name) for key, name in self._asked.items()}
        chosen |= self._by_usual_names(table, chosen, content)
        waiting = [role for role in self._required if role.key not in chosen]
        for index, role in enumerate(waiting):
            if name := self._by_content(table, waiting[index:], chosen, content):
                chosen[role.key] = name
        return chosen

    def _require(self, table: Table, asked: str) -> str:
        if name := _find(table.names, asked):
            return name
        raise InputError(
            f"{table.origin} lacks a column asked for ({asked}): it has {_listed(table)}. "
            "Set data.source and data.target to its columns' names, or to their numbers from 1."
        )

    def _by_usual_names(self, table: Table, taken: Chosen, content: Callable[[str], Content]) -> Chosen:
        free = {name: last_name(name) for name in table.names if name not in taken.values()}
        chosen: Chosen = {}
        for first, second in self.couples:
            if {first, second} <= set(free.values()) and not (taken | chosen).keys() & {"source", "pair"}:
                chosen = {"source": str(_find(list(free), first)), "pair": str(_find(list(free), second))}
        for role in (role for role in self.roles if role.key not in taken | chosen):
            for pattern in role.names:
                found = [name for name in free if re.fullmatch(pattern, free[name]) and name not in chosen.values()]
                # Beside no target, "source" more often says where a text is from.
                if "target" not in free.values():
                    found = [name for name in found if free[name] != "source" or content(name).kind == "text"]
                if len(found) > 1 and role.kinds:
                    found = [name for name in found if content(name).kind in role.kinds[0]] or found
                if len(found) > 1 and role.kinds:
                    raise _ambiguous(table, role, found)
                if found:
                    chosen[role.key] = min(found)
                    break
        return chosen

    def _by_content(
        self, table: Table, waiting: list[Role], taken: Chosen, content: Callable[[str], Content]
    ) -> str | None:
        """The column of the first of the roles that wait for one."""
        role, free = waiting[0], [name for name in table.names if name not in taken.values()]
        filled = [name for name in table.names if content(name).kind != "empty"]
        needed, no_choice = sum(other.kinds == role.kinds for other in waiting), len(filled) == len(self._required)
        wordy = [content(name).words for name in table.names if content(name).kind == "text"]
        prose = max(wordy, default=0) >= 3
        for rank, kinds in enumerate(role.kinds):
            found = [name for name in free if content(name).kind in kinds]
            if len(found) < needed or (rank and role.kinds is TEXT_KINDS and prose and not no_choice):
                continue
            if len(found) == needed or (role.among_several == "first" and (not rank or not wordy)):
                return found[0]
            longest, second, *_ = sorted(found, key=lambda name: (-content(name).letters, name))
            clear = len(found) == len(free) == len(waiting) or (
                content(longest).letters >= _CLEARLY_LONGER * content(second).letters > 0 or not content(second).letters
            )
            if role.among_several == "longest" and clear:
                return longest
            raise _ambiguous(table, role, found)
        # Numbers or dates may be the very text to learn, if the table has nothing else.
        found = [name for name in free if name in filled and not BOOKKEEPING.fullmatch(last_name(name))]
        if no_choice and len(found) == len(waiting) and not (prose and role.kinds is TEXT_KINDS):
            return found[0]
        if self._may_lack(role):
            return None
        if len(table.names) < len(self._required):
            advice = ", or two aligned files: data.train=[a.en,a.ko]" * (self.layout == "pairs")
            raise InputError(
                f"{table.origin} has only {_listed(table)}, and {len(self._required)} columns are needed: the "
                f"{' and the '.join(role.title for role in self._required)}. Give a table that has them{advice}."
            )
        held = ", ".join(f"{_quoted(name)} ({content(name).kind})" for name in table.names[:10])
        raise InputError(
            f"{table.origin} has no column that looks like the {role.title}: it has {held}. "
            f"Name one with data.{role.key}."
        )

    def _hold(self, table: Table) -> Chosen:
        """Its columns for those of training: of the same name, of a usual one or, without a header, in their place."""
        assert self.columns
        trained, asked, content = self.columns, self._asked, _contents([table])
        if not (trained.headed and table.headed):
            if held := self._by_name(table) if table.headed else None:
                return held
            if len(table.names) == len(trained.names):
                placed = {key: table.names[trained.names.index(name)] for key, name in trained.chosen.items()}
                kinds = {content(name).kind for name in table.names}
                likely = [role for role in self._required if role.title != "label" and kinds & role.kinds[0]]
                if asked or all(content(placed[role.key]).kind in role.kinds[0] for role in likely):
                    return placed
            return self._choose([table])
        if held := self._by_name(table):
            return held
        if self.split == "train" and not any(_find(table.names, name) for name in trained.chosen.values()):
            return self._choose([table])  # Another corpus in the mix.
        raise InputError(
            f"{table.origin} lacks a column that training reads ({', '.join(trained.chosen.values())}): it has "
            f"{_listed(table)}. Give its columns the same names or, to evaluate, set data.source and data.target."
        )

    def _by_name(self, table: Table) -> Chosen | None:
        assert self.columns
        wanted = [self._asked, {key: name for key, name in self.columns.chosen.items() if not _is_nameless(name)}]
        held: Chosen = {}
        for names in wanted:
            held |= {key: found for key, name in names.items() if (found := _find(table.names, name))}
        if self.columns.names == tuple(table.names):
            return self.columns.chosen
        content, new = _contents([table]), [name for name in table.names if not _find(self.columns.names, name)]
        usual = self._by_usual_names(table, held, content)
        held |= {key: name for key, name in usual.items() if key not in self._asked and name in new}
        # Under another name, the labels of a test split must not pass for missing.
        renamed = len(new) == 1 and len(table.names) == len(self.columns.names) and new[0] not in held.values()
        if renamed and content(new[0]).kind in ("category", "number") and self.layout.startswith("labelled"):
            held.setdefault("target", new[0])
        return held if all(role.key in held or self._may_lack(role) for role in self.roles) else None


def _contents(tables: Sequence[Table]) -> Callable[[str], Content]:
    return cache(lambda name: content_of(name, chain.from_iterable(table.cells(name) for table in tables)))


def _find(names: Sequence[str], asked: str) -> str | None:
    """By its name in any case, its last name, its number from 1, or its language."""
    for spelling in (folded, last_name):
        if found := [name for name in names if spelling(name) == folded(asked)]:
            return found[0]
    if asked.isdecimal():
        return names[int(asked) - 1] if 0 < int(asked) <= len(names) else None
    found = [name for name in names if language_of(name) == language_of(asked)]
    return found[0] if len(found) == 1 else None


def _is_nameless(name: str) -> bool:
    return re.fullmatch(r"column \d+", name) is not None


def _quoted(name: str) -> str:
    return name if _is_nameless(name) else repr(name[:30])


def _listed(table: Table) -> str:
    return ", ".join(map(_quoted, table.names[:10]))


def _ambiguous(table: Table, role: Role, found: list[str]) -> InputError:
    def setting(name: str) -> str:
        return (
            f"data.{role.key}={name if re.fullmatch(r'[^0-9 ][_.a-zA-Z0-9]*', name) else table.names.index(name) + 1}"
        )

    return InputError(
        f"In {table.origin}, the {role.title} could be {' or '.join(map(_quoted, found[:8]))}. "
        f"Pass {' or '.join(map(setting, found[:8]))}."
    )
