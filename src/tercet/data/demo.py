"""The synthetic demo corpus: sentence pairs and short stories, drawn from `grammar`."""

import random
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar, get_args

from tercet.data.grammar import Clause, Joint, Noun, Sentence, Tense, Verb, Word, noun_phrase, sentence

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


class Dice(random.Random):
    """Draws through `random()` alone, whose sequence is the one that Python keeps the same between versions."""

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.random() * len(options))]

    def maybe(self, chance: float, options: Sequence[T]) -> T | None:
        return self.pick(options) if self.random() < chance else None


@cache
def pairs() -> dict[str, list[Sentence]]:
    """No sentence is in two splits, with its full stop or without. "I love you" is a test sentence."""
    dice = Dice(0)
    love = sentence(Clause(_I, _SOCIAL_VERBS[0], _YOU))
    drawn = distinct([love], lambda: _any_sentence(dice), lambda pair: pair["en"].rstrip("."), 10_000)
    # Short sentences run out early. Shuffled, every split has its share of them.
    shuffled = [love, *sorted(drawn[1:], key=lambda _: dice.random())]
    return {"train": shuffled[1000:], "val": shuffled[500:1000], "test": shuffled[:500]}


@cache
def stories() -> dict[str, list[list[Sentence]]]:
    dice = Dice(1)
    drawn: list[list[Sentence]] = distinct([], lambda: _story(dice), str, 4000)
    return {"train": drawn[1000:], "val": drawn[500:1000], "test": drawn[:500]}


def distinct(first: list[T], draw: Callable[[], T], key: Callable[[T], str], count: int) -> list[T]:
    found = {key(item): item for item in first}
    while len(found) < count:
        item = draw()
        found.setdefault(key(item), item)
    return list(found.values())


def _any_sentence(dice: Dice) -> Sentence:
    def clause() -> Clause:
        return any_clause(dice, someone(dice), someone(dice), dice.pick(get_args(Tense)), dice.maybe(0.3, PLACES))

    joint = dice.maybe(0.25, get_args(Joint))
    return sentence(clause(), (joint, clause()) if joint else None, stop=dice.pick(["", "."]))


def _story(dice: Dice) -> list[Sentence]:
    """One hero, one companion, one place and one tense."""
    hero, companion, place, tense = someone(dice), someone(dice), dice.pick(PLACES), dice.pick(get_args(Tense))
    return [sentence(any_clause(dice, hero, companion, tense, dice.maybe(0.7, [place])), stop=".") for _ in range(6)]


def someone(dice: Dice) -> Noun:
    return dice.maybe(0.4, _PRONOUNS) or noun_phrase(dice.pick(CHARACTERS), dice.maybe(0.4, _TRAITS))


def any_clause(dice: Dice, subject: Noun, other: Noun, tense: Tense, place: Word | None) -> Clause:
    if other != subject and dice.random() < 0.5:
        verb, target = dice.pick(_SOCIAL_VERBS), other
    else:
        verbs, things = dice.pick(_ACTIVITIES)
        verb, target = dice.pick(verbs), noun_phrase(dice.pick(things), dice.maybe(0.3, _QUALITIES))
    return Clause(subject, verb, target, tense, dice.random() < 0.25, place)
