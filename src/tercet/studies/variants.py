"""From run folders to variants. A variant is the runs that differ only in their seed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from tercet.config.schema import PARTS, Config
from tercet.config.validation import flatten, plain, validate
from tercet.errors import InputError
from tercet.migrations.results import source_digest
from tercet.runs.folder import Result, RunFolder, find_runs
from tercet.runs.identity import PLACE_AND_SPEED

RUNG = "rung"
BUDGET = "budget"
RATE = "optim.lr"
DECAY = "optim.weight_decay"
SOURCE = "source"
"""Stands for the user's source among a variant's settings, as the start of its digest."""

PRESETS = (RUNG, BUDGET, "tokens_per_parameter", "pretraining", "row", "experiment", "recipe", "size")
"""Choices that set keys all over the config."""

GROUPS = ("task", "arch", "pe", *PARTS, "losses", "data", "tokenizer", "optim")

CONVENTIONAL = {
    "pretraining": "task.nsp=true",
    "row": "base",
    "pe": "sinusoidal",
    **{group: part["name"] for group, part in PARTS.items()},
    "losses": "none",
    "model.norm": "post",
    "model.n_kv_heads": "null",
    "task.nsp": "true",
    "task.mask_rate": "0.15",
}
"""What the papers chose, and so what the rest is compared with."""

PATHS = {"data": ("data.train", "data.val", "data.test", "data.path", "data.overlap"), "init": ("init",)}
"""For each fingerprint, the settings that say where its content came from."""

_DIGEST_SHOWN = 6
_FRAMEWORKS = ("tercet.", "torch.", "pytorch_lightning.")

Settings = dict[str, str]


@dataclass(frozen=True)
class StudyRun:
    name: str
    folder: RunFolder
    config: dict[str, Any]
    """Flat, as in {"model.n_heads": 4}."""
    result: Result
    began: float = 0.0
    """When its config was written, which only serves to put versions in order."""

    @property
    def seed(self) -> int:
        return self.config["seed"]

    @property
    def finished(self) -> bool:
        return self.result.status == "finished"

    @cached_property
    def scores(self) -> dict[str, float]:
        """Everything that runs can be compared by: the metrics, what was logged, and what they cost."""
        result = self.result
        costs = {"parameters": result.parameters, "train_tokens": result.train_tokens}
        speed = {"tokens_per_second": result.train_tokens / result.train_seconds} if result.train_seconds else {}
        return {**result.logged, **result.metrics, **costs, "train_seconds": result.train_seconds, **speed}

    @cached_property
    def users_classes(self) -> frozenset[str]:
        keys = [key for key in self.config if key.endswith(("._target_", "data.reader")) and _can_vary(key)]
        targets = [str(self.config[key]) for key in keys if self.config[key]]
        return frozenset(target for target in targets if not target.startswith(_FRAMEWORKS))


@dataclass(frozen=True)
class LeftOut:
    """A run that gives no score, and why."""

    run: str
    status: str
    reason: str


@dataclass(frozen=True, eq=False)
class Variant:
    """The runs that share their settings, their data and the user's source."""

    choices: Settings
    """The few settings that tell it from the other variants."""
    settings: Settings
    runs: list[StudyRun]
    also: tuple[str, ...] = ()
    """The names of variants that came to the same settings."""
    chosen: tuple[str, ...] = ()
    """The settings for which `--best-lr` chose it among others."""

    @property
    def tuned(self) -> tuple[str, ...]:
        """The settings that were chosen for it on validation, by the study or from a grid."""
        asked = {RATE: "tune.lr", DECAY: "tune.weight_decay"}
        return self.chosen or tuple(
            key for key in asked if any(run.config.get(asked[key]) is True for run in self.runs)
        )

    @property
    def name(self) -> str:
        name = " ".join(f"{key}={value}" for key, value in self.choices.items()) or "all runs"
        return f"{name} (also {', '.join(self.also)})" if self.also else name

    def name_on_any_rung(self, *left_out: str) -> str:
        """By the values that were typed, since a rung changes the widths."""
        typed = self.runs[0].config if self.runs and self.choices.get(RUNG) else {}
        keys = [key for key in self.choices if key not in (RUNG, BUDGET, *left_out)]
        return " ".join(f"{key}={typed.get(f'varied.{key}', self.choices[key])}" for key in keys)

    @cached_property
    def counted(self) -> dict[int, StudyRun]:
        """The first finished run of each seed: a second one is no further evidence."""
        first = {run.seed: run for run in reversed(self.runs) if run.finished}
        return dict(sorted(first.items()))

    @property
    def finished(self) -> list[StudyRun]:
        return list(self.counted.values())

    def scores(self, metric: str) -> dict[int, float]:
        return {seed: run.scores[metric] for seed, run in self.counted.items() if metric in run.scores}

    def mean(self, metric: str) -> float | None:
        scores = self.scores(metric)
        return fmean(scores.values()) if scores else None

    @property
    def flops(self) -> float:
        """Those of training, on average over the runs that counted them. 0 if none did."""
        results = [run.result for run in self.finished]
        counted = [result.flops_per_step * result.steps for result in results if result.flops_per_step]
        return fmean(counted or [0])

    def failures(self, metric: str) -> dict[int, StudyRun]:
        """The seeds that failed, and those that lack a score which others have, since theirs was not finite."""
        scores = self.scores(metric)
        failed = [run for run in self.runs if run.result.status == "failed" and run.seed not in self.counted]
        unscored = [run for run in self.finished if scores and run.seed not in scores]
        return {run.seed: run for run in [*failed, *unscored]}


