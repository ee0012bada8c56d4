"""The labelled examples of all splits together: which are kept, and under which label."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tercet.data.doubt import doubt, setting
from tercet.data.labels import as_labels, as_score, label_key
from tercet.data.layouts import Record
from tercet.data.readers.columns import Columns, Reading
from tercet.data.readers.formats.arrow import NO_CLASS
from tercet.errors import InputError

UNSUPERVISED = {"unsup", "unlabeled", "unlabelled"}

_PLACEHOLDERS = {"", "-1", "?", "-", "none", "null", "nan", "n/a", "unknown", "hidden", *UNSUPERVISED}

Splits = dict[str, list[list[Record]]]
"""The records of each path of each split."""


class Labelled(NamedTuple):
    splits: Splits
    unlabelled: list[Record]
    """The inputs of a test split that has no labels, and so is not among `splits`."""
    columns: Columns | None


def settle_labels(splits: Splits, origins: Mapping[str, str], reading: Reading) -> Labelled:
    found = {split: {record[0] for part in parts for record in part} for split, parts in splits.items()}
    taught = set(map(label_key, found.get("train", ())))
    unlabelled = []
    if len(hidden := found.get("test", set())) == 1 and label_key(min(hidden)) in _PLACEHOLDERS - (taught - {""}):
        unlabelled = [record[1:] for part in splits["test"] for record in part]  # Each gets its prediction, in line.
        del found["test"]
    cells = set().union(*found.values())
    columns = _with_numbers(found.get("train", cells), reading)
    names = dict(zip(columns.numbers if columns else (), reading.config.label_names or (), strict=False))
    renamed = {cell: _relabelled(cell, names, reading.config.keep_labels) for cell in cells}
    if "entailment" in cells:
        renamed[NO_CLASS] = None  # SNLI's and MultiNLI's mark where annotators did not agree.
    if "train" in found:
        _require_found(reading.config.keep_labels or (), [cell for cell in renamed.values() if cell])
    kept = {split: _kept(splits[split], renamed, origins[split], replace(reading, split=split)) for split in found}
    return Labelled(kept, unlabelled, columns)


def _with_numbers(cells: Collection[str], reading: Reading) -> Columns | None:
    """The names go to the numbers in rising order if there are as many, and otherwise count from 0."""
    names, columns = reading.config.label_names, reading.columns
    if not names or (columns and len(columns.numbers) == len(names)):
        return columns
    found = {label_key(label) for cell in cells for label in as_labels(cell)}
    counted = list(map(str, range(len(names))))
    if all(as_score(label) is not None for label in found) and len(found) == len(names):
        counted = sorted(found, key=lambda label: as_score(label) or 0)
    elif odd := found - set(counted):
        raise InputError(
            f"data.label_names has {len(names)} names, for the labels 0 to {len(names) - 1}, but the data has the "
            f"label {min(odd)[:40]!r}. Give one name for each number."
        )
    return replace(columns or Columns((), {}, headed=False), numbers=tuple(counted))


def _relabelled(cell: str, names: Mapping[str, str], keep: Sequence[str] | None) -> str | None:
    """None if its example is left out. A label that is kept may be given by its number or by its name."""
    wanted = set(map(label_key, keep or ()))
    if not keep and label_key(cell) in UNSUPERVISED:
        return None
    if not cell or not (names or keep):
        return cell
    labels = [cell] if label_key(cell) in wanted else as_labels(cell)
    named = {label_key(label): names.get(label_key(label), label) for label in labels}
    kept = [name for key, name in named.items() if not keep or wanted & {key, label_key(name)}]
    if labels and not kept:
        return None
    return kept[0] if len(kept) == 1 and not cell.startswith("[") else json.dumps(kept, ensure_ascii=False)


def _require_found(keep: Sequence[str], cells: Collection[str]) -> None:
    found = {label_key(label) for cell in cells for label in (cell, *as_labels(cell))}
    if missing := [label for label in keep if label_key(label) not in found and as_score(label) is None]:
        raise InputError(f"data.keep_labels has {missing[0]!r}, and no example has that label. Mend or remove it.")


def _kept(
    parts: list[list[Record]], renamed: Mapping[str, str | None], origin: str, reading: Reading
) -> list[list[Record]]:
    may_be_empty = any(len(as_labels(cell)) > 1 for cell in renamed)  # With several labels, it may have none.
    reason = "examples with a label outside data.keep_labels" if reading.config.keep_labels else "unlabelled examples"
    counts = Counter[str]()
    kept: list[list[Record]] = []
    for part in parts:
        kept.append([])
        for number, (cell, *texts) in enumerate(part, start=1):
            if not any(texts):
                counts["examples with an empty text"] += 1
            elif (label := renamed[cell]) is None or (not label and reading.config.keep_labels and not may_be_empty):
                counts[reason] += 1
            elif label or may_be_empty:
                kept[-1].append((label, *texts))
            else:
                raise _no_label(origin, number, part, sorted(filter(None, renamed.values())))
    for what, count in counts.items():
        reading.leave_out(origin, what, count)
    return kept


def _no_label(origin: str, number: int, records: list[Record], labels: list[str]) -> InputError:
    fault = f"{origin} has no label for example {number:,}, {records[number - 1][1][:40]!r}. Label it, or remove it."
    if not 0 < len(labels) <= 100:
        return InputError(fault)
    return doubt(fault, records[number - 1 :], {setting("data.keep_labels", labels): "leave out those without a label"})
