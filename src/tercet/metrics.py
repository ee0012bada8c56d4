"""Metrics of whole outputs, from predictions and references. A task's `score_outputs` calls them."""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tercet.text.tokenizer import composed

# Korean, Japanese and Chinese, then Thai, Lao and Tibetan, Burmese and Khmer.
UNSPACED = re.compile("[가-힣ぁ-ヿ一-鿿\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]")
_HANGUL = re.compile("[가-힣]")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_KORQUAD_MARKS = re.compile("['\"《》<>〈〉()‘’]")

Benchmark = Literal["SQuAD", "KorQuAD", "MLQA"]


@dataclass
class Scores:
    metrics: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    confusion: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each true label, how often each label was predicted."""
    examples: dict[str, Any] = field(default_factory=dict)
    """For a metric, what each example adds to it (examples, statistics): a total and a count, or sacreBLEU's counts.

    With them, a verdict covers the choice of examples.
    """
    cut_outputs: int = 0
    """How many of the outputs were ended by the limit on their length."""


def score_means(values: Mapping[str, Sequence[float]]) -> Scores:
    """Metrics that are the mean of one value for each example."""
    return score_ratios({name: [(value, 1) for value in column] for name, column in values.items()})


def score_ratios(counts: Mapping[str, Sequence[tuple[float, float]]]) -> Scores:
    """Metrics that are one sum over another, from each example's part in both. With nothing to count, one is 0."""
    sums = {name: np.reshape(column, (-1, 2)).sum(axis=0).tolist() for name, column in counts.items()}
    return Scores({name: total / (count or 1) for name, (total, count) in sums.items()}, examples=dict(counts))


def _as_means(linearised: Mapping[str, tuple[float, NDArray[Any]]]) -> Scores:
    """From a score and each example's influence on it. To first order, any smooth metric is the mean of their sums."""
    return Scores(
        {name: float(score) for name, (score, _) in linearised.items()},
        examples={name: [(value, 1) for value in score + influence] for name, (score, influence) in linearised.items()},
    )


def score_overlap(outputs: Sequence[str], references: Sequence[str]) -> Scores:
    """BLEU and chrF of detokenised text, by sacreBLEU: the versions in torchmetrics give other scores."""
    from sacrebleu.metrics import BLEU, CHRF  # Here, so that translating does not wait for it.

    if len(outputs) != len(references):  # sacreBLEU would score the shorter list, and say nothing.
        raise ValueError(f"{len(outputs)} outputs for {len(references)} references")
    # A Korean word carries its particles, and the other scripts have no spaces. There BLEU counts characters.
    by_character = 2 * sum(bool(UNSPACED.search(reference)) for reference in references) > len(references)
    scorers = {"bleu": BLEU(tokenize="char" if by_character else "13a", force=True), "chrf": CHRF()}
    # The two halves of `corpus_score`, which sacreBLEU's own significance tests also call apart.
    counts = {name: scorer._extract_corpus_statistics(outputs, [references]) for name, scorer in scorers.items()}
    return Scores(
        {name: scorer._aggregate_and_compute(counts[name]).score for name, scorer in scorers.items()},
        {name: str(scorer.get_signature()) for name, scorer in scorers.items()},
        examples=counts,
    )


def score_labels(outcomes: Sequence[Sequence[str]]) -> Scores:
    """Macro F1 over the labels that occur or are predicted, from pairs of a true and a predicted label."""
    counts = Counter((true, predicted) for true, predicted in outcomes)
    confusion: dict[str, dict[str, int]] = {}
    for (true, predicted), count in sorted(counts.items()):
        confusion.setdefault(true, {})[predicted] = count
    scores = _as_means({"f1": _macro_f1([({true}, {predicted}) for true, predicted in outcomes])})
    return replace(scores, confusion=confusion)


def score_label_sets(outcomes: Sequence[Sequence[Collection[str]]]) -> Scores:
    """From each example's true and predicted labels. The macro F1 is over those that occur or are predicted."""
    sets = [(set(true), set(predicted)) for true, predicted in outcomes]
    micro = score_ratios({"micro_f1": [(2 * len(true & found), len(true) + len(found)) for true, found in sets]})
    macro = _as_means({"macro_f1": _macro_f1(sets)})
    return Scores(micro.metrics | macro.metrics, examples=micro.examples | macro.examples)


def _macro_f1(outcomes: Sequence[tuple[set[str], set[str]]]) -> tuple[float, NDArray[Any]]:
    """The score, and each example's influence on it."""
    right = Counter(label for true, found in outcomes for label in true & found)
    mentions = Counter(label for true, found in outcomes for label in [*true, *found])
    f1 = {label: 2 * right[label] / mentions[label] for label in mentions}
    pulls = [
        math.fsum(((label in true & found) - f1[label]) / mentions[label] for label in [*true, *found])
        for true, found in outcomes
    ]
    return fmean(f1.values() or [0]), np.array(pulls) * len(outcomes) / max(1, len(f1))


