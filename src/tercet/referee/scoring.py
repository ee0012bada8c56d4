"""Scoring a contender's run on one split. Tokens are scored here, from the logits, and not by the model's own loss."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tercet.data.examples import Batch
from tercet.distributed import World
from tercet.metrics import Scores
from tercet.models.evaluation import Evaluation, finite
from tercet.nn.architectures import Transformer
from tercet.nn.heads import picked
from tercet.tasks.base import Task
from tercet.tasks.lm import LanguageModelling
from tercet.tasks.objectives import TokenTask
from tercet.training.plan import Plan

_ROWS = 512  # Of logits that are held at a time.


def score_run(
    split: str | None, metric: str, plan: Plan, world: World, model: Transformer, validated: Scores | None
) -> dict[str, Any]:
    """The fields of its result: none without a `split`. What the run has `validated` by itself is not used."""
    if split is None:
        return {"metrics": {}, "examples": {}}
    data = plan.config.data
    evaluation = Evaluation(plan.task, plan.splits[split], data.split_seed, world.rank, world.size)
    losses = evaluation.means(model, _from_logits) if _has_plain_loss(plan.task) else Scores()
    others = Scores() if f"{split}/{metric}" in losses.metrics else evaluation.scores(model, data.eval_lengths)
    examples = others.examples | losses.examples
    return {
        "metrics": finite(others.metrics | losses.metrics),
        "examples": {name: np.asarray(statistics, np.float32) for name, statistics in examples.items()},
        "signatures": others.signatures,
        "confusion": others.confusion,
    }


def _has_plain_loss(task: Task) -> bool:
    """Whether it is the mean cross-entropy of tokens. An encoder that models language weighs them, for a bound."""
    return isinstance(task, TokenTask) and not (isinstance(task, LanguageModelling) and task.arch == "encoder")


def _from_logits(model: Transformer, batch: Batch) -> dict[str, Tensor]:
    """Each target's nats. The model is not shown the answers, and its head gets the states in no order."""
    states = model.read({name: value for name, value in batch.items() if name not in ("targets", "labels")}).last
    order = torch.randperm(len(batch["places"]), generator=torch.Generator().manual_seed(0)).to(model.device)
    nats = torch.empty(len(order), device=model.device)
    for rows in order.split(_ROWS):
        logits = model.token_head(picked(states, batch["places"][rows]))  # (rows, V)
        nats[rows] = F.cross_entropy(logits.float(), batch["targets"][rows], reduction="none")
    return {"loss": nats}
