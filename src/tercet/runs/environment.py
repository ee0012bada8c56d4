"""What the environment says about who started this process."""

import os


def under_agent() -> bool:
    """Whether this is a trial of a W&B sweep."""
    return "WANDB_SWEEP_ID" in os.environ


def wandb_mode(asked: str) -> str:
    return os.environ.get("WANDB_MODE", asked) if asked == "auto" else asked


def restarts() -> int:
    """How often SLURM has requeued this job, or torchrun restarted it."""
    return sum(int(os.environ.get(name, 0)) for name in ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"))


def users_threads() -> int:
    """For each rank, or 0 if the user has not said. OpenMP takes a list, whose other numbers are for nested loops."""
    return int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or 0)


def slurm_tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))  # Set by srun, and not in the batch script around it.


def started_once() -> bool:
    """Whether this is the command's only process, and not one of those that srun or torchrun starts."""
    return slurm_tasks() == 1 and not {"RANK", "NODE_RANK"} & os.environ.keys()


def is_first_process() -> bool:
    """Whether this process speaks for a command that was started several times over."""
    names = ("RANK", "SLURM_PROCID" if slurm_tasks() > 1 else "NODE_RANK")
    return next((int(os.environ[name]) for name in names if name in os.environ), 0) == 0


def stopped_status(signal: int) -> int:
    """The exit status after a signal. Once any task fails, srun may kill the first before it has requeued the job."""
    return 128 + signal if is_first_process() or slurm_tasks() == 1 else 0
