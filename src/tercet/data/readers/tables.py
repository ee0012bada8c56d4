"""What a task's reader is given: a file of lines, or a table of any format, with a sample to judge its columns by."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import Any, NamedTuple

from tercet.config.validation import flatten
from tercet.data.layouts import Record
from tercet.data.readers.content import NUMBER, folded
from tercet.data.readers.formats import markup, objects
from tercet.data.readers.formats.objects import Entry
from tercet.data.readers.lines import read_lines, read_pieces
from tercet.data.readers.sources import READABLE, UnknownLayoutError, container_of, plain_name, shown
from tercet.errors import InputError
from tercet.text.tokenizer import composed

Row = tuple[int, list[str]]  # Its line number, and its cells.
FindHeader = Callable[[list[list[str]]], int | None]
LeaveOut = Callable[[str, int], None]

HEADER_SAMPLE = 2000

_SUFFIXES = {".csv": "cells", ".tsv": "cells", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
_TOTAL = re.compile(r"[\d\W]*((grand |sub)?totals?|sum|average|avg|mean|count|합 ?계|총 ?계|소 ?계|총합|평균)[\d\W]*")
_RULE = re.compile(r"\t?([: ]*-{3,}[: ]*(\t|$)){2,}")  # Markdown's, below the header.
_SURROGATE = re.compile("[\ud800-\udfff]")


def named_format(path: Path) -> str:
    """What its suffix says: cells, json or nothing."""
    return _SUFFIXES.get(plain_name(path).suffix.lower(), "")


def _format_of(path: Path, encoding: str | None) -> str:
    """One of cells, json, parquet, xlsx, tmx, wmt, sgml, html, xml and text. Content comes before the suffix."""
    if (container := container_of(path)) in ("parquet", "xlsx"):
        return container
    if container in ("zip", "tar"):
        raise InputError(f"{shown(path)} is an archive inside a folder or an archive. Name it by its own path.")
    if container:
        raise UnknownLayoutError(f"{shown(path)} is {container}, which Tercet does not read. {READABLE}")
    head = "".join(piece[:10_000] for piece in islice(read_pieces(path, encoding), 100)).lstrip()
    looks_json = re.match(r'(\[\s*)?\{\s*"[^"\n]*"\s*:', head) and "\t" not in head.partition("\n")[0]
    return markup.markup_of(head) or named_format(path) or ("json" if looks_json else "text")


class TextFile:
    """Lines, which each task cuts up in its own way."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.origin = shown(path)
        self.form = _format_of(path, encoding)
        self.lines = partial(markup.sgml_segments if self.form == "sgml" else read_lines, path, encoding)

    def head(self, n_lines: int = HEADER_SAMPLE) -> list[str]:
        return list(islice(filter(str.strip, self.lines()), n_lines))


class Sheet(NamedTuple):
    """Rows of cells in which no header has been sought yet."""

    origin: str
    read: Callable[[], Iterable[Row]]
    delimiter: str = ""


