"""A corpus: splits that can be read again and again, and a hash of what they hold."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from tercet.data.records import Record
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


def hold_out(read: Reader, names: list[str], seed: int, origin: str) -> dict[str, Reader]:
    """Split records into "train" and a small random part for each of `names`."""

    @cache
    def held_out() -> dict[int, str]:
        total = sum(1 for _ in read())
        if total <= len(names):
            raise InputError(
                f"{origin} holds too little text to set a part aside for {' and '.join(names)}. Add text (documents "
                f"are separated by blank lines), or pass {' and '.join(f'data.{name}=PATH' for name in names)}."
            )
        size = max(1, min(round(total * _HELD_OUT_SHARE), _MOST_HELD_OUT))
        chosen = np.random.default_rng(seed).choice(total, size * len(names), replace=False)
        return {int(index): names[rank // size] for rank, index in enumerate(chosen)}

    def read_part(name: str) -> Iterator[Record]:
        owners = held_out()
        return (record for index, record in enumerate(read()) if owners.get(index, "train") == name)

    return {name: partial(read_part, name) for name in ["train", *names]} if names else {"train": read}
