"""Documents as records: cut into sentences, or into passages of a bounded length."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from tercet.data.layouts import Layout, Record

_PASSAGE = re.compile(r".{1,4000}(?=\s|\Z)|.{1,4000}", re.DOTALL)  # Ends between words where it can.
SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Dr|St|No)\.)\s+(?![a-z])|(?<=[。！？])")


def text_passages(text: str) -> Iterator[Record]:
    return ((passage,) for passage in _PASSAGE.findall(text))


def paragraphs(lines: Iterable[str]) -> Iterator[list[str]]:
    return (list(group) for has_text, group in groupby(lines, key=lambda line: bool(line.strip())) if has_text)


def sentences(lines: Iterable[str]) -> Record:
    """Split at line ends and, by a rule of thumb, at sentence ends."""
    return tuple(sentence.strip() for line in lines for sentence in SENTENCE_END.split(line) if sentence.strip())


def from_documents(documents: Iterable[list[str]], layout: Layout) -> Iterator[Record]:
    """Lay out documents, each a list of lines. In running text a blank line follows each."""
    for lines in documents:
        if not any(line.strip() for line in lines):
            continue
        if layout == "documents":
            yield sentences(lines)
        else:
            yield from text_passages("\n".join(lines) + "\n\n")
