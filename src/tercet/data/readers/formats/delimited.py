"""The rows of a CSV or TSV file, whatever separates and quotes its cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from tercet.data.readers.lines import MAX_LINE_CHARACTERS, read_lines
from tercet.data.readers.sources import UnknownLayoutError, plain_name, shown
from tercet.files import cached_value, stamp

Row = tuple[int, list[str]]  # Its line number, and its cells.

HEAD_ROWS = 50

_REGULAR = 0.9
_LARGE_BYTES = 2**26
_QUOTED = r'"(?:[^"]|"")*"'
_QUOTED_TSV_ROW = re.compile(rf'(?:{_QUOTED}|[^"\t\n]*)(?:\t(?:{_QUOTED}|[^"\t\n]*))*')
_MOST_LINES_IN_A_CELL = 1000
_HIDDEN_RETURN = "\ud800"  # Stands in for a stray CR, at which `csv` would end the row. No decoded line holds it.


def delimiter_of(path: Path, encoding: str | None, n_columns: int, trained: str) -> str:
    """The one that cuts the most rows into one same number of cells. Sentences hold commas, but not evenly."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    head = list(islice(filter(str.strip, read_lines(path, encoding)), HEAD_ROWS))
    usual = "," if plain_name(path).suffix.lower() == ".csv" else "\t"
    best = max(["\t", *trained.strip("|"), *(";," if usual == "," else ",;")], key=partial(regularity, head))
    rivals = [best, "|"] if n_columns > 1 or trained == "|" else [best]
    return next((rival for rival in rivals if regularity(head, rival) >= _REGULAR), usual if n_columns == 1 else best)


def regularity(lines: list[str], delimiter: str) -> float:
    """The share of the rows that have the commonest number of cells, if that is more than one."""
    rows = csv.reader(_for_csv(lines), delimiter=delimiter, quotechar=None if delimiter in "\t|" else '"')
    widths = [len(row) for row in rows if row]
    return max(Counter(width for width in widths if width > 1).values(), default=0) / max(1, len(widths))


def row_reader(path: Path, encoding: str | None, delimiter: str) -> Callable[[], Iterator[Row]]:
    """A function that reads the rows that hold any text."""
    # Programs write text between tabs or bars with bare quote marks, and spreadsheets quote it as they do CSV.
    bare = delimiter in "\t|" and not _quotes_cells(path, encoding, delimiter)

    def read() -> Iterator[Row]:
        lines = read_lines(path, encoding)
        rows = enumerate((line.split(delimiter) for line in lines), 1) if bare else _csv_rows(lines, delimiter, path)
        return (row for row in rows if "".join(row[1]).strip())

    return read


def _quotes_cells(path: Path, encoding: str | None, delimiter: str) -> bool:
    """It takes a pass over the file, so the answer for a large one is kept."""
    find = partial(_is_quoted, (line.replace(delimiter, "\t") for line in read_lines(path, encoding)))
    key = [str(path.absolute()), stamp(path), encoding, delimiter]
    return bool(find() if path.stat().st_size < _LARGE_BYTES else cached_value("quoting", key, find))


def _is_quoted(lines: Iterator[str]) -> bool:
    """Whether all of the tab-separated lines quote as CSV does, and for a reason that a program would have."""
    needed = False
    always = for_commas = True
    for line in lines:
        row = line
        if '"' not in row and not (always or for_commas):
            continue
        if row.count('"') % 2:
            for following in islice(lines, _MOST_LINES_IN_A_CELL):
                row += "\n" + following
                if following.count('"') % 2:
                    break
        if '"' in row and not _QUOTED_TSV_ROW.fullmatch(row):
            return False
        quoted = [cell[1:-1] for cell in re.findall(_QUOTED, row)]
        bare = re.sub(_QUOTED, "", row)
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
            hidden = _HIDDEN_RETURN in "".join(cells)
            yield number, [cell.replace(_HIDDEN_RETURN, "\r") for cell in cells] if hidden else cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UnknownLayoutError(
            f"{shown(path)}, line {number:,}, is not valid CSV ({error}). "
            "Put the cell in double quotes, and double the quote marks inside it."
        ) from None


def _for_csv(lines: Iterable[str]) -> Iterator[str]:
    return (line.replace("\r", _HIDDEN_RETURN) + "\n" for line in lines)
