"""How runs with `data.split_rule=position` cut, held out and hashed their data."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

Record = tuple[str, ...]

_PASSAGE_LINES = 20
_PASSAGE = re.compile(r".{1,4000}(?=\s|\Z)|.{1,4000}", re.DOTALL)
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 2000
_GROUP_FIELDS = {"questions": -1, "captions": 0}  # Records that were equal in this field stayed together.
_TABLE_NAME = re.compile(r"\.(csv|tsv|json|jsonl|ndjson)(\.(gz|bz2|xz|zstd?))?$", re.IGNORECASE)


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


def data_digest(contents: list[str], data: Mapping[str, Any], layout: str) -> str:
    """The run's fingerprint "data", unless a reader marked it, as for an unusual header. Marks cannot be made again."""
    choices = [data["name"], layout, data["source"], data["target"], data["split_seed"], data["encoding"]]
    if data["pair"]:
        choices.append(data["pair"])
    return _digest([contents, choices])


def file_content(split: str, name: str, file_digest: str) -> str:
    return f"{split}/{bool(_TABLE_NAME.search(name))}/{file_digest}"


def media_content(split: str, records: Sequence[Record], field: int, file_digest: Callable[[str], str]) -> str:
    """Of records that name a file in this `field`."""
    numbers = {path: number for number, path in enumerate(dict.fromkeys(record[field] for record in records))}
    numbered = [[*record[:field], numbers[record[field]], *record[field + 1 :]] for record in records]
    return f"{split}/{_digest([numbered, _digest(list(map(file_digest, numbers)))])}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
