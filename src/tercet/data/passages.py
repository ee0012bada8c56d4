"""Where running text is cut into the passages that are held out or trained on."""

import re
import zlib
from collections.abc import Iterable, Iterator

from tercet.config.schema import DataConfig
from tercet.data.keys import sentences
from tercet.data.layouts import Record
from tercet.migrations.splits import passages_by_position

_REACH_LINES, _REACH_WORDS = 7, 40  # A run has twice as many on average.
_LONG_CHARACTERS = 1000
_WORD = re.compile(r"\S{1,20}\s*|\s+")


def passages(lines: Iterable[str], config: DataConfig) -> Iterator[Record]:
    """Joined, they are the text again, each line with its newline."""
    if config.split_rule == "position":
        return passages_by_position(lines)
    pieces = (piece for line in lines for piece in _broken(line + "\n"))
    return ((passage,) for passage in _runs(pieces, _REACH_LINES))


def _broken(line: str) -> Iterator[str]:
    """A long line counts as its sentences, and a long sentence as runs of its words."""
    for piece in sentences(line) if len(line) > _LONG_CHARACTERS else [line]:
        yield from _runs(_WORD.findall(piece), _REACH_WORDS) if len(piece) > _LONG_CHARACTERS else [piece]


def _runs(pieces: Iterable[str], reach: int) -> Iterator[str]:
    """Cut after each piece whose hash is the lowest within `reach` of it, so that an edit moves no distant cut.

    A blank line counts as lower than any other, so that cuts fall between paragraphs where they can.
    """
    run: list[str] = []
    ranks: list[tuple[bool, int]] = []
    previous = ""
    for piece in pieces:
        run.append(piece)
        ranks.append((not piece.isspace(), zlib.crc32((previous + piece).encode(errors="surrogatepass"))))
        previous = piece
        middle = len(run) - 1 - reach
        if middle >= reach and ranks[middle] == min(ranks[middle - reach :]):
            yield "".join(run[: middle + 1])
            del run[: middle + 1], ranks[: middle + 1]
    if run:
        yield "".join(run)
