"""SQuAD's files of questions: the nested JSON of its publishers, or one flat record for each question."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from tercet.console import notice_once
from tercet.data.layouts import Record
from tercet.data.offsets import located_span
from tercet.data.questions import Question
from tercet.data.readers.columns import Opened, Reading
from tercet.data.readers.sources import UnknownLayoutError
from tercet.data.readers.tables import Objects, Source
from tercet.errors import InputError
from tercet.files import digest
from tercet.text.tokenizer import composed


def open_questions(sources: Sequence[Source], reading: Reading) -> Opened:
    return Opened([partial(_read, source) for source in sources], None)


def _read(table: Source) -> Iterator[Record]:
    if not isinstance(table, Objects):
        raise UnknownLayoutError(f"{table.origin} is neither JSON nor Parquet. Save the questions in SQuAD's format.")
    number = 1
    try:
        for entry in _entries(table):
            yield _question(entry, table.origin, number).record()
            number += 1
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        fault = f"lacks {error}" if isinstance(error, KeyError) else "is not in SQuAD's format"
        raise UnknownLayoutError(
            f"{table.origin}, at question {number:,}, {fault}. Each needs a context, a question, and answers with "
            "their text and answer_start."
        ) from None


def _entries(table: Objects) -> Iterator[Any]:
    for _, value in table.entries():
        if "paragraphs" not in value:
            yield value
            continue
        title = value.get("title") or digest([paragraph["context"] for paragraph in value["paragraphs"]])
        for paragraph in value["paragraphs"]:
            yield from (question | {"context": paragraph["context"], "title": title} for question in paragraph["qas"])


def _question(entry: Any, origin: str, number: int) -> Question:
    given, context = entry["answers"], entry["context"]
    (context + entry["question"]).encode()  # Refuses half of a surrogate pair, which JSON can spell.
    if isinstance(given, dict):
        answers = list(zip(given["text"], given["answer_start"], strict=True))
    else:
        answers = [(answer["text"], answer["answer_start"]) for answer in given]
    spans = []
    for text, start in answers:
        if entry.get("is_impossible") in (True, "True", "true") or not text.strip():
            continue
        if not (span := located_span(context, text, int(start))):
            raise InputError(f"{origin}, question {number:,}, has an answer that its context lacks: {text[:40]!r}.")
        if not context.startswith(text, int(start)):
            notice_once(f"Not all answers of {origin} are at their answer_start. The nearest match is taken.")
        spans.append(span)
    passage = composed(context)
    return Question(composed(entry["question"]), passage, spans, str(entry.get("title") or digest(passage)))
