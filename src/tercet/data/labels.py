"""What the cells of a column of labels stand for: one class, several classes, or a score."""

import ast
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Literal

from tercet.errors import InputError

Problem = Literal["single_label", "multi_label", "regression"]

_SEPARATOR = re.compile("[,;|]")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def label_key(label: str) -> str:
    """The same for 1 and 1.0, as which a table's program may write one label."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label)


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
    keys = [label_key(item) for item in items if item]
    if len(keys) > 2 and set(keys) <= {"0", "1"}:
        return [str(place) for place, key in enumerate(keys) if key == "1"]
    return keys


def as_score(cell: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(score := float(cell.replace(",", "."))):
            return score
    return None


def problem_of(labels: Collection[str]) -> Problem:
    """From the different labels of the training split."""
    words = [label for label in labels if as_score(label) is None]
    fractions, commas = [one for one in labels if (as_score(one) or 0) % 1], [one for one in labels if "," in one]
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
    return "multi_label" if all(as_list(one) is not None for one in labels) or _are_combined(labels) else "single_label"


def require_classes(cells: Collection[str]) -> None:
    """Refuse the lists that `as_labels` would take for classes, though they hold a value for each class."""
    lists = [list(map(label_key, as_list(cell) or ())) for cell in cells]
    marks = all(len(own) == 2 and set(own) <= {"0", "1"} for own in lists)
    if marks or any(re.fullmatch(r"0\.\d+", item) for own in lists for item in own):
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


def lookalikes(labels: Iterable[str]) -> list[list[str]]:
    """The groups of labels that differ only in case or spaces."""
    groups: dict[str, list[str]] = {}
    for label in sorted(labels):
        groups.setdefault("".join(label.casefold().split()), []).append(label)
    return [group for group in groups.values() if len(group) > 1]


def _rises(label: str) -> bool:
    first, second = (as_score(part) or 0 for part in label.split(","))
    return first < second
