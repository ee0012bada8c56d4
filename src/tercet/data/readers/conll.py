"""Tagged sentences: CoNLL files, with a word or a character on each line, or lists of words and tags in a table."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

from tercet.console import notice_once
from tercet.data.labels import as_list, as_score
from tercet.data.layouts import Reader, Record
from tercet.data.readers.columns import ColumnRule, Columns, Role, Source
from tercet.data.readers.lines import read_head, read_lines
from tercet.data.readers.sources import shown
from tercet.data.readers.tables import Objects, Table
from tercet.errors import InputError
from tercet.text.tokenizer import composed

OUTSIDE = "O"

_PLAIN_TAG = re.compile(r"O|[BIESLU]-\S+")
_CHUNKS = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}  # CoNLL-2003's third column.
_WORDS = Role("words", "source", ("tokens|words",), ({"list"},), "refuse", lists=True)
_TAGS = Role("tags", "target", ("ner(_?(tags|labels))?", "tags|labels"), ({"list"},), "refuse", lists=True)

Sentence = list[tuple[str, str]]  # Each word or character, and its tag.


class Entity(NamedTuple):
    start: int
    end: int
    label: str


class Tagged(NamedTuple):
    text: str
    entities: list[Entity]
    by_character: bool

    @classmethod
    def of(cls, record: Record) -> Self:
        entities, by_character = json.loads(record[1])
        return cls(record[0], [Entity(*entity) for entity in entities], by_character)

    def record(self) -> Record:
        return self.text, json.dumps([self.entities, self.by_character])

    def tag_at(self, offset: int) -> str:
        for start, end, label in self.entities:
            if start <= offset < end:
                return f"{'B' if offset == start else 'I'}-{label}"
        return OUTSIDE


def entities_of(tags: Sequence[str]) -> list[Entity]:
    """Counted in tags, by the rules of CoNLL's script, which read IOB1, IOB2 and BIOES alike."""
    found: list[Entity] = []
    continuable = False
    for index, tag in enumerate(tags):
        prefix, label = tag.split("-", 1) if "-" in tag else ("I", tag)
        if tag != OUTSIDE:
            goes_on = continuable and prefix in "IEL" and label == found[-1].label
            found.append(Entity(found.pop().start if goes_on else index, index + 1, label))
        continuable = tag != OUTSIDE and prefix in "BI"
    return found


def open_tagged(sources: Sequence[Source], rule: ColumnRule) -> list[Reader]:
    rule.roles = (_WORDS, _TAGS)
    opened = [_open(source, rule) for source in sources]
    rule.choose([one for one in opened if isinstance(one, Table) and not _has_spans(one)])
    files = [one for one in opened if isinstance(one, ConllFile) and one.words]
    if files and not rule.columns:
        width = Counter(sorted(file.width for file in files)).most_common(1)[0][0]
        column = _choose_tags([file for file in files if file.width == width])
        names = tuple(f"column {number + 1}" for number in range(width))
        rule.columns = Columns(names, {"source": names[0], "target": names[column]}, headed=False)
    return [_reader(one, rule) for one in opened]


@cache
def _as_tag(cell: str) -> str | None:
    """In the usual spelling: also of BMES, of B_PER and PER-B, and of a bare B or I."""
    if _PLAIN_TAG.fullmatch(cell):
        return cell
    if found := re.fullmatch(r"(?P<at>[BIESM])([-_](?P<label>\S+))?", cell) or re.fullmatch(
        r"(?P<label>[A-Z]+)[-_](?P<at>[BI])", cell
    ):
        return f"{found['at'].replace('M', 'I')}-{found['label'] or 'ENTITY'}"
    return None


class ConllFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.origin = shown(path)
        self.lines = [
            (line, [cell.strip() for cell in line.rstrip().split("\t" if "\t" in line.rstrip() else None)])
            for line in chain(read_lines(path, encoding), [""])
        ]
        if all(len(cell) > 1 and cell[0] == cell[-1] == '"' for _, fields in self.lines for cell in fields):
            unquoted = ((line, [cell[1:-1].replace('""', '"') for cell in fields]) for line, fields in self.lines)
            self.lines = [(line, fields if any(fields) else []) for line, fields in unquoted]
        if re.fullmatch(r"(id\s+)?(word|token|form)s?\s(.*\s)?(tag|label|ner)s?\s*", self.lines[0][0], re.IGNORECASE):
            notice_once(f"{self.origin} has a header on line 1, which is not read as data.")
            self.lines[0] = "", []
        filled = [(line, fields) for line, fields in self.lines if fields and fields[0] != "-DOCSTART-"]
        self.words = [fields for line, fields in filled if not line.startswith("#")] or [own for _, own in filled]
        widths = Counter(map(len, self.words))
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)

    def tags(self, column: int) -> list[str | None]:
        """Those of a column, counted from the end, since a word may hold a space. None for what is no tag."""
        cells = [fields[column] if len(fields) > -column else "" for fields in self.words]
        tags = list(map(_as_tag, cells))
        if tags.count(OUTSIDE) >= len(tags) / 5 and set(tags) == {OUTSIDE, None}:  # A bare class goes on, as I- does.
            classes = {cell for cell, count in Counter(cells).items() if cell and (cell.isupper() or count > 1)}
            return [tag or (f"I-{cell}" if cell in classes else None) for tag, cell in zip(tags, cells, strict=True)]
        if OUTSIDE not in tags and any(tags):
            return [OUTSIDE if cell == "-" else tag for tag, cell in zip(tags, cells, strict=True)]
        return tags

    def read(self, rule: ColumnRule) -> list[Sentence]:
        asked, held = rule.config.target, rule.columns
        if asked and not (asked.isdecimal() and int(asked) > 1):
            raise InputError(
                f"{self.origin} has no names for its columns. Set data.target to the number of its tags', from 2."
            )
        if not self.words:
            return []
        if asked:
            column = int(asked) - 1
        elif held and not held.headed and len(held.names) == self.width:
            column = held.names.index(held.chosen["target"]) - self.width
        else:
            column = _choose_tags([self])
        rows = list(self._sentences(column))
        # A word may follow its number in the sentence.
        firsts = [fields[0] for words in rows for fields, _ in words]
        numbered = column % self.width > 1 and all(as_score(first) is not None for first in firsts)
        # Among characters, a space has a line too.
        sentences = [[(fields[numbered] or " ", tag) for fields, tag in words] for words in rows]
        read = [int(numbered), column % self.width]
        rivals = [at % self.width for at in _tag_columns([self]) if at % self.width not in read and not asked]
        rule.announce(
            self.origin,
            [f"column {read[0] + 1} as the word", f"column {read[1] + 1} as the tag (data.target)"],
            sentences[0][0] if sentences else (),
            [f"column {at + 1}" for at in range(self.width) if at not in read],
        )
        for at in rivals:
            notice_once(
                f"Warning: column {at + 1} of {self.origin} holds tags too. To read it, pass data.target={at + 1}."
            )
        return sentences

    def _sentences(self, column: int) -> Iterator[list[tuple[list[str], str]]]:
        from_end = column if column < 0 else column - self.width
        cells = (fields[from_end] if len(fields) > -from_end else "" for fields in self.words)
        spelt = dict(zip(cells, self.tags(from_end), strict=True)) if from_end < 0 else {}
        sentence: list[tuple[list[str], str]] = []
        for number, (line, fields) in enumerate(self.lines, start=1):
            cell = fields[column] if len(fields) > abs(column) else ""
            if not fields or fields[0] == "-DOCSTART-":
                if sentence:
                    yield sentence
                sentence = []
            elif _PLAIN_TAG.fullmatch(cell):
                sentence.append((fields, cell))
            elif (tag := spelt.get(cell)) and (len(fields) == self.width or not line.startswith("#")):
                sentence.append((fields, tag))
            elif not line.startswith("#"):  # A comment. With a tag, it would be a word such as #hashtag.
                raise InputError(
                    f"{self.origin}, line {number:,}, is not a word and its tag: {line[:40]!r}. "
                    "End each line with O or a tag such as B-PER or I-PER, and each sentence with a blank line."
                )


def _open(source: Source, rule: ColumnRule) -> Table | ConllFile:
    if isinstance(source, Path) and rule.format_of(source) in ("text", "cells"):
        first = read_head(source, rule.config.encoding).partition("\n")[0]
        if not re.search(r"(?i)\b(tokens|words)\b.*(tags|labels)\b", first) or first.startswith("#"):
            return ConllFile(source, rule.config.encoding)
    return rule.open(source)


