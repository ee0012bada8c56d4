"""A multirun as a study: every job checked first, none stopped by another's failure, and a report at the end."""

import os
import re
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tercet.cli.composition import typed
from tercet.cli.overrides import in_quotes
from tercet.cli.printing import how_to_resume
from tercet.config.schema import Config
from tercet.console import notice
from tercet.errors import InputError, not_started
from tercet.runs.identity import run_name, study_path

if TYPE_CHECKING:
    from tercet.jobs.outcome import Outcome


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
    from tercet.jobs.launch import check_all
    from tercet.jobs.placement import is_first_process
    from tercet.jobs.slots import Crew

    check_all((run_name(config), config) for config in configs)
    study = study_path(configs[0])
    notice(f"{len(jobs)} jobs in {study}")
    os.environ["TERCET_SWEEP_JOBS"] = str(len(jobs))  # Reaches a launcher's workers, wherever they run.
    try:
        with Crew.led() if "n_jobs" in sweeper.config.hydra.launcher else nullcontext() as crew:
            outcomes = [returned.return_value for returned in sweeper.launcher.launch(jobs, initial_job_idx=0)]
            if crew and crew.requested:
                sys.exit(128 + min(crew.received, default=signal.SIGTERM))
    except (SystemExit, KeyboardInterrupt):
        notice(f"The sweep was stopped. {how_to_resume(configs[0])}")
        raise
    except RuntimeError as error:
        if not type(error).__module__.startswith(("submitit", "joblib")):
            raise
        raise InputError(
            f"The launcher lost a job: {str(error).strip().splitlines()[0]} Other jobs may still be running. "
            f"`tercet report {study}` shows how far they are, and the same command resumes the rest."
        ) from None
    if None in outcomes or not is_first_process():  # A dry run, or `tercet prepare`.
        return
    _conclude(configs, outcomes)


def run_job(config: Config, hydra_config: Any) -> "Outcome":
    from tercet.jobs.launch import run_in_sweep
    from tercet.jobs.placement import is_first_process
    from tercet.jobs.slots import usable_cores

    number, n_jobs = int(hydra_config.job.num), int(os.environ.get("TERCET_SWEEP_JOBS", 1))
    workers = hydra_config.launcher.get("n_jobs", 1)  # As joblib counts them: -1 is one for each core.
    if is_first_process():
        notice(f"\nJob {number + 1} of {n_jobs}: {run_name(config)}")
    outcome = run_in_sweep(config, number, min(n_jobs, workers if workers > 0 else len(usable_cores()) + 1 + workers))
    if outcome.error and is_first_process():
        notice(f"Failed: {outcome.error}")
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


def _conclude(configs: Sequence[Config], outcomes: Sequence["Outcome"]) -> None:
    from tercet.cli.report import show
    from tercet.runs.folder import find_runs

    def state(outcome: "Outcome") -> str:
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
