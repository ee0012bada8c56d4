"""What a config takes over from the model that `init` names, wherever the user has said nothing else."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from tercet.config.components import classes_in, is_ours
from tercet.config.schema import PARTS, Component, Config
from tercet.config.validation import changed, flatten, plain
from tercet.errors import InputError
from tercet.files import bundled, stamp
from tercet.runs.folder import RunFolder

_CLASSES = ("pe", *PARTS)
_GROUPS = ("size", "recipe", *_CLASSES, "optim")  # Those that set what a model can bring.
_ADAPTERS_RATE = 10  # Adapters start at zero, and learn best at several times the rate of the weights themselves.


def inherit(config: Config, typed: Collection[str]) -> Config:
    """Its shape and tokenizer and, unless a run of ours just goes on learning its task, settings for fine-tuning."""
    from tercet.interop.importing import find_model  # Here, since they need torch.
    from tercet.models.spec import ModelSpec

    folder = find_model(str(config.init))
    stored = ModelSpec.read(folder / "config.json")
    other_task = stored.task["name"] != config.task["name"]
    fine_tuning = bool(stored.imported or stored.family or config.finetune.lora_rank or other_task)
    free = _free_keys(config, typed)
    rate = _fine_tuning_rate(stored.model.base_width) * (_ADAPTERS_RATE if config.finetune.lora_rank else 1)

    offered = stored.shape()
    if fine_tuning:
        offered |= flatten({"model": plain(stored.model), "checkpoint": {"select": "last"}})
    if fine_tuning and "optim.name" in free:
        offered |= _root_settings("optim") | group_settings("optim", "finetune") | {"optim.lr": rate}
    current = flatten(plain(config))
    changes = {key: value for key, value in offered.items() if key in free and value != current[key]}

    if any(key.startswith("model.") for key in changes):  # The names of the defaults would no longer be true.
        changes |= {group: "init" for group in ("size", "recipe") if group not in typed}
    usual_rate = config.optim.name == "finetune" and config.optim.lr == _fine_tuning_rate(config.model.d_model)
    if usual_rate and "optim.lr" not in typed:  # Hydra did not know the model's width.
        changes["optim.lr"] = rate
    if "arch" not in typed and stored.arch in ModelSpec.of(config).task_class.architectures:
        changes["arch"] = stored.arch
    for group in _CLASSES:
        part = getattr(stored, group)
        if part["name"] != current[f"{group}.name"]:
            if f"{group}.name" in free and is_ours(part):
                changes[group] = part
        elif fine_tuning:
            changes |= {key: value for key, value in _arguments(part, group, current).items() if key not in typed}
    return changed(config, changes | _tokenizer_settings(config, typed, folder, fine_tuning))


def _arguments(part: Component, group: str, current: Collection[str]) -> dict[str, Any]:
    """The settings of the part's classes, as far as the config has those classes too."""
    return {
        f"{key}.{name}": value
        for key, component in classes_in(part, group).items()
        for name, value in component.items()
        if name != "_target_" and f"{key}._target_" in current
    }


def _tokenizer_settings(config: Config, typed: Collection[str], folder: Path, fine_tuning: bool) -> dict[str, Any]:
    """Those of the model's tokenizer, which is the one that the run will have."""
    kind, size = _describe_tokenizer(folder, stamp(folder))
    if not size:  # The model reads no text.
        return {}
    settings = {"name": kind, "vocab_size": size, "lowercase": False}
    if (run := RunFolder(folder.parent)).exists():
        settings |= run.read_config()["tokenizer"]  # A corpus may have filled less than was asked for.

    asked = config.tokenizer
    agrees = {
        "tokenizer": asked.name in ("pretrained", kind),
        "tokenizer.vocab_size": asked.vocab_size in (size, settings["vocab_size"]),
        "tokenizer.lowercase": asked.lowercase == settings["lowercase"],
    }
    for key in agrees:
        if key in typed and not agrees[key]:
            raise InputError(
                f"init={config.init} brings its own tokenizer ({kind}, with {size:,} tokens). Leave out {key}=."
            )
    return {"tokenizer": settings | {"name": "pretrained", "lowercase": False} if fine_tuning else settings}


@lru_cache(maxsize=8)  # Every job of a sweep asks.
def _describe_tokenizer(folder: Path, version: object) -> tuple[str, int]:
    from tercet.text.kinds import kind_of, load_tokenizer

    tokenizer = load_tokenizer(folder)
    return kind_of(tokenizer), tokenizer.size


def _fine_tuning_rate(d_model: int) -> float:
    return group_settings("optim", "finetune", d_model)["optim.lr"]


def _free_keys(config: Config, typed: Collection[str]) -> set[str]:
    """Those still at their default, which the command names neither themselves nor by a group that sets them."""
    root: Any = OmegaConf.load(bundled("conf") / "config.yaml")
    usual = {group: choice for entry in root.defaults if entry != "_self_" for group, choice in entry.items()}
    defaults = _root_settings("model") | _root_settings("optim")
    chosen = set(typed)
    for group in _GROUPS:
        settings = group_settings(group, usual[group])
        defaults |= settings
        if group in typed or ("recipe" in typed and group in (*_CLASSES, "optim")):
            chosen |= settings.keys()
    current = flatten(plain(config))
    return {key for key, value in defaults.items() if key not in chosen and current.get(key, ...) == value}


def _root_settings(section: str) -> dict[str, Any]:
    root: Any = OmegaConf.load(bundled("conf") / "config.yaml")
    return flatten({section: OmegaConf.to_container(root[section])})


def group_settings(group: str, choice: str, d_model: int = 1) -> dict[str, Any]:
    """What one of our files sets, under the full keys."""
    loaded = OmegaConf.load(bundled("conf") / group / f"{choice}.yaml")
    if group in ("size", "recipe"):  # They hold full keys already.
        return flatten(OmegaConf.to_container(loaded, resolve=True))  # type: ignore[arg-type]
    placed = OmegaConf.create({"model": {"d_model": d_model}, group: loaded})
    return flatten({group: OmegaConf.to_container(placed[group], resolve=True)})
