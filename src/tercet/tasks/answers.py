"""SQuAD's exact match and F1. torchmetrics has them too, but not for unanswerable questions, nor for Korean."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from tercet.tasks.overlap import UNSPACED
from tercet.text.tokenizer import composed

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def score_answers(outcomes: Sequence[Sequence[Any]]) -> dict[str, float]:
    """From pairs of an answer and its references, of which the nearest counts."""
    normalised = [(_words(answer), list(map(_words, references))) for answer, references in outcomes]
    return {
        "exact_match": fmean(answer in references for answer, references in normalised),
        "f1": fmean(max(_f1(answer, one) for one in references) for answer, references in normalised),
    }


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", composed(text).lower().translate(_NO_PUNCTUATION)).split()


def _f1(answer: list[str], reference: list[str]) -> float:
    """A Korean word carries its particles, so there it counts characters, as KorQuAD does."""
    if not answer or not reference:
        return float(answer == reference)
    if UNSPACED.search("".join(reference)):
        answer, reference = list("".join(answer)), list("".join(reference))
    return 2 * (Counter(answer) & Counter(reference)).total() / (len(answer) + len(reference))
