"""The callbacks that a config adds: `callbacks`, which may change a run, and `observers`, which only look."""

from pytorch_lightning import Callback
from pytorch_lightning import callbacks as lightning

from tercet.config.components import import_class, instantiate
from tercet.config.schema import Component, Config
from tercet.errors import InputError

_ONE_EPOCH = "counts epochs, and Lightning sees all of training as one"

# Lightning's callbacks that cannot do here what they promise: why not, and what does.
_REFUSED: dict[type[Callback], str] = {
    lightning.BaseFinetuning: f"{_ONE_EPOCH}. Train with finetune.freeze, and then on from that run with init",
    lightning.BasePredictionWriter: "writes predictions, which training does not make. Use `tercet predict`",
    lightning.BatchSizeFinder: "would change the batch. Split it with trainer.device_batch_tokens, and see "
    "dry_run=true for its memory",
    lightning.DeviceStatsMonitor: "logs only when Lightning times the rows, which Tercet does. Log "
    "trainer.accelerator.get_device_stats(module.device) from a class of your own, under observers",
    lightning.GradientAccumulationScheduler: f"{_ONE_EPOCH}. Set data.batch_tokens for the size of a step, and "
    "trainer.accumulate_grad_batches to split it",
    lightning.LambdaCallback: "takes functions, which a config cannot give. Name a class of your own under callbacks",
    lightning.LearningRateFinder: "finds a rate that the schedule would overwrite. Use tune.lr=true",
    lightning.LearningRateMonitor: "is not needed: the rate is logged as lr. trainer.log_every_n_steps says how often",
    lightning.ModelPruning: f"{_ONE_EPOCH}. Apply torch.nn.utils.prune to the trained model, or lower model.d_ff",
    lightning.OnExceptionCheckpoint: "would start any later run from its file, whichever run wrote it. A run keeps its "
    "own checkpoint, and checkpoint.every_n_steps says how often",
    lightning.ProgressBar: "would draw over Tercet's own bar. trainer.log_every_n_steps says how often that moves",
    lightning.SpikeDetection: "cannot load its own state, so its run could not resume. A run that diverges stops by "
    "itself, and optim.clip_norm damps spikes",
    lightning.StochasticWeightAveraging: f"{_ONE_EPOCH}. Use checkpoint.select=average, or EMAWeightAveraging",
    lightning.ThroughputMonitor: "is not needed: perf/tokens_per_second is logged. trainer.log_every_n_steps says how "
    "often",
}

# Of the callbacks that work, the arguments that cannot: the values that are harmless, and what to do.
_REFUSED_ARGUMENTS: dict[type[Callback], dict[str, tuple[tuple[object, ...], str]]] = {
    lightning.EarlyStopping: {
        "check_on_train_epoch_end": ((None, False), f"{_ONE_EPOCH}. It checks at each trainer.val_every_n_steps"),
    },
    lightning.EMAWeightAveraging: {"update_starting_at_epoch": ((None,), f"{_ONE_EPOCH}. Use update_starting_at_step")},
    lightning.ModelCheckpoint: {
        "every_n_epochs": ((None, 0, 1), f"{_ONE_EPOCH}. Use every_n_train_steps"),
        "save_on_train_epoch_end": ((None, False), f"{_ONE_EPOCH}. Use every_n_train_steps"),
        "train_time_interval": ((None,), "takes a timedelta, which a config cannot give. Use every_n_train_steps"),
        "save_last": ((None, False), "would overwrite the run's own last.ckpt. Use checkpoint.every_n_steps"),
    },
    lightning.Timer: {"interval": ((None, "step"), f"{_ONE_EPOCH}. Use interval=step, or trainer.max_time")},
}

_CHANGE_THE_RESULT = (lightning.EarlyStopping, lightning.Timer, lightning.WeightAveraging)


def added_components(config: Config) -> dict[str, Component]:
    """By their keys in the config. Observers come last, so that they see what the others have done."""
    callbacks = {f"callbacks.{name}": component for name, component in config.callbacks.items()}
    return callbacks | {f"observers.{name}": component for name, component in config.observers.items()}


def check_callbacks(config: Config) -> None:
    for key, component in added_components(config).items():
        cls = import_class(component, Callback, key)
        _require_workable(cls, component, key)
        if key.startswith("observers.") and issubclass(cls, _CHANGE_THE_RESULT):
            raise InputError(f"{key} is a {cls.__name__}, which changes the result. Name it under callbacks.")
        if issubclass(cls, lightning.WeightAveraging):
            _require_free_to_average(config, key)
        instantiate(component, Callback, key)


def _require_workable(cls: type[Callback], component: Component, key: str) -> None:
    for base in cls.__mro__:
        if base in _REFUSED:
            raise InputError(f"{key}: Lightning's {base.__name__} {_REFUSED[base]}.")
        for argument, (harmless, reason) in _REFUSED_ARGUMENTS.get(base, {}).items():
            if component.get(argument) not in harmless:
                raise InputError(f"{key}.{argument} {reason}.")
    monitors = issubclass(cls, lightning.EarlyStopping | lightning.ModelCheckpoint)
    monitor = str(component.get("monitor"))
    if monitors and monitor.startswith(("val_", "train_", "train/", "test/")):  # A callback may log any other name.
        raise InputError(f"{key}.monitor={monitor} is not among the scores of a validation. Use monitor=val/loss.")


def _require_free_to_average(config: Config, key: str) -> None:
    if config.checkpoint.select == "average":
        raise InputError(
            f"{key} averages the weights, and so does checkpoint.select=average. "
            "Remove it, or set checkpoint.select=last."
        )
    if config.trainer.strategy == "fsdp":
        raise InputError(f"{key} cannot average sharded weights. Use trainer=ddp, or checkpoint.select=average.")
