"""Which examples share a batch. The batch at step n is a pure function of the seed and n."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from tercet.data.examples import Batch, Epoch, Example, Examples, collate
from tercet.data.store import Ids
from tercet.errors import InputError

_POOL_EXAMPLES = 2**20  # Sorted at a time. A larger corpus is dealt into several pools, which keeps memory flat.
_ALL = slice(None)


class Counts(NamedTuple):
    examples: int
    tokens: int
    targets: int

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Counts":
        return cls(len(examples), sum(one.n_tokens for one in examples), sum(len(one.targets) for one in examples))


class MicroBatch(NamedTuple):
    """What one device takes of a step's batch in one pass."""

    batch: Batch
    whole: Counts
    """Of the step's whole batch. Losses are divided by these, so that the shares add up however it is split."""
    weight: int
    """0 if the batch ran out and this is a stand-in, since every device must run every pass."""


class Batches:
    """Training batches of like lengths, with `batch_tokens` tokens or a little under on average."""

    def __init__(self, examples: Examples[Example], batch_tokens: int, seed: int) -> None:
        self.examples, self.seed = examples, seed
        self._n_pools = math.ceil(len(examples) / _POOL_EXAMPLES)
        self.n_kept = self.n_tokens = 0
        self._pool_steps = np.zeros(self._n_pools, np.int64)
        for pool in range(self._n_pools):
            sizes = self._members(pool)[1]
            self.n_kept += len(sizes)
            self.n_tokens += int(sizes.sum())
            self._pool_steps[pool] = min(len(sizes), math.ceil(sizes.sum() / batch_tokens))
        self.steps_per_epoch = int(self._pool_steps.sum())
        self._plan = lru_cache(maxsize=1)(self._plan_pool)

    def at(self, step: int, rows: slice = _ALL) -> Sequence[Example]:
        """The batch of a step, counted from 0, or some `rows` of it."""
        examples, indices, epoch = self._locate(step)
        return examples.draw_part(indices, epoch, rows)

    def counts(self, step: int) -> Counts | None:
        """Of a step's batch, if they are known without drawing it."""
        examples, indices, _ = self._locate(step)
        if not examples.exact_sizes:
            return None
        n_tokens = int(examples.sizes(indices).sum())
        return Counts(len(indices), n_tokens, n_tokens)

    def _locate(self, step: int) -> tuple[Examples[Example], Ids, Epoch]:
        epoch, place = divmod(step, self.steps_per_epoch)
        for pool in np.random.default_rng([self.seed, epoch]).permutation(self._n_pools):
            if place < self._pool_steps[pool]:
                break
            place -= self._pool_steps[pool]
        return self.examples, self._plan(epoch, int(pool))[place], Epoch(self.seed, epoch)

    def _members(self, pool: int) -> tuple[Ids, Ids]:
        indices = np.arange(pool, len(self.examples), self._n_pools)
        sizes = self.examples.sizes(indices)
        return indices[sizes > 0], sizes[sizes > 0]

    def _plan_pool(self, epoch: int, pool: int) -> list[Ids]:
        rng = np.random.default_rng([self.seed, epoch, pool + 1])
        indices, sizes = self._members(pool)
        # Keys of 16 bits or fewer are sorted by radix, in a fraction of the time.
        keys = [key.astype(np.min_scalar_type(key.max())) for key in self.examples.sort_keys(indices)]
        order = np.lexsort((rng.random(len(indices)), *keys))
        batches = _cut(indices[order], sizes[order], int(self._pool_steps[pool]))
        return [batches[index] for index in rng.permutation(len(batches))]

    def readings(self, steps: int) -> float:
        """How many times so many steps read the examples that they read most often."""
        return steps / self.steps_per_epoch


class Mixture(Batches):
    """Each batch comes from one of several corpora, which take turns by their weights. An epoch is as long as all."""

    def __init__(
        self, whole: Examples[Example], parts: Sequence[tuple[Examples[Example], float]], batch_tokens: int, seed: int
    ) -> None:
        super().__init__(whole, batch_tokens, seed)
        self.parts = [Batches(examples, batch_tokens, seed) for examples, _ in parts]
        self.shares = np.array([weight for _, weight in parts]) / sum(weight for _, weight in parts)
        for number, part in enumerate(self.parts, start=1):
            if not part.n_kept:
                raise InputError(
                    f"All examples of corpus {number} in data.train {whole.left_out_because}. Remove it and its weight."
                )

    def _locate(self, step: int) -> tuple[Examples[Example], Ids, Epoch]:
        """Batch k of a part is due at the time (k + ½) / its share, and the steps take them as they come due."""
        given = np.ceil(max(0, step - len(self.parts)) * self.shares - 0.5)  # Those surely due before this step.
        while True:
            part = int(((given + 0.5) / self.shares).argmin())
            if given.sum() == step:
                return self.parts[part]._locate(int(given[part]))
            given[part] += 1

    def readings(self, steps: int) -> float:
        return max(share * part.readings(steps) for part, share in zip(self.parts, self.shares, strict=True))


def micro_batch(examples: Sequence[Example], part: int, n_parts: int) -> MicroBatch:
    mine = examples[part::n_parts]
    return MicroBatch(collate(mine or examples[:1]), Counts.of(examples), weight=1 if mine else 0)


def moved(batch: Batch, device: torch.device) -> Batch:
    """To a GPU it goes through pinned memory, so that the host need not wait."""
    if device.type == "cuda":
        return {name: value.pin_memory().to(device, non_blocking=True) for name, value in batch.items()}
    return {name: value.to(device) for name, value in batch.items()}


def held_out_batches(examples: Examples[Example], batch_tokens: int, most: int | None = None) -> Iterator[Ids]:
    """Every example once, or the same sample of `most`, sorted by length.

    Padding counts here, so that one long example cannot exhaust memory.
    """
    indices = np.arange(len(examples))
    indices = indices[examples.sizes(indices) > 0]
    if most is not None:
        indices = np.sort(np.random.default_rng(0).permutation(indices)[:most])
    return (indices[rows] for rows in by_width(examples.widths(indices), batch_tokens))


def by_width(widths: Ids, batch_tokens: int) -> Iterator[Ids]:
    """Group rows, widest first, so that a padded group holds at most `batch_tokens`, or else a single row."""
    order = np.argsort(-widths, kind="stable")
    start = 0
    while start < len(order):
        stop = start + max(1, batch_tokens // int(widths[order[start]]))
        yield order[start:stop]
        start = stop


def _cut(indices: Ids, sizes: Ids, n_batches: int) -> list[Ids]:
    """Cut into exactly `n_batches` runs of near-equal size. A fixed count lets a step number name its epoch."""
    ends = np.cumsum(sizes)
    steps = np.arange(1, n_batches)
    cuts = np.searchsorted(ends, ends[-1] * steps / n_batches, side="right")
    # An example larger than a batch would leave its neighbours empty. Keep the cuts at least one apart.
    slack = np.maximum.accumulate(np.clip(cuts - steps, 0, len(indices) - n_batches))
    return np.split(indices, steps + slack)
