"""A sentence with its entities, and the entities that a row of tags stands for."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Self

from tercet.data.layouts import Record

OUTSIDE = "O"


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
