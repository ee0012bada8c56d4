"""Running text, cut into passages or into documents of sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice, pairwise
from pathlib import Path

from tercet.console import notice_once
from tercet.data.layouts import Layout, Reader, Record
from tercet.data.passages import passages
from tercet.data.readers.columns import ColumnRule, Role, Source
from tercet.data.readers.formats.markup import sgml_segments
from tercet.data.readers.lines import read_lines
from tercet.data.readers.sources import shown
from tercet.data.readers.tables import Table

_TEXT = Role(
    "text", "source", ("text|텍스트", "content|body|document|article|story|comment|review|sentence|본문|내용|문장")
)
_SAMPLED_LINES = 5000
_FINISHED = re.compile(r"[.!?。！？][\"'”’)]*\s*$")
_BREAK_WITHOUT_SPACE = re.compile(
    "(?<=[、-ヿ一-鿿！-～])\n(?=[、-ヿ一-鿿！-～])"
)  # Chinese and Japanese wrap anywhere.
_PASSAGE = re.compile(r".{1,4000}(?=\s|\Z)|.{1,4000}", re.DOTALL)  # Ends between words where it can.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Dr|St|No)\.)\s+(?![a-z])|(?<=[。！？])")


def open_running_text(sources: Sequence[Source], rule: ColumnRule) -> list[Reader]:
    """Plain text, or tables with a document in each row."""
    rule.roles = (_TEXT,)
    plain = ("text", "sgml", "html", "xml")
    opened = [one if isinstance(one, Path) and rule.format_of(one) in plain else rule.open(one) for one in sources]
    rule.choose([one for one in opened if isinstance(one, Table)])
    return [_open_plain(one, rule) if isinstance(one, Path) else _open_table(one, rule) for one in opened]


def text_reader(table: Table, rule: ColumnRule) -> Reader:
    """Of the one column that holds its text."""
    rule.roles = (_TEXT,)
    rule.choose([table])
    return rule.read(table)[1]


def _open_table(table: Table, rule: ColumnRule) -> Reader:
    read = text_reader(table, rule)
    return lambda: from_documents((text.split("\n") for (text,) in read()), rule.layout)


def _open_plain(path: Path, rule: ColumnRule) -> Reader:
    form = rule.format_of(path)
    lines = partial(sgml_segments if form == "sgml" else read_lines, path, rule.config.encoding)
    if form in ("html", "xml"):
        notice_once(f"Warning: {shown(path)} is {form.upper()}, and is read as text, with its markup.")
    if rule.layout == "passages":
        return lambda: passages(lines(), rule.config)
    if not _is_wrapped(list(islice(lines(), _SAMPLED_LINES))):
        return lambda: from_documents(paragraphs(lines()), rule.layout)
    example = _unwrapped(next(paragraphs(lines())))
    rule.announce(shown(path), ["the hard-wrapped lines of each paragraph joined"], (example,))
    return lambda: from_documents(([_unwrapped(own)] for own in paragraphs(lines())), rule.layout)


def _is_wrapped(lines: list[str]) -> bool:
    """Whether lines end where they are full, and sentences anywhere. Not so in verse, or with a sentence a line."""
    breaks = [(line.rstrip(), after.split()[0]) for own in paragraphs(lines) for line, after in pairwise(own)]
    if len(breaks) < 3:
        return False
    width = sorted(len(line) for line, _ in breaks)[len(breaks) * 9 // 10]
    full = sum(len(line) + len(word[:20]) >= 0.85 * width for line, word in breaks)
    unfinished = sum(not _FINISHED.search(line) for line, _ in breaks)
    stops = any(_SENTENCE_END.search(line[:-1]) for line in lines) or _FINISHED.search(next(paragraphs(lines))[-1])
    return bool(stops) and full >= 0.8 * len(breaks) and unfinished >= 0.5 * len(breaks)


def _unwrapped(lines: list[str]) -> str:
    return _BREAK_WITHOUT_SPACE.sub("", "\n".join(map(str.strip, lines))).replace("\n", " ")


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
