"""Finding what a study varied, and grouping its runs by it. A variant is the runs that differ only in their seed."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import fmean
from typing import Any

from tercet.errors import InputError
from tercet.runs.identity import PLACE_AND_SPEED
from tercet.studies.runs import StudyRun
from tercet.studies.scores import badness, quantity

RUNG = "rung"
PRESETS = (RUNG, "tokens_per_parameter", "pretraining", "row", "experiment", "recipe", "size")
"""Choices that set keys all over the config."""

GROUPS = ("task", "arch", "pe", "attention", "ffn", "norm_layer", "data", "tokenizer", "optim")

CONVENTIONAL = {
    "pretraining": "task.nsp=true",
    "row": "base",
    "pe": "sinusoidal",
    "attention": "full",
    "ffn": "mlp",
    "norm_layer": "layernorm",
    "model.norm": "post",
    "task.nsp": "true",
    "task.mask_rate": "0.15",
}
"""What the papers chose, and so what the rest is compared with."""
Settings = dict[str, str]

_PATHS = {"data": ("data.train", "data.val", "data.test", "data.path"), "init": ("init",)}
"""For each fingerprint, the settings that say where its content was."""
RATE = "optim.lr"


@dataclass(frozen=True, eq=False)
class Variant:
    """The runs that differ in nothing but seed, place and speed."""

    choices: Settings
    """The few settings that tell it from the other variants."""
    settings: Settings
    runs: list[StudyRun]
    also: tuple[str, ...] = ()
    """The names of variants that came to the same settings."""

    @property
    def name(self) -> str:
        name = " ".join(f"{key}={value}" for key, value in self.choices.items()) or "all runs"
        return f"{name} (also {', '.join(self.also)})" if self.also else name

    def name_on_any_rung(self, *left_out: str) -> str:
        """By the values that were typed, since a rung changes the widths."""
        typed = self.runs[0].config if self.runs and self.choices.get(RUNG) else {}
        keys = [key for key in self.choices if key not in (RUNG, *left_out)]
        return " ".join(f"{key}={typed.get(f'varied.{key}', self.choices[key])}" for key in keys)

    @cached_property
    def counted(self) -> dict[int, StudyRun]:
        """The first finished run of each seed: a second one is no further evidence."""
        first = {run.seed: run for run in reversed(self.runs) if run.finished}
        return dict(sorted(first.items()))

    def scores(self, metric: str) -> dict[int, float]:
        return {seed: run.scores[metric] for seed, run in self.counted.items() if metric in run.scores}

    def mean(self, metric: str) -> float | None:
        scores = self.scores(metric)
        return fmean(scores.values()) if scores else None


def find_variants(runs: Sequence[StudyRun]) -> list[Variant]:
    """Group the runs, in the natural order of the settings that name the groups."""
    members: dict[frozenset[tuple[str, str]], list[StudyRun]] = defaultdict(list)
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


def choose_baseline(variants: Sequence[Variant], wanted: str | None, option: str = "--baseline ") -> Variant:
    """The most conventional variant among those that match `wanted`: some `key=value`s, or a value alone."""
    found = [variant for variant in variants if wanted is None or matches(variant, wanted)]
    if not found:
        names = ", ".join(f'"{variant.name}"' for variant in variants[:12])
        raise InputError(f"{option}{wanted} matches no variant. Choose among those of the study, such as {names}.")
    return max(found, key=lambda variant: (bool(variant.counted), len(variant.choices.items() & CONVENTIONAL.items())))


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


def matches(variant: Variant, wanted: str) -> bool:
    def holds(term: str) -> bool:
        key, equals, value = term.partition("=")
        if not equals:
            return natural_order(term) in map(natural_order, variant.choices.values())
        typed = (run.config.get(f"varied.{key}") for run in variant.runs)  # A path, say, is stored otherwise.
        return natural_order(value) in map(natural_order, filter(None, [variant.settings.get(key), *typed]))

    return wanted in (variant.name, *variant.also) or all(map(holds, re.split(r"[\s,]+(?=[\w.]+=)", wanted.strip())))


def settings_of(runs: Sequence[StudyRun]) -> list[Settings]:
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


def _contents(runs: Sequence[StudyRun], settings: Sequence[Settings], kind: str) -> list[Settings]:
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


def rate_families(variants: Sequence[Variant]) -> list[list[Variant]]:
    """The variants in groups that differ only in their learning rate."""
    families: dict[tuple[tuple[str, str], ...], list[Variant]] = defaultdict(list)
    for variant in variants:
        families[tuple(choice for choice in variant.choices.items() if choice[0] != RATE)].append(variant)
    return list(families.values())


def at_best_rates(variants: Sequence[Variant], metric: str) -> tuple[list[Variant], list[str]]:
    """Keep one rate of each variant, chosen on validation. Also return what a reader should know of the choice."""
    if RATE not in factors(variants):
        raise InputError(
            f"--best-lr needs a study that tried several values of {RATE} for a variant, and this one did not. "
            f"Leave it out, or add {RATE}=0.001,0.003,0.01 to the sweep."
        )
    criterion = f"val/{quantity(metric)}"
    if not any(variant.scores(criterion) for variant in variants):
        criterion = "val/loss"

    notes = [f"Each variant is shown at the learning rate with its best mean {criterion}."]
    if metric.startswith("val/"):
        notes.append("The rates were chosen on the split that is reported, which flatters every score a little.")
    kept = []
    for family in rate_families(variants):
        kept.append(best := _best(family, criterion))
        if best.counted and best in (family[0], family[-1]):
            notes.append(f"{best.name} is at the edge of the rates tried, so a better one may lie beyond.")
    return kept, notes


def _best(family: Sequence[Variant], criterion: str) -> Variant:
    scored = {variant: scores for variant in family if (scores := variant.scores(criterion))}
    if not scored:
        return family[0]
    shared = set.intersection(*map(set, scored.values()))

    def rank(variant: Variant) -> tuple[bool, float]:
        # A rate at which some seeds diverged would otherwise be judged by its survivors.
        unstable = any(run.result.status == "failed" for run in variant.runs)
        scores = scored[variant]
        return unstable, badness(criterion, fmean(scores[seed] for seed in shared or scores))

    return min(scored, key=rank)
