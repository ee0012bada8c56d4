"""A Hydra multirun's jobs, and running them. Every job is checked first, and none is stopped by another's failure."""

import math
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from tercet.config.schema import Config
from tercet.config.validation import plain
from tercet.console import notice
from tercet.errors import InputError, not_started
from tercet.files import digest
from tercet.jobs.compose import Composer, clear_errors, in_quotes, overruled_differences, row_choices, spelt, typed
from tercet.jobs.launch import Machine, Slot, divide, run_in_slots, supervise
from tercet.jobs.progress import Display, Outcome
from tercet.jobs.workers import call
from tercet.runs.environment import is_first_process, started_once, stopped_status
from tercet.runs.folder import RunFolder
from tercet.runs.identity import run_name, study_path
from tercet.signals import StopRequest
from tercet.studies.plan import FILE, StudyPlan
from tercet.studies.scores import badness, lower_is_better, quantity, validation_metric

_LOCAL_LAUNCHERS = ("BasicLauncher", "JoblibLauncher")
_BESIDE_THE_VARIANT = re.compile(r"(seed|sweep|existing|decide|hydra|logger|output_dir)\b|-")


@dataclass(frozen=True)
class Job:
    overrides: list[str]
    config: Config

    @property
    def choices(self) -> dict[str, str]:
        return {key: value for key, value in self.config.varied.items() if key != "seed"}

    @property
    def variant(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.choices.items())

    @cached_property
    def settings(self) -> str:
        """Equal for two jobs just if they are one run under two names."""
        return digest(plain(replace(self.config, varied={}, row=None)))


