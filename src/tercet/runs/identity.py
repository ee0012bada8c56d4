"""Which folder a config trains in: the same command always finds the same one."""

import re
from pathlib import Path
from typing import Any

from tercet.config.schema import COMPONENTS, Config
from tercet.config.validation import flatten, plain
from tercet.files import digest
from tercet.runs.folder import RunFolder

PLACE_AND_SPEED = (
    "study",
    "output_dir",
    "existing",
    "varied",
    "decide",
    "tune",
    "match",
    "dry_run",
    "init",
    "logger",
    "checkpoint.every_n_steps",
    "data.train",
    "data.val",
    "data.test",
    "data.path",
    "data.encoding",
    "trainer.strategy",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.max_time",
    "trainer.log_every_n_steps",
    "trainer.accumulate_grad_batches",
    "trainer.device_batch_tokens",
    "trainer.activation_checkpointing",
    "trainer.compile",
    "trainer.deterministic",
)
"""Settings and sections that cannot change a result. Files count by their content instead."""

# They act only through the settings that they bring.
_LABELS = ("size", "recipe", "experiment", "row", "tokens_per_parameter", "pretraining", "optim.name")


def run_hash(config: Config, contents: dict[str, Any]) -> str:
    """Hash what decides the result. `contents` stands in for the model's classes and for every file."""
    left_out = {*PLACE_AND_SPEED, *_LABELS, *COMPONENTS}
    settings = {
        key: value
        for key, value in flatten(plain(config, defaults=False)).items()
        if key not in left_out and key.partition(".")[0] not in left_out
    }
    return digest([settings, contents])[:10]


def study_path(config: Config) -> Path:
    return Path(config.output_dir).expanduser() / (config.study or "")


def locate(config: Config, identity: str) -> RunFolder:
    """The hash alone decides, since another command may have given the same run another readable name."""
    parent = study_path(config)
    name = re.sub(r"[^\w.]+", "-", run_name(config).replace("=", "_")).encode()[:120].decode(errors="ignore")
    return RunFolder(min(parent.glob(f"*-{identity}"), default=parent / f"{name.strip('-.')}-{identity}"))


def run_name(config: Config) -> str:
    """In a sweep, what varies. Otherwise, what is trained."""
    if config.varied:
        return " ".join(f"{key.rpartition('.')[2]}={value}" for key, value in config.varied.items())
    return config.experiment or f"{config.task['name']}-{config.arch}-{config.data.name}"
