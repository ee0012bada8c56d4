"""A corpus: splits that can be read again and again, and a hash of what they hold."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from tercet.data.layouts import LAYOUTS, Layout, Record
from tercet.errors import InputError

Reader = Callable[[], Iterable[Record]]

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


def hold_out(read: Reader, names: list[str], seed: int, layout: Layout, origin: str) -> dict[str, Reader]:
    """Split records into "train" and a small random part for each of `names`."""
    traits = LAYOUTS[layout]
    least = 2 if layout == "documents" else 1  # Sentence pairs need two documents, of two sentences each.

    def keyed() -> Iterator[tuple[int, Record]]:
        """Each record, with the number of the first of its group."""
        firsts: dict[str, int] = {}
        for index, record in enumerate(read()):
            yield index if traits.group is None else firsts.setdefault(record[traits.group], index), record

    @cache
    def held_out() -> dict[int, str]:
        leads = (key == index and len(record) >= least for index, (key, record) in enumerate(keyed()))
        eligible = np.flatnonzero(np.fromiter(leads, bool))
        if len(eligible) < least * (len(names) + 1):
            raise InputError(
                f"{origin} holds {len(eligible)} {traits.parts}: too few to set some aside for {' and '.join(names)}. "
                f"Add text, or pass {' and '.join(f'data.{name}=PATH' for name in names)}."
            )
        size = max(least, min(round(len(eligible) * _HELD_OUT_SHARE), _MOST_HELD_OUT))
        chosen = np.random.default_rng(seed).choice(eligible, size * len(names), replace=False)
        return {int(index): names[rank // size] for rank, index in enumerate(chosen)}

    def read_part(name: str) -> Iterator[Record]:
        owners = held_out()
        return (record for key, record in keyed() if owners.get(key, "train") == name)

    return {name: partial(read_part, name) for name in ["train", *names]} if names else {"train": read}
