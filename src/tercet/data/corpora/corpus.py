"""A corpus: the records of the splits that were given, which can be read again and again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from tercet.data.layouts import Layout, Reader, Record
from tercet.data.left_out import LeftOut
from tercet.data.readers.columns import Columns
from tercet.files import Watch


@dataclass(frozen=True)
class Corpus:
    splits: dict[str, Reader]
    """Those of "train", "val" and "test" that were given. Nothing is held out yet."""
    content: list[str]
    """Hashes of its files, and of any code of the user's that reads them. With the settings they decide every record.

    Only a streamed layout needs them, so that it is not read again. Other records are hashed themselves.
    """
    synthetic: bool = False
    origins: dict[str, str] = field(default_factory=dict)
    """Where each split comes from, for messages."""
    missing: Sequence[str] = ()
    """The splits that are to be drawn from "train"."""
    layout: Layout | None = None
    """If it turns out a more particular one than was asked for."""
    columns: Columns | None = None
    """Which were chosen, if it has tables."""
    parts: Sequence[Reader] = ()
    """The training split again, by the paths of `data.train`."""
    unlabelled: Sequence[Record] = ()
    """The inputs of a test split that has no labels, and so is not among `splits`."""
    left_out: LeftOut = field(default_factory=LeftOut)
    watch: Watch = field(default_factory=Watch)


def joined(parts: Sequence[Reader]) -> Reader:
    return lambda: chain.from_iterable(read() for read in parts)
