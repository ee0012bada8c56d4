"""A corpus: splits that can be read again and again, and a hash of what they hold."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from tercet.data.records import Layout, Record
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


def hold_out(read: Reader, names: list[str], seed: int, layout: Layout, origin: str) -> dict[str, Reader]:
    """Split records into "train" and a small random part for each of `names`."""
    least = 2 if layout == "documents" else 1  # Sentence pairs need two documents, of two sentences each.

    @cache
    def held_out() -> dict[int, str]:
        eligible = np.flatnonzero(np.fromiter((len(record) >= least for record in read()), bool))
        if len(eligible) < least * (len(names) + 1):
            kind = "documents of several sentences (a blank line ends a document)" if least > 1 else layout
            raise InputError(
                f"{origin} holds {len(eligible)} {kind}: too few to set some aside for {' and '.join(names)}. "
                f"Add text, or pass {' and '.join(f'data.{name}=PATH' for name in names)}."
            )
        size = max(least, min(round(len(eligible) * _HELD_OUT_SHARE), _MOST_HELD_OUT))
        chosen = np.random.default_rng(seed).choice(eligible, size * len(names), replace=False)
        return {int(index): names[rank // size] for rank, index in enumerate(chosen)}

    def read_part(name: str) -> Iterator[Record]:
        owners = held_out()
        return (record for index, record in enumerate(read()) if owners.get(index, "train") == name)

    return {name: partial(read_part, name) for name in ["train", *names]} if names else {"train": read}
