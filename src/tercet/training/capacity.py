"""Refusing a run that cannot fit in memory, which the system would otherwise end without a word."""

import os
import resource
from contextlib import suppress
from pathlib import Path

import torch

from tercet.errors import InputError
from tercet.training.plan import Plan
from tercet.training.world import World


def require_memory(plan: Plan, world: World) -> None:
    """Goes by lower bounds, so that it never refuses a run that would fit."""
    config, model = plan.config, plan.outline
    available = device_memory(world.device)
    shards = world.size if config.trainer.strategy == "fsdp" else 1
    state = 12 * model.count_parameters() // shards  # A weight, its gradient and at least one moment, in fp32.
    if state > available:
        raise InputError(
            f"A model of {model.count_parameters():,} parameters needs over {state / 1e9:,.1f} GB, and the device has "
            f"{available / 1e9:,.1f}. Lower model.d_model, model.d_ff or model.n_layers, or shard it with trainer=fsdp."
        )
    tokens = min(config.data.batch_tokens, plan.batches.n_tokens) // (world.size * plan.passes(world.size))
    n_kept = 1 if config.trainer.activation_checkpointing else len(model.blocks())
    activations = 2 * tokens * n_kept * (8 * config.model.d_model + config.model.d_ff)
    if state + activations > available:
        raise InputError(
            f"A pass over {tokens:,} tokens needs over {(state + activations) / 1e9:,.1f} GB, and the device has "
            f"{available / 1e9:,.1f}. Split each batch with trainer.device_batch_tokens, or lower data.batch_tokens."
        )


def device_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    with suppress(OSError, ValueError):  # A container's limit, if it has one.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
