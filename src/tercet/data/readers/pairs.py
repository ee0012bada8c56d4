"""Pairs of texts: the rows of tables, or the matching lines of two files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple, Self

from tercet.data.layouts import Reader, Record
from tercet.data.readers.columns import Columns, Opened, Reading, Role, Source, announce, open_table, read_tables
from tercet.data.readers.content import content_of, language_of
from tercet.data.readers.formats.delimited import HEAD_ROWS, regularity
from tercet.data.readers.formats.markup import sgml_segments
from tercet.data.readers.lines import read_lines
from tercet.data.readers.sources import plain_name, shown
from tercet.data.readers.tables import Table, format_of
from tercet.data.readers.text import TEXT
from tercet.errors import InputError

_SOURCE_NAMES = (r"(source|src|input)([-_ ]?(text|sentence))?|원문", "question|prompt|article")
_TARGET_NAMES = (
    r"(target|tgt|trg|output)([-_ ]?(text|sentence))?|번역문",
    "translation|reference|answer|response|summary|highlights",
)
_ROLES = (
    Role("source", "source", _SOURCE_NAMES, among_several="first"),
    Role("target", "target", _TARGET_NAMES, among_several="first"),
)


class Side(NamedTuple):
    """One of two aligned files."""

    path: Path
    read: Reader
    """Each record is one line."""

    @classmethod
    def of(cls, path: Path, reading: Reading) -> Self:
        lines = sgml_segments if format_of(path, reading.config.encoding) == "sgml" else read_lines
        return cls(path, lambda: islice(zip(lines(path, reading.config.encoding)), reading.config.header is True, None))

    @property
    def parts(self) -> tuple[str, str]:
        """Its stem and its language, as in train and en for train.en.gz or train.en.txt."""
        name = plain_name(self.path)
        name = Path(name.stem) if name.suffix in (".txt", ".sgm", ".xml") and "." in name.stem else name
        stem = name.stem.replace("-src", "").replace("-ref", "")
        return str(self.path.parent / stem), name.suffix.removeprefix(".")


def open_pairs(sources: Sequence[Source], reading: Reading) -> Opened:
    opened = [_open(source, reading, alone=len(sources) == 1) for source in sources]
    texts = [path for path in sources if isinstance(path, Path) and format_of(path, reading.config.encoding) == "text"]
    if len(texts) == len(sources) == 2 and sum(isinstance(side, Side) for side in opened) == 1:  # One side has tabs.
        opened = [Side.of(path, reading) for path in texts]
    tables = [table for table in opened if isinstance(table, Table)]
    picks, columns = read_tables(tables, _ROLES, reading)
    readers: dict[Table | Side, Reader] = {table: picked.read for table, picked in zip(tables, picks, strict=True)}
    for source, target in _match(
        [side for side in opened if isinstance(side, Side)], replace(reading, columns=columns)
    ):
        readers[source] = partial(aligned_lines, source, target)
        read_as = ["its lines as the source", f"those of {shown(target.path)} as the target"]
        announce(shown(source.path), read_as, next(aligned_lines(source, target), ()))
        languages = {"source": source.parts[1], "target": target.parts[1]}
        if not columns and languages["source"] != languages["target"]:
            columns = Columns(tuple(languages.values()), languages, headed=False)
    return Opened([partial(_stripped, readers[source]) if source in readers else None for source in opened], columns)


def aligned_lines(first: Side, second: Side) -> Iterator[Record]:
    """Pair line n with line n. Blank lines at the end of either file do not count."""
    n_first = n_second = last_text = 0
    for number, (left, right) in enumerate(zip_longest(first.read(), second.read(), fillvalue=()), start=1):
        n_first += len(left)
        n_second += len(right)
        if "".join(left + right).strip():
            last_text = number
            if left and right:
                yield left + right
    if last_text > min(n_first, n_second):
        raise InputError(
            f"{shown(first.path)} has {n_first:,} lines but {shown(second.path)} has {n_second:,}. Each line must go "
            "with the same line of the other file: align them, or put each pair on one row of a TSV file."
        )


def _open(source: Source, reading: Reading, alone: bool) -> Table | Side:
    """Among several files, one with a single column of text is a side."""
    form = format_of(source, reading.config.encoding) if isinstance(source, Path) else ""
    if isinstance(source, Path) and form in ("sgml", "text"):
        head = [line.strip() for line in islice(read_lines(source, reading.config.encoding), HEAD_ROWS)]
        paired = regularity(head, "\t") >= 0.9 or all(" ||| " in line for line in head or [""])
        if form == "sgml" or not (alone or paired):
            return Side.of(source, reading)
    if alone:
        return open_table(source, _ROLES, reading)
    table = open_table(source, _ROLES, reading, n_columns=1)
    held = [content_of(name, table.cells(name)) for name in table.names]
    texts = [content for content in held if content.kind not in ("id", "url", "date", "empty")]
    if len(texts) != 1 or (len(held) > 1 and texts[0].words < 2):
        return open_table(source, _ROLES, reading)
    as_text = replace(reading, config=replace(reading.config, source=None), columns=None)
    [picked], _ = read_tables([table], [TEXT], as_text)
    return Side(source if isinstance(source, Path) else Path(table.origin), picked.read)


def _match(sides: list[Side], reading: Reading) -> Iterator[tuple[Side, Side]]:
    """Two go together as they are listed. More go together by their stems."""
    groups: dict[str, list[Side]] = {}
    for side in sides:
        groups.setdefault(side.parts[0] if len(sides) > 2 else "", []).append(side)
    languages = _languages([side.parts[1] for side in next(iter(groups.values()), [])], reading)
    for stem, group in groups.items():
        by_language = {side.parts[1]: side for side in group}
        if len(by_language) == len(group) and len(languages) == 2 and by_language.keys() >= set(languages):
            reading.leave_out(stem, "files of other languages", len(group) - 2)
            yield by_language[languages[0]], by_language[languages[1]]
        elif len(sides) == 2:
            yield group[0], group[1]
        else:
            raise InputError(
                f"{shown(group[0].path)} holds one side of a translation, and no one file goes with it. Give two "
                "aligned files with one stem, as in data.train=[a.en,a.ko], or name the suffixes of two languages "
                "with data.source and data.target."
            )


def _languages(listed: list[str], reading: Reading) -> list[str]:
    """The suffixes of the source and the target: those that the user or training names, or else as they are listed."""
    known = {language_of(suffix): suffix for suffix in listed}
    for names in (reading.asked, reading.columns.chosen if reading.columns else {}):
        found = [known.get(language_of(names[key])) if key in names else None for key in ("source", "target")]
        others = iter([suffix for suffix in listed if suffix not in found] if len(listed) == 2 else [])
        if any(found) and found[0] != found[1]:
            return [suffix for named in found if (suffix := named or next(others, None))]
        if listed and names and not reading.columns:
            raise InputError(
                f"data.source and data.target choose among aligned files by their suffixes, here {', '.join(listed)}. "
                "Name two of those, or remove the settings."
            )
    return listed


def _stripped(read: Reader) -> Iterable[Record]:
    return ((source.strip(), target.strip()) for source, target in read() if source.strip() or target.strip())
