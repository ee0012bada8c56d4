"""Labelled texts: a table, or lines that begin with their label."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tercet.config.schema import DataConfig
from tercet.config.validation import flatten
from tercet.data.lines import read_lines
from tercet.data.records import Record
from tercet.data.tables import is_json, is_table, notice_once, read_cells, read_columns, read_objects
from tercet.errors import InputError

_LABEL_NAME = re.compile(r"(gold_)?labels?|category|class|intent|sentiment|target|topic|레이블|라벨|분류|범주|감정")
_TEXT_NAME = re.compile(
    r"text|sentence|review|document|content|utterance|image|file(_?name)?|path|문장|텍스트|리뷰|내용"
)
_PAIR_NAMES = [("sentence1", "sentence2"), ("premise", "hypothesis"), ("text_a", "text_b"), ("question1", "question2")]
_SEEN_ROWS, _MOST_TITLE_ROWS = 2000, 4


def read_labelled(path: Path, config: DataConfig) -> Iterator[Record]:
    for number, row in enumerate(_table_rows(path, config) if is_table(path) else _line_rows(path, config), start=1):
        if not (record := tuple(cell.strip() for cell in row))[0]:
            raise InputError(f"{path} has no label for example {number:,}, {record[1][:40]!r}. Label it, or remove it.")
        yield record


def _line_rows(path: Path, config: DataConfig) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path, config.encoding), start=1):
        if len(parts := line.split("\t", 1) if "\t" in line.strip() else line.split(maxsplit=1)) == 2:
            yield parts[0].strip().removeprefix("__label__"), parts[1]
        elif line.strip():
            raise InputError(
                f"{path}, line {number:,}, is not a label, a space and a text. "
                "Write it so, or name a table .csv, .tsv or .jsonl."
            )


def _table_rows(path: Path, config: DataConfig) -> Iterator[Record]:
    names, rows = _look(path, config)
    if not rows:
        return iter(())
    by_number = [str(number) for number in range(1, len(rows[0]) + 1)]
    columns = _choose(dict(zip(names or by_number, zip(*rows, strict=True), strict=True)), config, by_number)
    return read_columns(path, columns, config.encoding)


def _look(path: Path, config: DataConfig) -> tuple[list[str], list[list[str]]]:
    """The columns' names, if they have any, and the first rows."""
    if is_json(path):
        objects = [
            flatten(one)
            for _, one in islice(read_objects(path, config.encoding)[0], _SEEN_ROWS)
            if isinstance(one, dict)
        ]
        keys = [key for key, value in objects[0].items() if not isinstance(value, list)] if objects else ["1", "2"]
        return [key.casefold() for key in keys], [[str(one.get(key)) for key in keys] for one in objects or [{}]]
    found = [cells for _, cells in islice(read_cells(path, 2, config.encoding), _SEEN_ROWS)]
    width = Counter(map(len, found)).most_common(1)[0][0] if found else 0
    rows = [cells[:width] for cells in found if len(cells) >= width]
    asked = {
        column.strip().casefold() for column in (config.source, config.target) if column and not column.isdecimal()
    }
    for index, cells in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        names = [cell.strip().casefold() for cell in cells]
        if asked & set(names) or _is_header(names, rows[index + 1 :], first=index == 0):
            if not any(map(_LABEL_NAME.fullmatch, names)) and not asked:
                notice_once(f"The first row of {path} is taken for a header: {', '.join(cells)}.")
            return [name or str(number) for number, name in enumerate(names, start=1)], rows[index + 1 :]
    return [], rows


def _is_header(names: list[str], below: list[list[str]], first: bool) -> bool:
    """Its cells are usual names, or it stands above few and much repeated labels without being one of them."""
    columns = [Counter(cell.strip().casefold() for cell in column) for column in zip(*below, strict=True)]
    strangers = [(name, column) for name, column in zip(names, columns, strict=False) if name not in column]
    usual = any(_LABEL_NAME.fullmatch(name) or _TEXT_NAME.fullmatch(name) for name, _ in strangers)
    apart = any(min(column.values()) >= 5 and not name.isdecimal() for name, column in strangers)
    return usual or (first and apart and all(len(name.split()) <= 2 for name in names))


def _choose(columns: dict[str, tuple[str, ...]], config: DataConfig, numbers: list[str]) -> list[str | None]:
    """The label, the text and any second text. Without names, labels are the least varied, and texts the longest."""
    label, text, second = config.target, config.source, config.pair
    if text is None and second is None:
        text, second = next((pair for pair in _PAIR_NAMES if set(pair) <= set(columns)), (None, None))

    def free() -> list[str]:
        taken = {one.strip().casefold() for one in (label, text, second) if one}
        return [name for name, number in zip(columns, numbers, strict=False) if not {name, number} & taken]

    def named(pattern: re.Pattern[str]) -> str | None:
        return next((name for name in free() if pattern.fullmatch(name.rpartition(".")[2])), None)

    label = label or named(_LABEL_NAME)
    text = text or named(_TEXT_NAME) or max(free(), key=lambda name: len("".join(columns[name])), default=None)
    varied = [name for name in free() if len(set(columns[name])) > 1] or free()
    label = label or min(varied, key=lambda name: len(set(columns[name])), default=None)
    return [label, text, second] if second else [label, text]
