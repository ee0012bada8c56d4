"""The settings that can change a run's result, spelt as users type them."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from tercet.runs.identity import PLACE_AND_SPEED
from tercet.studies.runs import Run

Settings = dict[str, str]

_PATHS = {"data": ("data.train", "data.val", "data.test", "data.path"), "init": ("init",)}
"""For each fingerprint, the settings that say where its content was."""


def settings_of(runs: Sequence[Run]) -> list[Settings]:
    """Each run's settings but for the seed, so that two runs are of one variant if theirs are equal."""
    settings = [
        {key.removesuffix(".name"): spell(value) for key, value in run.config.items() if _can_vary(key)} for run in runs
    ]
    by_pretraining = all(run.config.get("pretraining") for run in runs)  # Then each seed has an `init` of its own.
    for kind in ["data"] if by_pretraining else _PATHS:
        if any(kind in run.result.fingerprints for run in runs):
            for own, content in zip(settings, _contents(runs, settings, kind), strict=True):
                own |= content
    return settings


def spell(value: Any) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case float():
            return str(value).removesuffix(".0")
        case [only]:
            return spell(only)
        case list():
            return f"[{','.join(map(spell, value))}]"
    return str(value)


def natural_order(text: str) -> tuple[float | str, ...]:
    """A sort key under which 1e-05 comes before 0.001, and heads_4 before heads_16."""
    with suppress(ValueError):
        return ("", float(text))
    return tuple(int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text)))


@cache
def _can_vary(key: str) -> bool:
    return not any(key == name or key.startswith(f"{name}.") for name in ("seed", *PLACE_AND_SPEED))


def _contents(runs: Sequence[Run], settings: Sequence[Settings], kind: str) -> list[Settings]:
    """One setting per run that is equal where the content is, and that names the content by its path if it can."""
    key = next((key for key in _PATHS[kind] if len({spell(run.config.get(key)) for run in runs}) > 1), None)
    paths = [spell(run.config.get(key)) if key else "" for run in runs]
    hashes = [run.result.fingerprints.get(kind) for run in runs]

    path_of: dict[str, str] = {}
    for content, path in zip(hashes, paths, strict=True):
        if content:
            path_of.setdefault(content, path)
    uses = Counter(path_of.values())
    label_of = {content: path if uses[path] == 1 else f"{path}#{content[:6]}" for content, path in path_of.items()}

    # A run that failed before reading its input has no fingerprint. It joins a run that looks the same, if any.
    looks = [(path, frozenset(own.items())) for path, own in zip(paths, settings, strict=True)]
    known = {look: label_of[content] for look, content in zip(looks, hashes, strict=True) if content}
    labels = [label_of[content] if content else known.get(look) for look, content in zip(looks, hashes, strict=True)]
    return [{key or f"{kind}.content": label or path} for label, path in zip(labels, paths, strict=True)]
