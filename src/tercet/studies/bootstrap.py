"""How much a difference depends on the choice of test examples: a paired bootstrap over them and over seeds.

That is the Multi-Bootstrap of Sellam et al. (2022). Each metric is a function of statistics that add up over examples.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from tercet.studies.statistics import Estimate

Array = NDArray[Any]

_DRAWS = 1000
_MOST_BLOCKS = 2000  # A larger test set is dealt into so many blocks, which are drawn in place of its examples.


def interval_over_examples(
    metric: str, pairs: Sequence[Sequence[Array]], over_seeds: Estimate, level: float
) -> tuple[float, float] | None:
    """Widen the interval `over_seeds`. `pairs` holds the variant's and the baseline's statistics for each seed.

    A few seeds are too few to resample, so their share of the bootstrap's variance gives way to their t interval.
    """
    if over_seeds.interval is None or len({side.shape for pair in pairs for side in pair}) != 1:
        return None
    rng = np.random.default_rng(0)
    n_seeds = len(pairs)
    n_blocks = min(len(pairs[0][0]), _MOST_BLOCKS)
    draws = rng.multinomial(n_blocks, np.full(n_blocks, 1 / n_blocks), _DRAWS).astype(float)  # (draws, blocks)
    weights = np.concatenate([np.ones((1, n_blocks)), draws])  # The first is the test set as it is.
    scores = np.array([[score(metric, weights @ _blocks(side, n_blocks)) for side in pair] for pair in pairs])
    differences = (scores[:, 0] - scores[:, 1]).T  # (1 + draws, seeds)
    seeds = rng.multinomial(n_seeds, np.full(n_seeds, 1 / n_seeds), _DRAWS) / n_seeds  # (draws, seeds)
    from_examples = ((differences[1:] - differences[0]) * seeds).sum(axis=1).std()
    reach = math.hypot(over_seeds.interval[1] - over_seeds.mean, ndtri(1 - level / 2) * from_examples)
    return over_seeds.mean - reach, over_seeds.mean + reach


def score(metric: str, sums: Array) -> Array:
    """From summed statistics (draws, statistics), as sacreBLEU lays them out, or else a total and a count."""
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
    return _ratio(sums[:, 0], sums[:, 1])


def _blocks(statistics: Array, n_blocks: int) -> Array:
    padded = np.pad(statistics, [(0, -len(statistics) % n_blocks), (0, 0)])
    return padded.reshape(-1, n_blocks, statistics.shape[1]).sum(axis=0, dtype=float)


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.zeros_like(above, float), where=below > 0)
