"""A sweep's `rows`: named sets of changes, of which `row` picks one. `typed` are the keys that the command names."""

import re
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import Any

from omegaconf import DictConfig, OmegaConf

from tercet.config.schema import Config
from tercet.config.validation import flatten, plain
from tercet.errors import InputError
from tercet.studies.variants import spell

_MULTIPLE = re.compile(r"x\d+(/[1-9]\d*)?")


def row_choices(composed: DictConfig, typed: Collection[str]) -> dict[str, str]:
    """The groups that the row chooses, as in `pe: rope`."""
    changes = {} if composed.row is None else _row(composed, composed.row)
    return {
        key: value
        for key, value in changes.items()
        if _is_choice(composed, key, value) and not _is_overruled(key, value, typed)
    }


def apply_row(composed: DictConfig, base: Config, typed: Collection[str]) -> None:
    """Make its other changes, before `${...}` is resolved. A value such as x1/2 is relative, so it suits any size."""
    written = _row(composed, base.row)
    implied = {"d_k": base.model.key_width, "d_v": base.model.value_width, "n_kv_heads": base.model.kv_heads}
    current = flatten(plain(base)) | flatten({"model": implied})
    OmegaConf.set_struct(composed, False)
    for key, value in _row(composed, base.row, resolve=True).items():
        if _is_overruled(key, written.get(key), typed) or _is_choice(composed, key, value):
            continue
        if key.endswith("._target_"):  # Another class takes other arguments.
            section = key.removesuffix("._target_")
            composed[section] = {"name": composed[section].name}
        if isinstance(value, str) and _MULTIPLE.fullmatch(value):
            value = current.get(key) and max(1, round(current[key] * Fraction(value[1:])))
        OmegaConf.update(composed, key, value)


def require_distinct(composed: DictConfig, first: str | None, second: str | None, typed: Collection[str]) -> None:
    """Two rows may come to the same settings, but not because the command has overruled what parts them."""
    rows = _row(composed, first), _row(composed, second)
    for key, value in (change for row in rows for change in row.items()):
        if rows[0].get(key) != rows[1].get(key) and _is_overruled(key, value, typed):
            raise InputError(f"Setting {key} makes row={first} and row={second} alike. Leave it out, or one of them.")


def values_among_rows(composed: DictConfig, configs: Sequence[Config], typed: Collection[str]) -> dict[str, list[str]]:
    """For each setting that the rows of these configs change, the one or two values that it takes."""
    rows = [_row(composed, config.row) for config in configs]
    settings = [flatten(plain(config)) for config in configs]
    changes = {key: value for row in rows for key, value in row.items() if not _is_overruled(key, value, typed)}
    found = {}
    for key, value in changes.items():
        if _is_choice(composed, key, value):
            values = [row.get(key, composed.hydra.runtime.choices[key]) for row in rows]
        else:
            values = [spell(flat[key]) for flat in settings if key in flat]
        found[key] = list(dict.fromkeys(values))
        if len(found[key]) > 2 or len(values) < len(configs):
            raise InputError(
                f"design=fraction crosses the settings that the rows change, and {key} does not take one of two values "
                "in every row. List the settings in place of the rows, as in pe=sinusoidal,rope ffn=mlp,swiglu."
            )
    return found


def _row(composed: DictConfig, name: str | None, resolve: bool = False) -> dict[str, Any]:
    rows: Any = OmegaConf.to_container(composed.rows, resolve=resolve)
    if name not in rows:
        raise InputError(f"There is no row={name}. This sweep has {', '.join(rows) or 'no rows'}.")
    return flatten(rows[name])


def _is_overruled(key: str, value: Any, typed: Collection[str]) -> bool:
    """The command beats a row's value, unless that is relative to it. Choosing a group covers its section."""
    if isinstance(value, str) and (_MULTIPLE.fullmatch(value) or "${" in value):
        return False
    return key in typed or (key.endswith((".name", "._target_")) and key.partition(".")[0] in typed)


def _is_choice(composed: DictConfig, key: str, value: Any) -> bool:
    is_group = key in ("size", "recipe") or ("." not in key and OmegaConf.is_dict(composed.get(key)))
    return is_group and isinstance(value, str)