def read_runs(*directories: Path) -> tuple[list[StudyRun], list[LeftOut]]:
    """Return the runs that can be read, and those that are damaged."""
    runs = []
    damaged = []
    seen = set()
    for directory in directories:
        for folder in _run_folders(directory):
            if folder.path.resolve() in seen:
                continue
            seen.add(folder.path.resolve())
            name = (folder.path if len(directories) > 1 else folder.path.relative_to(directory)).as_posix()
            try:
                runs.append(read_run(name, folder))
            except InputError as error:
                damaged.append(LeftOut(name, "damaged", str(error)))
    return runs, damaged


def _run_folders(directory: Path) -> list[RunFolder]:
    if not directory.is_dir():
        raise InputError(f"{directory} is not a folder. Give the folder of a study, such as outputs/pe.")
    if folders := find_runs(directory):
        return folders
    raise InputError(
        f"There are no runs in {directory}: no folder below it has a result.json. "
        "Give the folder of a study, such as outputs/pe, or make one with `tercet train sweep=pe`."
    )


def read_run(name: str, folder: RunFolder) -> StudyRun:
    config = folder.read_config()
    path = folder.path / "config.yaml"
    # The schema fills in the settings that are newer than the run. A config that it refuses still has a story to tell.
    with suppress(InputError):
        config = plain(validate(Config, config))
    if not isinstance(config.get("seed"), int):
        raise InputError(f"{path} has no seed. Restore it, or move the run folder away.")
    return StudyRun(name, folder, flatten(config), folder.read_result(), path.stat().st_mtime)


def read_variants(directory: Path) -> list[Variant]:
    return find_variants(read_runs(directory)[0])


def find_variants(runs: Sequence[StudyRun]) -> list[Variant]:
    """Group the runs, in the natural order of the settings that name the groups. Versions come oldest first."""
    members: dict[frozenset[tuple[str, str]], list[StudyRun]] = defaultdict(list)
    distinct: dict[frozenset[tuple[str, str]], Settings] = {}
    sources: dict[frozenset[str], set[str | None]] = defaultdict(set)  # The versions of each set of a user's classes.
    for run, settings in zip(runs, _settings_of(runs), strict=True):
        identity = frozenset(settings.items())
        members[identity].append(run)
        distinct[identity] = settings
        sources[run.users_classes].add(settings.get(SOURCE))

    swept = [{key.removeprefix("varied.") for key in run.config if key.startswith("varied.")} for run in runs]
    keys = _naming_keys(list(distinct.values()), swept)
    variants = []
    for identity, settings in distinct.items():
        was_edited = len(sources[members[identity][0].users_classes]) > 1
        naming = [*keys, SOURCE] if was_edited else keys
        variants.append(Variant({key: settings[key] for key in naming if key in settings}, settings, members[identity]))

    def place(variant: Variant) -> tuple[object, ...]:
        values = [variant.choices.get(key, "").partition("#")[0] for key in keys]
        return *map(natural_order, values), min(run.began for run in variant.runs)

    return sorted(variants, key=place)


def _settings_of(runs: Sequence[StudyRun]) -> list[Settings]:
    """Each run's settings but for the seed, so that two runs are of one variant if theirs are equal."""
    typed = [
        {key.removesuffix(".name"): spell(value) for key, value in run.config.items() if _can_vary(key)} for run in runs
    ]
    for settings in typed:  # The section has no name of its own.
        names = sorted({key.split(".")[1] for key in settings if key.startswith("losses.")})
        settings["losses"] = spell(names or "none")
    by_pretraining = all(run.config.get("pretraining") for run in runs)  # Then each seed has an `init` of its own.
    contents: list[Settings] = [{} for _ in runs]
    for kind in ["data"] if by_pretraining else PATHS:
        for content, label in zip(contents, _content_labels(runs, kind), strict=True):
            content |= label
    for content, run in zip(contents, runs, strict=True):
        if digest := source_digest(run.result.fingerprints, bool(run.users_classes)):
            content[SOURCE] = digest[:_DIGEST_SHOWN]

    # A run that failed before reading its input has no fingerprints. It joins a run that has its settings, if any.
    looks = [frozenset(settings.items()) for settings in typed]
    known = {look: content for look, content, run in zip(looks, contents, runs, strict=True) if run.result.fingerprints}
    return [
        settings | (content if run.result.fingerprints else known.get(look, content))
        for settings, look, content, run in zip(typed, looks, contents, runs, strict=True)
    ]


