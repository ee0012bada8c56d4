"""Before a sweep's first job: refusing what cannot run, and finding out how many jobs fit on the machine."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from joblib import cpu_count  # It heeds the affinity, and a container's quota.

from tercet.config.schema import Config
from tercet.data.corpora.named import open_corpus
from tercet.distributed import World
from tercet.errors import InputError, not_started
from tercet.interop.importing import find_model
from tercet.jobs.launch import Machine
from tercet.jobs.placement import count_devices, device_type
from tercet.models.spec import ModelSpec
from tercet.runs.identity import run_name
from tercet.training.estimate import device_memory, estimate
from tercet.training.plan import Plan, resolve_precision


def check_all(configs: Sequence[Config]) -> None:
    """Refuse a sweep for whatever can be known without tokenising."""
    opened = set()
    for config in configs:
        try:
            spec = ModelSpec.of(config)
            spec.check()
            if config.init is not None:
                find_model(config.init)
            if (corpus := (config.data, spec.task_class.layout)) not in opened:
                open_corpus(*corpus)
                opened.add(corpus)
        except InputError as error:
            raise not_started(run_name(config), error) from None


def measure_machine(configs: Sequence[Config]) -> tuple[Machine, int]:
    """The machine as these jobs would use it, and the bytes that the largest of them needs on a GPU."""
    trainer = replace(configs[0].trainer, devices="auto")
    device = World(device_type(trainer)).device
    if device.type != "cuda":
        return Machine(cpu_count(), (), device_memory(device)), 0
    count, named = count_devices(trainer), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = tuple(named.split(",")[:count] if named else map(str, range(count)))
    needs = [0]
    for config in {repr(replace(config, seed=0, varied={})): config for config in configs}.values():
        with suppress(InputError):  # The job will say so itself.
            precision = resolve_precision(config.trainer.precision, device, config.model.d_model)
            cost = estimate(
                Plan.make(config), 1 if config.trainer.devices == "auto" else config.trainer.devices, precision
            )
            needs.append(cost.state_bytes + cost.activation_bytes)
    return Machine(cpu_count(), gpus, device_memory(device)), max(needs)
