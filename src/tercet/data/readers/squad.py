"""SQuAD's files of questions: the nested JSON of its publishers, or one flat object on each line."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from tercet.console import notice_once
from tercet.data.layouts import Reader, Record
from tercet.data.readers.columns import ColumnRule, Source
from tercet.data.readers.sources import shown
from tercet.data.readers.tables import Objects, open_objects
from tercet.errors import InputError
from tercet.files import digest
from tercet.text.tokenizer import Span, composed


class Question(NamedTuple):
    text: str
    passage: str
    answers: list[Span]
    """None if the passage does not answer it."""
    article: str

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls(record[0], record[1], [(start, end) for start, end in json.loads(record[2])], record[3])

    def record(self) -> Record:
        return self.text, self.passage, json.dumps(self.answers), self.article

    @property
    def references(self) -> list[str]:
        return [self.passage[start:end] for start, end in self.answers] or [""]


def open_questions(sources: Sequence[Source], rule: ColumnRule) -> list[Reader]:
    return [partial(_read, _open(one, rule), one.name if isinstance(one, Path) else "") for one in sources]


def _open(source: Source, rule: ColumnRule) -> Objects:
    if isinstance(source, Path):
        form = rule.format_of(source)
        if form not in ("json", "parquet", "text"):
            raise InputError(f"{shown(source)} is neither JSON nor Parquet. Save the questions in SQuAD's format.")
        return open_objects(source, "json" if form == "text" else form, rule.config.encoding, None)
    assert isinstance(source, Objects)
    return source


def _read(table: Objects, name: str) -> Iterator[Record]:
    number = n_moved = 0
    try:
        for entry in _entries(table, name):
            question, moved = _question(entry, f"{table.origin}, question {number + 1:,},")
            number, n_moved = number + 1, n_moved + moved
            yield question.record()
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        fault = f"lacks {error}" if isinstance(error, KeyError) else "is not in SQuAD's format"
        raise InputError(
            f"{table.origin}, at question {number + 1:,}, {fault}. Each needs a context, a question, and answers with "
            "their text and answer_start."
        ) from None
    if n_moved:
        notice_once(f"{n_moved:,} answers of {table.origin} are not at their answer_start. The nearest match is taken.")


def _entries(table: Objects, name: str) -> Iterator[Any]:
    for number, (_, value) in enumerate(table.entries()):
        if "paragraphs" not in value:
            yield value
        for paragraph in value.get("paragraphs", ()):
            about = {"context": paragraph["context"], "title": value.get("title") or f"{name} {number}"}
            yield from (question | about for question in paragraph["qas"])


def _question(entry: Any, place: str) -> tuple[Question, int]:
    """With the number of its answers that are not where it says."""
    given, passage = entry["answers"], composed(entry["context"])
    (passage + entry["question"]).encode()  # Refuses half of a surrogate pair, which JSON can spell.
    if isinstance(given, dict):
        given = [
            {"text": text, "answer_start": at} for text, at in zip(given["text"], given["answer_start"], strict=True)
        ]
    spans, n_moved = [], 0
    for answer in [] if entry.get("is_impossible") else given:
        if not (text := composed(answer["text"]).strip()):
            continue
        blanks = len(answer["text"]) - len(answer["text"].lstrip())
        start = len(composed(entry["context"][: int(answer["answer_start"]) + blanks]))
        if not passage.startswith(text, start):
            matches = [match.start() for match in re.finditer(re.escape(text), passage)]
            if not matches:
                raise InputError(f"{place} has the answer {text[:40]!r}, which its context lacks. Copy it from there.")
            start, n_moved = min((abs(at - start), at) for at in matches)[1], n_moved + 1
        spans.append((start, start + len(text)))
    return Question(composed(entry["question"]), passage, spans, str(entry.get("title") or digest(passage))), n_moved
