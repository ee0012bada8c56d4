"""A stored config as what its user would have typed: for `--from RUN`, and for the command on a model's card."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from tercet.config.schema import COMPONENTS, Config, DataConfig
from tercet.config.validation import flatten, plain
from tercet.console import train_command
from tercet.errors import InputError
from tercet.files import bundled, digest
from tercet.jobs.compose import Composer
from tercet.jobs.inheritance import group_settings
from tercet.jobs.overrides import literal, spelt
from tercet.runs.folder import RunFolder
from tercet.runs.identity import PLACE_AND_SPEED

# Those that bring other choices come first.
_GROUPS: tuple[str, ...] = ("task", "experiment", "recipe", "size", "arch", *COMPONENTS[1:])
_GROUPS += ("losses", "tokenizer", "optim", "data", "logger")
# What these did is in the other settings already.
_OF_THE_STUDY = {"study", "varied", "row", "rung", "tokens_per_parameter", "pretraining", "match", "decide", "tune"}
_NOT_REPEATED = {*_OF_THE_STUDY, "design", "budget", "trial", "existing", "config_files", "data.split_rule"}
_TRUSTED = ("tercet.", "pytorch_lightning.", "torch.optim.")


def overrides_from(run: Path, composer: Composer, typed: Collection[str], trust_code: bool) -> list[str]:
    """What to put before a command's overrides, which name the keys `typed`, for it to start from the run's config."""
    config = RunFolder(run.expanduser()).config()
    classes = [str(target) for key, target in flatten(plain(config)).items() if target and key.endswith("_target_")]
    foreign = next((target for target in classes if not target.startswith(_TRUSTED)), None)
    needed = foreign or config.data.reader  # No reader is ours: a name under a trusted module can reach any function.
    if needed and not trust_code:
        raise InputError(f"{run} needs {needed}, and importing it runs its code. If you trust it, add --trust-code.")

    choices, settings = _recall(config, composer)
    replaced = set(typed) & set(_GROUPS)  # Another choice of a group starts its section anew.
    if config.data.split_rule != DataConfig.split_rule:
        replaced.add("data.overlap")  # Its user had no choice of that, and a new run must not leak.
    if "size" in replaced:
        replaced |= group_settings("size", "tiny").keys()
    settings = _without(settings, replaced)
    node = OmegaConf.create({"stored_keys": list(settings)})
    for key, value in settings.items():
        OmegaConf.update(node, key, literal(value))
    name = f"run_{digest(settings)[:10]}"
    ConfigStore.instance().store(name, node, group="stored_run", package="_global_")
    return [
        *_choosing({group: choice for group, choice in choices.items() if group not in typed}),
        f"+stored_run={name}",
    ]


def command_of(run: RunFolder) -> str:
    """A command that trains the run's config, wherever it is run."""
    composer, config = Composer(), run.config()
    choices, settings = _recall(config, composer)
    choices.pop("logger", None)
    known = flatten(plain(composer.config(_choosing(choices))))
    places = {key for key in PLACE_AND_SPEED if key != "init" and not key.startswith("data.")}
    changes = [
        f"{'' if key in known else '+'}{key}={spelt(value, key)}" for key, value in _without(settings, places).items()
    ]
    return train_command([*_choosing(choices), *changes])


def _recall(config: Config, composer: Composer) -> tuple[dict[str, str], dict[str, Any]]:
    """The fewest choices of groups that come near `config`, and the settings in which it differs from them."""
    values = plain(config)
    wanted = flatten(values)
    start = {"init": config.init} if config.init and _can_start_from(config, composer) else {}
    choices: dict[str, str] = {}
    found: dict[str, Any] = {}
    for group in _GROUPS:
        key = group if group in wanted else f"{group}.name"
        if wanted.get(key) == found.get(key):
            continue
        choice = str(wanted.get(key))
        if not (bundled("conf") / group / f"{choice}.yaml").exists():
            if group not in (*COMPONENTS, "logger"):
                continue
            # The user's own file may be gone, and ours would leave their arguments behind.
            node = {group: values[group]} | ({"arch": config.arch} if group == "task" else {})
            ConfigStore.instance().store(choice, literal(node), group=group, package="_global_")
        choices[group] = choice
        found = flatten(plain(composer.config(_choosing(choices), start)))
    differing = {key: value for key, value in wanted.items() if key not in found or found[key] != value}
    return choices, _without(differing | start, _NOT_REPEATED)


def _can_start_from(config: Config, composer: Composer) -> bool:
    """Otherwise its `init` is gone, and the settings that came from there are spelt out."""
    with suppress(InputError):
        return bool(composer.config([], {"init": config.init}))
    return False


def _choosing(choices: dict[str, str]) -> list[str]:
    return [f"{group}={choice}" for group, choice in choices.items()]


def _without(settings: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """`names` are keys, or whole sections."""
    return {key: value for key, value in settings.items() if not {key, key.partition(".")[0]} & names}
