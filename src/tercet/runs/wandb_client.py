"""How every part of Tercet sets the W&B client up."""

import wandb


def client_settings(timeout: float) -> wandb.Settings:
    """It waits no longer than `timeout`, prints nothing, and collects nothing about the machine or the command."""
    return wandb.Settings(
        init_timeout=timeout,
        finish_timeout=timeout,
        silent=True,
        console="off",
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
    )
