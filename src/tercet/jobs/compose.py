"""From overrides, through Hydra's groups, to a typed `Config`. From there on, Tercet deals in values."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hydra import initialize_config_dir, version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tercet.config.components import Layers, is_hybrid
from tercet.config.schema import Config, devices_in_a_slot
from tercet.config.validation import flatten, validate
from tercet.errors import InputError
from tercet.files import bundled
from tercet.jobs.inheritance import inherit
from tercet.jobs.overrides import key_of, literal, quoted, spelt
from tercet.jobs.rows import apply_row, row_choices

# They have done their work by the end of composing.
_SPENT = ("rows", "recipe_dropout", "recipe_activations", "stored_keys")
_HYBRID_GROUPS = ("attention", "ffn")


class Composer:
    """Hydra over `conf/` and the user's `config_dir`. A caller's own Hydra is left as it was."""

    def __init__(
        self, config_dir: str | os.PathLike[str] | None = None, name: str = "config", root: str | None = None
    ) -> None:
        register()
        self.name = name
        folders = [Path(root).absolute() if root else bundled("conf")]
        if config_dir is not None:
            folders.append(_config_folder(config_dir))
        file = f"{name.removesuffix('.yaml')}.yaml"
        first, *others = sorted(folders, key=lambda folder: not (folder / file).is_file())  # Hydra begins with it.
        self.search_path = [f"hydra.searchpath={spelt([f'file://{folder}'])}" for folder in others]

        shared = GlobalHydra.instance()
        callers, shared.hydra = shared.hydra, None
        initialize_config_dir(str(first), version_base="1.3")
        self.hydra: Any = shared.hydra
        shared.hydra = callers

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.MULTIRUN) -> DictConfig:
        """With Hydra's own section. As a multirun, it leaves out the overrides that list several values."""
        with clear_errors():
            return self.hydra.config_loader.load_configuration(self.name, [*self.search_path, *overrides], mode)

    def config(self, overrides: Sequence[str], values: Mapping[str, Any] | None = None) -> Config:
        """`values` are further settings, as if they had been typed."""
        return self.typed(self.compose(overrides, RunMode.RUN), values or {})

    def typed(self, composed: DictConfig, values: Mapping[str, Any]) -> Config:
        overrides = [*composed.hydra.overrides.hydra, *OmegaConf.to_container(composed.hydra.overrides.task)]  # type: ignore[misc]
        typed = {*map(key_of, overrides), *values, *composed.get("stored_keys", ())}
        if choices := row_choices(composed, typed):
            chosen = [f"{group}={choice}" for group, choice in choices.items()]
            composed = self.compose([*overrides, *chosen], RunMode.RUN)
            typed |= choices.keys()
        for key, value in values.items():
            composed[key] = literal(value)

        with clear_errors(), _as_current(composed):
            config = _validated(self._with_layers(composed))
            if config.row is not None:
                apply_row(composed, config, typed)
                config = _validated(self._with_layers(composed))
        if config.init is not None:
            config = inherit(config, typed)
        return replace(config, config_files=_users_files(composed.hydra, config))

    def _with_layers(self, composed: DictConfig) -> DictConfig:
        """A copy without Hydra's section, in which a hybrid holds the config of each choice that it lists."""
        settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        for group in _HYBRID_GROUPS:
            if OmegaConf.is_dict(settings.get(group)) and is_hybrid(settings[group]):
                settings[group] = self._hybrid(group, settings[group])
        return settings

    def _hybrid(self, group: str, given: DictConfig) -> dict[str, Any]:
        values: Any = OmegaConf.to_container(given)
        layers = validate(Layers, given.get("layers"), f"{group}.layers")
        hybrid = {key: values.pop(key) for key in ("name", "_target_")}
        for key, value in values.items():
            if key != "layers" and not isinstance(value, dict):
                raise InputError(f"There is no setting {group}.{key}. A hybrid has those as {group}.CHOICE.{key}.")
        for name in dict.fromkeys(layers):
            choice = values.get(name, {})
            if "_target_" not in choice:  # A stored config has them whole, and their files may be gone.
                choice = OmegaConf.merge(OmegaConf.to_container(self.compose([f"+{group}@layer={name}"]).layer), choice)
            if is_hybrid(choice):
                raise InputError(f"{group}.layers lists {name}, which is a hybrid itself. List its layers instead.")
            hybrid[name] = choice
        return hybrid | {"layers": list(layers)}


@cache
def register() -> None:
    """Tell Hydra of the studies, whose folder is not named after their group, and of the resolvers that `conf` uses."""
    version.setbase("1.3")
    setup_globals()
    for path in bundled("sweeps").glob("*.yaml"):
        ConfigStore.instance().store(path.stem, OmegaConf.load(path), group="sweep", package="_global_")
    OmegaConf.register_new_resolver("times", lambda a, b: a * b, replace=True)
    OmegaConf.register_new_resolver("plus", lambda a, b: a + b, replace=True)
    OmegaConf.register_new_resolver("over", lambda a, b: a / b, replace=True)
    OmegaConf.register_new_resolver("count", devices_in_a_slot, replace=True)
    OmegaConf.register_new_resolver("unless_cpu", lambda kind, n: None if kind == "cpu" else n, replace=True)


