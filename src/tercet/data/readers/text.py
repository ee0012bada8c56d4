"""Running text: plain files, or tables with a document in each row."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, pairwise

from tercet.data.documents import SENTENCE_END, from_documents, paragraphs
from tercet.data.layouts import Layout, Reader, Record
from tercet.data.passages import passages
from tercet.data.readers.columns import Opened, Reading, Role, announce, open_table, read_tables
from tercet.data.readers.tables import Source, TextFile, named_format
from tercet.errors import InputError

TEXT = Role(
    "text",
    "source",
    ("text|텍스트", "content|body|document|article|story|comment|review|sentence|본문|내용|문장"),
    among_several="first",
)
_SAMPLED_LINES = 5000
_FINISHED = re.compile(r"[.!?。！？][\"'”’)]*\s*$")
_BREAK_WITHOUT_SPACE = re.compile("(?<=[、-ヿ一-鿿！-～])\n(?=[、-ヿ一-鿿！-～])")  # In Chinese and Japanese.


def open_running_text(sources: Sequence[Source], reading: Reading) -> Opened:
    plain = [file for file in sources if isinstance(file, TextFile) and not named_format(file.path)]
    readers: dict[Source, Reader] = {file: _open_plain(file, reading) for file in plain}
    tabular = [source for source in sources if source not in readers]
    if not (tabular or reading.columns) and (reading.asked or reading.config.header != "auto"):
        raise InputError(
            f"{plain[0].origin} is plain text, without columns. Remove data.source and data.header, or name a table "
            ".csv, .tsv or .jsonl."
        )
    picks, columns = read_tables([open_table(source, [TEXT], reading) for source in tabular], [TEXT], reading)
    for source, picked in zip(tabular, picks, strict=True):
        readers[source] = partial(_documents, picked.read, reading.layout)
    return Opened([readers[source] for source in sources], columns)


def _documents(read: Reader, layout: Layout) -> Iterator[Record]:
    return from_documents((text.split("\n") for (text,) in read()), layout)


def _open_plain(file: TextFile, reading: Reading) -> Reader:
    lines = file.lines
    if file.form in ("html", "xml"):
        announce(file.origin, [f"its {file.form.upper()} markup as part of the text"], ())
    if reading.layout == "passages":
        return lambda: passages(lines(), reading.config)
    if not _is_wrapped(list(islice(lines(), _SAMPLED_LINES))):
        return lambda: from_documents(paragraphs(lines()), reading.layout)
    announce(file.origin, ["the hard-wrapped lines of each paragraph joined"], (_unwrapped(next(paragraphs(lines()))),))
    return lambda: from_documents(([_unwrapped(block)] for block in paragraphs(lines())), reading.layout)


def _is_wrapped(lines: list[str]) -> bool:
    """Whether lines end where they are full, and sentences anywhere. Not so in verse, or with a sentence a line."""
    breaks = [(line.rstrip(), after.split()[0]) for block in paragraphs(lines) for line, after in pairwise(block)]
    if len(breaks) < 3:
        return False
    width = sorted(len(line) for line, _ in breaks)[len(breaks) * 9 // 10]
    full = sum(len(line) + len(word[:20]) >= 0.85 * width for line, word in breaks)
    unfinished = sum(not _FINISHED.search(line) for line, _ in breaks)
    stops = any(SENTENCE_END.search(line[:-1]) for line in lines) or _FINISHED.search(next(paragraphs(lines))[-1])
    return bool(stops) and full >= 0.8 * len(breaks) and unfinished >= 0.5 * len(breaks)


def _unwrapped(lines: list[str]) -> str:
    return _BREAK_WITHOUT_SPACE.sub("", "\n".join(map(str.strip, lines))).replace("\n", " ")
