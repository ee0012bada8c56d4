"""Columns of a TSV, CSV or JSONL file."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tercet.config.validation import flatten
from tercet.data.lines import MAX_LINE_CHARACTERS, read_lines
from tercet.errors import InputError

Columns = Sequence[str | None]
"""For each text wanted, its column's name or number from 1, or None for the next column that is free."""

Row = tuple[int, list[str]]  # Its line number, and its cells.

_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_HEAD_ROWS = 50
_HEADER_WORD = re.compile(
    r"([a-z]{2}|eng|kor|deu|fra|english|korean|german|french|source|target|src|tgt|trg|text|sentence|translation|input"
    r"|output|question|answer|q|a|id|label|영어|한국어|원문|번역문?|문장)([-_ ]?\d|[-_]\w+| text| sentence)?"
)


def is_table(path: Path) -> bool:
    return _suffix(path) in {".tsv", ".csv", *_JSON_SUFFIXES}


def read_columns(path: Path, columns: Columns, encoding: str | None = None) -> Iterator[tuple[str, ...]]:
    lines = read_lines(path, encoding)
    if _suffix(path) in _JSON_SUFFIXES:
        return _read_json(lines, columns, path)
    return _pick_cells(_rows(lines, path, len(columns)), columns, path)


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
            places = next(filter(None, (_find(spelling, columns) for spelling in spellings)), None)
            if places is None:
                raise _no_such_columns(f"{place} {number:,},", names, columns)
            keys = [names[index] for index in places]
        for key in keys:
            if not isinstance(fields.get(key), str | int | float) or re.search("[\ud800-\udfff]", str(fields[key])):
                raise InputError(f'{place} {number:,}, has no text under "{key}". Fill it in, or remove the entry.')
        yield tuple(str(fields[key]) for key in keys)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_json(lines: Iterator[str], columns: Columns, path: Path) -> Iterator[tuple[str, ...]]:
    """One object on each line or, read whole, one array of objects."""
    filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    head = list(islice(filled, 1))
    if head and head[0][1].lstrip().startswith("["):
        place = f"{path}, entry"
        values: Iterable[tuple[int, Any]] = enumerate(_parse_json("\n".join([head[0][1], *lines]), path, head[0][0]), 1)
    else:
        place = f"{path}, line"
        values = ((number, _parse_json(line, path, number)) for number, line in chain(head, filled))
    return pick_fields(values, columns, place)


def _parse_json(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{path}, line {first_line:,}, is nested hundreds of levels deep. Flatten it.") from None
    except ValueError as error:
        raise InputError(
            f"{path}, line {first_line + getattr(error, 'lineno', 1) - 1:,}, is not valid JSON. "
            "Put one whole object on each line, or all of them in one array."
        ) from None


def _rows(lines: Iterator[str], path: Path, n_columns: int) -> Iterator[Row]:
    head = list(islice(lines, _HEAD_ROWS))
    delimiter = _choose_delimiter(head, "\t,;" if _suffix(path) != ".csv" else "\t;,", n_columns, path)
    lines = chain(head, lines)
    # Programs write tab-separated text with bare quote marks, and spreadsheets quote it as they do CSV.
    if delimiter == "\t" and not _is_quoted(head):
        rows: Iterator[Row] = ((number, line.split("\t")) for number, line in enumerate(lines, start=1))
    else:
        rows = _csv_rows(lines, delimiter, path)
    return ((number, cells) for number, cells in rows if any(cell.strip() for cell in cells))


def _choose_delimiter(head: list[str], candidates: str, n_columns: int, path: Path) -> str:
    """The one that cuts the most rows into one same number of cells. Sentences hold commas, but not evenly."""

    def regularity(delimiter: str) -> int:
        quote = None if delimiter == "\t" else '"'
        rows = csv.reader((line.replace("\r", " ") for line in head), delimiter=delimiter, quotechar=quote)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    csv.field_size_limit(MAX_LINE_CHARACTERS)
    best = max(candidates, key=regularity)
    if n_columns == 1 and regularity(best) < 0.9 * sum(map(bool, head)):
        return "," if _suffix(path) == ".csv" else "\t"
    return best


def _is_quoted(head: list[str]) -> bool:
    """Whether tab-separated lines quote as CSV does: every cell, or else those with quote marks, which are doubled."""
    cells = [cell for line in head for cell in line.split("\t") if cell]
    marked = [cell for cell in cells if '"' in cell]
    well_formed = all(re.fullmatch(r'"([^"]|"")*"', cell) for cell in marked)
    return well_formed and (len(marked) == len(cells) or any('""' in cell for cell in marked))


def _csv_rows(lines: Iterator[str], delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number:,}, is not valid CSV ({error}). "
            "Put the cell in double quotes, and double the quote marks inside it."
        ) from None


def _pick_cells(rows: Iterator[Row], columns: Columns, path: Path) -> Iterator[tuple[str, ...]]:
    head = list(islice(rows, _HEAD_ROWS))
    if not head:
        return
    header = _find_header(head, columns)
    body = head if header is None else head[header + 1 :]
    width = Counter(len(cells) for _, cells in head).most_common(1)[0][0] if header is None else len(head[header][1])
    names = head[header or 0][1]
    places = _find([""] * width if header is None else _folded(names), columns)
    if places is None:
        raise _no_such_columns(str(path), names, columns)
    for number, cells in chain(body, rows):
        if len(cells) <= max(places) or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{path}, line {number:,}, has {len(cells)} cells where other rows have {width}. "
                "Look for a missing separator, or for one inside a sentence."
            )
        yield tuple(cells[place] for place in places)


def _find_header(head: list[Row], columns: Columns) -> int | None:
    """The header holds the names asked for, or words that name columns. Only titles may stand above it."""
    wanted = set(_folded([column for column in columns if column and not column.isdecimal()]))
    for index, (_, cells) in enumerate(head[:10]):
        names = [name for name in _folded(cells) if name]
        if wanted and wanted <= set(names):
            return index
        if not wanted and len(names) >= len(columns) and sum(map(_is_column_name, names)) >= min(2, len(names)):
            return index
        if not wanted and len(names) >= len(columns):
            break
    return None


def _is_column_name(name: str) -> bool:
    return _HEADER_WORD.fullmatch(name) is not None


def _folded(names: list[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def _find(names: list[str], columns: Columns) -> list[int] | None:
    known = {str(index + 1): index for index in range(len(names))} | {name: names.index(name) for name in names}
    chosen = [known.get(column.strip().casefold(), -1) if column else None for column in columns]
    free = (index for index in range(len(names)) if index not in chosen)
    places = [next(free, -1) if place is None else place for place in chosen]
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
