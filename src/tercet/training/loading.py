"""A rank's shares of the training batches, as a DataModule."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from pytorch_lightning import LightningDataModule

from tercet.data.batching import Batches, Counts, MicroBatch, moved
from tercet.data.examples import Example, collate
from tercet.distributed import World
from tercet.training.sampled_softmax import SampledSoftmax


class _Drawn(NamedTuple):
    step: int
    shares: list[Sequence[Example]]
    """One for each pass."""
    stand_in: Sequence[Example]
    """For a pass whose share is empty."""
    totals: Callable[[], Sequence[float]]
    """The counts of the whole batch, which may be on their way from the other ranks."""


class TaskData(LightningDataModule):
    """Training is one stream of steps, whatever the epochs, and every rank has a part in each.

    A rank draws only its own examples, and does so a step ahead. Where the counts of the whole batch depend on what is
    drawn, the other ranks have sent theirs by the time that it needs them. There are no worker processes, which a
    scheduler's signal would kill before the checkpoint: the host draws while a GPU is still busy.
    """

    def __init__(
        self, batches: Batches, steps: range, passes: int, world: World, sampled: SampledSoftmax | None = None
    ) -> None:
        super().__init__()
        self.batches, self.steps = batches, steps
        self.passes, self.world = passes, world
        self.sampled = sampled

    def train_dataloader(self) -> Iterator[MicroBatch]:
        draws = map(self._draw, self.steps)
        drawn = next(draws, None)
        while drawn is not None:
            ahead = next(draws, None)
            whole = Counts(*map(int, drawn.totals()))
            for share in drawn.shares:
                batch = collate(share or drawn.stand_in)
                if self.sampled:
                    batch = self.sampled.with_candidates(batch, drawn.step, self.steps.stop)
                yield MicroBatch(batch, whole, weight=1 if share else 0)
            drawn = ahead

    def _draw(self, step: int) -> _Drawn:
        first = self.world.rank * self.passes
        n_parts = self.world.size * self.passes
        shares = [self.batches.at(step, slice(part, None, n_parts)) for part in range(first, first + self.passes)]
        stand_in = [] if all(shares) else self.batches.at(step, slice(1))
        if counts := self.batches.counts(step):
            return _Drawn(step, shares, stand_in, lambda: counts)
        return _Drawn(step, shares, stand_in, self.world.start_combining(Counts.of(list(chain(*shares)))))

    def transfer_batch_to_device(self, part: MicroBatch, device: torch.device, dataloader_idx: int) -> MicroBatch:
        return part._replace(batch=moved(part.batch, device))
