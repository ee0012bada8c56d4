"""The rows of an Excel workbook."""

import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tercet.data.readers.sources import reported
from tercet.data.readers.tables import LeaveOut, Row
from tercet.errors import optional
from tercet.text.tokenizer import composed

_MOST_EMPTY_COLUMNS = 26  # So many keep their place, so that a column's number is the one that Excel shows.


def sheets_of(path: Path, leave_out: LeaveOut) -> dict[str, list[Row]]:
    """Those that are visible and hold anything. A formula gives its value."""
    openpyxl = optional("openpyxl")
    with reported(path, KeyError, ValueError, SyntaxError), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about styles.
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        filled = {sheet.title: dict(_filled(sheet)) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    sheets = {}
    n_stray = 0
    for title, rows in filled.items():
        counts = Counter(column for cells in rows.values() for column in cells)
        if used := {at for at in counts if counts[at] > max(1, len(rows) / 100) or counts[at - 1] or counts[at + 1]}:
            columns = sorted(used.union(range(min(max(used), _MOST_EMPTY_COLUMNS))))
            n_stray += sum(count for at, count in counts.items() if at not in columns)
            sheets[composed(title)] = [
                (number, [cells.get(at, "") for at in columns]) for number, cells in rows.items()
            ]
    leave_out("stray cells beside the table", n_stray)
    return sheets


def _filled(sheet: Any) -> Iterator[tuple[int, dict[int, str]]]:
    sheet.reset_dimensions()  # Programs often state them wrongly.
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        texts = {at: str(value).replace("_x000D_", "") for at, value in enumerate(values) if value is not None}
        if cells := {at: composed(text) for at, text in texts.items() if text.strip()}:
            yield number, cells
