"""From overrides, as users type them, through Hydra's groups to a typed `Config`.

Hydra wants paths and Korean in quotes, which the shell has eaten. So overrides are quoted again first.
"""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import hydra.version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tercet.config.schema import Config
from tercet.config.validation import flatten, plain, validate
from tercet.errors import InputError
from tercet.jobs.inheritance import inherit

STORED = "stored_run"
"""The name under which Hydra knows the config of `--from RUN`."""

_MULTIPLE = re.compile(r"x\d+(/[1-9]\d*)?")
_LIST_KEYS = (
    *("data.train", "data.val", "data.test", "data.eval_lengths", "data.weights"),
    *("optim.betas", "logger.tags", "task.image_size", "finetune.freeze", "finetune.lora_modules"),
)
_TEXT_KEYS = (
    *("data.train", "data.val", "data.test", "data.path", "init", "output_dir"),
    *(
        "data.source",
        "data.target",
        "data.pair",
        "decide.baseline",
        "study",
        "logger.project",
        "logger.entity",
        "logger.tags",
    ),
)


def bundled(name: str) -> Path:
    """`conf` or `sweeps`: inside the package if a wheel installed it, and otherwise in the checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name


class Composer:
    """Hydra over `conf/` and the user's `config_dir`. It sets no global config, so a caller's own Hydra is unharmed."""

    def __init__(
        self, config_dir: str | os.PathLike[str] | None = None, name: str = "config", root: str | None = None
    ) -> None:
        register()
        search_path, self.name = create_config_search_path(os.path.abspath(root or bundled("conf"))), name  # noqa: PTH100
        if config_dir is not None:
            if not (folder := Path(config_dir).expanduser().absolute()).is_dir():
                raise InputError(f"The config folder {folder} does not exist. Give the one that holds your groups.")
            if (folder / "result.json").exists():
                raise InputError(f"{folder} is a run. To train its config again, pass --from {folder}.")
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
        self.loader = ConfigLoaderImpl(search_path)

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.MULTIRUN) -> DictConfig:
        """With Hydra's own section. As a multirun, it leaves out the overrides that list several values."""
        with clear_errors():
            return self.loader.load_configuration(self.name, list(overrides), mode)

    def is_sweep(self, overrides: Sequence[str]) -> bool:
        """Whether the config asks for a multirun itself, as every `sweep=` does."""
        return bool(self.compose(overrides).hydra.mode == RunMode.MULTIRUN)

    def config(self, overrides: Sequence[str]) -> Config:
        with clear_errors():
            composed, callers = self.compose(overrides, RunMode.RUN), HydraConfig.instance().cfg
            if choices := row_choices(composed, overrides):
                composed = self.compose([*overrides, *choices], RunMode.RUN)
            HydraConfig.instance().set_config(composed)  # For ${hydra:...} in a setting.
            try:
                config = typed(composed, overrides)
            finally:
                HydraConfig.instance().cfg = callers
        return config


@cache
def register() -> None:
    """Tell Hydra of the studies, whose folder is not named after their group, and of the resolvers that `conf` uses."""
    hydra.version.setbase("1.3")
    setup_globals()
    for path in bundled("sweeps").glob("*.yaml"):
        ConfigStore.instance().store(path.stem, OmegaConf.load(path), group="sweep", package="_global_")
    OmegaConf.register_new_resolver("times", lambda a, b: a * b, replace=True)
    OmegaConf.register_new_resolver("plus", lambda a, b: a + b, replace=True)
    OmegaConf.register_new_resolver("over", lambda a, b: a / b, replace=True)
    OmegaConf.register_new_resolver("count", lambda devices: 1 if devices == "auto" else devices, replace=True)
    OmegaConf.register_new_resolver("unless_cpu", lambda kind, n: None if kind == "cpu" else n, replace=True)


def typed(composed: DictConfig, overrides: Sequence[str] = ()) -> Config:
    """`overrides` tell what the user chose from what is a default, which `init` may replace."""
    job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key not in ("hydra", "derived")])
    config = _validated(job)
    if config.row is not None:
        _apply_row(job, config, overrides)
        config = _validated(job)
    # A stored run's config has taken over what it should, unless the command names another `init`.
    own = composed.hydra if "hydra" in composed else HydraConfig.get()  # Launchers take it out of a job's config.
    settled = own.job.config_name == STORED and not any(one.startswith("init=") for one in overrides)
    if config.init is not None and not settled:
        config = inherit(config, overrides, bundled("conf"))
    if derived := composed.get("derived"):  # By the study, from all of the above.
        values, changes = plain(config), OmegaConf.to_container(derived, resolve=True)
        for key, value in flatten(changes).items():  # type: ignore[arg-type]
            section, _, name = key.rpartition(".")
            (values[section] if section else values)[name] = value
        config = validate(Config, values)
    return replace(config, config_files=_users_files(own))


