"""Notices such as "3 of 1,000 outputs are cut", which count a whole input even if it is read in blocks."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tercet.console import notice

_open_tally = ContextVar[tuple[Counter[str], Counter[str]] | None]("tally", default=None)


def report_count(count: int, total: int, what: str) -> None:
    """Say that `count` of `total` are `what`, unless none is."""
    if tally := _open_tally.get():
        counts, totals = tally
        counts[what] += count
        totals[what] += total
    elif count:
        notice(f"{count:,} of {total:,} {what}")


@contextmanager
def counts_added_up() -> Iterator[None]:
    """Hold the counts back, and report their sums at the end."""
    counts, totals = Counter[str](), Counter[str]()
    token = _open_tally.set((counts, totals))
    try:
        yield
    finally:
        _open_tally.reset(token)
        for what, count in counts.items():
            report_count(count, totals[what], what)
