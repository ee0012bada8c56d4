"""How every part of Tercet sets the W&B client up."""

import os
import secrets

import wandb


def is_logged_in() -> bool:
    _set_variables()
    return wandb.login(prompt=False, verify=False)


def client_settings(timeout: float) -> wandb.Settings:
    """It waits no longer than `timeout`, prints nothing, and collects nothing about the machine or the code."""
    _set_variables()
    return wandb.Settings(
        init_timeout=timeout,
        finish_timeout=timeout,
        finish_timeout_raises=True,
        silent=True,
        console="off",
        host="",
        program="tercet",
        docker="",
        save_code=False,
        disable_code=True,
        disable_git=True,
        disable_job_creation=True,
        sagemaker_disable=True,
        x_save_requirements=False,
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
    )


def project_or_default(project: str | None) -> str:
    return project or os.environ.get("WANDB_PROJECT") or "tercet"


def _set_variables() -> None:
    """For what the client has no setting."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # Crash reports would name the machine's files.
    # An artifact tells W&B where its files waited for the upload, which by default is in the user's home. A cluster
    # job's files may be uploaded from another machine, so they wait in the current folder, by a name that hides it.
    neutral = "/proc/self/cwd/wandb" if "SLURM_JOB_ID" in os.environ else f"/var/tmp/wandb-{secrets.token_hex(8)}"
    os.environ["WANDB_DATA_DIR"] = os.environ.get("WANDB_DATA_DIR") or neutral
