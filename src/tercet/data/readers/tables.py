"""The rows of a CSV or TSV file, whatever separates and quotes its cells, and the objects of a JSON file."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tercet.console import notice_once
from tercet.data.readers.lines import MAX_LINE_CHARACTERS, read_lines
from tercet.errors import InputError

_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
MOST_TITLE_ROWS = 4
Row = tuple[int, list[str]]  # Its line number, and its cells.

HEAD_ROWS = 50

_QUOTED = r'"(?:[^"]|"")*"'
_QUOTED_TSV_ROW = re.compile(rf'(?:{_QUOTED}|[^"\t\n]*)(?:\t(?:{_QUOTED}|[^"\t\n]*))*')
_MOST_LINES_IN_A_CELL = 1000
_HIDDEN_RETURN = "\ud800"  # Stands in for a stray CR, at which `csv` would end the row. No decoded line holds it.


def is_table(path: Path) -> bool:
    return _suffix(path) in {".tsv", ".csv", *_JSON_SUFFIXES}


def is_json(path: Path) -> bool:
    return _suffix(path) in _JSON_SUFFIXES


def read_cells(path: Path, n_columns: int, encoding: str | None) -> Iterator[Row]:
    return read_rows(partial(read_lines, path, encoding), path, "," if _suffix(path) == ".csv" else "\t", n_columns)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_objects(path: Path, encoding: str | None) -> tuple[Iterable[tuple[int, Any]], str]:
    """One object on each line or, read whole, one array of objects. They are numbered as the second value says."""
    lines = read_lines(path, encoding)
    filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    head = list(islice(filled, 1))
    if head and head[0][1].lstrip().startswith("["):
        return enumerate(parse_json("\n".join([head[0][1], *lines]), path, head[0][0]), 1), f"{path}, entry"
    return ((number, parse_json(line, path, number)) for number, line in chain(head, filled)), f"{path}, line"


def parse_json(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{path}, line {first_line:,}, is nested hundreds of levels deep. Flatten it.") from None
    except ValueError as error:
        raise InputError(
            f"{path}, line {first_line + getattr(error, 'lineno', 1) - 1:,}, is not valid JSON. "
            "Put one whole object on each line, or all of them in one array."
        ) from None


def cells_at(rows: Iterable[Row], places: Sequence[int], width: int, path: Path) -> Iterator[tuple[str, ...]]:
    for number, cells in rows:
        if len(cells) <= max(places) or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{path}, line {number:,}, has {len(cells)} cells where other rows have {width}. "
                "Look for a missing separator, or for one inside a sentence."
            )
        yield tuple(cells[place] for place in places)


def announce_title(path: Path, header: Row) -> None:
    notice_once(f"{path} has its header on line {header[0]}. The text above it is not read as data.")


def folded(name: str) -> str:
    """Names of columns match whatever their case."""
    return name.strip().casefold()


def read_rows(read: Callable[[], Iterator[str]], path: Path, usual: str, n_columns: int) -> Iterator[Row]:
    """The rows that hold any text. `usual` is the separator that the file's name suggests."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    delimiter = _choose_delimiter(list(islice(read(), HEAD_ROWS)), usual, n_columns)
    # Programs write tab-separated text with bare quote marks, and spreadsheets quote it as they do CSV.
    if delimiter == "\t" and not _is_quoted(read()):
        rows: Iterator[Row] = ((number, line.split("\t")) for number, line in enumerate(read(), start=1))
    else:
        rows = _csv_rows(read(), delimiter, path)
    return ((number, cells) for number, cells in rows if any(cell.strip() for cell in cells))


def _choose_delimiter(head: list[str], usual: str, n_columns: int) -> str:
    """The one that cuts the most rows into one same number of cells. Sentences hold commas, but not evenly."""

    def regularity(delimiter: str) -> float:
        rows = csv.reader(_for_csv(head), delimiter=delimiter, quotechar=None if delimiter == "\t" else '"')
        widths = [len(row) for row in rows if row]
        return max(Counter(width for width in widths if width > 1).values(), default=0) / max(1, len(widths))

    best = max("\t;," if usual == "," else "\t,;", key=regularity)
    return usual if n_columns == 1 and regularity(best) < 0.9 else best


def _is_quoted(lines: Iterator[str]) -> bool:
    """Whether all of the tab-separated lines quote as CSV does, and for a reason that a program would have."""
    needed, always, for_commas = False, True, True
    for line in lines:
        row = line
        if row.count('"') % 2:
            for following in islice(lines, _MOST_LINES_IN_A_CELL):
                row += "\n" + following
                if following.count('"') % 2:
                    break
        if '"' in row and not _QUOTED_TSV_ROW.fullmatch(row):
            return False
        quoted, bare = list[str](), row
        if '"' in row:
            quoted, bare = [cell[1:-1] for cell in re.findall(_QUOTED, row)], re.sub(_QUOTED, "", row)
        if any("\t" in cell and "\n" in cell for cell in quoted):  # More likely two rows, each with one bare mark.
            return False
        needed = needed or any(re.search('["\t\n]', cell) for cell in quoted)
        always = always and not bare.strip("\t0123456789")
        for_commas = for_commas and "," not in bare and all("," in cell for cell in quoted)  # As Excel does.
    return needed or always or for_commas


def _csv_rows(lines: Iterator[str], delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(_for_csv(lines), delimiter=delimiter, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, [cell.replace(_HIDDEN_RETURN, "\r") for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number:,}, is not valid CSV ({error}). "
            "Put the cell in double quotes, and double the quote marks inside it."
        ) from None


def _for_csv(lines: Iterable[str]) -> Iterator[str]:
    return (line.replace("\r", _HIDDEN_RETURN) + "\n" for line in lines)
