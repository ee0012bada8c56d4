"""Records: the shapes in which tasks read their data."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, zip_longest
from pathlib import Path
from typing import Literal

from tercet.data.lines import read_lines
from tercet.errors import InputError

Record = tuple[str, ...]

Layout = Literal[
    "pairs",  # A source and its target.
    "passages",  # One stretch of running text.
    "documents",  # The sentences of a document.
    "labelled",  # A label, and one text or two.
    "labelled images",  # A label, and a path.
    "tagged",  # See `conll.Tagged`.
    "questions",  # See `squad.Question`.
    "dialogues",  # The turns, each with its role in front.
    "captions",  # A path, and a text.
    "transcripts",  # The same.
    "episodes",  # A path, the episode's number in that file, and the environment if it is known.
]

STREAMED: set[Layout] = {"pairs", "passages", "documents"}
"""These can be of any size. The others are held in memory."""

TEXTS: dict[Layout, slice] = {
    **dict.fromkeys([*STREAMED, "dialogues"], slice(None)),
    "labelled": slice(1, None),
    "tagged": slice(1),
    "questions": slice(2),
    "captions": slice(1, None),
    "transcripts": slice(1, None),
}
"""Which of a record's fields are text to tokenise."""

PATH: dict[Layout, int] = {"labelled images": 1, "captions": 0, "transcripts": 0, "episodes": 0}
"""Which field names a file."""

GROUP: dict[Layout, int] = {"questions": -1, "captions": 0}
"""Records that are equal in this field stay in one split: an article's questions, an image's captions."""

_PASSAGE_LINES = 20
_PASSAGE = re.compile(r".{1,4000}(?=\s|\Z)|.{1,4000}", re.DOTALL)  # Ends between words where it can.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Dr|St|No)\.)\s+(?![a-z])|(?<=[。！？])")


def aligned_lines(source: Path, target: Path, encoding: str | None = None) -> Iterator[Record]:
    """Pair line n with line n. Blank lines at the end of either file do not count."""
    lengths = [0, 0]
    last_text = 0
    for number, pair in enumerate(zip_longest(read_lines(source, encoding), read_lines(target, encoding)), start=1):
        lengths = [length + (line is not None) for length, line in zip(lengths, pair, strict=True)]
        if any(line and line.strip() for line in pair):
            last_text = number
            if None not in pair:
                yield pair
    if last_text > min(lengths):
        raise InputError(
            f"{source} has {lengths[0]:,} lines but {target} has {lengths[1]:,}. Each line must translate the same "
            "line of the other file: align them, or put each pair on one row of a TSV file."
        )


def pairs(rows: Iterable[Record]) -> Iterator[Record]:
    for source, target in rows:
        if source.strip() or target.strip():
            yield source.strip(), target.strip()


def passages(lines: Iterable[str]) -> Iterator[Record]:
    """Cut running text into stretches. Joined, they are the text again, each line with its newline."""
    remaining = iter(lines)
    while block := list(islice(remaining, _PASSAGE_LINES)):
        yield from text_passages("\n".join(block) + "\n")


def text_passages(text: str) -> Iterator[Record]:
    return ((passage,) for passage in _PASSAGE.findall(text))


def paragraphs(lines: Iterable[str]) -> Iterator[list[str]]:
    return (list(group) for has_text, group in groupby(lines, key=lambda line: bool(line.strip())) if has_text)


def sentences(lines: Iterable[str]) -> Record:
    """Split at line ends and, by a rule of thumb, at sentence ends."""
    return tuple(sentence.strip() for line in lines for sentence in _SENTENCE_END.split(line) if sentence.strip())


def from_documents(documents: Iterable[list[str]], layout: Layout) -> Iterator[Record]:
    """Lay out documents, each a list of lines. In running text a blank line follows each."""
    for lines in documents:
        if not any(line.strip() for line in lines):
            continue
        if layout == "documents":
            yield sentences(lines)
        else:
            yield from text_passages("\n".join(lines) + "\n\n")


def from_rows(rows: Iterable[Record], layout: Layout) -> Iterator[Record]:
    """Lay out the rows of a table, each a pair or a document."""
    return pairs(rows) if layout == "pairs" else from_documents((text.split("\n") for (text,) in rows), layout)
