"""What a config takes over from the model that `init` names, wherever the user has said nothing else."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from tercet.config.components import is_ours
from tercet.config.schema import PARTS, Config
from tercet.config.validation import flatten, plain, validate
from tercet.errors import InputError
from tercet.text.tokenizer import NoTokenizer

_CLASSES = ("pe", *PARTS)
_GROUPS = ("size", "recipe", *_CLASSES, "optim")  # Those that set what a model can bring.
_RETUNED = ("mup", "embedding_offsets")  # An earlier release's recipe=modern had other values, which its models keep.
_ADAPTERS_RATE = 10  # Adapters start at zero, and learn best at several times the rate of the weights themselves.


def inherit(config: Config, overrides: Sequence[str], conf: Path) -> Config:
    """Its shape and, unless a run of ours just goes on learning its task, settings fit for fine-tuning."""
    from tercet.interop.importing import find_model
    from tercet.models.spec import ModelSpec
    from tercet.text.kinds import kind_of, load_tokenizer

    folder = find_model(str(config.init))
    stored = ModelSpec.read(folder / "config.json")
    named = {override.partition("=")[0].lstrip("+~") for override in overrides}
    values, free = plain(config), _free_keys(config, named, conf)
    values["model"] |= {key: getattr(stored.model, key) for key in _RETUNED if f"model.{key}" not in named}
    wanted = stored.shape()
    if stored.imported or stored.family or config.finetune.lora_rank or stored.task["name"] != config.task["name"]:
        if not (folder / NoTokenizer.file_name).exists():
            if "tokenizer" in named and config.tokenizer.name != "pretrained":
                raise InputError(f"init={config.init} brings its own tokenizer. Leave out tokenizer=.")
            values["tokenizer"] |= {"name": "pretrained", "lowercase": False}
        for group in _CLASSES:
            if (own := stored.components[group])["name"] == values[group]["name"]:
                values[group] |= {key: own[key] for key in own if f"{group}.{key}" not in named and key != "_target_"}
        wanted |= flatten({"model": plain(stored.model), "checkpoint": {"select": "last"}})
        if "optim.name" in free:
            wanted |= _settings(conf, "config", "optim")
            wanted |= _finetune(conf, stored.model.base_width, config)
    elif "tokenizer" in named and not (folder / NoTokenizer.file_name).exists():
        kind = kind_of(load_tokenizer(folder))
        if config.tokenizer.name not in ("pretrained", kind):
            raise InputError(f"init={config.init} brings its own tokenizer, which is {kind}. Leave out tokenizer=.")
    own_rate = _settings(conf, "optim/finetune", "optim", config.model.d_model)["optim.lr"]
    if (config.optim.name, config.optim.lr) == ("finetune", own_rate) and "optim.lr" not in named:
        values["optim"]["lr"] = _finetune(conf, stored.model.base_width, config)[
            "optim.lr"
        ]  # Hydra knew no true width.
    current = flatten(values)
    changed = {key: value for key, value in wanted.items() if key in free and value != current[key]}
    for key, value in changed.items():
        section, _, name = key.partition(".")
        values[section][name] = value
    if any(key.startswith("model.") for key in changed):  # The names of the defaults would no longer be true.
        values |= {group: "init" for group in ("size", "recipe") if group not in named}
    for group in _CLASSES:
        own = stored.components[group]
        if f"{group}.name" in free and own["name"] != values[group]["name"] and is_ours(own):
            values[group] = own
    if "arch" not in named and stored.arch in ModelSpec.of(config).task_class.architectures:
        values["arch"] = stored.arch
    return validate(Config, values)


def _finetune(conf: Path, d_model: int, config: Config) -> dict[str, Any]:
    settings = _settings(conf, "optim/finetune", "optim", d_model)
    return settings | {"optim.lr": settings["optim.lr"] * (_ADAPTERS_RATE if config.finetune.lora_rank else 1)}


def _free_keys(config: Config, named: set[str], conf: Path) -> set[str]:
    """Those still at their default, which the command names neither themselves nor by a group that sets them."""
    root: Any = OmegaConf.load(conf / "config.yaml")
    choices = {group: choice for entry in root.defaults if entry != "_self_" for group, choice in entry.items()}
    groups = {group: _settings(conf, f"{group}/{choices[group]}", group) for group in _GROUPS}
    defaults = _settings(conf, "config", "model") | _settings(conf, "config", "optim")
    chosen = set(named)
    for group, settings in groups.items():
        defaults |= settings
        if group in named or ("recipe" in named and group in (*_CLASSES, "optim")):
            chosen |= settings.keys()
    return {
        key for key, value in flatten(plain(config)).items() if key not in chosen and defaults.get(key, ...) == value
    }


def _settings(conf: Path, file: str, section: str, d_model: int = 1) -> dict[str, Any]:
    """A file's settings under their full keys. Of the root config, only those of one section."""
    loaded: Any = OmegaConf.load(conf / f"{file}.yaml")
    if section in ("size", "recipe"):
        return flatten(OmegaConf.to_container(loaded, resolve=True))  # type: ignore[arg-type]
    own = loaded[section] if file == "config" else loaded
    placed = OmegaConf.create({"model": {"d_model": d_model}} | {section: own})
    return flatten({section: OmegaConf.to_container(placed[section], resolve=True)})
