"""The rows of an Excel workbook."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tercet.console import notice_once
from tercet.data.readers.formats.delimited import Row
from tercet.data.readers.sources import reported, shown
from tercet.errors import optional
from tercet.text.tokenizer import composed


def sheet_rows(path: Path, n_columns: int) -> list[Row]:
    """Of the sheet with the most rows, since others tend to be a cover or notes. A formula gives its value."""
    openpyxl = optional("openpyxl")
    with reported(path, KeyError, ValueError, SyntaxError), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about styles.
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {sheet.title: list(_rows(sheet)) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    filled = {title: rows for title, rows in sheets.items() if rows}
    if not filled:
        return []
    chosen = max(filled, key=lambda title: sum(len(cells) >= n_columns for _, cells in filled[title]))
    if others := [repr(title) for title in filled if title != chosen]:
        notice_once(
            f"Warning: only the sheet {chosen!r} of {shown(path)} is read, and not {', '.join(others)}. "
            "To read another, save it as a file of its own."
        )
    width = max(len(cells) for _, cells in filled[chosen])
    return [(number, cells + [""] * (width - len(cells))) for number, cells in filled[chosen]]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Programs often state them wrongly.
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        cells = ["" if value is None else composed(str(value).replace("_x000D_", "")) for value in values]
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells
