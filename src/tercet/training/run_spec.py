"""The frozen description of a run on its devices: what each `auto` and each default came to."""

import math
from dataclasses import dataclass
from typing import Self

import torch

from tercet.config.schema import CheckpointConfig, Component, Config, OptimConfig
from tercet.distributed import World
from tercet.training.added import added_components
from tercet.training.compiling import Compiled, choose_compiling
from tercet.training.optimiser import Schedule
from tercet.training.plan import Plan

_VALIDATIONS, _MOST_STEPS_BETWEEN = 10, 2000
_AVERAGE_SPACING = 0.015  # Of the run. Vaswani et al. saved every 10 minutes of 12 hours.
_CPU_BF16_WIDTH = 96  # Below this width a CPU spends longer casting than its bf16 units save.


@dataclass(frozen=True, kw_only=True)
class StepSpec:
    """How an optimiser step is computed. This is the Lightning module's part."""

    passes: int
    """The forward and backward passes of each device."""
    precision: str
    compiled: Compiled
    sharded: bool
    activation_checkpointing: bool
    deterministic: bool
    optim: OptimConfig
    lora_scale: float
    noise_seed: int
    steps_before: int
    """Those of `init` on the same data, whose noise is not drawn again."""


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    steps: int
    step: StepSpec
    schedule: Schedule
    scoring_seed: int
    log_every: int
    val_every: int
    val_examples: int | None
    checkpoint_every: int
    averaged_steps: range
    """The steps whose mean weights the run ends with. Without any, it ends with the best on validation."""
    patience: int | None
    max_time: float | None
    callbacks: dict[str, Component]
    """Observers too, each by its key in the config."""

    @classmethod
    def of(cls, plan: Plan, world: World, precision: str | None = None, compiled: bool | None = None) -> Self:
        """`precision` and `compiled` are what the run's folder has stored, so that a resumed run keeps them."""
        config, trainer = plan.config, plan.config.trainer
        val_every = trainer.val_every_n_steps or min(math.ceil(plan.steps / _VALIDATIONS), _MOST_STEPS_BETWEEN)
        precision = precision or resolve_precision(config, world.device)
        step = StepSpec(
            passes=count_passes(config, world.size),
            precision=precision,
            compiled=choose_compiling(plan, world, precision, compiled),
            sharded=count_shards(config, world.size) > 1,
            activation_checkpointing=trainer.activation_checkpointing,
            deterministic=trainer.deterministic,
            optim=config.optim,
            lora_scale=config.finetune.lora_scale,
            noise_seed=config.seed,
            steps_before=plan.steps_before,
        )
        return cls(
            steps=plan.steps,
            step=step,
            schedule=plan.schedule,
            scoring_seed=config.data.split_seed,
            log_every=trainer.log_every_n_steps,
            val_every=val_every,
            val_examples=trainer.val_examples,
            checkpoint_every=config.checkpoint.every_n_steps or val_every,
            averaged_steps=averaged_steps(config.checkpoint, plan.steps),
            patience=trainer.patience,
            max_time=trainer.max_time,
            callbacks=added_components(config),
        )


def count_passes(config: Config, n_ranks: int) -> int:
    trainer = config.trainer
    per_device = config.data.batch_tokens / n_ranks
    return max(trainer.accumulate_grad_batches, math.ceil(per_device / (trainer.device_batch_tokens or math.inf)))


def count_shards(config: Config, n_ranks: int) -> int:
    return n_ranks if config.trainer.strategy == "fsdp" else 1


def averaged_steps(config: CheckpointConfig, steps: int) -> range:
    spacing = config.average_every_n_steps or math.ceil(_AVERAGE_SPACING * steps)
    count = {"best": 0, "last": 1, "average": config.average_last}[config.select]
    return range(steps, 0, -spacing)[:count]


def resolve_precision(config: Config, device: torch.device) -> str:
    """A rule, not a timing, so that all the runs of a study on one machine get the same. A rung gets its size's."""
    if config.trainer.precision != "auto":
        return config.trainer.precision
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    abilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    native = abilities.get("amx_bf16") or abilities.get("avx512_bf16")
    d_model = config.model.d_model / (config.rung or 1)
    return "bf16-mixed" if native and d_model >= _CPU_BF16_WIDTH else "32-true"
