"""Files as sequences of vectors, each decoded once and memory-mapped."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from rich.progress import MofNCompleteColumn

from tercet.console import progress_bar
from tercet.data.dataset import Split
from tercet.data.store import Array, mapped
from tercet.files import cached


class Features(Protocol):
    """A way to turn a file into vectors. Its `repr` must tell it from every other."""

    @property
    def width(self) -> int: ...

    @property
    def count(self) -> int:
        """The most vectors that a training file has."""

    def read(self, path: Path) -> Array:
        """(T, width), in a type that is small to store."""

    def vectors(self, stored: Array) -> Array:
        """The same in float32, of about unit size."""


def read_features(path: str, features: Features) -> Array:
    return features.vectors(features.read(Path(path).expanduser()))


class FeatureStore:
    def __init__(self, folder: Path, features: Features) -> None:
        index = json.loads((folder / "index.json").read_text())
        self.features = features
        self.starts, self.lengths = np.array(index["places"], np.int64).T
        self.rows = mapped(folder / "rows.bin", index["dtype"]).reshape(-1, features.width)

    @classmethod
    def of(cls, split: Split, paths: Sequence[str], features: Features) -> Self:
        """Every file is read before training, so that a damaged one is named at once."""

        def write(folder: Path) -> None:
            folder.mkdir()
            places = {}
            n_rows = 0
            with (folder / "rows.bin").open("wb") as file, progress_bar(MofNCompleteColumn()) as progress:
                for path in progress.track(dict.fromkeys(paths), description=f"Reading the {split.name} files"):
                    rows = features.read(Path(path))
                    file.write(rows.tobytes())
                    places[path] = n_rows, len(rows)
                    n_rows += len(rows)
            split.watch.check()
            index = {"dtype": rows.dtype.name, "places": [places[path] for path in paths]}
            (folder / "index.json").write_text(json.dumps(index))

        return cls(cached("features", [split.folder.name, repr(features)], write), features)

    def __getitem__(self, index: int) -> Array:
        return self.features.vectors(self.rows[self.starts[index] :][: self.lengths[index]])
