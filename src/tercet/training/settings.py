"""Refusing a run's optimiser, schedule, further losses and callbacks before any data is read."""

from tercet.config.schema import Config
from tercet.errors import InputError
from tercet.training.added import check_callbacks
from tercet.training.losses import loss_factories
from tercet.training.optimiser import check_optimiser


def check_training(config: Config) -> None:
    check_optimiser(config.optim)
    if config.optim.algorithm is not None and config.model.width_ratio != 1:
        raise InputError(
            "model.mup scales each layer's rate by rules that hold for Muon and AdamW, and optim.algorithm may need "
            "others. Set model.mup=false and tune optim.lr at this width, or choose optim=muon or optim=adamw."
        )
    loss_factories(config.losses)
    check_callbacks(config)
