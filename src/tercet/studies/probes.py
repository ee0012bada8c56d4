"""Scores on `task=probe`. A run solves its probe or does not, so seeds are counted, and not averaged into a t-test."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from statistics import fmean
from typing import Any

from scipy.special import betaincinv

from tercet.studies.scores import quantity, split_of
from tercet.studies.statistics import ALPHA, Comparison, Estimate
from tercet.studies.variants import Variant

SOLVED = 0.99
"""The accuracy from which a run has solved its probe."""

DIFFICULTIES = ("data.n_pairs", "data.length", "data.vocab_size")


def probe_of(config: Mapping[str, Any]) -> str:
    """The probe and the difficulty that a flat config poses. Empty for any other task."""
    if config.get("task.name") != "probe":
        return ""
    difficulty = [f"{key}={config[key]}" for key in DIFFICULTIES if config.get(key)]
    return " ".join([f"data={config['data.name']}", *difficulty])


def are_probes(variants: Sequence[Variant]) -> bool:
    runs = [run for variant in variants for run in variant.runs]
    return bool(runs) and all(probe_of(run.config) for run in runs)


def counts_solved(variants: Sequence[Variant], metric: str) -> bool:
    return are_probes(variants) and split_of(metric) in ("val", "test") and quantity(metric) == "accuracy"


def n_solved(accuracies: Iterable[float]) -> int:
    return sum(accuracy >= SOLVED for accuracy in accuracies)


def compare_solved(pairs: Sequence[tuple[float, float]], level: float, margin: float | None) -> Comparison:
    """From each seed's accuracy with the variant and with the baseline. The margin is a share of the seeds."""
    if not pairs:
        return Comparison(None)
    n_seeds = len(pairs)
    difference = Estimate(fmean(accuracy - base for accuracy, base in pairs), n_seeds)
    solved, base_solved = map(n_solved, zip(*pairs, strict=True))
    p_value = min(1.0, fisher_p_value(solved, base_solved, n_seeds) * ALPHA / level)

    # The two shares differ by no more than the share of seeds that only one side solves (Clopper and Pearson's bound).
    n_split = sum(n_solved(pair) == 1 for pair in pairs)
    if margin and n_split < n_seeds and betaincinv(n_split + 1, n_seeds - n_split, 1 - level) < margin:
        return Comparison(difference, p_value, "equivalent")
    if p_value >= ALPHA:
        return Comparison(difference, p_value)
    return Comparison(difference, p_value, "better" if solved > base_solved else "worse")


def fisher_p_value(solved: int, base_solved: int, n_seeds: int) -> float:
    """Fisher's exact test, two-sided: how often chance deals the solved runs out as unevenly to two equal sides."""
    total = solved + base_solved
    uneven = [share for share in range(total + 1) if abs(2 * share - total) >= abs(solved - base_solved)]
    ways = sum(math.comb(n_seeds, share) * math.comb(n_seeds, total - share) for share in uneven)
    return ways / math.comb(2 * n_seeds, total)


def fewest_seeds(level: float) -> int:
    """With which all seeds solved against none is a verdict."""
    return next(n_seeds for n_seeds in count(1) if fisher_p_value(n_seeds, 0, n_seeds) < level)
