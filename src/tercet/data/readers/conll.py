"""Tagged sentences: CoNLL files, with a word or a character on each line, or tables with lists of tags or spans."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, chain, groupby, pairwise
from statistics import multimode
from typing import Any

from tercet.data.entities import OUTSIDE, Entity, Tagged, entities_of
from tercet.data.labels import as_list, as_score, label_key
from tercet.data.offsets import in_utf16, located_span
from tercet.data.readers.columns import Columns, Opened, Picked, Reading, Role, announce, open_table, read_tables
from tercet.data.readers.sources import UnknownLayoutError
from tercet.data.readers.tables import Objects, Row, Source, TextFile
from tercet.errors import InputError
from tercet.text.tokenizer import composed

_UNTYPED = "ENTITY"
_CHUNKS = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}  # CoNLL-2003's third column.
_HEADER = re.compile(r"(id\s+)?(word|token|form)s?\s(.*\s)?(tag|label|ner)s?\s*", re.IGNORECASE)
_WHOLE_WORDS = r"(?<!\w)(?=\S){}(?<=\S)(?![a-zA-Z])"  # A Korean particle may follow them.
_ROLES = (
    Role("words", "source", ("tokens|words",), ({"list"},), lists=True),
    Role("tags", "target", ("ner(_?(tags|labels))?", "tags|labels"), ({"list"},), lists=True),
)

Sentence = list[tuple[str, str]]  # Each word or character, and its tag.


def open_tagged(sources: Sequence[Source], reading: Reading) -> Opened:
    files = [file for file in sources if isinstance(file, TextFile) and _is_conll(file)]
    objects = [table for table in sources if isinstance(table, Objects)]
    found: dict[Source, list[Tagged]] = {table: spans for table in objects if (spans := _spanned(table, reading))}
    listed = [source for source in sources if source not in files and source not in found]
    if reading.config.label_names and not listed:
        raise InputError("data.label_names names the numbers in lists of tags, and these files have none. Remove it.")
    picks, columns = read_tables([open_table(source, _ROLES, reading) for source in listed], _ROLES, reading)
    found |= {source: _tagged(_listed(picked, reading)) for source, picked in zip(listed, picks, strict=True)}
    for file in sorted(files, key=lambda file: -file.path.stat().st_size):  # The largest chooses the column of tags.
        sentences, columns = _read_conll(file, replace(reading, columns=columns))
        found[file] = _tagged(sentences)
    kept = [_kept(found[source], source.origin, reading) for source in sources]
    return Opened([partial(map, Tagged.record, sentences) for sentences in kept], columns)


@cache
def _as_tag(cell: str) -> str:
    """In the usual spelling: also of BMES, of B_PER and PER-B, of a bare B or I, and of B-O for outside."""
    if re.fullmatch(r"([BIESLUM][-_])?O", cell):
        return OUTSIDE
    found = re.fullmatch(r"(?P<at>[BIESM]|[LU](?=-))([-_](?P<label>\S+))?", cell)
    if found := found or re.fullmatch(r"(?P<label>[A-Z]+)[-_](?P<at>[BI])", cell):
        return f"{found['at'].replace('M', 'I')}-{found['label'] or _UNTYPED}"
    return ""


def _is_conll(file: TextFile) -> bool:
    lists = re.match(r"(?i)(?!#).*\b(tokens|words)\b.*(tags|labels)\b", "".join(file.head(1)))
    return file.form in ("text", "cells") and not lists


def _read_conll(file: TextFile, reading: Reading) -> tuple[list[Sentence], Columns | None]:
    source, asked, trained = reading.config.source, reading.config.target, reading.columns
    if source not in (None, "1", "2") or (asked and not (asked.isdecimal() and int(asked) > 1)):
        raise InputError(f"{file.origin} has no names for its columns. data.source is 1 or 2, data.target 2 or more.")
    blocks = _blocks(file, reading)
    if not (words := [fields for block in blocks for _, fields in block]):
        return [], trained
    names = tuple(f"column {at + 1}" for at in range(max(multimode(map(len, words)))))
    if asked:
        column = int(asked) - 1
    elif trained and trained.names == names:
        column = names.index(trained.chosen["target"]) - len(names)
    else:
        column = _fullest_tags(words, len(names))
    tags = _tags(words, column)
    for number, fields in chain(*blocks):
        if len(fields) <= abs(column) or not tags[fields[column]]:
            raise UnknownLayoutError(
                f"{file.origin}, line {number:,}, is not a word and its tag: {' '.join(fields)[:40]!r}. "
                "End each line with O or a tag such as B-PER or I-PER, and each sentence with a blank line."
            )
    target = names[column % len(names)]
    numbered = target not in names[:2] and all(as_score(fields[0]) is not None for fields in words)
    word = int(source) - 1 if source else int(numbered)  # It may follow its number. A space has a line too.
    sentences = [[(fields[word] or " ", tags[fields[column]]) for _, fields in block] for block in blocks]
    read_as = [f"{names[word]} as the word", f"{target} as the tag (data.target)"]
    announce(file.origin, read_as, sentences[0][0], [name for name in names if name not in (names[word], target)])
    return sentences, trained or Columns(names, {"source": names[0], "target": target}, headed=False)


def _blocks(file: TextFile, reading: Reading) -> list[list[Row]]:
    """The lines of each sentence, without the header and the comments."""
    texts = list(file.lines())
    if texts and (reading.config.header is True or (reading.config.header == "auto" and _HEADER.fullmatch(texts[0]))):
        texts[0] = ""
    tabbed = any("\t" in text.strip() for text in texts)
    comment = re.compile("#|[;$][^\t]*$" if tabbed else "#")  # Korean corpora give each sentence whole after ; and $.
    lines = list(zip(texts, map(_fields, texts), strict=True))
    ends = {fields[-1]: len(fields) for text, fields in lines if fields and not comment.match(text)}

    def is_word(text: str, fields: list[str]) -> bool:
        """As #hashtag is, if its line is laid out as those of other words are."""
        in_line = tabbed == ("\t" in text) and len(fields) in ends.values()
        tagged = fields[-1] in ends or any(map(_as_tag, fields[1:]))
        return text[0] == "#" and ((in_line and tagged) or _as_tag(fields[-1]) == fields[-1])

    rows = [(number, line[1]) for number, line in enumerate(lines, 1) if not comment.match(line[0]) or is_word(*line)]
    return [list(block) for filled, block in groupby(rows, key=lambda row: bool(row[1])) if filled]


