"""Training a stored config again: by `--from RUN`, which takes it for `conf/config.yaml`, or by a plain command."""

import re
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from tercet.config.schema import COMPONENTS, Config, DecideConfig, TuneConfig
from tercet.config.validation import flatten, plain, validate
from tercet.console import train_command
from tercet.errors import InputError
from tercet.jobs.compose import STORED, Composer, bundled, spelt
from tercet.runs.folder import RunFolder
from tercet.runs.identity import PLACE_AND_SPEED

# The changes of a row and of a rung are in the config already.
_NEW_RUN: dict[str, Any] = {"study": None, "row": None, "rung": None, "existing": "ask", "match": None}
_NEW_RUN |= {"decide": plain(DecideConfig()), "tune": plain(TuneConfig())}
_REPLACED_WHOLE = (*COMPONENTS, "optim", "logger", "data")  # Sections that another choice of their group starts anew.
_TRUSTED = ("tercet.", "pytorch_lightning.", "torch.optim.")


def compose_from(
    run: Path, overrides: list[str], config_dir: str | None, trust_code: bool
) -> tuple[Composer, list[str]]:
    """A composer whose groups change the run's settings only if they are named, and the overrides to give it."""
    values = plain(validate(Config, RunFolder(run.expanduser()).read_config())) | _NEW_RUN
    for key, target in flatten(values).items():
        if key.endswith("_target_") and not (trust_code or str(target).startswith(_TRUSTED)):
            raise InputError(f"{run} needs the class {target}, which runs its code. If you trust it, add --trust-code.")
    del values["varied"], values["config_files"], values["data"]["split_rule"]

    root: Any = OmegaConf.to_container(OmegaConf.load(bundled("conf") / "config.yaml"))
    entries = [entry for entry in root["defaults"] if entry != "_self_" and "arch" not in entry]
    groups = [entry if "hydra" in str(entry) else dict.fromkeys(entry) for entry in [{"task": None}, *entries]]
    composer = Composer(config_dir, STORED)

    def store(fresh: dict[str, Any]) -> None:
        own = {"defaults": ["_self_", *groups], "hydra": root["hydra"], "rows": {}} | _literal(values) | fresh
        ConfigStore.instance().store(STORED, OmegaConf.create(own))

    named = dict(override.partition("=")[::2] for override in overrides)
    # These two groups would bring a task and a budget of their own, so only their name is taken.
    if swept := [group for group in ("arch", "trainer") if "," in named.get(group, "")]:
        raise InputError(f"With --from, {swept[0]}= takes one value. Run the command once for each.")
    values["arch"] = named.pop("arch", values["arch"])
    values["trainer"]["strategy"] = named.pop("trainer", values["trainer"]["strategy"])
    store({})
    first_choices = [f"{group}={named[group].split(',')[0]}" for (group,) in groups if group in named]
    choices = composer.compose(first_choices).hydra.runtime.choices  # A recipe or an experiment makes some too.
    if choices.get("recipe"):
        values["model"] |= {key: value for key, value in root["model"].items() if key in _set_by_recipes()}
    elif values["recipe"] == "modern":
        values["recipe_dropout"] = 0.0
    store({group: root.get(group, {}) for group in _REPLACED_WHOLE if choices.get(group)})
    if "task" in named and any(override.startswith("arch=") for override in overrides):
        raise InputError("With --from, a task brings its own architecture. Change task= or arch=, and not both.")
    return composer, [override for override in overrides if override.partition("=")[0] in named]


def command_of(run: RunFolder) -> str:
    """A command that trains the run's config: its choices of our groups, and then whatever else it changes."""
    config = validate(Config, run.read_config())
    wanted, composer = flatten(plain(config)), Composer()
    groups = ("experiment", "recipe", "size", "arch", *COMPONENTS, "tokenizer", "optim", "data")
    choices = {group: wanted.get(group, wanted.get(f"{group}.name")) for group in groups}

    def composed(overrides: list[str]) -> dict[str, Any]:
        return flatten(plain(composer.config(overrides)))

    overrides = [f"task={choices['task']}"] if (bundled("conf") / f"task/{choices['task']}.yaml").exists() else []
    if config.init:
        overrides.append(f"init={spelt(config.init, 'init')}")
    try:
        found = composed(overrides)
    except InputError:  # Its `init` is gone, so the settings that came from there are spelt out.
        found = composed(overrides := overrides[:-1])
    for group, choice in choices.items():
        if (
            found.get(group, found.get(f"{group}.name")) != choice
            and (bundled("conf") / f"{group}/{choice}.yaml").exists()
        ):
            found = composed(overrides := [*overrides, f"{group}={choice}"])
    idle = {*PLACE_AND_SPEED, "row", "rung", "tokens_per_parameter", "pretraining"} - {
        "init",
        *(key for key in PLACE_AND_SPEED if key.startswith("data.") and key != "data.split_rule"),
    }
    changed = {
        key: value
        for key, value in wanted.items()
        if not {key, key.partition(".")[0]} & idle and key not in groups and found.get(key, ...) != value
    }
    overrides += [f"{'+' * (key not in found)}{key}={spelt(value, key)}" for key, value in changed.items()]
    return train_command(overrides)


def _set_by_recipes() -> set[str]:
    """Another recipe undoes these settings of the model, even if it leaves them at their default."""
    recipes: list[Any] = [OmegaConf.load(path) for path in (bundled("conf") / "recipe").glob("*.yaml")]
    return {key for recipe in recipes for key in recipe.model}


def _literal(value: Any) -> Any:
    """What looks like an interpolation in a stored text is text."""
    if isinstance(value, dict):
        return {key: _literal(held) for key, held in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
