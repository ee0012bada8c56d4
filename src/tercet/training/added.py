"""The callbacks that a config adds: `callbacks`, which may change a run, and `observers`, which only look."""

from pytorch_lightning import Callback
from pytorch_lightning import callbacks as lightning

from tercet.config.components import instantiate
from tercet.config.schema import Config
from tercet.errors import InputError

_CHANGE_THE_RESULT = (
    lightning.BaseFinetuning,
    lightning.EarlyStopping,
    lightning.ModelPruning,
    lightning.Timer,
    lightning.WeightAveraging,
)


def added_callbacks(config: Config) -> list[Callback]:
    """Observers come last, so that they see what the others have done."""
    added = []
    for group, components in (("callbacks", config.callbacks), ("observers", config.observers)):
        for name, component in components.items():
            callback = instantiate(component, Callback, f"{group}.{name}")
            if group == "observers" and isinstance(callback, _CHANGE_THE_RESULT):
                raise InputError(
                    f"observers.{name} is a {type(callback).__name__}, which changes the result. "
                    f"Name it as callbacks.{name}."
                )
            if isinstance(callback, lightning.WeightAveraging) and config.checkpoint.select == "average":
                raise InputError(
                    f"callbacks.{name} averages the weights, and so does checkpoint.select=average. "
                    "Remove it, or set checkpoint.select=last."
                )
            added.append(callback)
    return added
