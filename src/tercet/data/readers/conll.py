"""CoNLL files: a word or a character and its tag on each line, and a blank line after each sentence."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Self

from tercet.config.schema import DataConfig
from tercet.data.layouts import Record
from tercet.data.readers.lines import read_lines
from tercet.errors import InputError

OUTSIDE = "O"

_TAG = re.compile(r"O|[BIESLU]-\S+")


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


def read_conll(path: Path, config: DataConfig) -> Iterator[Record]:
    if config.target and not (config.target.isdecimal() and int(config.target) > 1):
        raise InputError(f"{path} has no names for its columns. Set data.target to the number of its tags', from 2.")
    rows = list(_sentences(path, config.encoding, int(config.target or 0)))
    numbered = all(len(fields) > 2 and fields[0] == str(at) for own in rows for at, fields in enumerate(own, start=1))
    # Among characters, a space has a line too.
    sentences = [[(fields[numbered].strip() or " ", fields[-1].strip()) for fields in own] for own in rows]
    units = [unit for sentence in sentences for unit, _ in sentence]
    by_character = sum(len(unit) == 1 for unit in units) > 0.99 * len(units)
    for sentence in sentences:
        words, tags = zip(*sentence, strict=True)
        gap = "" if by_character else " "
        text, starts = gap.join(words), list(accumulate((len(word + gap) for word in words), initial=0))
        spans = [(starts[first], starts[stop] - len(gap), label) for first, stop, label in entities_of(tags)]
        entities = [
            Entity(end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip()), label)
            for start, end, label in spans
            if text[start:end].strip()
        ]
        yield Tagged(text, entities, by_character).record()


def _sentences(path: Path, encoding: str | None, tag_column: int) -> Iterator[list[list[str]]]:
    """Each line's fields up to its tag, by default the last: perhaps its number in the sentence, then the word."""
    sentence: list[list[str]] = []
    for number, line in enumerate([*read_lines(path, encoding), ""], start=1):
        fields = line.rstrip().split("\t") if "\t" in line.rstrip() else line.split()
        fields = fields[: tag_column or None]
        tag = fields[-1].strip() if fields else ""
        if not line.strip() or fields[0] == "-DOCSTART-":
            if sentence:
                yield sentence
            sentence = []
        elif len(fields) >= max(2, tag_column) and _TAG.fullmatch(tag):
            sentence.append(fields)
        elif not line.startswith("#"):  # A comment. With a tag, it would be a word such as #hashtag.
            raise InputError(
                f"{path}, line {number:,}, is not a word and its tag: {line[:40]!r}. "
                "End each line with O or a tag such as B-PER or I-PER, and each sentence with a blank line."
            )
