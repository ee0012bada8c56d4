"""`trainer.softmax_negatives`: the tokens among which a step scores its targets, in place of the whole vocabulary."""

from dataclasses import dataclass

import numpy as np
import torch

from tercet.data.examples import Batch

SAMPLED_SHARE = 0.9
"""Of the steps. The last ones score every token, and so undo what the sampling has skewed."""

_MULTIPLE = 256  # A CPU builds a kernel for each new shape.


@dataclass(frozen=True)
class SampledSoftmax:
    vocab_size: int
    negatives: int
    seed: int

    def with_candidates(self, batch: Batch, step: int, steps: int) -> Batch:
        """Adds `candidates` (K), in order: the batch's targets, and at least `negatives` other tokens at random."""
        priorities = np.random.default_rng([self.seed, step]).random(self.vocab_size)
        priorities[batch["targets"].numpy()] = -1
        count = int((priorities < 0).sum()) + self.negatives
        count = count + -count % _MULTIPLE if step < SAMPLED_SHARE * steps else self.vocab_size
        return batch | {"candidates": torch.from_numpy(np.sort(priorities.argsort()[:count]))}
