"""How runs with `data.split_rule=position` cut and held out their data, which they must go on doing."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

Record = tuple[str, ...]

_PASSAGE_LINES = 20
_PASSAGE = re.compile(r".{1,4000}(?=\s|\Z)|.{1,4000}", re.DOTALL)
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 2000
_GROUP_FIELDS = {"questions": -1, "captions": 0}  # Records that were equal in this field stayed together.


def passages_by_position(lines: Iterable[str]) -> Iterator[Record]:
    remaining = iter(lines)
    while block := list(islice(remaining, _PASSAGE_LINES)):
        yield from ((passage,) for passage in _PASSAGE.findall("\n".join(block) + "\n"))


def held_out_by_position(
    read: Callable[[], Iterable[Record]], layout: str, names: list[str], seed: int
) -> dict[int, str]:
    """The split of each held-out record, by its number. Empty if there are too few records to hold any out."""
    fewest = 2 if layout == "documents" else 1  # Both of sentences in a document, and of documents in a split.
    leads = (leader == number and len(record) >= fewest for number, leader, record in _with_leaders(read(), layout))
    eligible = np.flatnonzero(np.fromiter(leads, bool))
    if len(eligible) < fewest * (len(names) + 1):
        return {}
    size = max(fewest, min(round(len(eligible) * _HELD_OUT_SHARE), _MOST_HELD_OUT))
    chosen = np.random.default_rng(seed).choice(eligible, size * len(names), replace=False)
    sides = {int(leader): names[rank // size] for rank, leader in enumerate(chosen)}
    return {number: sides[leader] for number, leader, _ in _with_leaders(read(), layout) if leader in sides}


def _with_leaders(records: Iterable[Record], layout: str) -> Iterator[tuple[int, int, Record]]:
    """Each record, after its own number and that of the first record of its group."""
    field = _GROUP_FIELDS.get(layout)
    leaders: dict[str, int] = {}
    for number, record in enumerate(records):
        yield number, number if field is None else leaders.setdefault(record[field], number), record
