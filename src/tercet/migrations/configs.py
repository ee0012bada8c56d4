"""The settings in a stored `config.yaml` or `model/config.json`."""

from typing import Any

# A setting that a stored config lacks takes its default, unless its absence meant something else. So a change to a
# default in `config/schema.py` puts the old one here.
_WHEN_ABSENT: dict[str, dict[str, Any]] = {
    "data": {"overlap": "keep", "split_rule": "position"},
}


def upgrade_config(stored: dict[str, Any]) -> dict[str, Any]:
    sections = {name: absent | stored[name] for name, absent in _WHEN_ABSENT.items() if name in stored}
    return stored | sections


def upgrade_model_config(stored: dict[str, Any]) -> dict[str, Any]:
    """A model's config also holds what its task chose for itself."""
    if stored["task"].get("name") == "mlm_nsp":
        stored = stored | {"task": {"infilling": "list"} | stored["task"]}
    return upgrade_config(stored)
