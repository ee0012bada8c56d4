"""Before a sweep's first job: refusing what cannot run, matching the variants, and measuring the machine."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from joblib import cpu_count  # It heeds the affinity, and a container's quota.

from tercet.config.schema import Config
from tercet.console import notice
from tercet.data.corpora.named import open_corpus
from tercet.distributed import World
from tercet.errors import InputError, not_started
from tercet.interop.importing import find_model
from tercet.jobs.launch import Machine
from tercet.jobs.placement import count_devices, device_type
from tercet.models.spec import ModelSpec
from tercet.runs.identity import run_name
from tercet.training.estimate import device_memory, estimate
from tercet.training.optimiser import check_optimiser
from tercet.training.plan import Plan, resolve_precision


def check_all(configs: Sequence[Config]) -> None:
    """Refuse a sweep for whatever can be known without tokenising."""
    opened = set()
    for config in configs:
        try:
            spec = ModelSpec.of(config)
            spec.check()
            check_optimiser(config.optim)
            if config.init is not None:
                find_model(config.init)
            if (corpus := (config.data, spec.task_class.layout)) not in opened:
                open_corpus(*corpus)
                opened.add(corpus)
        except InputError as error:
            raise not_started(run_name(config), error) from None


def measure_machine(configs: Sequence[Config]) -> tuple[Machine, int]:
    """The machine as these jobs would use it, and the bytes that the largest of them needs on a device."""
    trainer = replace(configs[0].trainer, devices="auto")
    device = World(device_type(trainer)).device
    if device.type != "cuda":
        return Machine(cpu_count() if device.type == "cpu" else 1, (), device_memory(device)), max(
            map(_rough_bytes, configs)
        )
    count, named = count_devices(trainer), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = tuple(named.split(",")[:count] if named else map(str, range(count)))
    needs = [0]
    for config in {repr(replace(config, seed=0, varied={})): config for config in configs}.values():
        with suppress(InputError):  # The job will say so itself.
            precision = resolve_precision(config, device)
            cost = estimate(
                Plan.make(config), 1 if config.trainer.devices == "auto" else config.trainer.devices, precision
            )
            needs.append(cost.state_bytes + cost.activation_bytes)
    return Machine(cpu_count(), gpus, device_memory(device)), max(needs)


def match_variants(kind: str, baseline: str, variants: dict[str, Config]) -> dict[str, dict[str, Any]]:
    """The settings that give each variant the baseline's "parameters" or "flops". None for one that has them."""
    plans = {name: Plan.make(config) for name, config in variants.items()}
    base, changes = plans.pop(baseline), dict[str, dict[str, Any]]()
    for name, plan in plans.items():
        if kind == "flops":
            exact, now = base.flops_per_step * base.steps / plan.flops_per_step, plan.steps
            lifted = {f"trainer.{key}": None for key in ("max_epochs", "max_tokens", "max_flops")}
            own, miss = {"trainer.max_steps": (chosen := round(exact))} | lifted, abs(chosen / exact - 1)
        else:
            wanted, count, now = (
                base.meta_model.count_parameters(),
                plan.meta_model.count_parameters(),
                plan.spec.model.d_ff,
            )
            wider = replace(plan, spec=replace(plan.spec, model=replace(plan.spec.model, d_ff=now + 1)))
            per_unit = wider.meta_model.count_parameters() - count
            own = {"model.d_ff": (chosen := now + round((wanted - count) / per_unit))}
            miss = abs((count + (chosen - now) * per_unit) / wanted - 1)
        if chosen < 1:
            raise InputError(
                f"{name} has more {kind} than {baseline} even at its smallest. Choose another decide.baseline."
            )
        if miss > 0.01:
            notice(f"Warning: the {kind} of {name} can only be matched to within {miss:.1%}.")
        changes |= {name: own} if chosen != now else {}
    return changes


def _rough_bytes(config: Config) -> int:
    """A generous guess from the settings alone. A host has memory to spare, so it is not worth a trace."""
    model, data, trainer = config.model, config.data, config.trainer
    layers = model.n_layers + model.decoder_layers * (config.arch == "enc_dec")
    parameters = model.d_model * (config.tokenizer.vocab_size + layers * (8 * model.d_model + 2 * model.d_ff))
    tokens = min(data.batch_tokens // trainer.accumulate_grad_batches, trainer.device_batch_tokens or data.batch_tokens)
    floats = 16 * model.d_model + 4 * model.d_ff + 4 * model.n_heads * data.length * bool(model.attention_dropout)
    return 32 * parameters + 8 * tokens * layers * floats
