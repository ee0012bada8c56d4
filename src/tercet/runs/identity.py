"""What a run is: its settings, the examples that it read, and its source. A command finds its run by those."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tercet.config.schema import COMPONENTS, Config
from tercet.config.validation import flatten, plain
from tercet.errors import InputError
from tercet.files import digest
from tercet.runs.folder import RunFolder

PLACE_AND_SPEED = (
    "study",
    "output_dir",
    "existing",
    "varied",
    "decide",
    "tune",
    "trial",
    "match",
    "design",
    "dry_run",
    "init",
    "logger",
    "observers",
    "config_files",
    "checkpoint.every_n_steps",
    "data.train",
    "data.val",
    "data.test",
    "data.extra_tests",
    "data.path",
    "data.encoding",
    "data.header",
    "data.sheet",
    "data.keep_labels",
    "data.label_names",
    "data.check_alignment",
    "data.overlap",
    "data.split_rule",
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
"""Settings and sections that are no part of what a run is. Those of the data count through the examples instead."""

# They act only through the settings that they bring.
_LABELS = ("size", "recipe", "experiment", "row", "tokens_per_parameter", "pretraining", "optim.name")
_LEFT_OUT = tuple(f"{key}." for key in (*PLACE_AND_SPEED, *_LABELS, *(f"{group}.name" for group in COMPONENTS)))
_CONTENTS = ("data", "init", "chat_template", "source")  # A tokenizer follows from these and the settings.


def settings_of(config: Config) -> dict[str, Any]:
    """Those that decide a result and are set, by their full keys."""
    settings = {key: value for key, value in flatten(plain(config)).items() if value is not None}
    return {key: value for key, value in settings.items() if not f"{key}.".startswith(_LEFT_OUT)}


def users_targets(config: Config) -> dict[str, str]:
    """The classes and functions that shape the result, by the setting that names each."""
    settings = settings_of(config)
    return {key: str(value) for key, value in settings.items() if key.endswith(("._target_", "data.reader"))}


def runs_like(config: Config) -> Iterator[tuple[RunFolder, Config]]:
    """The runs in its study's folder that have its settings, each with its stored config."""
    wanted = settings_of(config)
    for path in sorted(study_path(config).glob("*/result.json")):
        folder = RunFolder(path.parent)
        with suppress(InputError):  # A report names the runs that are damaged.
            stored = folder.config()
            if stored.seed == config.seed and settings_of(stored) == wanted:
                yield folder, stored


def locate(config: Config, fingerprints: Mapping[str, str]) -> RunFolder:
    """The folder that holds this run, or else a new one. The hash in its name only keeps names apart."""
    contents = [fingerprints.get(kind) for kind in _CONTENTS]
    for folder, _ in runs_like(config):
        stored = folder.read_result().fingerprints
        if [stored.get(kind) for kind in _CONTENTS] == contents:
            return folder
    name = re.sub(r"[^\w.]+", "-", run_name(config).replace("=", "_")).encode()[:120].decode(errors="ignore")
    return RunFolder(study_path(config) / f"{name.strip('-.')}-{digest([settings_of(config), contents])[:10]}")


def study_path(config: Config) -> Path:
    return Path(config.output_dir).expanduser() / (config.study or "")


def run_name(config: Config) -> str:
    """In a sweep, what varies. Otherwise, what is trained."""
    if config.varied:
        return " ".join(f"{key.rpartition('.')[2]}={value}" for key, value in config.varied.items())
    return config.experiment or f"{config.task['name']}-{config.arch}-{config.data.name}"
