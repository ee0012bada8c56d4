"""Before a sweep's first job: refusing what cannot run, and finding out how many jobs fit on the machine."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tercet.config.schema import Config
from tercet.data.corpora import open_corpus
from tercet.errors import InputError, not_started
from tercet.inference.blueprint import Blueprint
from tercet.interop.locating import find_model
from tercet.jobs.placement import count_devices, device_type
from tercet.jobs.slots import Machine, usable_cores
from tercet.runs.identity import run_name
from tercet.training.capacity import device_memory
from tercet.training.estimate import estimate
from tercet.training.plan import Plan
from tercet.training.precision import resolve_precision
from tercet.training.world import World


def check_all(configs: Sequence[Config]) -> None:
    """Refuse a sweep for whatever can be known without tokenising."""
    opened = set()
    for config in configs:
        try:
            blueprint = Blueprint.of(config)
            blueprint.check()
            if config.init is not None:
                find_model(config.init)
            if (corpus := (config.data, blueprint.task_class.layout)) not in opened:
                open_corpus(*corpus)
                opened.add(corpus)
        except InputError as error:
            raise not_started(run_name(config), error) from None


def survey_machine(configs: Sequence[Config]) -> tuple[Machine, int]:
    """The machine as these jobs would use it, and the bytes that the largest of them needs on a GPU."""
    trainer = replace(configs[0].trainer, devices="auto")
    device = World(device_type(trainer)).device
    if device.type != "cuda":
        return Machine(usable_cores(), (), device_memory(device)), 0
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
    return Machine(usable_cores(), gpus, device_memory(device)), max(needs)