def _config_folder(name: str | os.PathLike[str]) -> Path:
    folder = Path(name).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"The config folder {folder} does not exist. Give the one that holds your groups.")
    if (folder / "result.json").exists():
        raise InputError(f"{folder} is a run. To train its config again, pass --from {folder}.")
    return folder


@contextmanager
def _as_current(composed: DictConfig) -> Iterator[None]:
    """For ${hydra:...} in a setting."""
    shared = HydraConfig.instance()
    callers = shared.cfg
    shared.set_config(composed)
    try:
        yield
    finally:
        shared.cfg = callers


def _validated(settings: DictConfig) -> Config:
    resolved: Any = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
    values = {key: value for key, value in resolved.items() if key not in _SPENT}
    if "split_rule" in values["data"]:
        raise InputError("data.split_rule only records how a stored run was split. Remove it.")
    config = validate(Config, values)

    # Paths are made absolute, so that `tercet evaluate` finds them from any folder.
    data = config.data
    paths: dict[str, Any] = {"train": data.train, "val": data.val, "test": data.test}
    paths = {split: tuple(map(_absolute, names)) for split, names in paths.items() if names}
    paths["extra_tests"] = {name: tuple(map(_absolute, names)) for name, names in data.extra_tests.items()}
    if data.path and Path(data.path).exists():
        paths["path"] = _absolute(data.path)
    return replace(config, data=replace(data, **paths), output_dir=os.path.expanduser(config.output_dir))  # noqa: PTH111


def _absolute(name: str) -> str:
    return str(Path(name).expanduser().absolute())


def _users_files(hydra: DictConfig, config: Config) -> dict[str, str]:
    """The config files that were chosen from any folder but ours."""
    folders = [Path(source.path) for source in hydra.runtime.config_sources if source.schema == "file"]
    names = [hydra.job.config_name, *(f"{group}/{choice}" for group, choice in hydra.runtime.choices.items())]
    for group in _HYBRID_GROUPS:
        if is_hybrid(part := getattr(config, group)):
            names += [f"{group}/{choice}" for choice in part["layers"]]
    found = {}
    for name in (f"{name.removesuffix('.yaml')}.yaml" for name in names):
        folder = next((folder for folder in folders if (folder / name).is_file()), bundled("conf"))
        if folder != bundled("conf"):
            found[name] = str(folder / name)
    return found


def evaluation_settings(overrides: list[str], own_corpus: str) -> dict[str, dict[str, Any]]:
    """The `data` and `task` settings that the overrides of `tercet evaluate` change."""
    settings: dict[str, dict[str, Any]] = {"data": {}, "task": {}}
    with clear_errors():
        parsed = OverridesParser.create().parse_overrides([quoted(override) for override in overrides])
    for override in sorted(parsed, key=lambda override: override.key_or_group != "data"):
        section, _, key = override.key_or_group.partition(".")
        if override.input_line == "task=chat":  # It needs no other weights than a language model's.
            key = "name"
        if section not in settings or (section, key) == ("task", "") or override.is_sweep_override():
            raise InputError(
                f"{override.input_line} cannot be evaluated. Give one data=, data.KEY= or task.KEY= value."
            )
        if key:
            settings[section][key] = override.value()
        elif override.value() == own_corpus:  # It keeps the languages or columns that the model learnt.
            settings["data"]["name"] = own_corpus
        else:
            corpus = Composer().compose([f"data={override.value()}"]).data
            keys = ("name", "path", "subset", "source", "target", "pair", "vocab_size", "n_pairs")
            settings["data"] = {key: corpus.get(key) for key in keys}
    return settings


@contextmanager
def clear_errors() -> Iterator[None]:
    """Turn the errors of Hydra and OmegaConf into one message each."""
    try:
        yield
    except MissingConfigException as error:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        if not error.options:
            raise InputError(str(error).split("\n\n")[0]) from None
        raise InputError(f"There is no {group}={choice}. Choose one of {', '.join(error.options)}.") from None
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([^']+)'", str(error)):
            raise InputError(_no_such_setting(unknown[1])) from None
        if "Ambiguous value" in str(error):
            raise InputError(
                f"{str(error).splitlines()[0]}. To sweep over the values add -m. For a list, write [a,b]."
            ) from None
        lines = [line.strip() for line in f"{error}\n{error.__cause__ or ''}".splitlines()]
        kept = [line for line in lines if line and not line.startswith(("See http", "object_type"))]
        raise InputError(f"The config cannot be composed: {'; '.join(dict.fromkeys(kept))}") from None


def _no_such_setting(key: str) -> str:
    values: Any = OmegaConf.to_container(Composer().compose([]))
    del values["hydra"]
    known = [*flatten(values), *(path.name for path in bundled("conf").iterdir() if path.is_dir()), "sweep"]
    near = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1, 0.75)
    guess = f" Did you mean {' or '.join(sorted(near))}?" if near and near[0] != key else ""
    return f"There is no setting {key} in this config.{guess} `--cfg job` lists the settings."
