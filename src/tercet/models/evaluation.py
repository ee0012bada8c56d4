"""Scoring a model on a held-out split: the same code while training, at its end, and in `tercet evaluate`."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from tercet.data.batching import held_out_batches, moved
from tercet.data.dataset import Split
from tercet.data.examples import Batch, Epoch, Example, Examples, collate
from tercet.data.store import Array, Ids
from tercet.distributed import gather
from tercet.nn.architectures import Transformer
from tercet.tasks.base import BATCH_TOKENS, Scores, Task

T = TypeVar("T")
Measure = Callable[[Transformer, Batch], dict[str, Tensor]]


@dataclass(frozen=True)
class Evaluation:
    """Each of `n_ranks` scores its own part of the split, and all get the result of the whole."""

    task: Task
    split: Split
    seed: int
    """Of the masks and pairs. It is `data.split_seed`, so that all runs of a study sit the same test."""
    rank: int = 0
    n_ranks: int = 1
    most_examples: int | None = None
    """The size of the sample that `means` reads in place of the whole split."""

    @cached_property
    def examples(self) -> Examples[Example]:
        return self.task.examples(self.split)

    @torch.no_grad()
    def means(self, model: Transformer, measure: Measure | None = None) -> Scores:
        """The loss, and whatever else needs no decoding. `measure` stands in for the task's own."""
        measure = measure or self.task.measure
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, dtype=torch.float64))  # A total, and a count.
        n_owners = self.task.n_owners(self.examples, self.split)
        each: dict[str, Array] = defaultdict(lambda: np.zeros((n_owners, 2)))  # The same, by example.
        batches = list(held_out_batches(self.examples, BATCH_TOKENS, self.most_examples))
        share = batches[self.rank :: self.n_ranks]
        if len(share) * self.n_ranks < len(batches):  # A sharded model needs every rank for every pass.
            measure(model, moved(self._batch(batches[-1][:1]), model.device))
        for indices in share:
            batch = self._batch(indices)
            for name, measured in measure(model, moved(batch, model.device)).items():
                values = measured.cpu().double().flatten()
                sums[name] += torch.tensor([values.sum(), len(values)], dtype=torch.float64)
                if (owners := self.task.owners(name, len(values), batch, indices, self.split)) is not None:
                    np.add.at(each[name], owners, np.stack([values.numpy(), np.ones(len(values))], axis=1))
        parts = gather([(dict(sums), dict(each))] if sums else []) if self.n_ranks > 1 else [(sums, each)]
        rank_sums, rank_examples = zip(*parts, strict=True)
        totals = {name: torch.stack([part[name] for part in rank_sums]).sum(dim=0).tolist() for name in rank_sums[0]}
        means = {name: total / count if count else math.nan for name, (total, count) in totals.items()}
        whole = {}  # Of the metrics whose every value has an example.
        for name, (_, count) in totals.items():
            by_example = np.sum([part[name] for part in rank_examples if name in part], axis=0)
            if by_example.ndim and by_example[:, 1].sum() == count:
                whole[name] = by_example
        whole |= self.task.derive_examples(whole, self.split)
        return Scores(self._named(means | self.task.derive(means, self.split)), examples=self._named(whole))

    def scores(self, model: Transformer, other_lengths: tuple[int, ...] = (), means: Scores | None = None) -> Scores:
        """Every metric. Those at another length than the task's have it in their name, as in `val/loss@256`.

        `means` are those of this model, if they are known already.
        """
        outputs = self.task.score_outputs(model, self.split, slice(self.rank, None, self.n_ranks))
        means = means or self.means(model)
        metrics = means.metrics | self._named(outputs.metrics)
        examples = means.examples | self._named(outputs.examples)
        for length in other_lengths:
            others = replace(self, task=replace(self.task, length=length)).means(model)
            metrics |= {f"{name}@{length}": value for name, value in others.metrics.items()}
            examples |= {f"{name}@{length}": statistics for name, statistics in others.examples.items()}
        return replace(outputs, metrics=finite(metrics), examples=examples)

    def baselines(self, train: Split) -> dict[str, float]:
        batches = map(self._batch, held_out_batches(self.examples, BATCH_TOKENS))
        return finite(self._named(self.task.baselines(train, self.split, batches)))

    def _batch(self, indices: Ids) -> Batch:
        return collate(self.examples.draw(indices, Epoch(self.seed, 0)))

    def _named(self, metrics: dict[str, T]) -> dict[str, T]:
        return {f"{self.split.name}/{name}": value for name, value in metrics.items()}


def finite(metrics: dict[str, float]) -> dict[str, float]:
    """Those that JSON can hold. A perplexity can overflow, and a tiny split can lack what a metric is a mean of."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
