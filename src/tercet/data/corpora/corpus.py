"""A corpus: splits that can be read again and again, and a hash of what they hold."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, count

import numpy as np

from tercet.data.layouts import LAYOUTS, Layout, Reader, Record
from tercet.data.readers.columns import Columns
from tercet.errors import InputError
from tercet.files import Watch

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 2000


@dataclass(frozen=True)
class Corpus:
    splits: dict[str, Reader]
    """"train", "val" and, if there is one, "test"."""
    content: list[str]
    """Hashes of its files. With the settings that read them, they decide every record."""
    synthetic: bool = False
    origins: dict[str, str] = field(default_factory=dict)
    """Where each split comes from, for messages."""
    drawn: Collection[str] = ()
    """The splits that were drawn from the training text."""
    layout: Layout | None = None
    """If it turns out a more particular one than was asked for."""
    places: str = ""
    """A hash of the paths in its records. They count for a cache, but not for what a run is."""
    columns: Columns | None = None
    """Which were chosen, if it has tables."""
    parts: Sequence[Reader] = ()
    """The training split again, by the paths of `data.train`."""
    unlabelled: Sequence[Record] = ()
    """The inputs of a test split that has no labels, and so is not among `splits`."""
    watch: Watch = field(default_factory=Watch)


def joined(parts: Sequence[Reader]) -> Reader:
    return lambda: chain.from_iterable(read() for read in parts)


def hold_out(
    parts: Sequence[Reader], names: list[str], seed: int, layout: Layout, origin: str
) -> tuple[dict[str, Reader], Sequence[Reader]]:
    """Split records into "train" and a small random share for each of `names`. Also give what is left of each part."""
    if not names:
        return {"train": joined(parts)}, parts
    traits = LAYOUTS[layout]
    least = 2 if layout == "documents" else 1  # Sentence pairs need two documents, of two sentences each.

    def keyed() -> Iterator[tuple[int, int, Record]]:
        """Each record, with the numbers of its part and of the first record of its group."""
        firsts, numbers = dict[str, int](), count()
        for part, read in enumerate(parts):
            for record, index in zip(read(), numbers, strict=False):
                yield part, index if traits.group is None else firsts.setdefault(record[traits.group], index), record

    @cache
    def held_out() -> dict[int, str]:
        leads = (key == index and len(record) >= least for index, (_, key, record) in enumerate(keyed()))
        eligible = np.flatnonzero(np.fromiter(leads, bool))
        if len(eligible) < least * (len(names) + 1):
            raise InputError(
                f"{origin} holds {len(eligible)} {traits.parts}: too few to set some aside for {' and '.join(names)}. "
                f"Add text, or pass {' and '.join(f'data.{name}=PATH' for name in names)}."
            )
        size = max(least, min(round(len(eligible) * _HELD_OUT_SHARE), _MOST_HELD_OUT))
        chosen = np.random.default_rng(seed).choice(eligible, size * len(names), replace=False)
        return {int(index): names[rank // size] for rank, index in enumerate(chosen)}

    def read_split(name: str, only: int | None = None) -> Iterator[Record]:
        owners = held_out()
        return (record for part, key, record in keyed() if owners.get(key, "train") == name and only in (None, part))

    left = [partial(read_split, "train", part) for part in range(len(parts))]
    return {name: partial(read_split, name) for name in ["train", *names]}, left
