"""Scoring a model on a held-out split: the same code while training, at its end, and in `tercet evaluate`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torchmetrics import MeanMetric, Metric

from tercet.data.batching import held_out_batches, moved
from tercet.data.examples import Batch, Epoch, Examples, Exercise, collate
from tercet.data.prepare import Split
from tercet.data.store import Ids
from tercet.nn.architectures import Transformer
from tercet.tasks.base import BATCH_TOKENS, Scores, Task


@dataclass(frozen=True)
class Evaluation:
    """Each of `n_ranks` scores its own part of the split, and all get the result of the whole."""

    task: Task
    split: Split
    seed: int
    """Of the masks and pairs. It is `data.split_seed`, so that all runs of a study sit the same test."""
    rank: int = 0
    n_ranks: int = 1

    @cached_property
    def examples(self) -> Examples[Exercise]:
        return self.task.examples(self.split)

    @torch.no_grad()
    def means(self, model: Transformer) -> dict[str, float]:
        """The loss, and whatever else needs no decoding."""
        # By default torchmetrics leaves NaNs out of a mean, which would hide a diverged model.
        metrics: dict[str, Metric] = defaultdict(lambda: MeanMetric("disable").set_dtype(torch.float64))
        for batch, weight in self._own_batches():
            values = self.task.measure(model, moved(batch, model.device))
            for name, value in values.items():
                metrics[name].update(value.cpu().double() if len(value) else 0.0, weight if len(value) else 0)
        means = {name: metric.compute().item() for name, metric in metrics.items()}
        return self._named(means | self.task.derive(means, self.split))

    def scores(self, model: Transformer, other_lengths: tuple[int, ...] = ()) -> Scores:
        """Every metric. Those at another length than the task's have it in their name, as in `val/loss@256`."""
        outputs = self.task.score_outputs(model, self.split, slice(self.rank, None, self.n_ranks))
        metrics = self.means(model) | self._named(outputs.metrics)
        for length in other_lengths:
            means = replace(self, task=replace(self.task, length=length)).means(model)
            metrics |= {f"{name}@{length}": value for name, value in means.items()}
        return replace(outputs, metrics=finite(metrics))

    def baselines(self, train: Split) -> dict[str, float]:
        batches = map(self._batch, held_out_batches(self.examples, BATCH_TOKENS))
        return finite(self._named(self.task.baselines(train, self.split, batches)))

    def _own_batches(self) -> Iterator[tuple[Batch, int]]:
        """With their weights. A rank left without one takes the first at weight 0, to learn the metrics' names."""
        batches = list(held_out_batches(self.examples, BATCH_TOKENS))
        own = batches[self.rank :: self.n_ranks]
        for indices in own or batches[:1]:
            yield self._batch(indices), 1 if own else 0

    def _batch(self, indices: Ids) -> Batch:
        return collate(self.examples.draw(indices, Epoch(self.seed, 0)))

    def _named(self, metrics: dict[str, float]) -> dict[str, float]:
        return {f"{self.split.name}/{name}": value for name, value in metrics.items()}


def finite(metrics: dict[str, float]) -> dict[str, float]:
    """Those that JSON can hold. A perplexity can overflow, and a tiny split can lack what a metric is a mean of."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
