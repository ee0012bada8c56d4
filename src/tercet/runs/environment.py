"""What the environment says about who started this process."""

import os


def under_agent() -> bool:
    """Whether this is a trial of a W&B sweep."""
    return "WANDB_SWEEP_ID" in os.environ


def restarts() -> int:
    """How often SLURM has requeued this job, or torchrun restarted it."""
    return sum(int(os.environ.get(name, 0)) for name in ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"))
