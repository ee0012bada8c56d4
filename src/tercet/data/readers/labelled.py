"""Labelled texts: a table, or lines that begin with their label."""

import math
from collections.abc import Iterator
from pathlib import Path

from tercet.config.schema import DataConfig
from tercet.data.layouts import Record
from tercet.data.readers.columns import SECOND, Cells, Role, read_roles, wordiness
from tercet.data.readers.lines import read_lines
from tercet.data.readers.tables import is_table
from tercet.errors import InputError


def _evenness(cells: Cells) -> float:
    """Labels take few values, but more than one."""
    return -len(set(cells)) if len(set(cells)) > 1 else -math.inf


_TEXT = Role(
    "text",
    "source",
    r"text|sentence|review|document|content|utterance|image|file(_?name)?|path|문장|텍스트|리뷰|내용",
    wordiness,
)
_LABEL = Role(
    "label",
    "target",
    r"(gold_)?labels?|category|class|intent|sentiment|target|topic|레이블|라벨|분류|범주|감정",
    _evenness,
)


def read_labelled(path: Path, config: DataConfig) -> Iterator[Record]:
    tabular = is_table(path) or "\t" in next(filter(None, map(str.strip, read_lines(path, config.encoding))), "")
    rows = read_roles(path, [_TEXT, SECOND, _LABEL], config) if tabular else _label_first(path, config)
    for number, (*texts, label) in enumerate(rows, start=1):
        if not label.strip():
            raise InputError(f"{path} has no label for example {number:,}, {texts[0][:40]!r}. Label it, or remove it.")
        yield label.strip().removeprefix("__label__"), *(text.strip() for text in texts)


def _label_first(path: Path, config: DataConfig) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path, config.encoding), start=1):
        if len(parts := line.split(maxsplit=1)) == 2:
            yield parts[1], parts[0]
        elif parts:
            raise InputError(
                f"{path}, line {number:,}, is not a label, a space and a text. "
                "Write it so, or name a table .csv, .tsv or .jsonl."
            )