class Sweep:
    """The jobs of a multirun, and the means to run them and others like them."""

    def __init__(self, sweeper: Any, arguments: list[str], options: Sequence[str] = ()) -> None:
        """`options` are the command's other arguments, with which a report can repeat it."""
        self.sweeper, self.launcher = sweeper, sweeper.config.hydra.launcher
        given = [*sweeper.config.hydra.overrides.hydra, *arguments]
        self.command = ["-m", *options, *(one for one in given if not one.startswith(("decide.", "existing=")))]
        self.slots: list[Slot] = []
        self._one_device = False
        self.signal, self._seconds, self._n_trained = 0, 0.0, 0
        grid = [job for overrides in sweeper.grid(arguments) for job in _from_each_run(overrides)]
        named = ([*own, *row_choices(sweeper.config, own)] for own in _named(grid, sweeper.config))
        self.jobs = list(map(self._job, named, map(" ".join, grid)))
        self._require_distinct_rows(arguments)

    def changed(
        self, job: Job, seed: int | None = None, derived: Mapping[str, Any] | None = None, shown: str = ""
    ) -> Job:
        """With another seed, or with settings that the study has derived, of which `shown` joins the job's name."""
        more = [f"++derived.{key}={spelt(value)}" for key, value in (derived or {}).items()]
        more += [f"++varied={{{shown}:'{derived[shown]:g}'}}"] if derived and shown else []
        more += [f"seed={seed}", f"++varied={{seed:'{seed}'}}"] if seed is not None else []
        return self._job([*job.overrides, *more], job.variant)

    def share_machine(self, jobs: Sequence[Job], threads: int | None) -> int | None:
        """Check the jobs, and choose how many run at a time. Return the threads of each, where they affect its result.

        Jobs on this machine are ours to start. Of the joblib launcher, only `n_jobs` counts.
        """
        configs, here = [job.config for job in jobs], self.launcher["_target_"].endswith(_LOCAL_LAUNCHERS)
        machine, job_bytes = call(_preflight, configs, here)
        if not here:
            return None
        asked, trainers = self.launcher.get("n_jobs"), [config.trainer for config in configs]
        devices = max(1 if one.devices == "auto" else one.devices for one in trainers)
        spread = any(one.strategy != "auto" or one.num_nodes > 1 for one in trainers) or devices > 1
        large = bool(machine.gpus) and (job_bytes > machine.memory / 2 or len(jobs) < len(machine.gpus))
        if not started_once() or (asked is None and (spread or large)):
            self.slots = [Slot()]
            return None
        threads = None if machine.gpus else threads or int(os.environ.get("OMP_NUM_THREADS", "0").split(",")[0] or 0)
        most = machine.cores // (threads or 1) if asked is None else asked if asked > 0 else machine.cores + 1 + asked
        self._one_device, slots = True, divide(machine, min(most, len(jobs)), devices, job_bytes)
        self.slots = [replace(slot, threads=threads * devices if threads else slot.threads) for slot in slots]
        return None if machine.gpus else max(1, (self.slots[0].threads or 1) // devices)

    @property
    def at_a_time(self) -> str:
        return f", {len(self.slots)} at a time" * (len(self.slots) > 1)

    @property
    def seconds_per_run(self) -> float | None:
        """By the clock, so with the jobs that ran side by side."""
        return self._seconds / self._n_trained if self._n_trained else None

    def launch(self, jobs: Sequence[Job]) -> list[Outcome]:
        start = time.monotonic()
        if self.slots:
            with StopRequest().listening() as stop:
                outcomes = run_in_slots([self._placed(job.config) for job in jobs], self.slots, stop)
            self.signal = self.signal or (stop.received[0] if stop.requested else 0)
        else:
            outcomes = self._submit(jobs) if jobs else []
        if n_trained := sum(outcome.trained for outcome in outcomes):
            self._seconds, self._n_trained = self._seconds + time.monotonic() - start, self._n_trained + n_trained
        return outcomes

    def _job(self, overrides: list[str], name: str) -> Job:
        with clear_errors():
            composed = self.sweeper.hydra_context.config_loader.load_sweep_config(self.sweeper.config, overrides)
            try:
                return Job(overrides, typed(composed, overrides))
            except InputError as error:
                raise not_started(name, error) from None

    def _require_distinct_rows(self, arguments: list[str]) -> None:
        """Two rows may come to the same settings, but not because the command line has overruled what parts them."""
        first: dict[str, Job] = {}
        for job in self.jobs:
            rows = [first.setdefault(job.settings, job).config.row, job.config.row]
            if rows[0] != rows[1] and (keys := overruled_differences(self.sweeper.config, rows, arguments)):
                raise InputError(
                    f"Setting {keys[0]} makes row={rows[0]} and row={rows[1]} alike. Leave it out, or one of them."
                )

    def _placed(self, config: Config) -> Config:
        """In a slot, a job takes one device unless it names a number."""
        open_to_choice = self._one_device and config.trainer.devices == "auto"
        return replace(config, trainer=replace(config.trainer, devices=1)) if open_to_choice else config

    def _submit(self, jobs: Sequence[Job]) -> list[Outcome]:
        try:
            return [
                returned.return_value for returned in self.sweeper.launcher.launch([job.overrides for job in jobs], 0)
            ]
        except RuntimeError as error:
            if not type(error).__module__.startswith("submitit"):
                raise
            raise InputError(
                f"The launcher lost a job: {str(error).strip().splitlines()[0]} Other jobs may still be running. "
                f"`tercet report {study_path(jobs[0].config)}` shows how far they are. The same command resumes them."
            ) from None


def open_sweep(composer: Composer, composed: DictConfig, options: Sequence[str] = ()) -> Sweep:
    """`composed` is the config of the multirun as a whole."""
    if is_search(composed):
        raise InputError("This sweeper chooses its own jobs. Run it with `tercet train -m`, and without dry_run.")
    with clear_errors():
        return Sweep(_sweeper(composer, composed, _run_job), list(composed.hydra.overrides.task), options)


def is_search(composed: DictConfig) -> bool:
    """Whether another sweeper, such as Optuna's, chooses each job from the scores of the earlier ones."""
    return not composed.hydra.sweeper["_target_"].endswith(("StudySweeper", "BasicSweeper"))


def search(composer: Composer, overrides: list[str]) -> Path:
    """Run such a sweeper on the validation metric, and return the folder of its runs."""
    composed = composer.compose(overrides)
    study = [f"study={composed.hydra.runtime.choices['hydra/sweeper']}"] * (composed.study is None)
    composed = composer.compose([*overrides, *study, "hydra.sweep.dir=${output_dir}/${study}"])
    if "direction" in composed.hydra.sweeper and not any("sweeper.direction=" in one for one in overrides):
        composed.hydra.sweeper.direction = (
            "minimize" if lower_is_better(composed.decide.metric or "loss") else "maximize"
        )
    with clear_errors():
        _sweeper(composer, composed, _run_trial).sweep(list(composed.hydra.overrides.task))
    return Path(composed.hydra.sweep.dir)


def _sweeper(composer: Composer, composed: DictConfig, job: Callable[[DictConfig], Any]) -> Any:
    context = HydraContext(config_loader=composer.loader, callbacks=Callbacks(composed))
    if not is_search(composed):  # Ours makes the same grid as Hydra's own.
        composed.hydra.sweeper["_target_"] = "hydra_plugins.tercet_sweeper.StudySweeper"
    return Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=job, config=composed)


