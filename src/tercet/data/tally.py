"""Notices such as "3 of 1,000 outputs are cut", which count a whole input even if it is read in blocks."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from tercet.console import notice


@dataclass
class _Tally:
    counts: Counter[str] = field(default_factory=Counter)
    totals: Counter[str] = field(default_factory=Counter)


_open_tally = ContextVar[_Tally | None]("tally", default=None)


def report_count(count: int, total: int, what: str) -> None:
    """Say that `count` of `total` are `what`, unless none is."""
    if tally := _open_tally.get():
        tally.counts[what] += count
        tally.totals[what] += total
    elif count:
        notice(f"{count:,} of {total:,} {what}")


@contextmanager
def counts_added_up() -> Iterator[None]:
    """Hold the counts back, and report their sums at the end."""
    tally = _Tally()
    token = _open_tally.set(tally)
    try:
        yield
    finally:
        _open_tally.reset(token)
        for what, count in tally.counts.items():
            report_count(count, tally.totals[what], what)
