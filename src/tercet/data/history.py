"""What a model and its ancestors trained on, as its folder keeps it."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tercet.config.schema import DataConfig
from tercet.data.keys import Keys, units_of
from tercet.data.layouts import Record
from tercet.data.store import mapped
from tercet.errors import InputError

TRAINED_ON = "trained_on"
KEY_TYPE = "<u8"

_INDEX = "index.json"
_BLOCK_KEYS = 2**20


@dataclass(frozen=True)
class History:
    keys: Mapping[str, NDArray[np.uint64]] = field(default_factory=dict)
    """Of each training split, by its digest. They are memory-mapped."""
    untraced: Mapping[str, str] = field(default_factory=dict)
    """The names of files and corpora of which it trained on an unknown part, each with why that is unknown."""

    @classmethod
    def read(cls, model_folder: Path) -> Self | None:
        folder = model_folder / TRAINED_ON
        if not folder.is_dir():
            return None
        try:
            index = json.loads((folder / _INDEX).read_text(encoding="utf-8"))
            sizes = {Path(name).name: size for name, size in index["keys"].items()}  # None may lead out of the folder.
            keys = {name: mapped(folder / f"{name}.bin", KEY_TYPE, size) for name, size in sizes.items()}
            return cls(keys, index["untraced"])
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{folder} is damaged ({error}). Restore it from a copy, or delete it.") from None

    def write(self, model_folder: Path) -> None:
        folder = model_folder / TRAINED_ON
        folder.mkdir()
        for name, keys in self.keys.items():
            keys.tofile(folder / f"{name}.bin")
        index = {"keys": {name: len(keys) for name, keys in self.keys.items()}, "untraced": self.untraced}
        (folder / _INDEX).write_text(json.dumps(index), encoding="utf-8")

    def __or__(self, other: "History") -> "History":
        return History({**self.keys, **other.keys}, {**self.untraced, **other.untraced})

    def apart_from(self, digest: str) -> "History":
        return History({name: keys for name, keys in self.keys.items() if name != digest}, self.untraced)

    def notes(self) -> list[str]:
        if not self.untraced:
            return []
        names = ", ".join(self.untraced)
        return [f"What the model learnt from {names} is not on record. Its scores hold only if this data is other."]

    def require_traced(self, sources: Collection[str], split: str) -> None:
        for name in sorted(self.untraced.keys() & set(sources)):
            raise InputError(
                f"The model trained on a part of {name}, so it cannot be scored on a {split} split from there. Which "
                f"part cannot be worked out: {self.untraced[name]} Restore its data as it was, or pass "
                f"data.{split}=PATH with unseen examples in a file of another name."
            )

    def seen_units(self, records: Sequence[Record], keys: Keys) -> list[set[int]]:
        """For each record, those of its units that were trained on."""
        if not self.keys:
            return [set() for _ in records]
        keyed = [(keys.spans(record), keys.sentence_keys(record)) for record in records]
        wanted = {span.key for spans, _ in keyed for span in spans}.union(*(sentences for _, sentences in keyed))
        known = self._among(wanted)
        return [
            units_of(span for span in spans if span.key in known or (sentences and known.issuperset(sentences)))
            for spans, sentences in keyed
        ]

    def _among(self, wanted: Collection[int]) -> set[int]:
        ordered = np.array(sorted(wanted), np.uint64)
        found: set[int] = set()
        for keys in self.keys.values() if wanted else ():
            for start in range(0, len(keys), _BLOCK_KEYS):
                block = keys[start : start + _BLOCK_KEYS]
                nearest = ordered[np.searchsorted(ordered, block).clip(max=len(ordered) - 1)]
                found.update(block[nearest == block].tolist())
        return found


def sources_of(config: DataConfig, split: str) -> list[str]:
    """The names of the files that a split is read or drawn from, or else that of its corpus. Files may have moved."""
    given = config.extra_tests.get(split) or getattr(config, split)
    paths = given or config.train or [config.path or f"data={config.name}"]
    return [Path(path).name for path in paths]