def _users_files(hydra: DictConfig) -> dict[str, str]:
    """The config files that were chosen from any folder but ours."""
    folders = [Path(source.path) for source in hydra.runtime.config_sources if source.schema == "file"]
    names = [hydra.job.config_name, *(f"{group}/{choice}" for group, choice in hydra.runtime.choices.items())]
    found = {}
    for name in (f"{name.removesuffix('.yaml')}.yaml" for name in names):
        folder = next((folder for folder in folders if (folder / name).is_file()), bundled("conf"))
        if folder != bundled("conf"):
            found[name] = str(folder / name)
    return found


def _validated(job: DictConfig) -> Config:
    values: Any = OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
    for spent in ("rows", "recipe_dropout"):  # They have set other keys by now.
        values.pop(spent, None)
    data = values["data"]
    if "split_rule" in data:
        raise InputError("data.split_rule only records how a stored run was split. Remove it.")
    for split in ("train", "val", "test"):  # So that `tercet evaluate` finds them from any folder.
        if isinstance(names := data.get(split), list | str | int | float):
            data[split] = [_absolute(name) for name in (names if isinstance(names, list) else [names])]
    if data.get("path") and Path(str(data["path"])).exists():
        data["path"] = _absolute(data["path"])
    values["output_dir"] = values["output_dir"] and os.path.expanduser(str(values["output_dir"]))  # noqa: PTH111
    return validate(Config, values)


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
            settings["data"] = {key: corpus[key] for key in ("name", "path", "subset", "source", "target", "pair")}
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


def _absolute(name: Any) -> Any:
    return str(Path(str(name)).expanduser().absolute()) if isinstance(name, str | int | float) else name


def overruled_differences(composed: DictConfig, names: Sequence[str | None], overrides: Sequence[str]) -> list[str]:
    """The settings in which two rows differ, and which `overrides` take out of their hands."""
    first, second = (_row(composed, name) for name in names)
    differing = [key for key in first | second if first.get(key) != second.get(key)]
    return [
        key
        for key in differing
        if any(_is_overruled(key, row[key], overrides) for row in (first, second) if key in row)
    ]


def _row(job: DictConfig, name: str | None, resolve: bool = False) -> dict[str, Any]:
    rows: Any = OmegaConf.to_container(job.rows, resolve=resolve)
    if name not in rows:
        raise InputError(f"There is no row={name}. This sweep has {', '.join(rows) or 'no rows'}.")
    return flatten(rows[name])


def _is_overruled(key: str, value: Any, overrides: Sequence[str]) -> bool:
    """The command line beats a row's value, unless that is relative to it. Choosing a group covers its section."""
    named = {override.partition("=")[0].lstrip("+") for override in overrides}
    relative = isinstance(value, str) and (_MULTIPLE.fullmatch(value) or "${" in value)
    chosen = key.partition(".")[0] if key.endswith((".name", "._target_")) else key
    return not relative and bool({key, chosen} & named)


def _apply_row(job: DictConfig, base: Config, overrides: Sequence[str]) -> None:
    """Make the changes that `rows` lists under `row`. A value such as x1/2 is relative, so a row suits any size."""
    written, resolved = _row(job, base.row), _row(job, base.row, resolve=True)
    implied = {"d_k": base.model.key_width, "d_v": base.model.value_width, "n_kv_heads": base.model.kv_heads}
    current = flatten(plain(base)) | flatten({"model": implied})
    OmegaConf.set_struct(job, False)
    for key, value in resolved.items():
        if _is_overruled(key, written.get(key), overrides) or _is_choice(job, key, value):
            continue
        if key.endswith("._target_"):  # Another class takes other arguments.
            section = key.removesuffix("._target_")
            job[section] = {"name": job[section].name}
        if isinstance(value, str) and _MULTIPLE.fullmatch(value):
            value = current.get(key) and max(1, round(current[key] * Fraction(value[1:])))
        OmegaConf.update(job, key, value)