def _reader(source: Table | ConllFile, rule: ColumnRule) -> Reader:
    if isinstance(source, ConllFile):
        return partial(_records, source.read(rule))
    if isinstance(source, Objects) and (names := _has_spans(source)):
        rows = [(str(fields.get(names[0]) or ""), json.dumps(fields.get(names[1]) or [])) for fields in source.flat]
        unread = [name for name in source.names if name not in names]
        rule.announce(source.origin, [f"{names[0]!r} as the text", f"{names[1]!r} as its entities"], rows[0], unread)
        places = [source.place(number) for number, _ in source.sample]
        return lambda: (_spanned(text, spans, place) for (text, spans), place in zip(rows, places, strict=True))
    return partial(_records, _listed(source, rule.read(source)[1]))


def _has_spans(table: Table) -> list[str]:
    """The columns of a text and of its entities by their offsets, if it has both, as doccano exports them."""
    texts = [name for name in ("text", "data") if name in table.names]
    named = (name for name in ("label", "labels", "entities", "spans") if name in table.names)
    spans = [name for name in named if any(cell.startswith(("[[", "[{")) for cell in table.cells(name))]
    return [texts[0], spans[0]] if texts and spans and isinstance(table, Objects) else []


def _spanned(text: str, spans: str, place: str) -> Record:
    def entity(span: Any) -> Entity:
        if isinstance(span, dict):
            span = [span.get(key, span.get(f"{key}_offset")) for key in Entity._fields]
        start, end, label = span
        if not (0 <= start < end <= len(text) and isinstance(label, str)):
            raise ValueError
        start, end = _without_spaces(text, start, end)
        return Entity(len(composed(text[:start])), len(composed(text[:end])), label)

    try:
        entities = sorted(map(entity, json.loads(spans)))
    except (ValueError, TypeError):
        raise InputError(
            f'{place} has the entities {spans[:60]}. Write each as [start, end, "PER"], within the text.'
        ) from None
    if any(first.end > second.start for first, second in pairwise(entities)):
        raise InputError(f"{place} has entities that overlap, and a word takes one tag. Keep the outer ones.")
    return Tagged(composed(text), entities, by_character=True).record()  # They may end anywhere in a word.


def _tag_columns(files: list[ConllFile]) -> dict[int, int]:
    """For each column that tags entities, counted from the end, how many words it tags."""
    found = {}
    for column in range(-1, -files[0].width, -1):
        tags = Counter(tag for file in files for tag in file.tags(column))
        labels = {tag[2:] for tag in tags if tag and tag != OUTSIDE}
        if labels and tags[None] < 0.1 * tags.total() and (column == -1 or not labels <= _CHUNKS):
            found[column] = tags.total() - tags[None] - tags[OUTSIDE]
    return found


def _choose_tags(files: list[ConllFile]) -> int:
    """Of several, the fullest: the others tend to hold the entities nested in its own."""
    counts = _tag_columns(files)
    return max(counts, key=counts.__getitem__, default=-1)


def _listed(table: Table, read: Reader) -> list[Sentence]:
    """From a list of words and a list of tags in each row."""
    sentences = []
    for number, row in enumerate(read(), start=1):
        words, cells = (cell.split() if (items := as_list(cell)) is None else items for cell in row)
        place = f"{table.origin}, sentence {number:,},"
        if len(words) != len(cells):
            raise InputError(f"{place} has {len(words):,} words but {len(cells):,} tags. Give each word one tag.")
        if odd := [cell for cell in cells if not _as_tag(cell)]:
            raise InputError(f"{place} has the tag {odd[0]!r}. Write tags by their names, such as O, B-PER and I-PER.")
        sentences.append([(word.strip() or " ", str(_as_tag(cell))) for word, cell in zip(words, cells, strict=True)])
    if n_empty := sentences.count([]):
        notice_once(f"{n_empty:,} sentences of {table.origin} have no words, and are left out.")
    return list(filter(None, sentences))


def _records(sentences: list[Sentence]) -> Iterator[Record]:
    units = [unit for sentence in sentences for unit, _ in sentence]
    by_character = sum(len(unit) == 1 for unit in units) > 0.99 * len(units)
    for sentence in sentences:
        words, tags = zip(*sentence, strict=True)
        gap = "" if by_character else " "
        text, starts = gap.join(words), list(accumulate((len(word + gap) for word in words), initial=0))
        spans = [(starts[first], starts[stop] - len(gap), label) for first, stop, label in entities_of(tags)]
        entities = [
            Entity(*_without_spaces(text, start, end), label) for start, end, label in spans if text[start:end].strip()
        ]
        yield Tagged(text, entities, by_character).record()


def _without_spaces(text: str, start: int, end: int) -> tuple[int, int]:
    return end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip())
