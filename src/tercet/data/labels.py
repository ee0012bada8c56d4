"""What the cells of a column of labels stand for: one class, several classes, or a score."""

import ast
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Literal

from tercet.errors import InputError

Problem = Literal["single_label", "multi_label", "regression"]

_SEPARATOR = re.compile("[,;|]")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def label_key(label: str) -> str:
    """The same for the ways to spell one label: 1 and 1.0, Positive and positive. A and a may be two classes."""
    key = re.sub(r"^(-?\d+)\.0+$", r"\1", "".join(unicodedata.normalize("NFKC", label).split()).removesuffix("."))
    return key.casefold() if len(key) > 1 else key


def spellings(counts: Iterable[Counter[str]]) -> dict[str, str]:
    """For each label's key, its commonest spelling in the first of the splits that has it."""
    ranked = (
        label for split in counts for label in sorted(split, key=lambda label: (-split[label], len(label), label))
    )
    return {label_key(label): label for label in reversed(list(ranked))}


def as_list(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy writes it, or None if the cell is no list."""
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            items = map(ast.literal_eval, _QUOTED.findall(cell))  # NumPy puts no commas between them.
            numbers = re.findall(r"[^\s,]+", _QUOTED.sub("", cell[1:-1]))
            if all(as_score(number) is not None for number in numbers):
                return [*items, *numbers]
    return None


def as_labels(cell: str) -> list[str]:
    """The classes that a cell of several labels names. A list of only 0 and 1, with repeats, marks them by place."""
    items = [item.strip() for item in _SEPARATOR.split(cell)] if (listed := as_list(cell)) is None else listed
    labels = [item if as_score(item) is None else label_key(item) for item in items if item]
    if len(labels) > 2 and set(labels) <= {"0", "1"}:
        return [str(place) for place, mark in enumerate(labels) if mark == "1"]
    return labels


def as_score(cell: str, decimal_comma: bool = True) -> float | None:
    """It may have a sign of currency or per cent. Commas before a point, or several, part its thousands."""
    number = cell.strip(" $€£¥₩%")
    grouped = _GROUPED.fullmatch(number) and not (decimal_comma and _EITHER.fullmatch(number))
    with suppress(ValueError):
        if math.isfinite(score := float(number.replace(",", "" if grouped else "."))):
            return score
    return None


def has_decimal_comma(cells: Collection[str]) -> bool | None:
    """What the other scores show of one such as 1,250. None if there is no such score."""
    numbers = {cell.strip(" $€£¥₩%") for cell in cells}
    if not (unclear := set(filter(_EITHER.fullmatch, numbers))):
        return None
    if others := [number for number in numbers - unclear if re.search("[,.]", number)]:
        return any("," in number and not _GROUPED.fullmatch(number) for number in others)
    raise InputError(
        f"The score {min(unclear)} could be {as_score(min(unclear)):g} or {min(unclear).replace(',', '')}. "
        "Pass task.decimal_comma=true for the first, or task.decimal_comma=false for the second."
    )


def problem_of(labels: Collection[str]) -> Problem:
    """From the different labels of the training split."""
    words = [label for label in labels if as_score(label) is None]
    fractions = [label for label in labels if (as_score(label) or 0) % 1]
    commas = [label for label in labels if re.fullmatch(r"[-+\d ]*,[-\d, ]*", label)]
    if not words and commas:
        # Lists of classes are written in rising order and without leading zeros, and do not all end in 5.
        odd = [label for label in commas if re.search(r",0|-", label) or not _rises(label)]
        if odd or all(label.endswith(",5") for label in commas) or not _are_combined(labels):
            raise InputError(
                f"A label such as {min(odd or commas)!r} could be a score or a list of classes. "
                "Pass task.problem=regression or task.problem=multi_label."
            )
    elif not words:
        return "regression" if fractions else "single_label"
    elif fractions and not commas and 2 * len(words) < len(labels):
        raise InputError(
            f"Most labels are scores, such as {min(fractions)}, but {min(words)[:40]!r} is not. Mend or remove its "
            "examples or, if each label is one class, pass task.problem=single_label."
        )
    return "multi_label" if all(map(_is_list, labels)) or _are_combined(labels) else "single_label"


def require_classes(cells: Collection[str]) -> None:
    """Refuse the lists that `as_labels` would take for classes, though they hold a value for each class."""
    lists = [list(map(label_key, as_list(cell) or ())) for cell in cells]
    marks = all(len(items) == 2 and set(items) <= {"0", "1"} for items in lists)
    if marks or any(re.fullmatch(r"0\.\d+", item) for items in lists for item in items):
        raise InputError(
            f"Labels such as {max(cells)[:40]} seem to hold a value for each class. "
            'List the classes that apply instead, as in ["joy", "fear"].'
        )


def _are_combined(labels: Collection[str]) -> bool:
    several = [parts for label in labels if len(parts := as_labels(label)) > 1]
    # "Arts, Crafts" is one class, unless its parts also stand alone or are combined otherwise.
    uses = Counter(part for label in labels for part in set(as_labels(label)))
    combined = sum(all(uses[part] > 1 for part in parts) for parts in several)
    return 2 * combined >= len(several) > 0


def _is_list(cell: str) -> bool:
    return as_list(cell) is not None


def _rises(label: str) -> bool:
    return all(first < second for first, second in pairwise(as_score(part) or 0 for part in label.split(",")))