class Grid:
    """Rows of cells, perhaps below a header, which may stand below a title."""

    def __init__(self, sheet: Sheet, n_sampled: int | None, find_header: FindHeader, leave_out: LeaveOut) -> None:
        self.origin, self._read, self.delimiter = sheet
        self._leave_out = leave_out
        rows = list(islice(self._read(), n_sampled))
        header = find_header([cells for _, cells in rows[:HEADER_SAMPLE]])
        self.headed = header is not None
        self._start = 0 if header is None else header + 1
        self._whole = n_sampled is None or len(rows) < n_sampled
        titles = [] if header is None else rows[header][1]
        self._header_line = "\t".join(titles).casefold()
        self.sample = list(self._data(rows))
        titles = titles or [""] * max(multimode(len(cells) for _, cells in self.sample), default=0)
        if len(self.sample) > 1 and all(len(cells) == len(titles) + 1 and cells[-1] for _, cells in self.sample):
            titles = ["", *titles]  # R leaves the column of the rows' names out of the header.
        self.names: list[str] = []
        for number, title in enumerate(titles, start=1):
            taken = folded(title) in map(folded, ["", *self.names])
            self.names.append(f"column {number}" if taken else title.strip())

    def cells(self, name: str) -> list[str]:
        at = self.names.index(name)
        return [cells[at] if at < len(cells) else "" for _, cells in self.sample]

    def pick(self, names: Sequence[str], optional: Collection[str], lists: Collection[str]) -> Iterator[Record]:
        places = list(map(self.names.index, names))
        width = len(self.names)
        for number, cells in self.sample if self._whole else self._data(self._read()):
            if len(cells) != width and (len(cells) <= max(places) or "".join(cells[width:]).strip()):
                raise UnknownLayoutError(
                    f"{self.origin}, line {number:,}, has {len(cells)} cells where other rows have {width}. "
                    "Look for a missing separator, or for one inside a sentence."
                )
            yield tuple([cells[place] for place in places])

    def _data(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Without the header, its repeats in files that were joined, and any totals at the end."""
        n_headers = 0
        totals: list[Row] = []
        for row in islice(rows, self._start, None):
            line = "\t".join(row[1]).casefold()
            if self.headed and (line == self._header_line or _RULE.fullmatch(line)):
                n_headers += 1
            elif _TOTAL.fullmatch(line) and any(NUMBER.fullmatch(cell.strip(" $%")) for cell in row[1]):
                totals.append(row)
            else:
                yield from totals
                yield row
                totals.clear()
        self._leave_out("rows above the header", max(0, self._start - 1))
        self._leave_out("repeats of the header", n_headers)
        self._leave_out("rows of totals", len(totals))


class Objects:
    """Records with named fields. A field that only some of them have is a column like any other."""

    delimiter = ""

    def __init__(
        self, origin: str, unit: str, read: Callable[[], Iterable[Entry]], n_sampled: int | None, sparse: bool = False
    ) -> None:
        """`unit` is what the entries' numbers count. If it is `sparse`, a missing value is an empty cell."""
        self.origin, self.unit, self._read, self._n_sampled, self._sparse = origin, unit, read, n_sampled, sparse
        self.sample = list(islice(read(), n_sampled))
        orders = Counter(map(tuple, self.flat))  # The commonest order of fields counts, whichever record is first.
        ranked = sorted(orders, key=lambda order: (-orders[order], order))
        self.names = list(dict.fromkeys(name for order in ranked for name in order))
        self.headed = "column 1" not in self.names

    @cached_property
    def flat(self) -> list[dict[str, Any]]:
        return [self._fields(entry) for entry in self.sample]

    def entries(self) -> Iterable[Entry]:
        return self._read() if len(self.sample) == self._n_sampled else self.sample

    def place(self, number: int) -> str:
        return f"{self.origin}, {self.unit} {number:,},"

    def cells(self, name: str) -> list[str]:
        return ["" if fields.get(name) is None else _spelt(fields[name]) for fields in self.flat]

    def pick(self, names: Sequence[str], optional: Collection[str], lists: Collection[str]) -> Iterator[Record]:
        """The named cells of every row. Those of `optional` may be missing, and those of `lists` a list, as JSON."""

        def cell(number: int, name: str, value: Any) -> str:
            if value is None and (self._sparse or name in optional):
                return ""
            wanted = isinstance(value, str | int | float) or (isinstance(value, list) and name in lists)
            if not wanted or _SURROGATE.search(text := _spelt(value)):
                raise UnknownLayoutError(
                    f'{self.place(number)} has no text under "{name}". Put one text there, or remove the entry.'
                )
            return composed(text)

        for entry in self.entries():
            fields = self._fields(entry)
            yield tuple([cell(entry[0], name, fields.get(name)) for name in names])

    def nested(self) -> list[str]:
        """The fields that hold lists of records."""
        return [name for name in self.names if any(objects.is_list_of(fields.get(name), dict) for fields in self.flat)]

    def unnested(self, name: str) -> "Objects":
        """A record for each object in a field's lists, which also has the fields around it."""

        def read() -> Iterator[Entry]:
            for entry in self.entries():
                outer = dict(self._fields(entry))
                for inner in outer.pop(name, None) or ():
                    fields = self._fields((entry[0], inner))
                    yield entry[0], fields | {key: value for key, value in outer.items() if key not in fields}

        return Objects(self.origin, self.unit, read, self._n_sampled, self._sparse)

    def _fields(self, entry: Entry) -> dict[str, Any]:
        number, value = entry
        if not isinstance(value, dict):
            raise UnknownLayoutError(f'{self.place(number)} is not a JSON object or dict, such as {{"text": "…"}}.')
        return flatten(value) if dict in map(type, value.values()) else value


Table = Grid | Objects
"""Its `names` are all different. A column without one is called by its number, as in "column 2"."""
Source = TextFile | Sheet | Table


def listed_objects(origin: str, unit: str, values: Iterable[Any]) -> Objects:
    return Objects(origin, unit, partial(iter, list(enumerate(values, start=1))), None)


def _spelt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list) else str(value)