def score_correlation(outcomes: Sequence[Sequence[float]]) -> Scores:
    """From pairs of a true and a predicted score. Where either side never varies, there is no correlation."""
    sides = np.array(outcomes, float).T  # (2, examples)
    if not np.ptp(sides, axis=1).all():
        return _as_means(dict.fromkeys(["pearson", "spearman"], (0.0, np.zeros(len(outcomes)))))
    return _as_means({"pearson": _pearson(sides), "spearman": _spearman(sides)})


def _pearson(sides: NDArray[Any]) -> tuple[float, NDArray[Any]]:
    x, y = _standardised(sides)
    r = np.mean(x * y)
    return r, x * y - r * (x**2 + y**2) / 2


def _spearman(sides: NDArray[Any]) -> tuple[float, NDArray[Any]]:
    """Pearson's, of the ranks. An example also raises the ranks of all those above it, which adds to its influence."""
    ranks = np.array([_sum_below(side, np.ones_like(side)) for side in sides])
    r, influence = _pearson(ranks)
    standard = _standardised(ranks)
    slopes = (standard[::-1] - r * standard) / ranks.std(axis=1, keepdims=True)  # Of the score, in each rank.
    return r, influence + sum(_sum_below(-side, slope) for side, slope in zip(sides, slopes, strict=True))


def _standardised(sides: NDArray[Any]) -> NDArray[Any]:
    return (sides - sides.mean(axis=1, keepdims=True)) / sides.std(axis=1, keepdims=True)


def _sum_below(values: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """For each value, the weights of all the lower ones, and half of those that tie with it."""
    _, places = np.unique(values, return_inverse=True)
    tied = np.bincount(places, weights)
    return (tied.cumsum() - tied / 2)[places]


def score_entities(sentences: Sequence[Sequence[Sequence[Any]]]) -> Scores:
    """From each sentence's true and predicted entities. One counts if its label and both of its ends are right."""
    counts = [(len({*map(tuple, true)} & {*map(tuple, found)}), len(true), len(found)) for true, found in sentences]
    return score_ratios(
        {
            "f1": [(2 * n_right, n_true + n_found) for n_right, n_true, n_found in counts],
            "precision": [(n_right, n_found) for n_right, _, n_found in counts],
            "recall": [(n_right, n_true) for n_right, n_true, _ in counts],
        }
    )


def score_answers(outcomes: Sequence[Sequence[Any]]) -> dict[str, float]:
    """SQuAD's exact match and F1, from an answer, its references, of which the nearest counts, and its question.

    The question may be left out. It shows the language, which a year or a name does not.
    """
    exact = []
    f1 = []
    for answer, references, *question in outcomes:
        benchmark = _benchmark_of(" ".join([*references, *question]))
        found = _words(answer, benchmark)
        wanted = [_words(reference, benchmark) for reference in references]
        exact.append(found in wanted)
        f1.append(max(_f1(_units(found, benchmark), _units(words, benchmark)) for words in wanted))
    return {"exact_match": fmean(exact), "f1": fmean(f1)}


def _benchmark_of(text: str) -> Benchmark:
    """The one whose script suits the text's language. A few quoted characters do not change that."""
    if len(UNSPACED.findall(text)) < max(1, len(re.findall("[A-Za-z]+", text))):
        return "SQuAD"
    return "KorQuAD" if _HANGUL.search(text) else "MLQA"


def _words(text: str, benchmark: Benchmark) -> list[str]:
    text = composed(text).lower()
    if benchmark == "KorQuAD":
        return _KORQUAD_MARKS.sub(" ", text).translate(_NO_PUNCTUATION).split()
    if benchmark == "MLQA":
        characters = text.translate(_NO_PUNCTUATION)
        return "".join(character for character in characters if unicodedata.category(character)[0] != "P").split()
    return re.sub(r"\b(a|an|the)\b", " ", text.translate(_NO_PUNCTUATION)).split()


def _units(words: list[str], benchmark: Benchmark) -> list[str]:
    """What F1 counts: KorQuAD every character, MLQA those of scripts without spaces, and otherwise words."""
    if benchmark == "KorQuAD":
        return list("".join(words))
    return UNSPACED.sub(r" \g<0> ", " ".join(words)).split() if benchmark == "MLQA" else words


def _f1(answer: list[str], reference: list[str]) -> float:
    if not answer or not reference:
        return float(answer == reference)
    return 2 * (Counter(answer) & Counter(reference)).total() / (len(answer) + len(reference))
