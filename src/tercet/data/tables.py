"""The rows of a TSV or CSV file, and the objects of a JSONL file."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tercet.console import notice_once
from tercet.data.delimited import Row, read_rows
from tercet.data.lines import read_lines
from tercet.errors import InputError

_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
MOST_TITLE_ROWS = 4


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
