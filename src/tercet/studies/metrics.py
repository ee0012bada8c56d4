"""What the names of metrics mean, and which ones a report shows."""

from collections import Counter
from collections.abc import Sequence

from tercet.errors import InputError
from tercet.studies.runs import Run

_LOWER_IS_BETTER = ("loss", "perplexity", "bits_per_byte", "error_rate", "seconds", "parameters", "train_tokens")


def lower_is_better(metric: str) -> bool:
    return any(word in metric for word in _LOWER_IS_BETTER)


def badness(metric: str, score: float) -> float:
    """A sort key that puts the best score first."""
    return score if lower_is_better(metric) else -score


def quantity(metric: str) -> str:
    """What is measured, on whatever split and length: "loss" for "val/loss@256"."""
    return metric.rpartition("/")[2].partition("@")[0]


def length_of(metric: str) -> int | None:
    """The length that the metric was evaluated at, if its name gives one."""
    _, at, length = metric.rpartition("@")
    return int(length) if at and length.isdecimal() else None


def choose_metric(runs: Sequence[Run], wanted: str | None) -> str:
    """Complete `wanted` with a split, or choose the usual metric that the most finished runs have."""
    finished = [run for run in runs if run.finished]
    counts = Counter(metric for run in finished for metric in run.scores)
    quantities = [wanted] if wanted else _usual_quantities(finished)
    candidates = [f"{split}{name}" for name in quantities for split in ("test/", "val/", "")]
    if not finished:
        return wanted or "val/loss"
    metric = max(candidates, key=counts.__getitem__)
    if wanted and not counts[metric]:
        raise InputError(f"No finished run has the metric {wanted}. Give --metric one of {', '.join(sorted(counts))}.")
    return metric if counts[metric] else next(iter(counts))


def metrics_by_length(runs: Sequence[Run], metric: str) -> list[str]:
    """The scores at other lengths, shortest first: those of `metric`, or else of its nearest relative."""
    lengths = {name: length for run in runs for name in run.scores if (length := length_of(name))}
    stems = sorted({stem_of(name) for name in lengths})
    nearest = max(
        stems,
        key=lambda stem: (stem == stem_of(metric), quantity(stem) == quantity(metric), quantity(stem) == "loss"),
        default=None,
    )
    return sorted((name for name in lengths if stem_of(name) == nearest), key=lengths.__getitem__)


def stem_of(metric: str) -> str:
    """The same metric at the length of training."""
    return metric.partition("@")[0]


def _usual_quantities(runs: Sequence[Run]) -> list[str]:
    # Where words are not told apart by spaces, as in Korean, BLEU counts characters, and chrF does that better.
    by_character = any("tok:char" in signature for run in runs for signature in run.result.signatures.values())
    labels = ["accuracy"] * any(run.result.confusion for run in runs)  # Elsewhere it is that of single tokens.
    outputs = ["chrf" if by_character else "bleu", "word_error_rate", "return", *labels, "f1"]
    return [*outputs, "loss", "next_token_loss", "nsp_accuracy"]  # The last two are alike for all architectures.
