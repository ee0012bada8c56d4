"""Pairs of texts: the rows of tables, or the matching lines of two files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from tercet.data.layouts import Reader, Record
from tercet.data.readers.columns import Columns, Opened, Reading, Role, announce, open_table, read_tables
from tercet.data.readers.content import content_of, language_of
from tercet.data.readers.formats.delimited import HEAD_ROWS, regularity
from tercet.data.readers.sources import plain_name
from tercet.data.readers.tables import Source, Table, TextFile
from tercet.data.readers.text import TEXT
from tercet.errors import InputError

_SOURCE_NAMES = (r"(source|src|input)([-_ ]?(text|sentence))?|원문", "question|prompt|article")
_TARGET_NAMES = (
    r"(target|tgt|trg|output)([-_ ]?(text|sentence))?|번역문",
    "translation|ref(erence)?|answer|response|summary|highlights",
)
_ROLES = (
    Role("source", "source", _SOURCE_NAMES, among_several="first"),
    Role("target", "target", _TARGET_NAMES, among_several="first"),
)


class Side(NamedTuple):
    """One of two aligned files. Each of its records is one line."""

    origin: str
    read: Reader

    @property
    def name(self) -> Path:
        """Its stem and its language, as in train.en for train.en.gz or train-src.en.sgm."""
        name = plain_name(Path(self.origin)).name.replace("-src", "").replace("-ref", "")
        path = Path(self.origin).with_name(name)
        return path.with_suffix("") if path.suffix in (".txt", ".sgm", ".xml") and "." in path.stem else path


def side_of(file: TextFile, reading: Reading) -> Side:
    return Side(file.origin, lambda: islice(zip(file.lines()), reading.config.header is True, None))


def open_pairs(sources: Sequence[Source], reading: Reading) -> Opened:
    texts = [file for file in sources if isinstance(file, TextFile) and file.form in ("text", "sgml")]
    plain = [file for file in texts if file.form == "sgml" or (len(sources) > 1 and not _holds_pairs(file))]
    lines = {file: side_of(file, reading) for file in (texts if plain and len(sources) == 2 else plain)}
    opened = [lines[source] if source in lines else _open(source, reading, len(sources) == 1) for source in sources]
    tables = [table for table in opened if isinstance(table, Table)]
    picks, columns = read_tables(tables, _ROLES, reading)
    readers: dict[Table | Side, Reader] = {table: picked.read for table, picked in zip(tables, picks, strict=True)}
    sides = [side for side in opened if isinstance(side, Side)]
    by_stem: dict[Path | None, list[Side]] = {}
    for side in sides:  # Two go together whatever their stems.
        by_stem.setdefault(side.name.with_suffix("") if len(sides) > 2 else None, []).append(side)
    for group in by_stem.values():
        source, target = _direction(group, replace(reading, columns=columns))
        readers[source] = partial(aligned_lines, source, target)
        read_as = ["its lines as the source", f"those of {target.origin} as the target"]
        announce(source.origin, read_as, next(aligned_lines(source, target), ()))
        reading.leave_out(source.origin, "files of other languages", len(group) - 2)
        languages = {"source": source.name.suffix[1:], "target": target.name.suffix[1:]}
        if not columns and languages["source"] != languages["target"]:
            columns = Columns(tuple(languages.values()), languages, headed=False)
    return Opened([partial(_stripped, readers[source]) if source in readers else None for source in opened], columns)


def aligned_lines(first: Side, second: Side) -> Iterator[Record]:
    """Pair line n with line n. Blank lines at the end of either file do not count."""
    for left, right in zip_longest(first.read(), second.read(), fillvalue=()):
        if left and right:
            yield left + right
        elif "".join(left + right).strip():
            n_first, n_second = (sum(1 for _ in side.read()) for side in (first, second))
            raise InputError(
                f"{first.origin} has {n_first:,} lines but {second.origin} has {n_second:,}. Each line must go with "
                "the same line of the other file: align them, or put each pair on one row of a TSV file."
            )


def _holds_pairs(file: TextFile) -> bool:
    head = [line.strip() for line in file.head(HEAD_ROWS)]
    return regularity(head, "\t") >= 0.9 or all(" ||| " in line for line in head or [""])


def _open(source: Source, reading: Reading, alone: bool) -> Table | Side:
    """Among several tables, one with a single column of text is a side."""
    if not alone:
        table = open_table(source, _ROLES, reading, n_columns=1)
        held = [content_of(name, table.cells(name)) for name in table.names]
        texts = [content for content in held if content.kind not in ("id", "url", "date", "empty")]
        if len(texts) == 1 and (len(held) == 1 or texts[0].words >= 2):
            as_text = replace(reading, config=replace(reading.config, source=None), columns=None)
            [picked], _ = read_tables([table], [TEXT], as_text)
            return Side(table.origin, picked.read)
    return open_table(source, _ROLES, reading)


def _direction(sides: list[Side], reading: Reading) -> tuple[Side, Side]:
    """The source and the target: by the suffixes that the user or training names, or else as they are listed."""
    by_language = {language_of(side.name.suffix): side for side in sides}
    for names in (reading.asked, reading.columns.chosen if reading.columns else {}):
        named = {key: by_language.get(language_of(name)) for key, name in names.items()}
        source, target = named.get("source"), named.get("target")
        others = [side for side in sides if side not in (source, target)]
        if len(by_language) == len(sides) and source != target and ((source and target) or len(others) == 1):
            return source or others[0], target or others[0]
    if len(sides) == 2 and (reading.columns or not reading.asked):
        return sides[0], sides[1]
    raise InputError(
        f"Of {', '.join(side.origin for side in sides)}, no two are known as a source and its target. Give two aligned "
        "files with one stem, as in data.train=[a.en,a.ko]. data.source and data.target choose among them by suffix."
    )


def _stripped(read: Reader) -> Iterable[Record]:
    return ((source.strip(), target.strip()) for source, target in read() if source.strip() or target.strip())
