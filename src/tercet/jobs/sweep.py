"""A Hydra multirun as a study: every job is checked first, and none is stopped by another's failure."""

import re
import signal
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from tercet.config.schema import Config
from tercet.console import notice
from tercet.errors import InputError, not_started
from tercet.jobs.compose import Composer, clear_errors, in_quotes, typed
from tercet.jobs.launch import Machine, Slot, divide, run_in_slots, supervise
from tercet.jobs.progress import Display, Outcome
from tercet.jobs.workers import call
from tercet.runs.environment import is_first_process, started_once, stopped_status
from tercet.runs.identity import run_name, study_path
from tercet.signals import StopRequest


@dataclass(frozen=True)
class SweepResult:
    jobs: list[tuple[Config, Outcome]]
    signal: int = 0
    """The one that stopped it."""

    @property
    def studies(self) -> list[Path]:
        return list(dict.fromkeys(study_path(config) for config, _ in self.jobs))


class Sweep:
    def __init__(self, sweeper: Any, arguments: list[str]) -> None:
        self.sweeper, self.hydra = sweeper, sweeper.config.hydra
        grid = [job for overrides in sweeper.grid(arguments) for job in _from_each_run(overrides)]
        self.overrides = _named(grid, sweeper.config)
        self.configs = [self._config(own, " ".join(typed)) for own, typed in zip(self.overrides, grid, strict=True)]

    @classmethod
    def of(cls, composer: Composer, composed: DictConfig) -> Self:
        """`composed` is the config of the multirun as a whole."""
        context = HydraContext(config_loader=composer.loader, callbacks=Callbacks(composed))
        with clear_errors():
            sweeper = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=_job, config=composed)
            return cls(sweeper, list(composed.hydra.overrides.task))

    def run(self) -> SweepResult:
        """Jobs on this machine are ours to start. Of the joblib launcher, only `n_jobs` counts."""
        launcher, configs, slots = self.hydra.launcher, self.configs, list[Slot]()
        machine, job_bytes = call(_preflight, configs, here := launcher["_target_"].endswith(_LOCAL_LAUNCHERS))
        if here:
            configs, slots = _share_machine(configs, launcher.get("n_jobs"), machine, job_bytes)
        notice(f"{len(configs)} jobs in {study_path(configs[0])}" + f", {len(slots)} at a time" * (len(slots) > 1))
        if not here:
            return SweepResult(list(zip(configs, self._submit(), strict=True)))
        with StopRequest().listening() as stop:
            outcomes = run_in_slots(configs, slots, stop)
        return SweepResult(list(zip(configs, outcomes, strict=True)), stop.received[0] if stop.requested else 0)

    def _config(self, overrides: list[str], name: str) -> Config:
        composed = self.sweeper.hydra_context.config_loader.load_sweep_config(self.sweeper.config, overrides)
        try:
            return typed(composed, overrides)
        except InputError as error:
            raise not_started(name, error) from None

    def _submit(self) -> list[Outcome]:
        try:
            return [returned.return_value for returned in self.sweeper.launcher.launch(self.overrides, 0)]
        except RuntimeError as error:
            if not type(error).__module__.startswith("submitit"):
                raise
            raise InputError(
                f"The launcher lost a job: {str(error).strip().splitlines()[0]} Other jobs may still be running. "
                f"`tercet report {study_path(self.configs[0])}` shows how far they are. The same command resumes them."
            ) from None


_LOCAL_LAUNCHERS = ("BasicLauncher", "JoblibLauncher")


def _job(composed: DictConfig) -> Outcome:
    """One job, where a launcher has put it. A failure is returned, so that the sweep goes on."""
    hydra = HydraConfig.get()
    config = typed(composed, hydra.overrides.task)
    with StopRequest().listening() as stop, Display().job(run_name(config)) as show:
        outcome = supervise(config, int(hydra.job.num), Slot(), stop, show)
    if outcome.error and is_first_process():
        notice(f"Failed: {outcome.error}")
    for received in stop.received:  # Now that the run is saved, the launcher may act: submitit requeues the job.
        if callable(handler := signal.getsignal(received)):
            handler(received, None)
    if stop.received:
        sys.exit(stopped_status(stop.received[0]))
    return outcome


def _preflight(send: object, configs: list[Config], here: bool) -> tuple[Machine, int]:
    from tercet.jobs.preflight import check_all, measure_machine

    check_all(configs)
    return measure_machine(configs) if here else (Machine(1, (), 0), 0)


def _share_machine(
    configs: list[Config], n_jobs: int | None, machine: Machine, job_bytes: int
) -> tuple[list[Config], list[Slot]]:
    """`n_jobs` is joblib's, if that is the launcher: below 0, it counts back from one for each core."""
    trainers = [config.trainer for config in configs]
    whole = job_bytes > machine.memory / 2 or any(one.strategy != "auto" or one.num_nodes > 1 for one in trainers)
    if not started_once() or (n_jobs is None and (whole or not machine.gpus or len(configs) < len(machine.gpus))):
        return configs, [Slot()]
    most = machine.cores if n_jobs is None else n_jobs if n_jobs > 0 else machine.cores + 1 + n_jobs
    devices = [1 if one.devices == "auto" else one.devices for one in trainers]
    configs = [replace(one, trainer=replace(one.trainer, devices=n)) for one, n in zip(configs, devices, strict=True)]
    return configs, divide(machine, min(most, len(configs)), max(devices), job_bytes)


def _named(grid: list[list[str]], composed: Any) -> list[list[str]]:
    """Add to each job's overrides what varies, and the study's name."""
    settings = [dict(_setting(override) for override in overrides) for overrides in grid]
    keys = [key for key in settings[0] if len({job[key] for job in settings}) > 1]
    keys = [key for key in keys if key != "init" or "pretraining" not in settings[0]]
    keys.sort(key=lambda key: key == "seed")
    # The seed is left out of the name, so that adding seeds adds to the same study.
    by_keys = "-".join(re.sub(r"[^\w.]", "_", key) for key in keys if key != "seed") or "seed"
    study = composed.hydra.runtime.choices.get("sweep") or by_keys
    named = [] if composed.study is not None or "study" in keys else [f"study={in_quotes(study)}"]
    entries = [
        ",".join(f"{re.sub(r'[^A-Za-z0-9_.]', '_', key)}:{in_quotes(job[key])}" for key in keys) for job in settings
    ]
    return [[*overrides, *named, f"++varied={{{own}}}"] for overrides, own in zip(grid, entries, strict=True)]


def _setting(override: str) -> tuple[str, str]:
    key, _, value = override.partition("=")
    return key.lstrip("+~"), value.replace("'", "")


def _from_each_run(overrides: list[str]) -> list[list[str]]:
    """An `init` that names a study stands for all its finished runs. Each keeps its seed and its variant's name."""
    settings = dict(map(_setting, overrides))
    study = Path(settings.get("init", ""))
    if "init" not in settings or not any(study.glob("*/result.json")):
        return [overrides]
    from tercet.studies.runs import read_runs
    from tercet.studies.variants import find_variants

    others = [override for override in overrides if _setting(override)[0] != "init"]
    jobs = [
        [*others, f"pretraining={in_quotes(variant.name)}", f"init={in_quotes(str(run.folder.path))}"]
        + [f"seed={seed}"] * ("seed" not in settings)
        for variant in find_variants(read_runs(study)[0])
        for seed, run in variant.counted.items()
    ]
    if not jobs:
        raise InputError(f"{study} has no finished run to start from. Finish its sweep first.")
    return jobs
