"""Metrics of whole outputs, from predictions and references. A task's `score_outputs` calls them."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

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
    """For a metric, what each example adds to it (examples, statistics): a total and a count, or sacreBLEU's counts."""
    cut_outputs: int = 0
    """How many of the outputs were ended by the limit on their length."""


def score_means(values: Mapping[str, Sequence[float]]) -> Scores:
    """Metrics that are the mean of one value for each example."""
    means = {name: fmean(column) for name, column in values.items()}
    return Scores(means, examples={name: [(value, 1) for value in column] for name, column in values.items()})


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
    mentions = Counter(label for outcome in outcomes for label in outcome)
    confusion: dict[str, dict[str, int]] = {}
    for (true, predicted), count in sorted(counts.items()):
        confusion.setdefault(true, {})[predicted] = count
    return Scores({"f1": fmean(2 * counts[label, label] / mentions[label] for label in mentions)}, confusion=confusion)


def score_label_sets(outcomes: Sequence[Sequence[Sequence[str]]]) -> dict[str, float]:
    """From each example's true and predicted labels. The macro F1 is over those that occur or are predicted."""
    right = Counter(label for true, predicted in outcomes for label in set(true) & set(predicted))
    mentions = Counter(label for outcome in outcomes for side in outcome for label in set(side))
    return {
        "micro_f1": 2 * right.total() / max(1, mentions.total()),
        "macro_f1": fmean([2 * right[label] / mentions[label] for label in mentions] or [0]),
    }


def score_correlation(outcomes: Sequence[Sequence[float]]) -> dict[str, float]:
    """From pairs of a true and a predicted score. Where either side never varies, there is no correlation."""
    from scipy.stats import pearsonr, spearmanr  # Here, since it is slow to import.

    true, predicted = zip(*outcomes, strict=True)
    varied = len(set(true)) > 1 and len(set(predicted)) > 1
    measures = {"pearson": pearsonr, "spearman": spearmanr}
    return {name: float(measure(true, predicted).statistic) if varied else 0.0 for name, measure in measures.items()}


def score_entities(sentences: Sequence[Sequence[Sequence[Any]]]) -> dict[str, float]:
    """From each sentence's true and predicted entities. One counts if its label and both of its ends are right."""
    n_right = sum(len(set(map(tuple, true)) & set(map(tuple, predicted))) for true, predicted in sentences)
    n_true, n_predicted = (sum(len(sentence[side]) for sentence in sentences) for side in (0, 1))
    return {
        "f1": 2 * n_right / max(1, n_true + n_predicted),
        "precision": n_right / max(1, n_predicted),
        "recall": n_right / max(1, n_true),
    }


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
