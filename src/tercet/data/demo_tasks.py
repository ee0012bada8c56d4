"""The demo's sentences with labels, entities, questions and conversations. All of it is synthetic."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import get_args

from tercet.data.conll import Entity, Tagged
from tercet.data.demo import CHARACTERS, PLACES, Dice, any_clause, distinct, someone
from tercet.data.dialogues import ASSISTANT, USER, turn
from tercet.data.grammar import Clause, Tense, noun_phrase, sentence, with_particle
from tercet.data.layouts import Layout, Record
from tercet.data.squad import Question

Draw = Callable[[Dice, str, str], Record]
"""From the dice, the source language and the target language."""


def _clause(dice: Dice) -> Clause:
    return any_clause(dice, someone(dice), someone(dice), dice.pick(get_args(Tense)), dice.maybe(0.5, PLACES))


def _tense(dice: Dice, language: str, _: str) -> Record:
    clause = _clause(dice)
    return clause.tense, sentence(clause, stop=".")[language]


def _entities(dice: Dice, language: str, _: str) -> Record:
    """The people and the place, each with its adjective."""
    clause = _clause(dice)
    text, people = sentence(clause, stop=".")[language], tuple(f" {one.en}" for one in CHARACTERS)
    subject, other = (
        [(noun.ko if language == "ko" else noun.object.removeprefix("the "), "PERSON")] * noun.object.endswith(people)
        for noun in (clause.subject, clause.object)
    )
    place = [(getattr(clause.place, language), "PLACE")] if clause.place else []
    entities, end = [], 0
    for name, label in subject + (place + other if language == "ko" else other + place):
        start = f" {text}".index(f" {name}", end)
        entities.append(Entity(start, end := start + len(name), label))
    return Tagged(text, entities, by_character=language == "ko").record()


def _whereabouts(dice: Dice, language: str, _: str) -> Record:
    """Two people, of whom one is somewhere. Asked about the other, the passage has no answer."""
    people = distinct([], lambda: dice.pick(CHARACTERS), str, 2)
    place, placed, asked = dice.pick(PLACES), dice.pick(people), dice.pick(people)
    asked = placed if dice.random() < 0.5 else asked
    clauses = [
        replace(_clause(dice), subject=noun_phrase(one), place=place if one == placed else None) for one in people
    ]
    passage, name = " ".join(sentence(clause, stop=".")[language] for clause in clauses), getattr(place, language)
    start = passage.index(f" {name}에서" if language == "ko" else f" {name}.") + 1
    question = {"en": f"Where is the {asked.en}?", "ko": f"{with_particle(asked.ko, '은', '는')} 어디에 있습니까?"}
    return Question(question[language], passage, [(start, start + len(name))] * (asked == placed), passage).record()


def _lesson(dice: Dice, source: str, target: str) -> Record:
    """The user says one sentence or two, and the assistant gives each in the other language."""
    said = [sentence(_clause(dice)) for _ in range(dice.pick([1, 1, 2]))]
    return tuple(line for one in said for line in (turn(USER, one[source]), turn(ASSISTANT, one[target])))


@cache
def _splits(draw: Draw, source: str, target: str) -> dict[str, list[Record]]:
    dice = Dice(2)
    drawn: list[Record] = distinct([], lambda: draw(dice, source, target), str, 4600)
    return {"train": drawn[600:], "val": drawn[300:600], "test": drawn[:300]}


RECORDS: dict[Layout, Callable[[str, str], dict[str, list[Record]]]] = {
    "labelled": partial(_splits, _tense),
    "tagged": partial(_splits, _entities),
    "questions": partial(_splits, _whereabouts),
    "dialogues": partial(_splits, _lesson),
}
