"""From overrides as users type them, or give them in Python, to Hydra's grammar.

Hydra wants paths and Korean in quotes, which the shell has eaten. So they are quoted again.
"""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from tercet.config.validation import flatten
from tercet.errors import InputError

_PATH_LISTS = {"data.train", "data.val", "data.test"}
_NAME_LISTS = {"data.keep_labels", "data.label_names", "logger.tags"}
_LISTS = {*_PATH_LISTS, *_NAME_LISTS, "data.eval_lengths", "data.weights", "optim.betas", "task.image_size"}
_LISTS |= {"finetune.freeze", "finetune.lora_modules", "attention.layers", "ffn.layers", "decide.budgets"}
_TEXTS = {*_PATH_LISTS, *_NAME_LISTS, "data.path", "data.source", "data.target", "data.pair", "data.sheet"}
_TEXTS |= {"init", "output_dir", "study", "decide.baseline", "logger.project", "logger.entity"}
# Any name there is a new one.
_OPEN_SECTIONS = ("data.extra_tests.", "losses.", "callbacks.", "observers.", "hydra.callbacks.", "hydra.job.env_set.")
LAYERS_SETTING = re.compile(r"(attention|ffn)\.(\w+)\.\w")
"""A setting of one of a hybrid's choices, which Hydra does not know of: they are added after it has composed."""


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(override: str, sweeping: bool = False) -> str:
    """In a sweep, commas part the values to try."""
    if override.startswith(_OPEN_SECTIONS) or LAYERS_SETTING.match(override):
        override = f"++{override}"
    key, equals, value = override.partition("=")
    if not equals or value.startswith(("'", '"', "['", '["')) or value in ("null", "[]"):
        return override
    if value == "None":  # How `wandb agent` writes null.
        return f"{key}=null"
    is_text = key_of(override) in _TEXTS or key_of(override).startswith("data.extra_tests.")
    if not is_text and _parses(override):
        return override
    choices = _split(value) if sweeping else [value]
    return f"{key}={','.join(map(_quoted_value, choices))}"


def as_overrides(given: Iterable[str | Mapping[str, Any]], sweeping: bool = False) -> list[str]:
    """From Python: strings as they would be typed, and dicts of values. In a sweep, a list is the values to try."""
    overrides = []
    for item in given:
        if isinstance(item, str):
            overrides.append(quoted(item, sweeping))
        elif isinstance(item, Mapping):
            for key, value in flatten(dict(item)).items():
                choices = value if sweeping and _lists_choices(key, value) else [value]
                overrides.append(quoted(f"{key}={','.join(spelt(choice, key) for choice in choices)}"))
        else:
            raise InputError(
                f'{item!r} is no override. Give strings such as "task=lm", or dicts such as {{"seed": 2}}.'
            )
    if "dry_run=true" in map(str.lower, overrides):
        raise InputError("dry_run=true only prints an estimate. Pass it to the `tercet train` command.")
    return overrides


def spelt(value: Any, key: str = "") -> str:
    """A Python value as Hydra's grammar has it."""
    if isinstance(value, list | tuple | range):
        return f"[{','.join(spelt(item, key) for item in value)}]"
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        return _in_quotes(literal(text) if key in _TEXTS else text)
    return "null" if value is None else str(value)


def literal(value: Any) -> Any:
    """Escape what looks like an interpolation in a text."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(literal, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _lists_choices(key: str, value: Any) -> bool:
    if not isinstance(value, list | tuple | range):
        return False
    return key not in _LISTS or any(isinstance(item, list | tuple) for item in value)


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _quoted_value(value: str) -> str:
    if value.startswith("[") and value.endswith("]") and not _exists(value):
        return f"[{','.join(_quoted_value(item.strip()) for item in _split(value[1:-1]) if item)}]"
    text = os.path.expanduser(value)  # noqa: PTH111 (a Path would also rewrite slashes)
    return _in_quotes(literal(text) if _exists(text) else text)


def _split(value: str) -> list[str]:
    """Split at commas, but for those inside brackets or inside the name of a file that exists."""
    parts = re.split(r",(?![^\[]*\])", value)
    values = []
    while parts:
        taken = next((n for n in range(len(parts), 1, -1) if _exists(",".join(parts[:n]).strip())), 1)
        values.append(",".join(parts[:taken]))
        parts = parts[taken:]
    return values


def _exists(name: str) -> bool:
    return os.path.exists(os.path.expanduser(name))  # noqa: PTH110, PTH111 (these never raise)


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True
