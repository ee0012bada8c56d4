"""A small English-Korean grammar, with word order and particles for a model to learn."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Tense = Literal["past", "present", "future"]
Joint = Literal["and", "but", "because"]
Sentence = dict[str, str]  # By language: "en" and "ko".


class Word(NamedTuple):
    en: str
    ko: str


class Noun(NamedTuple):
    subject: str
    object: str
    ko: str
    singular: bool = True  # Whether the English verb takes its -s.


class Verb(NamedTuple):
    base: str
    third_person: str
    past: str
    ko_stem: str
    ko_past_stem: str


def noun_phrase(noun: Word, adjective: Word | None = None) -> Noun:
    words = [adjective, noun] if adjective else [noun]
    english = " ".join(["the", *(word.en for word in words)])
    return Noun(english, english, " ".join(word.ko for word in words))


@dataclass(frozen=True)
class Clause:
    subject: Noun
    verb: Verb
    object: Noun
    tense: Tense = "present"
    negated: bool = False
    place: Word | None = None

    def english(self) -> str:
        """Subject, verb, object, place."""
        verb, singular = self.verb, self.subject.singular
        if self.negated:
            auxiliary = {"past": "did", "present": "does" if singular else "do", "future": "will"}[self.tense]
            predicate = f"{auxiliary} not {verb.base}"
        else:
            present = verb.third_person if singular else verb.base
            predicate = {"past": verb.past, "present": present, "future": f"will {verb.base}"}[self.tense]
        place = f" in the {self.place.en}" if self.place else ""
        return f"{self.subject.subject} {predicate} {self.object.object}{place}"

    def korean(self, joint: Joint | None = None) -> str:
        """Subject, place, object, verb. The verb's ending closes the sentence, or joins it to the next clause."""
        if joint == "because":  # A subordinate clause marks its subject with 이/가, not as the topic.
            subject = {"나": "내가", "너": "네가"}.get(self.subject.ko) or with_particle(self.subject.ko, "이", "가")
        else:
            subject = with_particle(self.subject.ko, "은", "는")
        place = [f"{self.place.ko}에서"] if self.place else []
        return " ".join([subject, *place, with_particle(self.object.ko, "을", "를"), self._korean_verb(joint)])

    def _korean_verb(self, joint: Joint | None) -> str:
        stem, past = self.verb.ko_stem, self.verb.ko_past_stem
        if self.negated:
            stem, past = f"{stem}지 않", f"{stem}지 않았"
        tensed = {"past": past, "present": stem, "future": _with_ending(stem, "을", _RIEUL) + " 것이"}[self.tense]
        if joint:
            return tensed + {"and": "고", "but": "지만", "because": "기 때문에"}[joint]
        return (_with_ending(stem, "는", _NIEUN) if self.tense == "present" else tensed) + "다"


def sentence(main: Clause, joined: tuple[Joint, Clause] | None = None, stop: str = "") -> Sentence:
    english, korean = main.english(), main.korean()
    if joined:
        joint, other = joined
        english = f"{english} {joint} {other.english()}"
        first, last = (other, main) if joint == "because" else (main, other)  # Korean gives the reason first.
        korean = f"{first.korean(joint)} {last.korean()}"
    return {"en": english[0].upper() + english[1:] + stop, "ko": korean + stop}


# Unicode orders Hangul syllables in runs of 28: one with no final consonant, then one for each final.
_FINALS, _NIEUN, _RIEUL = 28, 4, 8


def _ends_in_consonant(word: str) -> bool:
    return (ord(word[-1]) - ord("가")) % _FINALS != 0


def with_particle(word: str, after_consonant: str, after_vowel: str) -> str:
    return word + (after_consonant if _ends_in_consonant(word) else after_vowel)


def _with_ending(stem: str, syllable: str, final: int) -> str:
    """After a consonant an ending is its own syllable (먹는다). After a vowel it closes the last one (본다)."""
    return stem + syllable if _ends_in_consonant(stem) else stem[:-1] + chr(ord(stem[-1]) + final)
