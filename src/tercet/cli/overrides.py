"""Letting users type paths and Korean as they are. Hydra wants them quoted, and the shell has eaten the quotes."""

import os
import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_TEXT_KEYS = (
    *("data.train", "data.val", "data.test", "data.path", "init", "output_dir"),
    *("data.source", "data.target", "data.pair", "study", "logger.project", "logger.entity", "logger.tags"),
)


def hydra_arguments(arguments: list[str]) -> list[str]:
    """Overrides quoted as need be, and after the options, since argparse wants them all in one place."""
    overrides = [argument for argument in arguments if re.match(r"[+~]*[\w./@]+=|~[\w./@]+$", argument)]
    options = [argument for argument in arguments if argument not in overrides]
    sweeping = bool({"-m", "--multirun"} & set(options)) or any(one.startswith("sweep=") for one in overrides)
    if options and options[-1] in ("--info", "-i"):  # It would take the first override for its value.
        options.append("all")
    return options + [quoted(override, sweeping) for override in overrides]


def quoted(override: str, sweeping: bool = False) -> str:
    key, equals, value = override.partition("=")
    if not equals or value.startswith(("'", '"', "['", '["')) or value == "null":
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
