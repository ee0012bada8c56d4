"""Finding what a study varied, and grouping its runs by it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from tercet.errors import InputError
from tercet.studies.runs import Run
from tercet.studies.settings import Settings, natural_order, settings_of

PRESETS = ("pretraining", "row", "experiment", "recipe", "size")
"""Choices that set keys all over the config."""

GROUPS = ("task", "arch", "pe", "data", "tokenizer", "optim")

CONVENTIONAL = {
    "pretraining": "task.nsp=true",
    "row": "base",
    "pe": "sinusoidal",
    "model.norm": "post",
    "task.nsp": "true",
    "task.mask_rate": "0.15",
}
"""What the papers chose, and so what the rest is compared with."""


@dataclass(frozen=True, eq=False)
class Variant:
    """The runs that differ in nothing but seed, place and speed."""

    choices: Settings
    """The few settings that tell it from the other variants."""
    settings: Settings
    runs: list[Run]

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.choices.items()) or "all runs"

    @cached_property
    def counted(self) -> dict[int, Run]:
        """The first finished run of each seed: a second one is no further evidence."""
        first = {run.seed: run for run in reversed(self.runs) if run.finished}
        return dict(sorted(first.items()))

    def scores(self, metric: str) -> dict[int, float]:
        return {seed: run.scores[metric] for seed, run in self.counted.items() if metric in run.scores}

    def mean(self, metric: str) -> float | None:
        scores = self.scores(metric)
        return fmean(scores.values()) if scores else None


def find_variants(runs: Sequence[Run]) -> list[Variant]:
    """Group the runs, in the natural order of the settings that name the groups."""
    members: dict[frozenset[tuple[str, str]], list[Run]] = defaultdict(list)
    distinct = {}
    for run, settings in zip(runs, settings_of(runs), strict=True):
        identity = frozenset(settings.items())
        members[identity].append(run)
        distinct[identity] = settings

    typed = [key.removeprefix("varied.") for run in runs for key in run.config if key.startswith("varied.")]
    keys = _naming_keys(list(distinct.values()), set(typed))
    variants = [
        Variant({key: settings[key] for key in keys if key in settings}, settings, members[identity])
        for identity, settings in distinct.items()
    ]
    return sorted(variants, key=lambda variant: [natural_order(variant.choices.get(key, "")) for key in keys])


def factors(variants: Sequence[Variant]) -> list[str]:
    """The keys that name the variants."""
    return list(dict.fromkeys(key for variant in variants for key in variant.choices))


def varying_keys(settings: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for own in settings for key in own)
    return [key for key in keys if _count_distinct(settings, [key]) > 1]


def choose_baseline(variants: Sequence[Variant], wanted: str | None) -> Variant:
    """The most conventional variant among those that match `wanted`: some `key=value`s, or a value alone."""
    matches = [variant for variant in variants if wanted is None or _matches(variant, wanted)]
    if not matches:
        names = ", ".join(f'"{variant.name}"' for variant in variants[:12])
        raise InputError(f"--baseline {wanted} matches no variant. Choose among those of the study, such as {names}.")
    return max(
        matches, key=lambda variant: (bool(variant.counted), len(variant.choices.items() & CONVENTIONAL.items()))
    )


def _naming_keys(settings: Sequence[Settings], typed: set[str]) -> list[str]:
    """Few keys that tell all the settings apart. Causes come first, so that `recipe` stands for what it sets."""

    def precedence(key: str) -> tuple[int, bool, int]:
        for tier, names in enumerate((PRESETS, GROUPS)):
            if key in names:
                return tier, key not in typed, names.index(key)
        return 2, key not in typed, 0

    keys: list[str] = []
    for key in sorted(varying_keys(settings), key=precedence):
        if _count_distinct(settings, [*keys, key]) > _count_distinct(settings, keys):
            keys.append(key)

    for guess in [key for key in keys if key not in (*PRESETS, *GROUPS, *typed)]:
        rest = [key for key in keys if key != guess]
        if _count_distinct(settings, rest) == len(settings):
            keys = rest
    return keys


def _count_distinct(settings: Sequence[Settings], keys: Sequence[str]) -> int:
    return len({tuple(map(own.get, keys)) for own in settings})


def _matches(variant: Variant, wanted: str) -> bool:
    def holds(term: str) -> bool:
        key, equals, value = term.partition("=")
        if not equals:
            return natural_order(term) in map(natural_order, variant.choices.values())
        return key in variant.settings and natural_order(variant.settings[key]) == natural_order(value)

    return wanted == variant.name or all(map(holds, re.split(r"[\s,]+(?=[\w.]+=)", wanted.strip())))
