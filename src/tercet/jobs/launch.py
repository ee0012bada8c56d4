"""Starting a job: alone, or as one of a sweep."""

import signal
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tercet.config.schema import Config
from tercet.data.corpora import open_corpus
from tercet.errors import InputError, not_started
from tercet.inference.blueprint import Blueprint
from tercet.interop.locating import find_model
from tercet.jobs.outcome import Outcome
from tercet.jobs.placement import own_ranks, uses_gpu
from tercet.jobs.rank import run_rank
from tercet.jobs.slots import Crew, Slot, divide, free_slot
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
                find_model(config.init)
            if (corpus := (config.data, blueprint.task_class.layout)) not in opened:
                open_corpus(*corpus)
                opened.add(corpus)
        except InputError as error:
            raise not_started(name, error) from None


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
    if crew := Crew.joined():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # If an idle worker died of Ctrl-C, joblib would kill the rest.
        if config.trainer.devices == "auto":
            config = replace(config, trainer=replace(config.trainer, devices=1))
        gpus_each = int(config.trainer.devices) * uses_gpu(config.trainer)
        with free_slot(divide(side_by_side, gpus_each), crew.folder) as slot:
            return Outcome("unfinished") if crew.requested else _supervised(config, number, crew, slot)

    stop = StopRequest()
    outcome = _supervised(config, number, stop)
    for received in stop.received:  # Now that the run is saved, the launcher may act: submitit requeues the job.
        if callable(handler := signal.getsignal(received)):
            handler(received, None)
    if stop.received:
        sys.exit(128 + stop.received[0])
    return outcome


def _supervised(config: Config, number: int, stop: StopRequest, slot: Slot | None = None) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch, stop.listening():
        try:
            return supervise(config, own_ranks(config, number, Path(scratch)), stop, slot)
        except InputError as error:
            return Outcome("failed", error=str(error))
