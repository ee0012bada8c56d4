"""What a column holds, judged from its cells in a way that their order cannot change."""

import heapq
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Literal, NamedTuple

from tercet.data.readers.headers import BOOKKEEPING, DATE, FILE, NUMBER, URL, last_name

Kind = Literal["text", "category", "constant", "number", "list", "file", "id", "date", "url", "empty"]

_N_PROBED = 200
_PATTERNS: dict[Kind, re.Pattern[str]] = {"url": URL, "date": DATE, "file": FILE}
_LIST = re.compile(r"\[(['\"{\[\d].*)?\]", re.DOTALL)
_CODE = re.compile(r"(?=.*\d)[\w#:/.-]+", re.ASCII)


class Content(NamedTuple):
    kind: Kind
    words: float = 0
    letters: float = 0
    """Both in an average cell."""


def content_of(name: str, cells: Iterable[str]) -> Content:
    counts = Counter(filter(None, map(str.strip, cells)))
    if not counts:
        return Content("empty")
    probed = heapq.nsmallest(_N_PROBED, counts, key=lambda cell: zlib.crc32(cell.encode(errors="replace")))
    words = fmean(len(cell[:1000].split()) for cell in probed)
    letters = fmean(sum(map(str.isalpha, cell[:1000])) for cell in probed)
    return Content(_kind(last_name(name), probed, len(counts), counts.total(), words), words, letters)


def _kind(name: str, probed: list[str], n_distinct: int, n_cells: int, words: float) -> Kind:
    def mostly(pattern: re.Pattern[str]) -> bool:
        return sum(pattern.fullmatch(cell[:1000]) is not None for cell in probed) >= 0.8 * len(probed)

    for kind, pattern in _PATTERNS.items():
        if mostly(pattern):
            return kind
    if all(map(_LIST.fullmatch, probed)):
        return "list"
    if BOOKKEEPING.fullmatch(name) and words < 1.5 and (name != "id" or mostly(_CODE)):  # id is also Indonesian.
        return "id"
    if n_distinct == 1 and n_cells > 2:
        return "constant"
    unique = n_cells > 2 and n_distinct > 0.95 * n_cells
    if mostly(NUMBER):
        return "id" if unique and all(map(str.isdecimal, probed)) else "number"
    if unique and mostly(_CODE):
        return "id"
    few = n_distinct < n_cells < 10 or (2 * n_distinct <= n_cells and n_distinct <= max(20, n_cells / 20))
    terse = words < 3 and fmean(map(len, probed)) < 40 and not any(cell[-1] in ".!?。" for cell in probed)
    return "category" if few and terse else "text"