def _content_labels(runs: Sequence[StudyRun], kind: str) -> list[Settings]:
    """One setting per run that is equal where the content is, and that names the content by its path if it can."""
    key = next((key for key in PATHS[kind] if len({spell(run.config.get(key)) for run in runs}) > 1), None)
    paths = [spell(run.config.get(key)) if key else "" for run in runs]
    digests = [run.result.fingerprints.get(kind, "") for run in runs]

    path_of: dict[str, str] = {}
    for digest, path in zip(digests, paths, strict=True):
        if digest:
            path_of.setdefault(digest, path)
    uses = Counter(path_of.values())
    labels = {
        digest: path if uses[path] == 1 else f"{path}#{digest[:_DIGEST_SHOWN]}" for digest, path in path_of.items()
    }
    return [{key or f"{kind}.content": labels.get(digest, path)} for digest, path in zip(digests, paths, strict=True)]


@cache
def _can_vary(key: str) -> bool:
    return not any(key == name or key.startswith(f"{name}.") for name in ("seed", *PLACE_AND_SPEED))


def _naming_keys(settings: Sequence[Settings], swept: Sequence[set[str]]) -> list[str]:
    """The keys that were swept, and few more that tell all the settings apart.

    Causes come first, so that `recipe` stands for what it sets. `swept` has the keys of each run's sweep.
    """
    typed = set().union(*swept)
    always_swept = typed.intersection(*swept)  # In a fraction, some follow from the others.

    def precedence(key: str) -> tuple[int, bool, int]:
        for tier, names in enumerate((PRESETS, GROUPS)):
            if key in names:
                return tier, key not in typed, names.index(key)
        if key in (DECAY, RATE) and key not in typed:  # If they were tuned, they follow from whatever else differs.
            return 3, key == RATE, 0
        return 2, key not in typed, 0

    def count_distinct(keys: Sequence[str]) -> int:
        return len({tuple(map(values.get, keys)) for values in settings})

    candidates = dict.fromkeys(key for values in settings for key in values if key != SOURCE)
    varying = [key for key in candidates if count_distinct([key]) > 1]
    keys: list[str] = []
    for key in sorted(varying, key=precedence):
        if key in always_swept or count_distinct([*keys, key]) > count_distinct(keys):
            keys.append(key)

    for guess in [key for key in keys if key not in (*PRESETS, *GROUPS, *typed)]:
        rest = [key for key in keys if key != guess]
        if count_distinct(rest) == count_distinct(keys):
            keys = rest
    return keys


def finished_runs(variants: Iterable[Variant]) -> list[StudyRun]:
    return [run for variant in variants for run in variant.finished]


def factors(variants: Sequence[Variant]) -> list[str]:
    """The keys that name the variants."""
    return list(dict.fromkeys(key for variant in variants for key in variant.choices))


def choose_baseline(variants: Sequence[Variant], wanted: str | None, option: str = "--baseline ") -> Variant:
    """The most conventional variant among those that match `wanted`: some `key=value`s, or a value alone."""
    found = [variant for variant in variants if wanted is None or matches(variant, wanted)]
    if not found:
        names = ", ".join(f'"{variant.name}"' for variant in variants[:12])
        raise InputError(f"{option}{wanted} matches no variant. Choose among those of the study, such as {names}.")
    return max(found, key=lambda variant: (bool(variant.counted), len(variant.choices.items() & CONVENTIONAL.items())))


def baseline_among(choices: Mapping[str, Settings], wanted: str | None, option: str = "decide.baseline=") -> str:
    """The same choice before there are runs, from what each named variant varies."""
    names = {Variant(choices[name], choices[name], []): name for name in sorted(choices, key=natural_order)}
    return names[choose_baseline(list(names), wanted, option)]


def matches(variant: Variant, wanted: str) -> bool:
    def holds(term: str) -> bool:
        key, equals, value = term.partition("=")
        if not equals:
            return natural_order(term) in map(natural_order, variant.choices.values())
        typed = (run.config.get(f"varied.{key}") for run in variant.runs)  # A path, say, is stored otherwise.
        return natural_order(value) in map(natural_order, filter(None, [variant.settings.get(key), *typed]))

    return wanted in (variant.name, *variant.also) or all(map(holds, re.split(r"[\s,]+(?=[\w.]+=)", wanted.strip())))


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
