"""A multirun as a study: every job checked first, none stopped by another's failure, and a report at the end."""

import re
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tercet.cli.composition import typed
from tercet.cli.overrides import in_quotes
from tercet.cli.printing import how_to_resume
from tercet.config.schema import Config
from tercet.console import notice
from tercet.errors import InputError, not_started
from tercet.jobs.display import Display
from tercet.jobs.launch import run_in_slots, supervise
from tercet.jobs.outcome import Outcome
from tercet.jobs.slots import Machine, Slot, divide
from tercet.jobs.workers import call
from tercet.runs.environment import is_first_process, started_once, stopped_status
from tercet.runs.identity import run_name, study_path
from tercet.signals import StopRequest


def run_study(sweeper: Any, grid: list[list[str]]) -> None:
    """`grid` holds each job's overrides."""
    grid = [job for overrides in grid for job in _from_each_run(overrides)]
    jobs = _named(grid, sweeper.config)
    configs = []
    for overrides in jobs:
        try:
            configs.append(
                typed(sweeper.hydra_context.config_loader.load_sweep_config(sweeper.config, overrides), overrides)
            )
        except InputError as error:
            raise not_started(" ".join(overrides[: len(grid[0])]), error) from None
    launcher = sweeper.config.hydra.launcher
    here = launcher["_target_"].endswith(("BasicLauncher", "JoblibLauncher")) and not configs[0].dry_run
    here = here and sweeper.launcher.task_function.__name__ == "train"
    if not here:
        from tercet.jobs.preflight import check_all

        check_all(configs)
    configs, slots = _share_machine(configs, launcher.get("n_jobs")) if here else (configs, [])
    study = study_path(configs[0])
    notice(f"{len(jobs)} jobs in {study}" + f", {len(slots)} at a time" * (len(slots) > 1))
    if here:
        with StopRequest().listening() as stop:
            outcomes = run_in_slots(configs, slots, stop)
        if stop.requested:
            notice(f"The sweep was stopped. {how_to_resume(configs[0])}")
            sys.exit(stopped_status(stop.received[0]))
    else:
        outcomes = _launch(sweeper.launcher, jobs, study)
    if None not in outcomes and is_first_process():  # A dry run and `tercet prepare` have no outcomes.
        _conclude(configs, outcomes)


def _preflight(send: object, configs: list[Config]) -> tuple[Machine, int]:
    from tercet.jobs.preflight import check_all, survey_machine

    check_all(configs)
    return survey_machine(configs)


def _share_machine(configs: list[Config], n_jobs: int | None) -> tuple[list[Config], list[Slot]]:
    """`n_jobs` is joblib's, if that is the launcher: below 0, it counts back from one for each core."""
    machine, job_bytes = call(_preflight, configs)
    trainers = [config.trainer for config in configs]
    whole = job_bytes > machine.memory / 2 or any(one.strategy != "auto" or one.num_nodes > 1 for one in trainers)
    if not started_once() or (n_jobs is None and (whole or not machine.gpus or len(configs) < len(machine.gpus))):
        return configs, [Slot()]
    most = machine.cores if n_jobs is None else n_jobs if n_jobs > 0 else machine.cores + 1 + n_jobs
    devices = [1 if one.devices == "auto" else one.devices for one in trainers]
    configs = [replace(one, trainer=replace(one.trainer, devices=n)) for one, n in zip(configs, devices, strict=True)]
    return configs, divide(machine, min(most, len(configs)), max(devices), job_bytes)


def _launch(launcher: Any, jobs: list[list[str]], study: Path) -> list[Any]:
    try:
        return [returned.return_value for returned in launcher.launch(jobs, initial_job_idx=0)]
    except RuntimeError as error:
        if not type(error).__module__.startswith("submitit"):
            raise
        raise InputError(
            f"The launcher lost a job: {str(error).strip().splitlines()[0]} Other jobs may still be running. "
            f"`tercet report {study}` shows how far they are, and the same command resumes the rest."
        ) from None


def run_job(config: Config, number: int) -> Outcome:
    """One job of a sweep, where a launcher has put it. A failure is returned, so that the sweep goes on."""
    with StopRequest().listening() as stop, Display().job(run_name(config)) as show:
        outcome = supervise(config, number, Slot(), stop, show)
    if outcome.error and is_first_process():
        notice(f"Failed: {outcome.error}")
    for received in stop.received:  # Now that the run is saved, the launcher may act: submitit requeues the job.
        if callable(handler := signal.getsignal(received)):
            handler(received, None)
    if stop.received:
        sys.exit(stopped_status(stop.received[0]))
    return outcome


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


def _conclude(configs: Sequence[Config], outcomes: Sequence[Outcome]) -> None:
    from tercet.cli.report import show
    from tercet.runs.folder import find_runs

    def state(outcome: Outcome) -> str:
        return "finished before" if outcome.status == "finished" and not outcome.trained else outcome.status

    notice("")
    for study in dict.fromkeys(map(study_path, configs)):
        runs = {run.path.resolve() for run in find_runs(study)}
        if runs:
            with suppress(BrokenPipeError):
                show(study)
        if others := runs - {outcome.folder.resolve() for outcome in outcomes if outcome.folder}:
            notice(f"The report includes {len(others)} earlier runs in {study}. To keep sweeps apart, pass study=NAME.")
    counts = Counter(map(state, outcomes))
    notice(f"{len(outcomes)} jobs: {', '.join(f'{count} {name}' for name, count in counts.items())}.")
    for config, outcome in zip(configs, outcomes, strict=True):
        if outcome.status != "finished":
            notice(f"  {run_name(config)}: {outcome.error or f'unfinished. {how_to_resume(config)}'}")
    if any(outcome.status == "failed" or outcome.signal for outcome in outcomes):
        sys.exit(1)
