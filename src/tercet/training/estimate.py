"""What a run would cost, from tracing its first batch on tensors that hold no data."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from tercet.data.batching import Share, moved, share
from tercet.data.examples import Batch
from tercet.nn.loss import chunk_rows
from tercet.training.plan import Plan


@dataclass(frozen=True)
class Estimate:
    parameters: int
    steps: int
    tokens: int
    flops: float
    """Of the matrix products of the forward and backward passes."""
    state_bytes: int
    """On each device: weights, gradients and the optimiser's state."""
    activation_bytes: int
    """On each device: what one pass keeps for its backward pass, and the logits that a GPU holds at a time."""


def flops_per_token(plan: Plan) -> float:
    """Of the matrix products of the forward and backward passes, on the first batch."""
    batch, whole, _ = share(plan.batches.at(0), 0, 1)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = plan.blueprint.build_transformer(plan.task)
        plan.task.loss(model, moved(batch, model.device), whole).objective.backward()
    return counter.get_total_flops() / whole.tokens


def estimate(plan: Plan, n_ranks: int, precision: str) -> Estimate:
    first, model = share(plan.batches.at(0), 0, n_ranks * plan.passes(n_ranks)), plan.outline
    parameters = model.count_parameters()
    tokens = plan.batches.n_tokens * plan.steps // plan.batches.steps_per_epoch
    flops = flops_per_token(plan) * tokens
    in_blocks = sum(p.numel() for block in model.blocks() for p in block.parameters())
    floats = 4 * parameters - (in_blocks if plan.config.optim.muon else 0)  # Muon keeps one moment, and AdamW two.
    shards = n_ranks if plan.config.trainer.strategy == "fsdp" else 1
    vocab_size = plan.task.tokenizer.size if hasattr(model, "token_head") else 0
    logits = vocab_size and vocab_size * min(len(first.batch["targets"]), chunk_rows(vocab_size, cpu=False))
    activations = _kept_bytes(plan, first, precision) + 12 * logits  # Logits, probabilities and their casts.
    return Estimate(parameters, plan.steps, tokens, flops, 4 * floats // shards, activations)


def _kept_bytes(plan: Plan, first: Share, precision: str) -> int:
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        base = tensor if tensor._base is None else tensor._base
        if not isinstance(base, torch.nn.Parameter):
            kept[id(base)] = base
        return tensor

    # Without attention dropout the CPU's fused kernel stands in for a GPU's, which never holds the attention weights.
    blueprint = replace(plan.blueprint, model=replace(plan.blueprint.model, attention_dropout=0.0))
    with FakeTensorMode() as fake, torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model = blueprint.build_transformer(plan.task)
        batch: Batch = {name: fake.from_tensor(value) for name, value in first.batch.items()}
        with torch.autocast("cpu", enabled=precision != "32-true"):
            plan.task.loss(model, batch, first.whole)
    total = sum(tensor.numel() * tensor.element_size() for tensor in kept.values())
    if not plan.config.trainer.activation_checkpointing:
        return total
    n_blocks = len(model.blocks())  # Each keeps its input, and one at a time is computed again.
    return (
        total // n_blocks
        + n_blocks * 4 * first.batch.get("context_real", first.batch["real"]).numel() * plan.config.model.d_model
    )
