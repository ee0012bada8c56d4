"""What a score measures, and so which scores compare: those on the same examples, in the same unit."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tercet.errors import InputError
from tercet.runs.folder import RunFolder
from tercet.studies.variants import StudyRun, Variant, finished_runs, read_run

_LOWER_IS_BETTER = re.compile("loss|perplexity|bits_per_byte|error|mse|mae|seconds|parameters|train_tokens")
_MEANS_OVER_TARGETS = {"loss", "perplexity", "accuracy"}
_TASKS_WITHOUT_TOKEN_TARGETS = ("classification", "action")
_PER_BYTE = ("bits_per_byte", "prefix_bits_per_byte", "bits_per_byte_bound")

Runs = Sequence[StudyRun]


@dataclass(frozen=True)
class Outlook:
    """What a study will be able to compare, as far as that is known before its first run."""

    metric: str | None
    """What to tune and to decide on. None stands for the task's usual metric."""
    notices: list[str] = field(default_factory=list)
    incomparable: list[str] = field(default_factory=list)
    """The variants that can get no verdict."""


def lower_is_better(metric: str) -> bool:
    return bool(_LOWER_IS_BETTER.search(quantity(metric)))


def badness(metric: str, score: float) -> float:
    """A sort key that puts the best score first."""
    return score if lower_is_better(metric) else -score


def leading(groups: Iterable[Sequence[Variant]], metric: str, count: int) -> list[Variant]:
    """Each group's baseline and its best others, in their given order, and only those with a score."""
    ranks: dict[Variant, int] = {}
    for group in groups:
        means = {variant: mean for variant in group if (mean := variant.mean(metric)) is not None}
        best_first = sorted(means, key=lambda variant: (variant is not group[0], badness(metric, means[variant])))
        ranks |= {variant: best_first.index(variant) for variant in means}
    best = sorted(ranks, key=ranks.__getitem__)[:count]
    return [variant for variant in ranks if variant in best]


def split_of(metric: str) -> str:
    """Empty for a cost, such as "train_seconds"."""
    return metric.rpartition("/")[0]


def quantity(metric: str) -> str:
    """What is measured, on whatever split and length: "loss" for "val/loss@256"."""
    return metric.rpartition("/")[2].partition("@")[0]


def length_of(metric: str) -> int | None:
    """The length that the metric was evaluated at, if its name gives one."""
    _, at, length = metric.rpartition("@")
    return int(length) if at and length.isdecimal() else None


def stem_of(metric: str) -> str:
    """The same metric at the length of training."""
    return metric.partition("@")[0]


@dataclass(frozen=True)
class Mismatch:
    """Why two variants' scores do not measure the same thing, and what to do about it."""

    cause: str
    cure: str

    def explain(self, variant: str, baseline: str) -> str:
        return f"{variant} is incomparable with {baseline}, since {self.cause}. {self.cure}."


def mismatch(runs: Runs, metric: str) -> Mismatch | None:
    """The first thing in which these runs' scores differ, or None if they all compare."""
    if (split := split_of(metric)) and (found := _other_examples(runs, split)):
        return found
    first: dict[Mismatch, Any] = {}
    differing = {fact for run in runs for fact, value in _unit(run, metric) if first.setdefault(fact, value) != value}
    return next((fact for fact in first if fact in differing), None)


def _other_examples(runs: Runs, split: str) -> Mismatch | None:
    fingerprints = [run.result.fingerprints for run in runs]
    if all(split in digests for digests in fingerprints):
        if len({digests[split] for digests in fingerprints}) > 1:
            return Mismatch(
                f"they were scored on different {split} sets",
                f"Train both with the same data.{split}, or compare on each data set apart with --by",
            )
    elif len({digests.get("data") for digests in fingerprints}) > 1:
        return Mismatch(
            f"their data differs, and a run does not record which {split} examples it had",
            "Repeat the commands of both on the same data",
        )
    overlaps = [run.result.overlap[split] for run in runs if split in run.result.overlap]
    if len({(overlap.kept, overlap.training_score) for overlap in overlaps}) > 1:
        return Mismatch(
            f"one was trained on more of the {split} set than the other", "Train both with data.overlap=drop"
        )
    return None


def _unit(run: StudyRun, metric: str) -> Iterator[tuple[Mismatch, Any]]:
    """The facts that fix what a score counts, each after what it means for two runs to differ in it."""
    fingerprints = run.result.fingerprints
    name = quantity(metric)
    other_tokens = Mismatch("the score counts tokens, and their tokenizers differ", "Give both the same tokenizer")
    if name in ("train_seconds", "tokens_per_second"):
        yield Mismatch("they were timed on different hardware", "Train both on one machine"), run.result.hardware
        compiled = "varied.trainer.compile" not in run.config and run.result.resolved.get("compile", False)
        yield Mismatch("only one of them was compiled", "Give both the same trainer.compile"), compiled
    if name in ("train_tokens", "tokens_per_second"):
        yield other_tokens, fingerprints.get("tokenizer")
    if not split_of(metric):
        return

    if name in _PER_BYTE:
        yield (
            Mismatch("WordPiece loses text, which would flatter its bits per byte", "Choose bpe, unigram or char"),
            fingerprints.get("tokenizer") if run.config.get("tokenizer.name") == "wordpiece" else None,
        )
    if name in _PER_BYTE or _is_mean_over_targets(name):
        yield (
            Mismatch("their tasks predict different things", "If they do not, give both the same task.name"),
            run.config.get("task.name"),
        )
    if name == "loss":
        yield (
            Mismatch("their architectures' losses measure different things", "Give both the same arch"),
            run.result.resolved.get("loss", "loss"),
        )
    if _is_mean_over_targets(name) and run.config.get("task.name") not in _TASKS_WITHOUT_TOKEN_TARGETS:
        yield other_tokens, fingerprints.get("tokenizer")
    for key in _settings_that_pose_the_test(run, metric):
        yield Mismatch(f"what the test asks depends on {key}", f"Give both the same {key}"), run.config.get(key)


