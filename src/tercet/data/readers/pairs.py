"""Pairs of texts: the rows of tables, or the matching lines of two files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from tercet.data.layouts import Reader, Record
from tercet.data.readers.columns import ColumnRule, Columns, Role, Source
from tercet.data.readers.content import content_of
from tercet.data.readers.formats.delimited import HEAD_ROWS, regularity
from tercet.data.readers.formats.markup import sgml_segments
from tercet.data.readers.headers import language_of
from tercet.data.readers.lines import read_lines
from tercet.data.readers.sources import plain_name, shown
from tercet.data.readers.tables import Table
from tercet.data.readers.text import text_reader
from tercet.errors import InputError

_SOURCE = Role("source", "source", (r"(source|src|input)([-_ ]?(text|sentence))?|원문", "question|prompt|article"))
_TARGET = Role(
    "target",
    "target",
    (
        r"(target|tgt|trg|output)([-_ ]?(text|sentence))?|번역문",
        "translation|reference|answer|response|summary|highlights",
    ),
)


class Side(NamedTuple):
    """A file that holds one language."""

    path: Path
    lines: Callable[[], Iterable[str]]

    @property
    def parts(self) -> tuple[str, str]:
        """Its stem and its language, as in train and en for train.en.gz or train.en.txt."""
        name = plain_name(self.path)
        name = Path(name.stem) if name.suffix in (".txt", ".sgm", ".xml") and "." in name.stem else name
        stem = name.stem.replace("-src", "").replace("-ref", "")
        return str(self.path.parent / stem), name.suffix.removeprefix(".")


def open_pairs(sources: Sequence[Source], rule: ColumnRule) -> list[Reader | None]:
    """Of two aligned files, the source's has the reader."""
    rule.roles = (_SOURCE, _TARGET)
    opened = [_open(source, rule, alone=len(sources) == 1) for source in sources]
    texts = [one for one in sources if isinstance(one, Path) and rule.format_of(one) == "text"]
    if len(texts) == len(sources) == 2 and sum(isinstance(one, Side) for one in opened) == 1:  # One side has tabs.
        opened = [Side(path, partial(read_lines, path, rule.config.encoding)) for path in texts]
    tables, sides = [one for one in opened if isinstance(one, Table)], [one for one in opened if isinstance(one, Side)]
    rule.choose(tables)
    aligned = {source.path: _align(source, target, rule) for source, target in _match(sides, rule)}
    return [
        partial(_stripped, rule.read(one)[1]) if isinstance(one, Table) else aligned.get(one.path) for one in opened
    ]


def _open(source: Source, rule: ColumnRule, alone: bool) -> Table | Side:
    if isinstance(source, Table):
        return source
    form, encoding = rule.format_of(source), rule.config.encoding
    if form == "sgml":
        return Side(source, partial(sgml_segments, source, encoding))
    if alone or form in ("tmx", "wmt"):
        return rule.open(source)
    if form == "text":
        head = [line.strip() for line in islice(read_lines(source, encoding), HEAD_ROWS)]
        if regularity(head, "\t") < 0.9 and not all(" ||| " in line for line in head or [""]):
            return Side(source, partial(read_lines, source, encoding))
    table = rule.open(source, n_columns=1)
    held = [content_of(name, table.cells(name)) for name in table.names]
    texts = [content for content in held if content.kind not in ("id", "url", "date", "empty")]
    if (
        (form != "text" and not table.sample)
        or len(texts) > 1
        or (len(held) > 1 and all(one.words < 2 for one in texts))
    ):
        return rule.open(source)
    read = text_reader(table, ColumnRule(replace(rule.config, source=None), "passages"))
    return Side(source, lambda: (text for (text,) in read()))


def _match(sides: list[Side], rule: ColumnRule) -> list[tuple[Side, Side]]:
    """Two go together as they are listed. More go together by their stems."""
    groups: dict[str, list[Side]] = {}
    for side in sides:
        groups.setdefault(side.parts[0] if len(sides) > 2 else "", []).append(side)
    if not sides:
        return []
    languages = _languages([side.parts[1] for side in next(iter(groups.values()))], rule)
    matched = []
    for group in groups.values():
        by_language = {side.parts[1]: side for side in group}
        if len(by_language) == len(group) and len(languages) == 2 and by_language.keys() >= set(languages):
            matched.append((by_language[languages[0]], by_language[languages[1]]))
            if unread := [side.path.name for side in group if side not in matched[-1]]:
                rule.announce(shown(group[0].path.parent), [f"the languages {' and '.join(languages)}"], (), unread)
        elif len(sides) == 2:
            matched.append((group[0], group[1]))
        else:
            raise InputError(
                f"{shown(group[0].path)} holds one side of a translation, and no one file goes with it. Give two "
                "aligned files with one stem, as in data.train=[a.en,a.ko], or name the suffixes of two languages "
                "with data.source and data.target."
            )
    if not rule.columns and len(set(languages)) == 2:
        rule.columns = Columns(tuple(languages), dict(zip(("source", "target"), languages, strict=True)), headed=False)
    return matched


def _languages(listed: list[str], rule: ColumnRule) -> list[str]:
    """The suffixes of the source and the target: those that the user or training names, or else as they are listed."""
    known, config = {language_of(suffix): suffix for suffix in listed}, rule.config
    trained = rule.columns.chosen if rule.columns else {}
    for names in ([config.source, config.target], [trained.get("source"), trained.get("target")]):
        found = [known.get(language_of(name)) if name else None for name in names]
        others = iter([suffix for suffix in listed if suffix not in found] if len(listed) == 2 else [])
        if any(found) and found[0] != found[1]:
            return [suffix for own in found if (suffix := own or next(others, None))]
    return listed


def _align(source: Side, target: Side, rule: ColumnRule) -> Reader:
    def rows() -> Iterator[Record]:
        """Pair line n with line n. Blank lines at the end of either file do not count."""
        lengths, last_text = [0, 0], 0
        for number, pair in enumerate(zip_longest(source.lines(), target.lines()), start=1):
            lengths = [length + (line is not None) for length, line in zip(lengths, pair, strict=True)]
            if any(line and line.strip() for line in pair):
                last_text = number
                if None not in pair:
                    yield pair
        if last_text > min(lengths):
            raise InputError(
                f"{shown(source.path)} has {lengths[0]:,} lines but {shown(target.path)} has {lengths[1]:,}. Each line "
                "must translate the same line of the other file: align them, or put each pair on one row of a TSV file."
            )

    read_as = ["its lines as the source", f"those of {shown(target.path)} as the target"]
    rule.announce(shown(source.path), read_as, next(rows(), ()))
    return partial(_stripped, rows)


def _stripped(read: Reader) -> Iterator[Record]:
    return ((source.strip(), target.strip()) for source, target in read() if source.strip() or target.strip())
