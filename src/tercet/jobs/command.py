"""A command as the Hydra program that it is: one run, a study, or another sweeper's search."""

import math
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, redirect_stderr
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tercet.config.schema import Config
from tercet.config.source import import_name
from tercet.config.unread import unread_settings
from tercet.errors import InputError
from tercet.jobs.compose import Composer, clear_errors
from tercet.jobs.launch import Send, first_rank, run_for_launcher
from tercet.jobs.overrides import LAYERS_SETTING, key_of
from tercet.jobs.progress import Outcome
from tercet.jobs.rerun import overrides_from
from tercet.jobs.workers import SERVER
from tercet.runs.folder import RunFolder, read_stored

if TYPE_CHECKING:
    from tercet.jobs.study import StudyResult

_FOLDER_SETTINGS = {"run.dir": ".", "sweep.subdir": ".", "job.chdir": None}


@dataclass(frozen=True)
class Command:
    typed: Sequence[str]
    """The overrides, quoted for Hydra."""
    config_dir: str | PathLike[str] | None = None
    config_name: str | None = None
    config_path: str | None = None
    stored: Path | None = None
    """The run of `--from`."""
    trust_code: bool = False
    sets_up_logging: bool = False
    """A library leaves that to its caller."""

    @cached_property
    def composer(self) -> Composer:
        return Composer(self.config_dir, self.config_name or "config", self.config_path)

    @cached_property
    def overrides(self) -> list[str]:
        if self.stored is None:
            return list(self.typed)
        return [*overrides_from(self.stored, self.composer, set(map(key_of, self.typed)), self.trust_code), *self.typed]

    @cached_property
    def composed(self) -> DictConfig:
        """The config of the command as a whole, without the overrides that list several values."""
        composed = self.composer.compose(self.overrides)
        for key, usual in _FOLDER_SETTINGS.items():
            if OmegaConf.select(composed.hydra, key) not in (usual, False):
                raise InputError(
                    f"hydra.{key} cannot act, since each run makes its own folder. Set output_dir or study."
                )
        return composed

    @property
    def options(self) -> list[str]:
        """The arguments that say where the config came from, with which a report can repeat the command."""
        given = {"config-dir": self.config_dir, "config-name": self.config_name, "config-path": self.config_path}
        options = [f"--{name}={value}" for name, value in (given | {"from": self.stored}).items() if value]
        return [*options, "--trust-code"] if self.trust_code else options

    @property
    def is_sweep(self) -> bool:
        """Whether the config asks for a multirun itself, as every `sweep=` does."""
        return bool(self.composed.hydra.mode == RunMode.MULTIRUN)

    @property
    def is_search(self) -> bool:
        """Whether another sweeper, such as Optuna's, chooses each job from the scores of the earlier ones."""
        return not self.composed.hydra.sweeper["_target_"].endswith(("StudySweeper", "BasicSweeper"))

    @property
    def has_our_launcher(self) -> bool:
        return self.composed.hydra.launcher["_target_"].startswith("hydra_plugins.tercet_plugins.")

    def config(self) -> Config:
        """Of a single run."""
        return self._one_run(self.composer.config(self.overrides))

    def require_read(self, configs: Sequence[Config]) -> None:
        """Refuse a typed setting that none of the command's runs would read."""
        unread = [unread_settings(config) for config in configs]
        for key in map(key_of, self.typed):
            if all(key in settings for settings in unread):
                raise InputError(unread[0][key])
            if setting := LAYERS_SETTING.match(key):
                group, choice = setting.groups()
                if not any(choice in getattr(config, group) for config in configs):
                    raise InputError(f"{key} would do nothing here. Remove it, or add {choice} to {group}.layers.")

    def run(self, start: Callable[[Config], Outcome]) -> tuple[Config, Outcome]:
        def job(composed: DictConfig) -> tuple[Config, Outcome]:
            config = self._one_run(self._config_of_job(composed))
            outcome = start(config)
            if outcome.error:
                raise outcome.error
            return config, outcome

        if self._choice("launcher") not in ("local", "basic") or self.composed.hydra.launcher.get("n_jobs"):
            raise InputError("Hydra uses a launcher only in a multirun. Add -m, even for one job.")
        return self._through_hydra(self.composer.hydra.run, job).return_value

    def study(self) -> "StudyResult":
        if self.is_search:
            raise InputError("This sweeper chooses its own jobs. Run it with `tercet train -m`, and without dry_run.")
        if self.composed.hydra.sweep.dir != self.composed.output_dir:
            raise InputError(
                "hydra.sweep.dir cannot act, since each study makes its own folder. Set output_dir or study."
            )
        SERVER.connect()  # It does its imports while the jobs are composed.
        return self._through_hydra(self.composer.hydra.multirun, StudyJobs(self), "hydra/sweeper=study")

    def search(self) -> Path:
        """Run the sweeper on the validation metric, and return the folder of its runs."""
        from tercet.studies.scores import lower_is_better

        composed = self.composed
        study = composed.study or self._choice("sweeper")
        usual = {
            "study": study,
            "hydra.sweep.dir": "${output_dir}/${study}",
            "hydra.sweeper.direction": "minimize" if lower_is_better(self._searched_metric) else "maximize",
            "hydra.sweeper.study_name": "${study}",  # With `storage`, the same command then goes on with the search.
        }
        known = {f"hydra.sweeper.{key}" for key in composed.hydra.sweeper} | {"study", "hydra.sweep.dir"}
        more = [f"{key}='{value}'" for key, value in usual.items() if key in known - set(map(key_of, self.typed))]
        if self.has_our_launcher:  # It serves studies alone.
            if composed.hydra.launcher.n_jobs:
                raise InputError("To run trials side by side, add hydra/launcher=joblib.")
            more.append("hydra/launcher=basic")
        self._through_hydra(self.composer.hydra.multirun, self._run_trial, *more)
        return Path(composed.output_dir, study)

    @property
    def _searched_metric(self) -> str:
        return self.composed.decide.metric or "loss"

    def _run_trial(self, composed: DictConfig) -> float:
        """A trial that fails has the worst score, so that the search goes on, and away from it."""
        from tercet.studies.scores import badness, mismatch, quantity, validation_metric
        from tercet.studies.variants import read_runs

        config = self._one_run(self._config_of_job(composed))
        outcome = run_for_launcher(config, int(HydraConfig.get().job.num), None)
        wanted = self._searched_metric
        if outcome.status != "finished" or outcome.folder is None:
            return badness(wanted, math.inf)
        folder = RunFolder(outcome.folder)
        name = validation_metric(folder, wanted)
        if quantity(name) != quantity(wanted):
            raise InputError(f"decide.metric={wanted} is no score on validation. Search on one that is, such as loss.")
        trials, _ = read_runs(folder.path.parent)
        if found := mismatch([trial for trial in trials if trial.finished], name):
            raise InputError(
                f"The trials in {folder.path.parent} cannot be ranked by {name}, since {found.cause}. {found.cure}, or "
                "choose a decide.metric that compares. If some are of an earlier search, pass study=NAME."
            )
        return folder.read_result().metrics[name]

    def _through_hydra(self, start: Callable[..., Any], task_function: Callable[..., Any], *more: str) -> Any:
        if self.composed.hydra.launcher._target_.endswith(".SlurmLauncher") and not shutil.which("srun"):
            raise InputError(
                "This launcher needs SLURM, and srun is not on the PATH. Run the command on the cluster's login node, "
                "or leave out hydra/launcher to train here."
            )
        import_callbacks(self.composed)
        overrides = [*self.composer.search_path, *self.overrides, *more]
        with clear_errors(), without_hydras_heading():
            return start(self.composer.name, task_function, overrides, with_log_configuration=self.sets_up_logging)

    def _config_of_job(self, composed: DictConfig) -> Config:
        """Hydra hands a job its settings without its own section."""
        OmegaConf.set_struct(composed, False)
        composed.hydra = HydraConfig.get()
        return self.composer.typed(composed, {})

    def _one_run(self, config: Config) -> Config:
        if asked := config.asks_of_a_study:
            raise InputError(f"{asked[0]} is for a study. Add -m (in Python, call tercet.study).")
        if config.design != "grid":
            raise InputError(f"design={config.design} is for a study. Add -m (in Python, call tercet.study).")
        if config.rung:
            raise InputError("rung is for a ladder. Add sweep=scale, or set model.d_model and model.d_ff instead.")
        for key in map(key_of, self.typed):
            if key.startswith("decide.") and not (self.is_search and key == "decide.metric"):
                raise InputError(f"{key} is for a study. Add -m (in Python, call tercet.study).")
        self.require_read([config])
        return config

    def _choice(self, group: str) -> str:
        return self.composed.hydra.runtime.choices[f"hydra/{group}"]

    def __getstate__(self) -> dict[str, Any]:
        """A launcher sends it along with every job, and what it has cached is large."""
        return {name: value for name, value in vars(self).items() if name not in ("composer", "composed")}