def _run_trial(composed: DictConfig) -> float:
    """A trial that fails has the worst score, so that the search goes on, and away from it."""
    outcome, wanted = _run_job(composed), composed.decide.metric or "loss"
    if outcome.status != "finished" or outcome.folder is None:
        return badness(wanted, math.inf)
    folder = RunFolder(outcome.folder)
    if quantity(name := validation_metric(folder, wanted)) != quantity(wanted):
        raise InputError(f"decide.metric={wanted} is no score on validation. Search on one that is, such as loss.")
    return folder.read_result().metrics[name]


def _run_job(composed: DictConfig) -> Outcome:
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


def _named(grid: list[list[str]], composed: Any) -> list[list[str]]:
    """Add to each job's overrides what varies, and the study's name."""
    settings = [dict(_setting(override) for override in overrides) for overrides in grid]
    keys = [key for key in settings[0] if len({job[key] for job in settings}) > 1]
    keys = [key for key in keys if key != "init" or "pretraining" not in settings[0]]
    chosen = composed.study or composed.hydra.runtime.choices.get("sweep")
    if not chosen and keys in ([], ["seed"]) and (joined := _study_to_join(composed, settings[0])):
        chosen, keys = joined[0], [*joined[1], *keys]
    keys += ["seed"] * bool(composed.decide.margin and "seed" in settings[0] and "seed" not in keys)
    keys.sort(key=lambda key: key == "seed")
    # The seed is left out of the name, so that adding seeds adds to the same study.
    by_keys = "-".join(re.sub(r"[^\w.]", "_", key) for key in keys if key != "seed") or "seed"
    study = chosen or by_keys
    named = [] if composed.study is not None or "study" in keys else [f"study={in_quotes(study)}"]
    entries = [
        ",".join(f"{re.sub(r'[^A-Za-z0-9_.]', '_', key)}:{in_quotes(job[key])}" for key in keys) for job in settings
    ]
    return [[*overrides, *named, f"++varied={{{own}}}"] for overrides, own in zip(grid, entries, strict=True)]


def _study_to_join(composed: Any, settings: dict[str, str]) -> tuple[str, list[str]] | None:
    """A sweep over seeds alone adds a variant to a study, if it differs from that one's command in what it varies."""
    root, found = Path(str(composed.output_dir)).expanduser(), []
    if (root / "seed").exists() and not (root / "seed" / FILE).exists():  # An earlier release may have put it there.
        return None
    for path in root.glob(f"*/{FILE}"):
        plan = StudyPlan.read(path.parent)
        planned = dict(_setting(one) for one in plan.command if "=" in one)
        differing = {key for key in planned | settings if planned.get(key) != settings.get(key)} - set(plan.varied)
        if plan.varied and settings.keys() >= set(plan.varied) and all(map(_BESIDE_THE_VARIANT.match, differing)):
            found.append((path.parent.name, plan.varied))
    return found[0] if len(found) == 1 else None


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
