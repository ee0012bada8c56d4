"""The rows of a CSV or TSV file, whatever separates and quotes its cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from tercet.data.readers.lines import MAX_LINE_CHARACTERS
from tercet.data.readers.sources import UnknownLayoutError, plain_name
from tercet.data.readers.tables import Row, Sheet, TextFile
from tercet.files import cached_value, stamp

HEAD_ROWS = 50

_REGULAR = 0.9
_LARGE_BYTES = 2**26
_QUOTED = r'"(?:[^"]|"")*"'
_QUOTED_TSV_ROW = re.compile(rf'(?:{_QUOTED}|[^"\t\n]*)(?:\t(?:{_QUOTED}|[^"\t\n]*))*')
_MOST_LINES_IN_A_CELL = 1000
_HIDDEN_RETURN = "\ud800"  # Stands in for a stray CR, at which `csv` would end the row. No decoded line holds it.

csv.field_size_limit(MAX_LINE_CHARACTERS)


def sheet_of(file: TextFile, n_columns: int, trained: str) -> Sheet:
    """Its rows that hold any text. `trained` is the delimiter of the training data."""
    delimiter = _delimiter_of(file, n_columns, trained)
    # Programs write text between tabs or bars with bare quote marks, and spreadsheets quote it as they do CSV.
    bare = delimiter in "\t|" and not _quotes_cells(file, delimiter)

    def read() -> Iterator[Row]:
        rows = enumerate((line.split(delimiter) for line in file.lines()), 1) if bare else _csv_rows(file, delimiter)
        return (row for row in rows if "".join(row[1]).strip())

    return Sheet(file.origin, read, delimiter)


def regularity(lines: list[str], delimiter: str) -> float:
    """The share of the rows that have the commonest number of cells, if that is more than one."""
    quotes = ['"', None] if delimiter in "\t|" else ['"']  # Between these, a quote mark may also be text.
    readings = (csv.reader(_for_csv(lines), delimiter=delimiter, quotechar=quote) for quote in quotes)
    counts = (Counter(len(row) for row in rows if row) for rows in readings)
    return max((widths[width] / widths.total() for widths in counts for width in widths if width > 1), default=0)


def _delimiter_of(file: TextFile, n_columns: int, trained: str) -> str:
    """The one that cuts the most rows into one same number of cells. Sentences hold commas, but not evenly."""
    head = file.head(HEAD_ROWS)
    usual = "," if plain_name(file.path).suffix.lower() == ".csv" else "\t"
    best = max(["\t", *trained.strip("|"), *(";," if usual == "," else ",;")], key=partial(regularity, head))
    rivals = [best, "|"] if n_columns > 1 or trained == "|" else [best]
    return next((rival for rival in rivals if regularity(head, rival) >= _REGULAR), usual if n_columns == 1 else best)


def _quotes_cells(file: TextFile, delimiter: str) -> bool:
    """It takes a pass over the file, so the answer for a large one is kept."""
    find = partial(_is_quoted, (line.replace(delimiter, "\t") for line in file.lines()))
    key = [str(file.path.absolute()), stamp(file.path), file.head(1), delimiter]
    return bool(find() if file.path.stat().st_size < _LARGE_BYTES else cached_value("quoting", key, find))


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


def _csv_rows(file: TextFile, delimiter: str) -> Iterator[Row]:
    spaced = all(f'{delimiter} "' in line for line in file.head(HEAD_ROWS)[1:])  # As in "a", "b".
    reader = csv.reader(_for_csv(file.lines()), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, [cell.replace(_HIDDEN_RETURN, "\r") for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise UnknownLayoutError(
            f"{file.origin}, line {number:,}, is not valid CSV ({error}). "
            "Put the cell in double quotes, and double the quote marks inside it."
        ) from None


def _for_csv(lines: Iterable[str]) -> Iterator[str]:
    return (line.replace("\r", _HIDDEN_RETURN) + "\n" for line in lines)
