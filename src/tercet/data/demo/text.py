"""The demo's synthetic text, drawn from `grammar`: pairs, stories, labels, entities, questions and conversations."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar, get_args

from tercet.data.demo.grammar import (
    Clause,
    Joint,
    Noun,
    Sentence,
    Tense,
    Verb,
    Word,
    noun_phrase,
    sentence,
    with_particle,
)
from tercet.data.entities import Entity, Tagged
from tercet.data.layouts import Layout, Record
from tercet.data.questions import Question
from tercet.data.readers.chats import ASSISTANT, USER, turn

T = TypeVar("T")


def _words(text: str) -> list[Word]:
    return [Word(*entry.split()) for entry in text.split(",")]


def _verbs(text: str) -> list[Verb]:
    return [Verb(*entry.split()) for entry in text.split(",")]


_I, _YOU = Noun("I", "me", "나", singular=False), Noun("you", "you", "너", singular=False)
_PRONOUNS = [
    _I,
    _YOU,
    Noun("he", "him", "그"),
    Noun("she", "her", "그녀"),
    Noun("we", "us", "우리", singular=False),
    Noun("they", "them", "그들", singular=False),
]
CHARACTERS = _words(
    "teacher 선생님, student 학생, doctor 의사, farmer 농부, singer 가수, painter 화가, soldier 군인, king 왕, "
    "queen 여왕, boy 소년, girl 소녀, child 아이, friend 친구, neighbour 이웃, guest 손님, cook 요리사, cat 고양이, "
    "dog 개, bear 곰, rabbit 토끼, fox 여우, tiger 호랑이, deer 사슴, monkey 원숭이"
)
_TRAITS = _words("young 젊은, old 늙은, kind 친절한, brave 용감한, happy 행복한, sad 슬픈, clever 영리한, lazy 게으른")
_QUALITIES = _words("big 큰, small 작은, good 좋은, cheap 싼, expensive 비싼, strange 이상한")
PLACES = _words(
    "park 공원, school 학교, garden 정원, forest 숲, kitchen 부엌, library 도서관, market 시장, village 마을, "
    "city 도시, hospital 병원, room 방, castle 성"
)
_SOCIAL_VERBS = _verbs(
    "love loves loved 사랑하 사랑했, like likes liked 좋아하 좋아했, see sees saw 보 보았, meet meets met 만나 만났, "
    "hug hugs hugged 안 안았, call calls called 부르 불렀, trust trusts trusted 믿 믿었, find finds found 찾 찾았, "
    "remember remembers remembered 기억하 기억했, teach teaches taught 가르치 가르쳤"
)
_ACTIVITIES = [  # Verbs, and the things that they fit.
    (
        _verbs("eat eats ate 먹 먹었, buy buys bought 사 샀"),
        _words("apple 사과, bread 빵, fish 생선, potato 감자, egg 달걀, cake 케이크"),
    ),
    (
        _verbs("drink drinks drank 마시 마셨, want wants wanted 원하 원했"),
        _words("water 물, milk 우유, coffee 커피, tea 차"),
    ),
    (
        _verbs("read reads read 읽 읽었, write writes wrote 쓰 썼"),
        _words("book 책, letter 편지, poem 시, novel 소설"),
    ),
    (
        _verbs("wash washes washed 씻 씻었, throw throws threw 던지 던졌, hide hides hid 숨기 숨겼"),
        _words("ball 공, cup 컵, hat 모자, plate 접시, bag 가방"),
    ),
]


class Rng(random.Random):
    """Draws through `random()` alone, whose sequence is the one that Python keeps the same between versions."""

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.random() * len(options))]

    def maybe(self, chance: float, options: Sequence[T]) -> T | None:
        return self.pick(options) if self.random() < chance else None


@cache
def pairs() -> dict[str, list[Sentence]]:
    """No sentence is in two splits, with its full stop or without. "I love you" is a test sentence."""
    rng = Rng(0)
    love = sentence(Clause(_I, _SOCIAL_VERBS[0], _YOU))
    drawn = distinct([love], lambda: _any_sentence(rng), lambda pair: pair["en"].rstrip("."), 10_000)
    # Short sentences run out early. Shuffled, every split has its share of them.
    shuffled = [love, *sorted(drawn[1:], key=lambda _: rng.random())]
    return {"train": shuffled[1000:], "val": shuffled[500:1000], "test": shuffled[:500]}


@cache
def stories() -> dict[str, list[list[Sentence]]]:
    rng = Rng(1)
    drawn: list[list[Sentence]] = distinct([], lambda: _story(rng), str, 4000)
    return {"train": drawn[1000:], "val": drawn[500:1000], "test": drawn[:500]}


def distinct(first: list[T], draw: Callable[[], T], key: Callable[[T], str], count: int) -> list[T]:
    found = {key(item): item for item in first}
    while len(found) < count:
        item = draw()
        found.setdefault(key(item), item)
    return list(found.values())


def _any_sentence(rng: Rng) -> Sentence:
    def clause() -> Clause:
        return any_clause(rng, someone(rng), someone(rng), rng.pick(get_args(Tense)), rng.maybe(0.3, PLACES))

    joint = rng.maybe(0.25, get_args(Joint))
    return sentence(clause(), (joint, clause()) if joint else None, stop=rng.pick(["", "."]))


def _story(rng: Rng) -> list[Sentence]:
    """One hero, one companion, one place and one tense."""
    hero, companion, place, tense = someone(rng), someone(rng), rng.pick(PLACES), rng.pick(get_args(Tense))
    return [sentence(any_clause(rng, hero, companion, tense, rng.maybe(0.7, [place])), stop=".") for _ in range(6)]


def someone(rng: Rng) -> Noun:
    return rng.maybe(0.4, _PRONOUNS) or noun_phrase(rng.pick(CHARACTERS), rng.maybe(0.4, _TRAITS))


def any_clause(rng: Rng, subject: Noun, other: Noun, tense: Tense, place: Word | None) -> Clause:
    if other != subject and rng.random() < 0.5:
        verb, target = rng.pick(_SOCIAL_VERBS), other
    else:
        verbs, things = rng.pick(_ACTIVITIES)
        verb, target = rng.pick(verbs), noun_phrase(rng.pick(things), rng.maybe(0.3, _QUALITIES))
    return Clause(subject, verb, target, tense, rng.random() < 0.25, place)


Draw = Callable[[Rng, str, str], Record]
"""From the rng, the source language and the target language."""


def _clause(rng: Rng) -> Clause:
    return any_clause(rng, someone(rng), someone(rng), rng.pick(get_args(Tense)), rng.maybe(0.5, PLACES))


def _tense(rng: Rng, language: str, _: str) -> Record:
    clause = _clause(rng)
    return clause.tense, sentence(clause, stop=".")[language]


def _entities(rng: Rng, language: str, _: str) -> Record:
    """The people and the place, each with its adjective."""
    clause = _clause(rng)
    text = sentence(clause, stop=".")[language]
    subject = _people_in(clause.subject, language)
    other = _people_in(clause.object, language)
    place = [(getattr(clause.place, language), "PLACE")] if clause.place else []
    entities, end = [], 0
    for name, label in subject + (place + other if language == "ko" else other + place):
        start = f" {text}".index(f" {name}", end)
        entities.append(Entity(start, end := start + len(name), label))
    return Tagged(text, entities, by_character=language == "ko").record()


def _people_in(noun: Noun, language: str) -> list[tuple[str, str]]:
    name = noun.ko if language == "ko" else noun.object.removeprefix("the ")
    is_person = any(noun.object.endswith(f" {person.en}") for person in CHARACTERS)
    return [(name, "PERSON")] if is_person else []


def _whereabouts(rng: Rng, language: str, _: str) -> Record:
    """Two people, of whom one is somewhere. Asked about the other, the passage has no answer."""
    people = distinct([], lambda: rng.pick(CHARACTERS), str, 2)
    place, placed, asked = rng.pick(PLACES), rng.pick(people), rng.pick(people)
    asked = placed if rng.random() < 0.5 else asked
    clauses = [
        replace(_clause(rng), subject=noun_phrase(who), place=place if who == placed else None) for who in people
    ]
    passage, name = " ".join(sentence(clause, stop=".")[language] for clause in clauses), getattr(place, language)
    start = passage.index(f" {name}에서" if language == "ko" else f" {name}.") + 1
    question = {"en": f"Where is the {asked.en}?", "ko": f"{with_particle(asked.ko, '은', '는')} 어디에 있습니까?"}
    answers = [(start, start + len(name))] if asked == placed else []
    return Question(question[language], passage, answers, passage).record()


def _lesson(rng: Rng, source: str, target: str) -> Record:
    """The user says one sentence or two, and the assistant gives each in the other language."""
    said = [sentence(_clause(rng)) for _ in range(rng.pick([1, 1, 2]))]
    return tuple(line for pair in said for line in (turn(USER, pair[source]), turn(ASSISTANT, pair[target])))


@cache
def _splits(draw: Draw, source: str, target: str) -> dict[str, list[Record]]:
    rng = Rng(2)
    drawn: list[Record] = distinct([], lambda: draw(rng, source, target), str, 4600)
    return {"train": drawn[600:], "val": drawn[300:600], "test": drawn[:300]}


RECORDS: dict[Layout, Callable[[str, str], dict[str, list[Record]]]] = {
    "labelled": partial(_splits, _tense),
    "tagged": partial(_splits, _entities),
    "questions": partial(_splits, _whereabouts),
    "dialogues": partial(_splits, _lesson),
}
