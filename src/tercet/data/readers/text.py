"""Cutting plain text into records: pairs, passages or documents."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, zip_longest
from pathlib import Path

from tercet.data.layouts import Layout, Record
from tercet.data.readers.lines import read_lines
from tercet.errors import InputError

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
