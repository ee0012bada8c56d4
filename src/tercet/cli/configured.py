"""The commands that are Hydra programs: `tercet train` and `tercet prepare`."""

import os
import sys
from typing import TYPE_CHECKING

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from tercet.cli.composition import bundled, clear_errors, register, typed
from tercet.cli.exits import clean_exit
from tercet.cli.overrides import hydra_arguments
from tercet.config.schema import Config
from tercet.console import notice
from tercet.errors import InputError

if TYPE_CHECKING:
    from tercet.jobs.outcome import Outcome


def run_configured(command: str, arguments: list[str]) -> None:
    register()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, where it would print a traceback and exit.
    sys.argv = [f"tercet {command}", *hydra_arguments(arguments)]
    if command == "prepare":  # It runs here and now, whatever launcher the same overrides name for training.
        sys.argv = [argument for argument in sys.argv if not argument.startswith(("hydra/launcher", "hydra.launcher"))]
    with clear_errors():
        hydra.main(str(bundled("conf")), "config", version_base="1.3")(_JOBS[command])()


@clean_exit()  # Here too, since Hydra adds a line of its own to an error that reaches it.
@clear_errors()
def train(composed: DictConfig) -> "Outcome | None":
    hydra_config = HydraConfig.get()
    config = typed(composed, hydra_config.overrides.task)
    if config.dry_run:
        from tercet.cli.dry_run import print_estimate

        print_estimate(config)
        return None
    if hydra_config.mode == RunMode.MULTIRUN:
        from tercet.cli.sweep import run_job

        return run_job(config, int(hydra_config.job.num))
    if not hydra_config.launcher["_target_"].endswith("BasicLauncher"):
        raise InputError("Hydra uses a launcher only in a multirun. Add -m, even for one job.")
    _train_alone(config)
    return None


@clean_exit()
@clear_errors()
def prepare(composed: DictConfig) -> None:
    config = typed(composed, HydraConfig.get().overrides.task)
    from tercet.cli.prepare import print_data

    print_data(config)


def _train_alone(config: Config) -> None:
    from tercet.cli.printing import how_to_resume, print_run
    from tercet.jobs.launch import run_alone
    from tercet.runs.environment import is_first_process, stopped_status
    from tercet.runs.folder import RunFolder

    outcome = run_alone(config)
    if outcome.status == "failed":
        raise InputError(outcome.error)
    if outcome.status == "finished" and outcome.folder and is_first_process():
        print_run(RunFolder(outcome.folder))
    if outcome.status == "unfinished":
        reason = "Stopped by a signal" if outcome.signal else "trainer.max_time is up"
        notice(f"{reason}. The run is unfinished. {how_to_resume(config)}")
        sys.exit(outcome.signal and stopped_status(outcome.signal))


_JOBS = {"train": train, "prepare": prepare}
