"""Scoring a model on a held-out split: the same code while training, at its end, and in `tercet evaluate`."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor

from tercet.data.batching import held_out_batches, moved
from tercet.data.dataset import Split
from tercet.data.examples import Batch, Epoch, Example, Examples, collate
from tercet.data.store import Ids
from tercet.distributed import gather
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
    def examples(self) -> Examples[Example]:
        return self.task.examples(self.split)

    @torch.no_grad()
    def means(self, model: Transformer) -> dict[str, float]:
        """The loss, and whatever else needs no decoding."""
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, dtype=torch.float64))  # A total, and a count.
        for indices in islice(held_out_batches(self.examples, BATCH_TOKENS), self.rank, None, self.n_ranks):
            for name, values in self.task.measure(model, moved(self._batch(indices), model.device)).items():
                sums[name] += torch.tensor([values.cpu().double().sum(), values.numel()], dtype=torch.float64)
        parts = gather([dict(sums)] if sums else []) if self.n_ranks > 1 else [sums]
        means = {name: torch.div(*sum(part[name] for part in parts)).item() for name in parts[0]}  # type: ignore[misc]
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

    def _batch(self, indices: Ids) -> Batch:
        return collate(self.examples.draw(indices, Epoch(self.seed, 0)))

    def _named(self, metrics: dict[str, float]) -> dict[str, float]:
        return {f"{self.split.name}/{name}": value for name, value in metrics.items()}


def finite(metrics: dict[str, float]) -> dict[str, float]:
    """Those that JSON can hold. A perplexity can overflow, and a tiny split can lack what a metric is a mean of."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
