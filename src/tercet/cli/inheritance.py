"""What a config takes over from the model that `init` names, wherever the user has said nothing else."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from tercet.config.components import is_ours
from tercet.config.schema import Config
from tercet.config.validation import flatten, plain, validate
from tercet.errors import InputError

_DEFAULT_FILES = {"size": "size/tiny", "recipe": "recipe/fast", "pe": "pe/sinusoidal", "optim": "optim/muon"}


def inherit(config: Config, overrides: Sequence[str], conf: Path) -> Config:
    """Its shape and, for a new task or an imported model, settings fit for fine-tuning."""
    from tercet.inference.blueprint import Blueprint
    from tercet.interop.locating import find_model

    stored = Blueprint.read(find_model(str(config.init)) / "config.json")
    named = {override.partition("=")[0].lstrip("+~") for override in overrides}
    values, free = plain(config), _free_keys(config, named, conf)
    wanted = stored.shape()
    if stored.imported or stored.task["name"] != config.task["name"]:
        if "tokenizer" in named and config.tokenizer.name != "pretrained":
            raise InputError(
                f"init={config.init} brings its own tokenizer. Leave out tokenizer={config.tokenizer.name}."
            )
        values["tokenizer"] |= {"name": "pretrained", "lowercase": False}
        wanted |= flatten({"model": plain(stored.model), "checkpoint": {"select": "last"}})
        if "optim.name" in free:
            wanted |= _settings(conf, "config", "optim") | _settings(
                conf, "optim/finetune", "optim", stored.model.d_model
            )

    current = flatten(values)
    changed = {key: value for key, value in wanted.items() if key in free and value != current[key]}
    for key, value in changed.items():
        section, _, name = key.partition(".")
        values[section][name] = value
    if any(key.startswith("model.") for key in changed):  # The names of the defaults would no longer be true.
        values |= {group: "init" for group in ("size", "recipe") if group not in named}
    if "pe.name" in free and stored.pe["name"] != config.pe["name"] and is_ours(stored.pe):
        values["pe"] = stored.pe
    if "arch" not in named and stored.arch in Blueprint.of(config).task_class.architectures:
        values["arch"] = stored.arch
    return validate(Config, values)


def _free_keys(config: Config, named: set[str], conf: Path) -> set[str]:
    """Those still at their default, which the command names neither themselves nor by a group that sets them."""
    groups = {group: _settings(conf, file, group) for group, file in _DEFAULT_FILES.items()}
    defaults = _settings(conf, "config", "model") | _settings(conf, "config", "optim")
    chosen = set(named)
    for group, settings in groups.items():
        defaults |= settings
        if group in named or ("recipe" in named and group in ("pe", "optim")):
            chosen |= settings.keys()
    return {
        key for key, value in flatten(plain(config)).items() if key not in chosen and defaults.get(key, ...) == value
    }


def _settings(conf: Path, file: str, section: str, d_model: int = 1) -> dict[str, Any]:
    """A file's settings under their full keys. Of the root config, only those of one section."""
    loaded: Any = OmegaConf.load(conf / f"{file}.yaml")
    if section in ("size", "recipe"):
        return flatten(OmegaConf.to_container(loaded))  # type: ignore[arg-type]
    placed = OmegaConf.create(
        {"model": {"d_model": d_model}} | {section: loaded[section] if file == "config" else loaded}
    )
    return flatten({section: OmegaConf.to_container(placed[section], resolve=True)})