def _fields(text: str) -> list[str]:
    fields = [cell.strip() for cell in text.rstrip().split("\t" if "\t" in text.rstrip() else None)]
    if all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in fields):
        fields = [cell[1:-1].replace('""', '"') for cell in fields]
    return fields if any(fields) and fields[0] != "-DOCSTART-" else []


def _tags(words: list[list[str]], column: int) -> dict[str, str]:
    """The tag that each cell of a column stands for, or nothing."""
    counts = Counter(fields[column] for fields in words if len(fields) > abs(column))
    tags = {cell: _as_tag(cell) for cell in counts}
    if counts[OUTSIDE] >= len(words) / 5 and set(tags.values()) == {OUTSIDE, ""}:  # A bare class goes on.
        classes = [cell for cell in counts if cell and not tags[cell] and (cell.isupper() or counts[cell] > 1)]
        return tags | {cell: f"I-{cell}" for cell in classes}
    return tags | {"-": OUTSIDE} if OUTSIDE not in tags.values() and any(tags.values()) else tags


def _fullest_tags(words: list[list[str]], width: int) -> int:
    """Any other columns of tags tend to hold nested entities. It counts from the end, as a word may hold a space."""
    n_tagged = {}
    for column in range(-1, -width, -1):
        tag_of = _tags(words, column)
        tags = [tag for fields in words if len(fields) > -column and (tag := tag_of[fields[column]])]
        labels = {tag[2:] for tag in tags if tag != OUTSIDE}
        if labels and len(tags) > 0.9 * len(words) and (column == -1 or not labels <= _CHUNKS):
            n_tagged[column] = len(tags) - tags.count(OUTSIDE)
    return max(n_tagged, key=n_tagged.__getitem__, default=-1)


def _spanned(table: Objects, reading: Reading) -> list[Tagged]:
    """Its sentences, if it has texts and their entities by offsets, as doccano exports them."""
    texts = [reading.config.source] if reading.config.source else ["text", "data"]
    lists = [reading.config.target] if reading.config.target else ["label", "labels", "entities", "spans"]
    text_name = next((name for name in texts if name in table.names), "")
    spans_name = next((name for name in lists if any(cell[:2] in ("[[", "[{") for cell in table.cells(name))), "")
    if not (text_name and spans_name):
        return []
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
        plain, wide = text[start:end], in_utf16(text, start, end)
        words = [cut for cut in (plain, wide) if re.search(_WHOLE_WORDS.format(re.escape(cut)), text)]
        shifted = end > len(text) or words == [wide]
        part = wide if shifted and len(wide.encode("utf-16-le")) == 2 * (end - start) else plain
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
        if "" in tags:
            raise InputError(
                f"{place} has the tag {cells[tags.index('')]!r}. Write tags as O, B-PER and I-PER, or list the names "
                "of their numbers, from 0, as in 'data.label_names=[O,B-PER,I-PER]'."
            )
        sentences.append([(word.strip() or " ", tag) for word, tag in zip(words, tags, strict=True)])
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
