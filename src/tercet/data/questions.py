"""A question about a passage, with its answers."""

import json
from typing import NamedTuple, Self

from tercet.data.layouts import Record
from tercet.text.tokenizer import Span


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
    def inputs(self) -> Record:
        return self.text, self.passage

    @property
    def references(self) -> list[str]:
        return [self.passage[start:end] for start, end in self.answers] or [""]
