"""`dry_run=true`: what a run would cost."""

import torch

from tercet.cli.printing import print_table
from tercet.config.schema import Config
from tercet.console import notice
from tercet.jobs.placement import count_devices, device_type
from tercet.training.estimate import estimate
from tercet.training.plan import Plan
from tercet.training.precision import resolve_precision


def print_estimate(config: Config) -> None:
    plan, trainer = Plan.make(config), config.trainer
    n_ranks = count_devices(trainer) * trainer.num_nodes
    precision = _precision(config)
    for warning in plan.warnings():
        notice(f"Warning: {warning}")
    cost = estimate(plan, n_ranks, precision)
    print_table(
        [
            ["parameters", f"{cost.parameters:,}"],
            ["steps", f"{cost.steps:,}"],
            ["epochs", f"{cost.steps / plan.batches.steps_per_epoch:,.2f}"],
            ["training tokens", f"{cost.tokens:,}"],
            ["training FLOPs", f"{cost.flops:.2e}"],
            ["devices", f"{n_ranks}"],
            ["passes per step", f"{plan.passes(n_ranks)}"],
            ["precision", precision],
            ["estimated memory per device", _gigabytes(cost.state_bytes + cost.activation_bytes)],
            ["  weights, gradients, optimiser", _gigabytes(cost.state_bytes)],
            ["  activations", _gigabytes(cost.activation_bytes)],
        ]
    )


def _precision(config: Config) -> str:
    """It may be asked on a login node, which lacks the GPUs of the run."""
    trainer = config.trainer
    if trainer.precision != "auto":
        return trainer.precision
    if trainer.accelerator == "gpu":
        return "bf16-mixed"
    return resolve_precision("auto", torch.device(device_type(trainer)), config.model.d_model)


def _gigabytes(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.2f} GB"
