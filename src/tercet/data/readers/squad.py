"""SQuAD's files of questions: the nested JSON of its publishers, or one flat record for each question."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tercet.console import notice_once
from tercet.data.layouts import Record
from tercet.data.offsets import located_span
from tercet.data.questions import Question
from tercet.data.readers.columns import Opened, Reading, Source
from tercet.data.readers.sources import UnknownLayoutError, shown
from tercet.data.readers.tables import Objects
from tercet.errors import InputError
from tercet.files import digest
from tercet.text.tokenizer import composed


def open_questions(sources: Sequence[Source], reading: Reading) -> Opened:
    for source in sources:
        if not isinstance(source, Objects):
            origin = shown(source) if isinstance(source, Path) else source.origin
            raise UnknownLayoutError(f"{origin} is neither JSON nor Parquet. Save the questions in SQuAD's format.")
    return Opened([partial(_read, table) for table in sources if isinstance(table, Objects)], None)


def _read(table: Objects) -> Iterator[Record]:
    number = n_moved = 0
    try:
        for entry in _entries(table):
            question, moved = _question(entry, f"{table.origin}, question {number + 1:,},")
            number += 1
            n_moved += moved
            yield question.record()
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        fault = f"lacks {error}" if isinstance(error, KeyError) else "is not in SQuAD's format"
        raise UnknownLayoutError(
            f"{table.origin}, at question {number + 1:,}, {fault}. Each needs a context, a question, and answers with "
            "their text and answer_start."
        ) from None
    if n_moved:
        notice_once(f"{n_moved:,} answers of {table.origin} are not at their answer_start. The nearest match is taken.")


def _entries(table: Objects) -> Iterator[Any]:
    for _, value in table.entries():
        if "paragraphs" not in value:
            yield value
            continue
        title = value.get("title") or digest([paragraph["context"] for paragraph in value["paragraphs"]])
        for paragraph in value["paragraphs"]:
            yield from (question | {"context": paragraph["context"], "title": title} for question in paragraph["qas"])


def _question(entry: Any, place: str) -> tuple[Question, int]:
    """With the number of its answers that are not where it says."""
    given, context = entry["answers"], entry["context"]
    (context + entry["question"]).encode()  # Refuses half of a surrogate pair, which JSON can spell.
    if isinstance(given, dict):
        answers = list(zip(given["text"], given["answer_start"], strict=True))
    else:
        answers = [(answer["text"], answer["answer_start"]) for answer in given]
    spans = []
    n_moved = 0
    for text, start in answers:
        if entry.get("is_impossible") or not text.strip():
            continue
        if not (span := located_span(context, text, int(start))):
            raise InputError(f"{place} has the answer {text[:40]!r}, which its context lacks. Copy it from there.")
        spans.append(span)
        n_moved += not context.startswith(text, int(start))
    passage = composed(context)
    return Question(composed(entry["question"]), passage, spans, str(entry.get("title") or digest(passage))), n_moved
