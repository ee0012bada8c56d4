"""The Lightning logger that `logger=` chooses, from a run's first row to its result."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pytorch_lightning.loggers import Logger

from tercet.config.components import instantiate
from tercet.config.schema import Config, LoggerConfig
from tercet.config.validation import plain
from tercet.models.folder import TrainedModel
from tercet.runs.environment import wandb_mode
from tercet.runs.folder import RunFolder


@contextmanager
def open_loggers(config: Config, folder: RunFolder) -> Iterator[list[Logger]]:
    """`metrics.jsonl` is the truth, so a resumed run's logger is first given all of its rows."""
    loggers = list[Logger]()
    settings = config.logger
    with ExitStack() as closing, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Experiment logs directory .* exists")
        if not isinstance(settings, LoggerConfig):
            offered = {"name": settings.get("name"), "save_dir": str(folder.path)}
            loggers = [instantiate(settings, Logger, "logger", **offered)]  # type: ignore[type-abstract]
            closing.push(lambda error, *_: loggers[0].finalize("failed" if error else "success"))
        elif settings.name == "wandb" and wandb_mode(settings.mode) != "disabled":
            from tercet.training.wandb_logger import WandbLogger  # Here, so that no other logger waits for W&B.

            loggers = [wandb := WandbLogger(config, settings, folder)]
            closing.push(lambda error, *_: wandb.close(exit_code=int(bool(error))))
        for logger in loggers:
            logger.log_hyperparams(plain(config))
            for row in folder.read_metrics():
                logger.log_metrics(row, row["step"])
        yield loggers


def log_result(logger: Logger, folder: RunFolder, model: TrainedModel | None) -> None:
    """The scores are of the selected weights, so they get names of their own beside the curves."""
    if hasattr(logger, "log_result"):
        logger.log_result(model)
    elif (result := folder.read_result()).metrics:
        logger.log_metrics({f"final/{name}": value for name, value in result.metrics.items()}, result.steps)
