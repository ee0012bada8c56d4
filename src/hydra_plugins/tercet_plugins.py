"""Tercet's sweeper and launcher.

Hydra takes them only from this namespace, and imports it in every Hydra program. So Tercet is imported on first use.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, run_job
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf


class StudySweeper(Sweeper):
    """Makes the same grid as Hydra's own, and runs it as a study."""

    def __init__(self, params: dict[str, str] | None = None) -> None:
        """`params` are read from the config, as a dry run reads them."""

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self.command = task_function.command
        self.launcher: Launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> Any:
        from tercet.jobs.study import Study
        from tercet.jobs.sweep import Sweep

        return Study(Sweep(self.command)).run(self.launcher)


class LocalLauncher(Launcher):
    """Runs a study's jobs side by side, in processes that have the slow imports done."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self.slots: Sequence[Any] = ()  # The study gives them, from `n_jobs` and the machine.
        self._composing = threading.Lock()

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self.context = hydra_context
        self.task_function = task_function
        self.config = config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        import cloudpickle

        from tercet.jobs.command import PlannedJob
        from tercet.jobs.slots import Slot, run_in_slots
        from tercet.runs.identity import run_name

        def prepare(index: int, slot: Slot) -> tuple[str, Callable[..., Any]]:
            with self._composing:
                job = self.context.config_loader.load_sweep_config(self.config, list(job_overrides[index]))
            OmegaConf.update(job, "hydra.job.num", initial_job_idx + index)
            OmegaConf.update(job, "hydra.job.id", str(initial_job_idx + index))
            work = partial(_run_job, job, self.task_function, cloudpickle.dumps(self.context), slot.threads)
            return run_name(PlannedJob.read(job.planned).config), work

        outcomes = run_in_slots(len(job_overrides), prepare, self.slots)
        return [
            JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=outcome)
            for overrides, outcome in zip(job_overrides, outcomes, strict=True)
        ]


def _run_job(job: DictConfig, task_function: Any, context: bytes, threads: int | None, send: Any) -> Any:
    """In a worker, which is also the job's first rank."""
    import cloudpickle

    from tercet.jobs.command import import_callbacks, without_hydras_heading
    from tercet.jobs.compose import register

    register()
    import_callbacks(job)
    in_this_worker = partial(task_function, send=send, threads=threads)
    with without_hydras_heading():
        returned = run_job(in_this_worker, job, "hydra.sweep.dir", "hydra.sweep.subdir", cloudpickle.loads(context))
        return returned.return_value