def row_choices(composed: DictConfig, overrides: Sequence[str]) -> list[str]:
    """Overrides for the groups that a job's row chooses, as in `pe: rope`, unless the command line has chosen them."""
    name = next(
        (one.removeprefix("row=").strip("'") for one in reversed(overrides) if one.startswith("row=")), composed.row
    )
    row = _row(composed, name) if name in composed.rows else {}
    chosen = {key: value for key, value in row.items() if _is_choice(composed, key, value)}
    return [f"{key}={value}" for key, value in chosen.items() if not _is_overruled(key, value, overrides)]


def _is_choice(job: DictConfig, key: str, value: Any) -> bool:
    return isinstance(value, str) and (
        key in ("size", "recipe") or ("." not in key and OmegaConf.is_dict(job.get(key)))
    )


def as_overrides(given: Iterable[str | Mapping[str, Any]], sweeping: bool = False) -> list[str]:
    """From Python: strings as they would be typed, and dicts of values. In a sweep, a list is the values to try."""
    overrides = []
    for one in given:
        if not isinstance(one, str | Mapping):
            raise InputError(f'{one!r} is no override. Give strings such as "task=lm", or dicts such as {{"seed": 2}}.')
        for key, value in [] if isinstance(one, str) else flatten(dict(one)).items():
            listed = isinstance(value, list | tuple | range)
            swept = (
                sweeping and listed and (key not in _LIST_KEYS or any(isinstance(own, list | tuple) for own in value))
            )
            overrides.append(quoted(f"{key}={','.join(spelt(own, key) for own in (value if swept else [value]))}"))
        overrides += [quoted(one, sweeping)] if isinstance(one, str) else []
    if "dry_run=true" in map(str.lower, overrides):
        raise InputError("dry_run=true only prints an estimate. Pass it to the `tercet train` command.")
    return overrides


def spelt(value: Any, key: str = "") -> str:
    """A Python value as Hydra's grammar has it."""
    if isinstance(value, list | tuple | range):
        return f"[{','.join(spelt(own, key) for own in value)}]"
    if isinstance(value, str | os.PathLike):
        return in_quotes(os.fspath(value).replace("${", "\\${") if key in _TEXT_KEYS else os.fspath(value))
    return "null" if value is None else str(value)


def hydra_arguments(arguments: list[str]) -> list[str]:
    """Overrides quoted as need be, and after the options, since argparse wants them all in one place."""
    overrides = [argument for argument in arguments if re.match(r"[+~]*[\w./@]+=|~[\w./@]+$", argument)]
    options = [argument for argument in arguments if argument not in overrides]
    sweeping = bool({"-m", "--multirun"} & set(options)) or any(one.startswith("sweep=") for one in overrides)
    if options and options[-1] in ("--info", "-i"):  # It would take the first override for its value.
        options.append("all")
    return options + [quoted(override, sweeping) for override in overrides]


def quoted(override: str, sweeping: bool = False) -> str:
    key, equals, value = re.sub(r"^(?=callbacks\.|observers\.)", "++", override).partition("=")  # Any name is new.
    override = key + equals + value
    if not equals or value.startswith(("'", '"', "['", '["')) or value in ("null", "[]"):
        return override
    if value == "None":  # How `wandb agent` writes null.
        return f"{key}=null"
    if key.lstrip("+") not in _TEXT_KEYS and _parses(override):
        return override
    choices = _split(value) if sweeping else [value]
    return f"{key}={','.join(map(_quoted_value, choices))}"


def in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _quoted_value(value: str) -> str:
    if value.startswith("[") and value.endswith("]") and not _exists(value):
        return f"[{','.join(_quoted_value(item.strip()) for item in _split(value[1:-1]) if item)}]"
    text = os.path.expanduser(value)  # noqa: PTH111 (a Path would also rewrite slashes)
    if _exists(text):
        text = text.replace("${", "\\${")  # Part of a name, not an interpolation.
    return in_quotes(text)


def _split(value: str) -> list[str]:
    """Split at commas, but for those inside brackets or inside the name of a file that exists."""
    parts, found = re.split(r",(?![^\[]*\])", value), []
    while parts:
        taken = next((n for n in range(len(parts), 1, -1) if _exists(",".join(parts[:n]).strip())), 1)
        found.append(",".join(parts[:taken]))
        parts = parts[taken:]
    return found


def _exists(name: str) -> bool:
    return bool(name) and os.path.exists(Path(os.path.expanduser(name)))  # noqa: PTH110, PTH111 (these never raise)


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True
