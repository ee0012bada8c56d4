"""A table, whatever its format: the names of its columns, a sample to judge them by, and its rows."""

import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from tercet.config.validation import flatten
from tercet.console import notice_once
from tercet.data.layouts import Record
from tercet.data.readers.formats import arrow, markup, objects
from tercet.data.readers.formats.delimited import Row
from tercet.data.readers.formats.objects import Entry
from tercet.data.readers.headers import NUMBER, folded
from tercet.data.readers.lines import read_head
from tercet.data.readers.sources import container_of, plain_name, shown
from tercet.errors import InputError
from tercet.text.tokenizer import composed

HEADER_SAMPLE = 2000

_SUFFIXES = {".csv": "cells", ".tsv": "cells", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
_TOTALS = ("total", "sum", "grand total", "합계", "총계")
_SURROGATE = re.compile("[\ud800-\udfff]")


def named_format(path: Path) -> str:
    """What its suffix says: cells, json or nothing."""
    return _SUFFIXES.get(plain_name(path).suffix.lower(), "")


def format_of(path: Path, encoding: str | None) -> str:
    """One of cells, json, parquet, xlsx, tmx, wmt, sgml, html, xml and text. Content comes before the suffix."""
    if container := container_of(path):
        if container in ("zip", "tar"):
            raise InputError(f"{shown(path)} is an archive inside a folder or an archive. Name it by its own path.")
        return container
    head = read_head(path, encoding)
    looks_json = re.match(r'(\[\s*)?\{\s*"[^"\n]*"\s*:', head) and "\t" not in head.partition("\n")[0]
    return markup.markup_of(head) or named_format(path) or ("json" if looks_json else "text")


class Table(ABC):
    origin: str
    names: list[str]
    """All different. A column without one is called by its number, as in "column 2"."""
    headed: bool
    sample: Sequence[tuple[int, Any]]
    """Its first rows, or all of them if they are to be held in memory."""

    @abstractmethod
    def cells(self, name: str) -> list[str]:
        """A column of the sample."""

    @abstractmethod
    def pick(
        self, names: Sequence[str], optional: Collection[str] = (), lists: Collection[str] = ()
    ) -> Iterator[Record]:
        """The named cells of every row. Those of `optional` may be missing, and those of `lists` a list, as JSON."""


class Grid(Table):
    """Rows of cells, perhaps below a header, which may stand below a title."""

    def __init__(
        self,
        origin: str,
        read: Callable[[], Iterable[Row]],
        n_sampled: int | None,
        find_header: Callable[[list[list[str]]], int | None],
    ) -> None:
        rows = list(islice(read(), n_sampled))
        self.origin, self._read, self._whole = origin, read, n_sampled is None or len(rows) < n_sampled
        self.head = rows[:HEADER_SAMPLE]
        self.header = find_header([cells for _, cells in self.head])
        self.headed, self._start = self.header is not None, 0 if self.header is None else self.header + 1
        self.sample = rows[self._start :]
        width = max(Counter(len(cells) for _, cells in self.head).items(), key=lambda item: item[::-1], default=(0,))[0]
        self._titles = rows[self._start - 1][1] if self.headed else [""] * width
        if self._start > 1:
            notice_once(f"{origin} has its header on line {rows[self._start - 1][0]}. The text above it is not read.")
        self.repeats_header = self.headed and any(cells == self._titles for _, cells in self.sample)
        if self.repeats_header:  # As in files that were joined.
            notice_once(f"{origin} repeats its header further down. Those lines are not read as data.")
            self.sample = [row for row in self.sample if row[1] != self._titles]
        last = [folded(cell) for cell in rows[-1][1] if cell.strip()] if rows and self._whole else []
        if len(last) > 1 and last[0] in _TOTALS and all(map(NUMBER.fullmatch, last[1:])):
            notice_once(f"Warning: the last row of {origin} looks like a total, and is read as data. Remove it if so.")
        # R leaves the column of the rows' names out of the header.
        lacking = self.headed and all(len(cells) == len(self._titles) + 1 and cells[-1] for _, cells in self.sample)
        self.names = []
        for number, title in enumerate([""] * (lacking and len(self.sample) > 1) + self._titles, start=1):
            taken = folded(title) in map(folded, ["", *self.names])
            self.names.append(f"column {number}" if taken else title.strip())

    def cells(self, name: str) -> list[str]:
        at = self.names.index(name)
        return [cells[at] for _, cells in self.sample if at < len(cells)]

    def pick(
        self, names: Sequence[str], optional: Collection[str] = (), lists: Collection[str] = ()
    ) -> Iterator[Record]:
        places, width = list(map(self.names.index, names)), len(self.names)
        for number, cells in self.sample if self._whole else islice(self._read(), self._start, None):
            if len(cells) != width and (len(cells) <= max(places) or "".join(cells[width:]).strip()):
                raise InputError(
                    f"{self.origin}, line {number:,}, has {len(cells)} cells where other rows have {width}. "
                    "Look for a missing separator, or for one inside a sentence."
                )
            if not (self.repeats_header and cells == self._titles):
                yield tuple([cells[place] for place in places])


class Objects(Table):
    """Records with named fields. A field that only some of them have is a column like any other."""

    def __init__(
        self, origin: str, unit: str, read: Callable[[], Iterable[Entry]], n_sampled: int | None, sparse: bool = False
    ) -> None:
        """`unit` is what the entries' numbers count. If it is `sparse`, a missing value is an empty cell."""
        self.origin, self.unit, self._read, self.sparse = origin, unit, read, sparse
        self.sample = list(islice(read(), n_sampled))
        self._whole = n_sampled is None or len(self.sample) < n_sampled
        orders = Counter(map(tuple, self.flat))  # The commonest order of fields counts, whichever record is first.
        ranked = sorted(orders, key=lambda order: (-orders[order], order))
        self.names = list(dict.fromkeys(name for order in ranked for name in order))
        self.headed = "column 1" not in self.names

    @cached_property
    def flat(self) -> list[dict[str, Any]]:
        return [self._fields(entry) for entry in self.sample]

    def entries(self) -> Iterable[Entry]:
        return self.sample if self._whole else self._read()

    def place(self, number: int) -> str:
        return f"{self.origin}, {self.unit} {number:,},"

    def cells(self, name: str) -> list[str]:
        return [_spelt(fields[name]) for fields in self.flat if fields.get(name) is not None]

    def pick(
        self, names: Sequence[str], optional: Collection[str] = (), lists: Collection[str] = ()
    ) -> Iterator[Record]:
        def cell(number: int, name: str, value: Any) -> str:
            if value is None and (self.sparse or name in optional):
                return ""
            wanted = isinstance(value, str | int | float) or (isinstance(value, list) and name in lists)
            if not wanted or _SURROGATE.search(text := _spelt(value)):
                raise InputError(
                    f'{self.place(number)} has no text under "{name}". Put one text there, or remove the entry.'
                )
            return composed(text)

        known = set(self.names)
        for entry in self.entries():
            fields = self._fields(entry)
            if not known.issuperset(fields):
                late = ", ".join(map(repr, sorted(fields.keys() - known)))
                notice_once(f"{self.place(entry[0])} is the first to have {late}. Not read.")
                known.update(fields)
            yield tuple([cell(entry[0], name, fields.get(name)) for name in names])

    def _fields(self, entry: Entry) -> dict[str, Any]:
        number, value = entry
        if not isinstance(value, dict):
            raise InputError(f'{self.place(number)} is not a JSON object. Write it as {{"en": "…", "ko": "…"}}.')
        return flatten(value) if dict in map(type, value.values()) else value


def open_objects(path: Path, form: str, encoding: str | None, n_sampled: int | None) -> Objects:
    """`form` is one of json, parquet, tmx and wmt."""
    if form == "parquet":
        return Objects(shown(path), "row", partial(arrow.parquet_rows, path), n_sampled, sparse=True)
    if form != "json":
        read = markup.tmx_units if form == "tmx" else markup.wmt_segments
        return Objects(shown(path), "segment", partial(read, path, encoding), n_sampled, sparse=True)
    if objects.is_line_by_line(path, encoding):
        return Objects(shown(path), "line", partial(objects.json_lines, path, encoding), n_sampled)
    entries = objects.json_entries(path, encoding)
    return Objects(shown(path), "line" if len(entries) == 1 else "entry", lambda: entries, None)


def _spelt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list) else str(value)
