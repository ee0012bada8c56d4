"""What a run would cost, from tracing its first batch on tensors that hold no data, and what a device can give."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode

from tercet.data.batching import Counts, MicroBatch, micro_batch
from tercet.data.examples import Batch
from tercet.distributed import World
from tercet.errors import InputError
from tercet.models.devices import device_memory
from tercet.nn.kernels import chunk_rows
from tercet.training.flops import few_of
from tercet.training.losses import add_losses, training_loss
from tercet.training.plan import Plan
from tercet.training.run_spec import count_passes, count_shards

# Dense 16-bit teraFLOP/s from NVIDIA's data sheets. The first whose words are all in a device's name counts.
_PEAKS = {
    "B200": 2250,
    "H200 NVL": 835,
    "H200": 989,
    "H100 NVL": 835,
    "H100 PCIe": 756,
    "H100": 989,
    "A100": 312,
    "L40S": 362,
    "L4": 121,
    "A40": 150,
    "A10": 125,
    "V100 PCIE": 112,
    "V100": 125,
    "T4": 65,
    "RTX 4090": 165,
    "RTX 3090": 71,
}


@dataclass(frozen=True)
class Estimate:
    parameters: int
    flops: float
    """Of the matrix products of the forward and backward passes."""
    state_bytes: int
    """On each device: weights, gradients and the optimiser's state."""
    activation_bytes: int
    """On each device: what one pass keeps for its backward pass, and the logits that a GPU holds at a time."""


def flops_per_token(plan: Plan) -> float:
    return plan.flops_per_step * plan.batches.steps_per_epoch / plan.batches.n_tokens


def estimate(plan: Plan, n_ranks: int, precision: str) -> Estimate:
    model = plan.meta_learner
    examples = plan.batches.at(0)[:: n_ranks * count_passes(plan.config, n_ranks)]
    traced = few_of(examples) if plan.runs_users_code else examples
    parameters = plan.meta_model.count_parameters()
    flops = plan.flops_per_step * plan.steps
    floats = model.count_parameters() + 3 * _learning(model)  # A gradient and two moments for each weight that learns.
    floats -= sum(map(_learning, model.blocks())) if plan.config.optim.muon else 0  # Muon keeps only one.
    shards = count_shards(plan.config, n_ranks)
    vocab_size = plan.task.tokenizer.size if hasattr(model, "token_head") else 0
    logits = vocab_size and vocab_size * min(Counts.of(examples).targets, chunk_rows(vocab_size, cpu=False))
    kept = _kept_bytes(plan, micro_batch(traced, 0, 1), precision) * len(examples) // len(traced)
    activations = kept + 12 * logits  # Logits, probabilities and their casts.
    return Estimate(parameters, flops, 4 * floats // shards, activations)


def _learning(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)


def _kept_bytes(plan: Plan, first: MicroBatch, precision: str) -> int:
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        base = tensor if tensor._base is None else tensor._base
        if not isinstance(base, torch.nn.Parameter):
            kept[id(base)] = base
        return tensor

    # Without attention dropout the CPU's fused kernel stands in for a GPU's, which never holds the attention weights.
    spec = replace(plan.spec, model=replace(plan.spec.model, attention_dropout=0.0))
    mode = nullcontext() if plan.runs_users_code else FakeTensorMode()
    with mode as fake, torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model = plan.restricted(add_losses(spec.build_transformer(plan.task), plan.config.losses))
        batch: Batch = {name: fake.from_tensor(value) if fake else value for name, value in first.batch.items()}
        with torch.autocast("cpu", enabled=precision != "32-true"):
            training_loss(plan.task, model, batch, first.whole)
    total = sum(tensor.numel() * tensor.element_size() for tensor in kept.values())
    if not plan.config.trainer.activation_checkpointing:
        return total
    n_blocks = len(model.blocks())  # Each keeps its input, and one at a time is computed again.
    n_positions = first.batch.get("context_real", first.batch["real"]).numel()
    return total // n_blocks + n_blocks * 4 * n_positions * plan.config.model.d_model


def require_memory(plan: Plan, world: World) -> None:
    """Goes by lower bounds, so that it never refuses a run that would fit."""
    config, model = plan.config, plan.meta_learner
    available = device_memory(world.device)
    shards = count_shards(config, world.size)
    state = (4 * model.count_parameters() + 8 * _learning(model)) // shards  # With a gradient and a moment, in fp32.
    if state > available:
        raise InputError(
            f"A model of {model.count_parameters():,} parameters needs over {state / 1e9:,.1f} GB, and the device has "
            f"{available / 1e9:,.1f}. Lower model.d_model, model.d_ff or model.n_layers, or shard it with trainer=fsdp."
        )
    tokens = min(config.data.batch_tokens, plan.batches.n_tokens) // (world.size * count_passes(config, world.size))
    n_kept = 1 if config.trainer.activation_checkpointing else len(model.blocks())
    activations = 2 * tokens * n_kept * (8 * config.model.d_model + config.model.d_ff)
    if state + activations > available:
        raise InputError(
            f"A pass over {tokens:,} tokens needs over {(state + activations) / 1e9:,.1f} GB, and the device has "
            f"{available / 1e9:,.1f}. Split each batch with trainer.device_batch_tokens, or lower data.batch_tokens."
        )


def peak_flops(device_name: str) -> float | None:
    """None for a device that is not listed, and for a slice of one."""
    words = set(device_name.replace("-", " ").split())
    listed = (1e12 * peak for name, peak in _PEAKS.items() if words >= set(name.split()))
    return None if "MIG" in words else next(listed, None)


def peak_tokens_per_second(plan: Plan, world: World) -> float | None:
    """The throughput at which the devices would do nothing but the model's matrix products, at their peak."""
    peak = peak_flops(torch.cuda.get_device_name(world.device)) if world.device_type == "cuda" else None
    return peak and peak * world.size / flops_per_token(plan)
