"""From runs to a contrast: a weighted sum of their scores for each seed, and each test example's share in it.

A metric is a function of statistics that add up over examples. An example's share is what the score loses when the
example is left out, as in the jackknife.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from tercet.runs.folder import RunFolder
from tercet.studies.scores import quantity
from tercet.studies.statistics import Array, Contrast
from tercet.studies.variants import Variant

Weights = Mapping[Variant, float]
"""They add up to zero. A variant against its baseline is {variant: 1, baseline: -1}."""

_FROM_LOSS: dict[str, Callable[[Array], Array]] = {
    "perplexity": np.exp,
    "prefix_perplexity": np.exp,
    "perplexity_bound": np.exp,
    "rmse": np.sqrt,
}


def contrast(weights: Weights, seeds: Sequence[int], metric: str, counts_examples: bool = True) -> Contrast:
    """It has shares if all of its runs stored statistics of the same examples."""
    values = [  # An exact sum, since a t-test would take errors of rounding that agree in sign for an effect.
        math.fsum(weight * variant.counted[seed].scores[metric] for variant, weight in weights.items())
        for seed in seeds
    ]
    if not counts_examples:
        return Contrast(values)
    stored = [_shares_by_seed(variant, metric) for variant in weights]
    sizes = {len(by_seed.get(seed, ())) for by_seed in stored for seed in seeds}
    if len(sizes) != 1 or min(sizes) < 2:
        return Contrast(values)
    shares = np.array([[by_seed[seed] for seed in seeds] for by_seed in stored])  # (variants, seeds, examples)
    return Contrast(values, np.tensordot(list(weights.values()), shares, axes=1))


@lru_cache(maxsize=64)  # A baseline is in every contrast of a table.
def _shares_by_seed(variant: Variant, metric: str) -> dict[int, Array]:
    statistics = {seed: read_statistics(run.folder, metric) for seed, run in variant.counted.items()}
    return {seed: shares(quantity(metric), stored) for seed, stored in statistics.items() if stored is not None}


def read_statistics(folder: RunFolder, metric: str) -> Array | None:
    """(examples, statistics). A function of the loss has those of the loss."""
    if quantity(metric) not in _FROM_LOSS:
        return folder.read_examples(metric)
    before, _, after = metric.rpartition(quantity(metric))
    return folder.read_examples(f"{before}loss{after}")


def shares(metric: str, statistics: Array) -> Array:
    """From (examples, statistics) to (examples). For a plain mean, a share is (value - mean) / examples."""
    without_each = score(metric, statistics.sum(axis=0, dtype=float) - statistics)
    return (without_each.mean() - without_each) * (1 - 1 / len(statistics))


def score(metric: str, sums: Array) -> Array:
    """From summed statistics (test sets, statistics), as sacreBLEU lays them out, or else a total and a count."""
    if metric == "bleu":
        output, reference, right, total = sums[:, 0], sums[:, 1], sums[:, 2:6], sums[:, 6:10]
        smoothed = np.where(right > 0, right, 0.5 ** np.cumsum(right == 0, axis=1))
        brevity = np.minimum(0, 1 - _ratio(reference, output))
        scores = 100 * np.exp(brevity + np.log(smoothed / np.maximum(total, 1)).mean(axis=1))
        return np.where(right.any(axis=1) & total.all(axis=1), scores, 0)
    if metric == "chrf":
        output, reference, right = sums[:, 0::3], sums[:, 1::3], sums[:, 2::3]
        orders = ((output > 0) & (reference > 0)).sum(axis=1)
        precision, recall = (_ratio(_ratio(right, side).sum(axis=1), orders) for side in (output, reference))
        return 100 * _ratio(5 * precision * recall, 4 * precision + recall)
    mean = _ratio(sums[:, 0], sums[:, 1])
    return _FROM_LOSS[metric](mean) if metric in _FROM_LOSS else mean


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.zeros_like(above, float), where=below > 0)