@dataclass(frozen=True)
class PlannedJob:
    """What a study stores for a launcher, which can only be given overrides: `+planned=PATH` names the file."""

    format: int
    config: Config
    threads: int | None
    """Those of the study's earlier runs."""

    @classmethod
    def read(cls, path: str) -> "PlannedJob":
        return read_stored(cls, Path(path), 1)


@dataclass(frozen=True)
class StudyJobs:
    """Hydra's task function in a study."""

    command: Command

    def __call__(self, composed: DictConfig, send: Send | None = None, threads: int | None = None) -> Outcome:
        """Our own launcher calls it in a worker, and gives that worker's `send` and `threads`."""
        job = PlannedJob.read(composed.planned)
        number = int(HydraConfig.get().job.num)
        if send is None:
            return run_for_launcher(job.config, number, job.threads)
        return first_rank(send, job.config, number, threads)


def without_hydras_heading() -> AbstractContextManager[Any]:
    """Hydra heads a failed job's error with all of its overrides, and has no setting against that."""
    stream = sys.stderr

    class Filtered:
        def write(self, text: str) -> int:
            return len(text) if text.startswith("Error executing job with overrides") else stream.write(text)

        def __getattr__(self, name: str) -> Any:
            return getattr(stream, name)

    return redirect_stderr(Filtered())


def import_callbacks(composed: DictConfig) -> None:
    """Hydra would not look for them in the current folder."""
    for name, callback in composed.hydra.callbacks.items():
        import_name(callback["_target_"], f"hydra.callbacks.{name}._target_")
