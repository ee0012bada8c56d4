"""Starting a job: alone, or as one of a sweep."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tercet.config.schema import Config
from tercet.data.corpora import open_corpus
from tercet.errors import InputError
from tercet.inference.blueprint import Blueprint
from tercet.inference.model import find_model
from tercet.jobs import slots
from tercet.jobs.outcome import Outcome
from tercet.jobs.placement import own_ranks, uses_gpu
from tercet.jobs.rank import run_rank
from tercet.jobs.supervisor import supervise
from tercet.training.signals import StopRequest


def check_all(configs: Iterable[tuple[str, Config]]) -> None:
    """Refuse a sweep, before its first job, for whatever can be known without tokenising. Each config has a name."""
    opened = set()
    for name, config in configs:
        try:
            blueprint = Blueprint.of(config)
            blueprint.check()
            if config.init is not None:
                find_model(Path(config.init))
            if (corpus := (config.data, blueprint.task_class.layout)) not in opened:
                open_corpus(*corpus)
                opened.add(corpus)
        except InputError as error:
            raise InputError(f"In the job {name}: {error} No job was started.") from None


def run_alone(config: Config) -> Outcome:
    """A job of one rank runs in this process, where a debugger can follow it."""
    with tempfile.TemporaryDirectory() as scratch:
        worlds = own_ranks(config, 0, Path(scratch))
        if len(worlds) == 1:
            return run_rank(config, worlds[0])
        stop = StopRequest()
        with stop.listening():
            outcome = supervise(config, worlds, stop)
        return replace(outcome, signal=stop.received[0]) if stop.received and outcome.signal else outcome


def run_in_sweep(config: Config, number: int, side_by_side: int = 1) -> Outcome:
    """A failure is returned, so that the sweep goes on. A signal to this process ends the sweep."""
    stop, slot = StopRequest(), None
    with ExitStack() as held:
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory()))
        if side_by_side > 1:
            if config.trainer.devices == "auto":
                config = replace(config, trainer=replace(config.trainer, devices=1))
            locks = Path(config.output_dir) / ".slots" / f"{os.uname().nodename}-{os.getppid()}"  # One sweep's workers.
            gpus_each = int(config.trainer.devices) * uses_gpu(config.trainer)
            slot = held.enter_context(slots.free_slot(slots.divide(side_by_side, gpus_each), locks))
        try:
            worlds = own_ranks(config, number, scratch)
        except InputError as error:
            return Outcome("failed", error=str(error))
        with stop.listening():
            outcome = supervise(config, worlds, stop, slot)
    if stop.received:
        # Now that the run is saved, the launcher may act on the signal: submitit requeues the job.
        for received in stop.received:
            if callable(handler := signal.getsignal(received)):
                handler(received, None)
        sys.exit(128 + stop.received[0])
    return outcome