def _is_mean_over_targets(name: str) -> bool:
    return not _MEANS_OVER_TARGETS.isdisjoint(name.split("_"))


def _settings_that_pose_the_test(run: StudyRun, metric: str) -> list[str]:
    """Those that choose the masks, windows or episodes that a score is a mean over."""
    length = [] if length_of(metric) else ["data.length"]
    match run.config.get("task.name"), run.config.get("arch"), quantity(metric):
        case "mlm_nsp", _, _:
            return ["task.eval_mask_rate", "data.split_seed", *length]
        case "lm", _, "next_token_loss":
            return length
        case "lm" | "translation", "encoder", name if name not in ("bleu", "chrf"):
            return ["data.split_seed"]
        case "qa", _, "loss":
            return ["task.stride", *length]
        case "classification", _, "loss":
            return ["task.problem"]
        case "probe", _, _:
            return length
        case "action", _, "return":
            return ["task.env", "task.episodes"]
    return []


def alike(variants: Sequence[Variant], metric: str) -> bool:
    return mismatch(finished_runs(variants), metric) is None


def incomparable(variant: Variant, baseline: Variant, metric: str) -> Mismatch | None:
    """Why a variant has no verdict on `metric`. The cure is another metric, where a usual one does compare."""
    found = _pair_mismatch(variant, baseline, metric)
    if found is None:
        return None
    for other in _usual_metrics(finished_runs([variant, baseline]), split_of(metric)):
        if _pair_mismatch(variant, baseline, other) is None:
            name = quantity(other)
            return replace(found, cure=f"Compare by {name}, with --metric {name} or decide.metric={name}")
    return found


def _pair_mismatch(variant: Variant, baseline: Variant, metric: str) -> Mismatch | None:
    if not (variant.counted and baseline.counted):
        return None
    if found := mismatch(finished_runs([variant, baseline]), metric):
        return found
    if not (variant.scores(metric) and baseline.scores(metric)):
        return Mismatch(f"they do not both have a {metric}", "Choose a metric that both have")
    return None


def choose_metric(runs: Runs, wanted: str | None, pairs: Sequence[tuple[Variant, Variant]] = ()) -> str:
    """Complete `wanted` with a split, or choose the first usual metric on which the most `pairs` compare."""
    finished = [run for run in runs if run.finished]
    if not finished:
        return wanted or "val/loss"
    counts = Counter(metric for run in finished for metric in run.scores)
    if wanted:
        metric = max(f"test/{wanted}", f"val/{wanted}", wanted, key=counts.__getitem__)
        if not counts[metric]:
            raise InputError(f"There is no metric {wanted}. Choose one of {', '.join(sorted(counts))}.")
        return metric

    usual = [*_usual_metrics(finished, "test"), *_usual_metrics(finished, "val")]
    if not usual:
        return next(iter(counts))
    # Validation chose the weights, so it stands in for a test split that is missing, but not for one that differs.
    split = split_of(max(usual, key=counts.__getitem__))
    return max(
        _usual_metrics(finished, split),
        key=lambda metric: (sum(_pair_mismatch(*pair, metric) is None for pair in pairs), counts[metric]),
    )


def _usual_metrics(runs: Runs, split: str) -> list[str]:
    """Those that some of the runs have, in order of preference."""
    # Where words are not told apart by spaces, as in Korean, BLEU counts characters, and chrF does that better.
    by_character = any("tok:char" in signature for run in runs for signature in run.result.signatures.values())
    names = ["chrf" if by_character else "bleu", "word_error_rate", "return"]
    # Elsewhere the accuracy is that of single tokens of a text.
    if any(run.result.confusion or run.config.get("task.name") == "probe" for run in runs):
        names.append("accuracy")
    names += ["f1", "micro_f1", "spearman", "loss", *_PER_BYTE, "next_token_loss", "nsp_accuracy"]
    metrics = [f"{split}/{name}" for name in names]
    return [metric for metric in metrics if any(metric in run.scores for run in runs)]


def validation_metric(folder: RunFolder, wanted: str | None) -> str:
    """The name that a study's metric has on the validation split, by one of its finished runs."""
    run = read_run(folder.path.name, folder)
    if wanted and split_of(wanted) in run.result.overlap:  # A trial is scored on no other split.
        wanted = wanted.rpartition("/")[2]
    name = f"val/{choose_metric([run], wanted).rpartition('/')[2]}"
    return name if name in run.result.metrics else "val/loss"


def metrics_by_length(runs: Runs, metric: str) -> list[str]:
    """The scores at other lengths, shortest first: those of `metric`, or else of its nearest relative."""
    lengths = {name: length for run in runs for name in run.scores if (length := length_of(name))}
    stems = sorted({stem_of(name) for name in lengths})
    nearest = max(
        stems,
        key=lambda stem: (stem == stem_of(metric), quantity(stem) == quantity(metric), quantity(stem) == "loss"),
        default=None,
    )
    return sorted((name for name in lengths if stem_of(name) == nearest), key=lengths.__getitem__)


def metrics_by_test(runs: Runs, metric: str) -> list[str]:
    """The same score on each of `data.extra_tests`."""
    names = dict.fromkeys(name for run in runs for name in run.result.overlap if name not in ("val", "test"))
    metrics = [f"{name}/{quantity(metric)}" for name in names]
    return [other for other in metrics if any(other in run.scores for run in runs)]
