"""Tagged sentences: CoNLL files, with a word or a character on each line, or tables with lists of tags or spans."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tercet.data.entities import OUTSIDE, Entity, Tagged, entities_of
from tercet.data.labels import as_list, as_score, label_key
from tercet.data.offsets import in_utf16, located_span
from tercet.data.readers.columns import (
    Columns,
    Opened,
    Picked,
    Reading,
    Role,
    Source,
    announce,
    open_table,
    read_tables,
)
from tercet.data.readers.lines import read_head, read_lines
from tercet.data.readers.sources import UnknownLayoutError, shown
from tercet.data.readers.tables import Objects, Table, format_of
from tercet.errors import InputError
from tercet.text.tokenizer import composed

_UNTYPED = "ENTITY"
_CHUNKS = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}  # CoNLL-2003's third column.
_HEADER = re.compile(r"(id\s+)?(word|token|form)s?\s(.*\s)?(tag|label|ner)s?\s*", re.IGNORECASE)
_ROLES = (
    Role("words", "source", ("tokens|words",), ({"list"},), lists=True),
    Role("tags", "target", ("ner(_?(tags|labels))?", "tags|labels"), ({"list"},), lists=True),
)

Sentence = list[tuple[str, str]]  # Each word or character, and its tag.


def open_tagged(sources: Sequence[Source], reading: Reading) -> Opened:
    opened = [_open(source, reading) for source in sources]
    found = {table: _spanned(table, *pair) for table in opened if (pair := _span_columns(table, reading))}
    tables = [table for table in opened if isinstance(table, Table) and table not in found]
    if reading.config.label_names and not tables:
        raise InputError("data.label_names names the numbers in lists of tags, and these files have none. Remove it.")
    picks, columns = read_tables(tables, _ROLES, reading)
    found |= {table: _tagged(_listed(picked, reading)) for table, picked in zip(tables, picks, strict=True)}
    files = [file for file in opened if isinstance(file, ConllFile)]
    if not columns and (largest := max(files, key=lambda file: len(file.words), default=None)) and largest.words:
        names = tuple(f"column {number + 1}" for number in range(largest.width))
        columns = Columns(names, {"source": names[0], "target": names[largest.fullest_tags()]}, headed=False)
    found |= {file: _tagged(file.read(reading.config.target, columns)) for file in files}
    kept = [_kept(found[source], source.origin, reading) for source in opened]
    return Opened([partial(map, Tagged.record, sentences) for sentences in kept], columns)


@cache
def _as_tag(cell: str) -> str | None:
    """In the usual spelling: also of BMES, of B_PER and PER-B, of a bare B or I, and of B-O for outside."""
    if re.fullmatch(r"([BIESLUM][-_])?O", cell):
        return OUTSIDE
    found = re.fullmatch(r"(?P<at>[BIESM]|[LU](?=-))([-_](?P<label>\S+))?", cell)
    if found := found or re.fullmatch(r"(?P<label>[A-Z]+)[-_](?P<at>[BI])", cell):
        return f"{found['at'].replace('M', 'I')}-{found['label'] or _UNTYPED}"
    return None


class Line(NamedTuple):
    number: int
    text: str
    fields: list[str]


class ConllFile:
    def __init__(self, path: Path, reading: Reading) -> None:
        self.origin = shown(path)
        texts = list(read_lines(path, reading.config.encoding))
        header = reading.config.header
        if texts and (header is True or (header == "auto" and _HEADER.fullmatch(texts[0]))):
            texts[0] = ""
        rows = [
            [cell.strip() for cell in text.rstrip().split("\t" if "\t" in text.rstrip() else None)] for text in texts
        ]
        if all(len(cell) > 1 and cell[0] == cell[-1] == '"' for fields in rows for cell in fields):
            rows = [[cell[1:-1].replace('""', '"') for cell in fields] for fields in rows]
        self.lines = [
            Line(number, text, fields if any(fields) and fields[0] != "-DOCSTART-" else [])
            for number, (text, fields) in enumerate(zip(texts, rows, strict=True), start=1)
        ]
        self.tabbed = any("\t" in text.strip() for text in texts)
        filled = [line for line in self.lines if line.fields]
        self.words = [line.fields for line in [line for line in filled if not self._may_be_comment(line)] or filled]
        widths = Counter(map(len, self.words))
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)

    def tags(self, column: int) -> dict[str, str | None]:
        """What each cell of a column stands for, if it is a tag. It counts from the end: a word may hold a space."""
        counts = self.counts(column)
        tags = {cell: _as_tag(cell) for cell in counts}
        if counts[OUTSIDE] >= counts.total() / 5 and set(tags.values()) == {OUTSIDE, None}:  # A bare class goes on.
            classes = [cell for cell in counts if cell and not tags[cell] and (cell.isupper() or counts[cell] > 1)]
            return tags | {cell: f"I-{cell}" for cell in classes}
        return tags | {"-": OUTSIDE} if OUTSIDE not in tags.values() and any(tags.values()) else tags

    def counts(self, column: int) -> Counter[str]:
        return Counter(fields[column] if len(fields) > -column else "" for fields in self.words)

    def fullest_tags(self) -> int:
        """The column that tags the most words. Any others tend to hold the entities nested in its own."""
        n_tagged = {}
        for column in range(-1, -self.width, -1):
            tags = Counter(map(self.tags(column).get, self.counts(column).elements()))
            labels = {tag[2:] for tag in tags if tag and tag != OUTSIDE}
            if labels and tags[None] < 0.1 * tags.total() and (column == -1 or not labels <= _CHUNKS):
                n_tagged[column] = tags.total() - tags[None] - tags[OUTSIDE]
        return max(n_tagged, key=n_tagged.__getitem__, default=-1)

    def read(self, asked: str | None, trained: Columns | None) -> list[Sentence]:
        if asked and not (asked.isdecimal() and int(asked) > 1):
            raise InputError(f"{self.origin} has no names for its columns. Set data.target to a number from 2.")
        if asked:
            column = int(asked) - 1
        elif trained and not trained.headed and len(trained.names) == self.width:
            column = trained.names.index(trained.chosen["target"]) - self.width
        else:
            column = self.fullest_tags()
        tags = self.tags(column if column < 0 else min(-1, column - self.width))
        blocks = (block for filled, block in groupby(self.lines, key=lambda line: bool(line.fields)) if filled)
        rows = [words for block in blocks if (words := list(self._words(block, column, tags)))]
        if not rows:
            return []
        column %= self.width
        numbered = column > 1 and all(as_score(fields[0]) is not None for words in rows for fields, _ in words)
        word = 1 if numbered else 0  # It may follow its number in the sentence.
        sentences = [[(fields[word] or " ", tag) for fields, tag in words] for words in rows]  # A space has a line too.
        read_as = [f"column {word + 1} as the word", f"column {column + 1} as the tag (data.target)"]
        unread = [f"column {at + 1}" for at in range(self.width) if at not in (word, column)]
        announce(self.origin, read_as, sentences[0][0], unread)
        return sentences

    def _words(
        self, lines: Iterator[Line], column: int, tags: dict[str, str | None]
    ) -> Iterator[tuple[list[str], str]]:
        for line in lines:
            cell = line.fields[column] if len(line.fields) > abs(column) else ""
            tag = _as_tag(cell) or tags.get(cell)
            in_line = len(line.fields) == self.width and ("\t" in line.text or not self.tabbed)
            if tag and (in_line or not self._may_be_comment(line) or (line.text[0] == "#" and tag == cell)):
                yield line.fields, tag  # Also a word such as #hashtag.
            elif not self._may_be_comment(line):
                raise UnknownLayoutError(
                    f"{self.origin}, line {line.number:,}, is not a word and its tag: {line.text[:40]!r}. "
                    "End each line with O or a tag such as B-PER or I-PER, and each sentence with a blank line."
                )

    def _may_be_comment(self, line: Line) -> bool:
        """Korean corpora give each sentence whole after ; and $."""
        return line.text.startswith("#") or (line.text.startswith((";", "$")) and self.tabbed and "\t" not in line.text)


def _open(source: Source, reading: Reading) -> Table | ConllFile:
    if isinstance(source, Path) and format_of(source, reading.config.encoding) in ("text", "cells"):
        first = read_head(source, reading.config.encoding).partition("\n")[0]
        if not re.search(r"(?i)\b(tokens|words)\b.*(tags|labels)\b", first) or first.startswith("#"):
            return ConllFile(source, reading)
    return open_table(source, _ROLES, reading)


def _span_columns(table: Table | ConllFile, reading: Reading) -> tuple[str, str] | None:
    """Of a text and of its entities by their offsets, if it has both, as doccano exports them."""
    if not isinstance(table, Objects):
        return None
    asked = reading.asked
    texts = [name for name in ([asked["source"]] if "source" in asked else ["text", "data"]) if name in table.names]
    named = [asked["target"]] if "target" in asked else ["label", "labels", "entities", "spans"]
    spans = [name for name in named if any(cell.startswith(("[[", "[{")) for cell in table.cells(name))]
    return (texts[0], spans[0]) if texts and spans else None


def _spanned(table: Any, text_name: str, spans_name: str) -> list[Tagged]:
    sentences = []
    for (number, _), fields in zip(table.sample, table.flat, strict=True):
        text = str(fields.get(text_name) or "")
        try:
            entities = sorted(_entity(span, text) for span in fields.get(spans_name) or [])
        except (ValueError, TypeError, KeyError):
            raise UnknownLayoutError(
                f"{table.place(number)} has the entities {str(fields[spans_name])[:60]}. "
                'Write each as [start, end, "PER"], within the text.'
            ) from None
        if any(first.end > second.start for first, second in pairwise(entities)):
            raise InputError(f"{table.place(number)} has entities that overlap, and a word takes one tag. Keep one.")
        entities = [entity for entity in entities if entity.label != OUTSIDE]
        sentences.append(Tagged(composed(text), entities, by_character=True))  # They may end anywhere in a word.
    unread = [name for name in table.names if name not in (text_name, spans_name)]
    example = (sentences[0].text, *(sentences[0].text[start:end] for start, end, _ in sentences[0].entities[:3]))
    announce(table.origin, [f"{text_name!r} as the text", f"{spans_name!r} as its entities"], example, unread)
    return sentences


def _entity(span: Any, text: str) -> Entity:
    """Its own text, if it has one, mends its offsets."""
    fields = span if isinstance(span, dict) else dict(zip(Entity._fields, span, strict=True))
    start, end = fields.get("span") or (fields.get(key, fields.get(f"{key}_offset")) for key in ("start", "end"))
    label = fields.get("label") or fields["type"]
    part = fields.get("text") or fields.get("name")
    if not part or composed(part).strip() not in composed(text):
        wide = in_utf16(text, start, end)
        cuts_words = end > len(text) or not re.search(rf"(?<!\w){re.escape(text[start:end])}(?!\w)", text)
        part = wide if cuts_words and len(wide.encode("utf-16-le")) == 2 * (end - start) else text[start:end]
    found = located_span(text, part, start)
    if not (found and 0 <= start < end <= len(text.encode()) and part.strip() and isinstance(label, str)):
        raise ValueError
    return Entity(*found, label)


def _listed(picked: Picked, reading: Reading) -> list[Sentence]:
    """From a list of words and a list of tags in each row."""
    names = {str(number): name for number, name in enumerate(reading.config.label_names or ())}
    sentences = []
    for number, row in enumerate(picked.read(), start=1):
        words, cells = (cell.split() if (items := as_list(cell)) is None else items for cell in row)
        place = f"{picked.table.origin}, sentence {number:,},"
        if len(words) != len(cells):
            raise InputError(f"{place} has {len(words):,} words but {len(cells):,} tags. Give each word one tag.")
        tags = [_as_tag(names.get(cell, cell)) for cell in cells]
        if None in tags:
            raise InputError(
                f"{place} has the tag {cells[tags.index(None)]!r}. Write tags as O, B-PER and I-PER, or list the names "
                "of their numbers, from 0, as in 'data.label_names=[O,B-PER,I-PER]'."
            )
        sentences.append([(word.strip() or " ", str(tag)) for word, tag in zip(words, tags, strict=True)])
    reading.leave_out(picked.table.origin, "sentences without words", sentences.count([]))
    return list(filter(None, sentences))


def _tagged(sentences: list[Sentence]) -> list[Tagged]:
    units = [unit for sentence in sentences for unit, _ in sentence]
    by_character = sum(len(unit) == 1 for unit in units) > 0.99 * len(units)
    gap = "" if by_character else " "
    found = []
    for sentence in sentences:
        words, given = zip(*sentence, strict=True)
        text = gap.join(words)
        starts = list(accumulate((len(word + gap) for word in words), initial=0))
        entities = []
        for first, stop, label in entities_of(list(accumulate(given, _continued))):
            if (part := text[starts[first] : starts[stop]]).strip():
                start = starts[first] + len(part) - len(part.lstrip())
                entities.append(Entity(start, start + len(part.strip()), label))
        found.append(Tagged(text, entities, by_character))
    return found


def _continued(before: str, tag: str) -> str:
    """A bare I has the type of the tag before it."""
    return tag[0] + before[1:] if tag == f"I-{_UNTYPED}" and before != OUTSIDE else tag


def _kept(sentences: list[Tagged], origin: str, reading: Reading) -> list[Tagged]:
    if not (wanted := set(map(label_key, reading.config.keep_labels or ()))):
        return sentences
    kept = [[entity for entity in sentence.entities if label_key(entity.label) in wanted] for sentence in sentences]
    n_entities = sum(len(sentence.entities) for sentence in sentences)
    reading.leave_out(origin, "entities outside data.keep_labels", n_entities - sum(map(len, kept)))
    return [sentence._replace(entities=entities) for sentence, entities in zip(sentences, kept, strict=True)]
