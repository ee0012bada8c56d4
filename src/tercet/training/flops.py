"""Counting the FLOPs of a step."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tercet.data.batching import Batches, micro_batch, moved
from tercet.data.examples import Batch, Example
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Task
from tercet.training.losses import training_loss

_SAMPLED_BATCHES, _TRACED_BATCHES, _FEW_EXAMPLES = 500, 12, 4


def _solve_flops(triangle: torch.Size, sides: torch.Size, **_: object) -> int:
    """Half of those of the product with a full matrix."""
    return triangle[-1] * math.prod(sides)


_FORMULAS = {torch.ops.aten.linalg_solve_triangular: _solve_flops}  # What torch's counter lacks.


def count_flops(task: Task, model: Transformer, batches: Batches, prepare: Callable[[Batch], Batch] = dict) -> float:
    """Of the matrix products of a mean step's forward and backward passes.

    A few batches are traced, and the others are taken to cost as those of their shape do. Tracing is free on the meta
    device. A model with real weights is run on only a few examples of each.
    """
    sampled = range(min(batches.steps_per_epoch, _SAMPLED_BATCHES))
    shapes = np.array([_shape_terms(micro_batch(batches.at(step), 0, 1).batch) for step in sampled], float)
    distinct = np.unique(shapes, axis=0, return_index=True)[1]
    traced = distinct[np.unique(np.linspace(0, len(distinct) - 1, _TRACED_BATCHES).round().astype(int))]
    traced_shapes, traced_flops = [], []
    for step in traced.tolist():
        examples = batches.at(step)
        batch, whole, _ = micro_batch(examples if model.device.type == "meta" else few_of(examples), 0, 1)
        # The counter does not know the CPU's fused attention.
        with (
            model.device,
            sdpa_kernel(SDPBackend.MATH),
            FlopCounterMode(display=False, custom_mapping=_FORMULAS) as counter,
        ):
            loss, _ = training_loss(task, model, moved(prepare(batch), model.device), whole)
            loss.objective.backward()
        traced_shapes.append(_shape_terms(batch))
        traced_flops.append(counter.get_total_flops())
    flops_per_term = np.linalg.lstsq(np.array(traced_shapes, float), traced_flops, rcond=None)[0]
    return float(shapes.mean(axis=0) @ flops_per_term)


def few_of(examples: Sequence[Example]) -> Sequence[Example]:
    """An even sample, and the longest on each side, so that it is padded to the widths of the whole batch."""
    rows = set(range(0, len(examples), math.ceil(len(examples) / _FEW_EXAMPLES)))
    rows.add(int(np.argmax([len(one.tokens) for one in examples])))
    rows.add(int(np.argmax([0 if one.context is None else len(one.context) for one in examples])))
    return [examples[row] for row in sorted(rows)]


def _shape_terms(batch: Batch) -> list[int]:
    """A Transformer's FLOPs are a weighted sum of these: targets, rows, tokens, and pairs that attention compares."""
    rows, width = batch["real"].shape
    context = batch["context_real"].size(1) if "context" in batch else 0
    return [len(batch["targets"]), *(rows * n for n in (1, width, context, width**2, context**2, width * context))]
