"""What may leave the machine of a run's settings.

Numbers and Tercet's own words may. Any other text could be a path, a label or the name of a column, so it is withheld
unless this file says otherwise. A new setting is therefore private from the start.
"""

import json
import re
import secrets
from dataclasses import dataclass, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from filelock import FileLock

from tercet.config.schema import Config
from tercet.errors import InputError
from tercet.files import write_json
from tercet.runs.folder import RunFolder

_NAMES = {
    *("size", "recipe", "experiment", "row", "study"),
    *("logger.project", "logger.entity", "logger.tags"),
    *("task.problem", "finetune.freeze", "finetune.lora_modules", "decide.metric"),
    *("attention.layers", "ffn.layers"),
}
"""Settings that name a choice or a part of the model. So do the `name` and `_target_` of a group."""

_CHOICES = {"pretraining", "decide.baseline"}
"""Settings that name a variant, as in `pe=rope size=tiny`."""

_HUB_CORPORA = {"wmt/wmt14", "wikimedia/wikipedia", "Skylion007/openwebtext"}
_PARTS_OF_A_CORPUS = {"data.path", "data.subset", "data.source", "data.target"}


def is_public(key: str, value: Any) -> bool:
    """Whether this value of the setting `key` can tell nothing of the user's data or machine."""
    if isinstance(value, list):
        return all(is_public(key, item) for item in value)
    if isinstance(value, dict):
        return not value
    if not isinstance(value, str) or key in _NAMES or key.endswith((".name", "._target_")):
        return True
    if key in _CHOICES:
        return all(_is_public_choice(*term.partition("=")[::2]) for term in value.split(" "))
    return value in _words(key)


def has_published_data(config: dict[str, Any]) -> bool:
    """Whether the run reads nothing but the demo or a published corpus."""
    data = config["data"]
    others = {f"data.{name}": value for name, value in data.items() if f"data.{name}" not in _PARTS_OF_A_CORPUS}
    return (
        data["name"] not in ("files", "datasets")
        and data.get("path") in (None, *_HUB_CORPORA)
        and all(is_public(key, value) for key, value in others.items())
    )


def writes_public_texts(config: dict[str, Any]) -> bool:
    """A model can repeat what it has learnt, so the data of the runs that it started from counts too."""
    seen = set[Path]()
    while has_published_data(config):
        if not config.get("init") or not (start := Path(config["init"]).expanduser()).exists():
            return True  # It starts at random, or from a model of the Hub.
        if start in seen:
            break
        seen.add(start)
        try:
            config = RunFolder(start).read_config()
        except InputError:  # Only a run folder says where its model came from.
            break
    return False


def without_places(spec: dict[str, Any]) -> dict[str, Any]:
    """A model's `config.json`, less what says where its data was and how that was read. Its labels are part of it."""
    data = {name: value for name, value in spec["data"].items() if is_public(f"data.{name}", value)}
    if has_published_data(spec):
        data = spec["data"]
    return spec | {"data": data, "columns": None}


@dataclass(frozen=True)
class Redactor:
    """Puts a random name in place of each private value. The runs of a study share the names, so they still group."""

    study: Path

    @property
    def names_file(self) -> Path:
        """From each name to the value that it stands for."""
        return self.study / "wandb" / "private.json"

    def settings(self, config: dict[str, Any]) -> dict[str, Any]:
        """The config as it may leave the machine, without `varied`."""
        spared = _PARTS_OF_A_CORPUS if has_published_data(config) else set()

        def redact(key: str, value: Any) -> Any:
            if _holds_settings(key, value):
                return {name: redact(f"{key}.{name}", held) for name, held in value.items()}
            return value if key in spared or is_public(key, value) else self.name_for(value)

        return {key: redact(key, value) for key, value in config.items() if key != "varied"}

    def choices(self, config: dict[str, Any], choices: dict[str, str]) -> dict[str, str]:
        """The same for the few settings that name a run or a variant, whose values are text."""
        public, redacted = self.settings(config), {}
        for key, text in choices.items():
            setting, value, shown = _find(key, config, public)
            if isinstance(shown, dict):  # A group, such as `pe`.
                is_safe = setting == key and re.fullmatch(r"[\w.-]+", text)
            else:
                is_safe = setting == key and shown == value
            redacted[setting] = text if is_safe else self.name_for(value if _spell(value) == text.strip("[]") else text)
        return redacted

    def name_for(self, value: Any) -> str:
        text = _spell(value)
        with FileLock(self.study / ".locks" / "private"):  # Jobs run side by side.
            names = json.loads(self.names_file.read_text(encoding="utf-8")) if self.names_file.exists() else {}
            if text not in names.values():
                names[f"private-{secrets.token_hex(4)}"] = text
                write_json(self.names_file, names)
        return next(name for name, named in names.items() if named == text)


def _holds_settings(key: str, value: Any) -> bool:
    """Whether its keys are names of settings. Those of any other dict could be labels or paths."""
    if not isinstance(value, dict):
        return False
    classes = [isinstance(held, dict) and "_target_" in held for held in value.values()]
    return "_target_" in value or all(classes) or any(map(is_dataclass, _types(key)))


def _find(key: str, config: Any, public: Any) -> tuple[str, Any, Any]:
    """As much of `key` as the public config has, and its value in each config."""
    found = []
    for name in key.split("."):
        if not isinstance(public, dict) or name not in public:
            break
        found.append(name)
        config, public = config[name], public[name]
    return ".".join(found) or "other", config, public


def _is_public_choice(key: str, text: str) -> bool:
    is_group = "." not in key and any(kind is dict or is_dataclass(kind) for kind in _types(key))
    is_text = key.startswith("data.") or key == "init"  # A file can be named 2024.
    is_number = not is_text and re.fullmatch(r"[\d.e+-]+|true|false|null", text)
    return bool(is_group or is_number) or (key not in _CHOICES and is_public(key, text))


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_spell, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@cache
def _words(key: str) -> set[Any]:
    """The values that the schema lists for a setting."""
    return {word for kind in _types(key) if get_origin(kind) is Literal for word in get_args(kind)}


@cache
def _types(key: str) -> list[Any]:
    """What the schema allows a setting to be. Nothing, if it does not know the setting."""
    section, _, name = key.rpartition(".")
    holders = filter(is_dataclass, _types(section)) if section else [Config]
    hints = [hint for holder in holders if (hint := get_type_hints(holder).get(name))]
    kinds = [kind for hint in hints for kind in (hint, *get_args(hint))]
    return [dict if get_origin(kind) is dict else kind for kind in kinds]
