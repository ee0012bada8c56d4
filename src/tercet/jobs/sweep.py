"""From a multirun's overrides to its jobs: the grid, what varies in it, and the study that it belongs to."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress, count, islice, product
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser

from tercet.config.schema import Config
from tercet.config.validation import changed, plain
from tercet.console import notice
from tercet.errors import InputError, not_started
from tercet.files import digest
from tercet.jobs.command import Command
from tercet.jobs.compose import clear_errors
from tercet.jobs.fraction import in_fraction
from tercet.jobs.overrides import key_of, quoted
from tercet.jobs.rows import require_distinct, values_among_rows
from tercet.jobs.workers import call
from tercet.studies.plan import FILE, StudyPlan
from tercet.studies.variants import read_variants

MOST_JOBS = 10_000
_MANY_JOBS = 100  # They take seconds to compose.
_BESIDE_THE_VARIANT = re.compile(r"(seed|sweep|existing|decide|hydra|logger|observers|output_dir)\b|-")


Axes = dict[str, list[str]]
"""For each key, an override for each of its values."""


class Point(NamedTuple):
    """One place in the grid."""

    overrides: list[str]
    values: dict[str, Any]
    """Settings that are not typed, such as the run that it starts from."""

    @property
    def labels(self) -> dict[str, str]:
        """Each setting as it was given."""
        return _labels(self.overrides) | {key: str(value) for key, value in self.values.items()}


@dataclass(frozen=True)
class Job:
    point: Point
    derived: dict[str, Any]
    """What the study has changed in the point's config."""
    config: Config

    @property
    def choices(self) -> dict[str, str]:
        return {key: value for key, value in self.config.varied.items() if key != "seed"}

    @property
    def variant(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.choices.items())

    def changed(self, changes: Mapping[str, Any]) -> "Job":
        return Job(self.point, {**self.derived, **changes}, changed(self.config, changes))

    def moved_to(self, folder: Path) -> "Job":
        return self.changed({"output_dir": str(folder.parent), "study": folder.name})


class Sweep:
    def __init__(self, command: Command) -> None:
        self.command = command
        self.ready_made: str | None = command.composed.hydra.runtime.choices.get("sweep")
        points = [point for overrides in self._design(_axes(command)) for point in _from_each_run(overrides)]
        if len(points) > _MANY_JOBS:
            notice(f"Checking the configs of {len(points):,} jobs.")
        jobs = [Job(point, {}, self._config(point)) for point in points]
        command.require_read([job.config for job in jobs])
        self.same_runs: dict[str, str] = {}
        """The variants that come to the same settings as another, and so share its runs."""
        self.jobs = self._without_twins(self._named(jobs))

    @property
    def arguments(self) -> list[str]:
        """With which a report can repeat it."""
        typed = [override for override in self.command.typed if not override.startswith(("decide.", "existing="))]
        return ["-m", *self.command.options, *typed]

    def with_seed(self, job: Job, seed: int) -> Job:
        """It is composed again, since another setting may follow from ${seed}."""
        point = Point(job.point.overrides, job.point.values | {"seed": seed})
        return Job(point, {}, self._config(point)).changed(job.derived | {"varied": job.choices | {"seed": str(seed)}})

    def _design(self, axes: Axes) -> list[list[str]]:
        """Each job's overrides."""
        if len(axes.get("design", ())) > 1:
            raise InputError("design describes a whole study. Give it one value.")
        composed = self.command.composed
        if composed.design != "fraction":
            return _grid(axes)
        if len(axes.get("row", ())) > 1:
            axes = self._with_rows_crossed(axes)
            self.ready_made = self.ready_made and f"{self.ready_made}_fraction"  # Its variants are not the rows.
        grid = _grid(axes)
        return list(compress(grid, in_fraction(list(map(_labels, grid)), composed.decide.baseline)))

    def _with_rows_crossed(self, axes: Axes) -> Axes:
        """In place of the rows, an axis for each setting that they change and the command does not."""
        one_seed = {key: overrides[:1] if key == "seed" else overrides for key, overrides in axes.items()}
        configs = [self._config(Point(overrides, {})) for overrides in _grid(one_seed)]
        changed_by_rows = values_among_rows(self.command.composed, configs, set(map(key_of, self.command.overrides)))
        crossed = {key: [quoted(f"{key}={value}") for value in values] for key, values in changed_by_rows.items()}
        return {key: overrides for key, overrides in axes.items() if key != "row"} | crossed

    def _config(self, point: Point) -> Config:
        try:
            return self.command.composer.config(point.overrides, point.values)
        except InputError as error:
            raise not_started(" ".join(point.overrides), error) from None

    def _named(self, jobs: list[Job]) -> list[Job]:
        """Tell each job what varies, and the name of its study."""
        labels = [job.point.labels for job in jobs]
        shared = [key for key in labels[0] if all(key in job for job in labels)]  # Only some `init`s may be studies.
        keys = [key for key in shared if len({job[key] for job in labels}) > 1]
        if "pretraining" in shared:  # It names each `init` more briefly.
            keys = [key for key in keys if key != "init"]
        if jobs[0].config.decide.margin and "seed" in shared and "seed" not in keys:
            keys.append("seed")
        study: dict[str, str] = {}
        if jobs[0].config.study is None:
            study["study"], keys = self._find_study(jobs, keys)
        elif _holds_other_data(Path(jobs[0].config.output_dir, jobs[0].config.study), jobs):
            notice(f"The runs in the study {jobs[0].config.study} sat another test, so they will be incomparable.")
        keys.sort(key=lambda key: key == "seed")
        return [
            job.changed(study | {"varied": {re.sub(r"[^\w.]", "_", key): job.point.labels[key] for key in keys}})
            for job in jobs
        ]

    def _find_study(self, jobs: list[Job], keys: list[str]) -> tuple[str, list[str]]:
        """Its name, and the keys that it varies. The seed is no part of the name, so more seeds join the same study."""
        root = Path(jobs[0].config.output_dir)
        name = self.ready_made or "-".join(re.sub(r"[^\w.]", "_", key) for key in keys if key != "seed")
        if not name and (joined := _study_to_join(root, jobs[0].point.labels)):
            name, keys = joined[0], [*joined[1], *keys]
        if name == "block" and not self.ready_made:  # That of sweep=block, which varies other things.
            name = "blocks"
        name = name or "seed"
        for folder in (root / (name if number == 1 else f"{name}-{number}") for number in count(1)):
            if not _holds_other_data(folder, jobs):
                break
            notice(f"The runs in {folder} sat another test, so this sweep does not join them.")
        if _has_runs(folder):
            notice(f"This sweep joins the study in {folder}. To keep it apart, pass study=NAME.")
        return folder.name, keys

    def _without_twins(self, jobs: list[Job]) -> list[Job]:
        first: dict[str, Job] = {}
        for job in jobs:
            twin = first.setdefault(digest(plain(replace(job.config, varied={}, row=None))), job)
            if twin.config.row != job.config.row:
                typed = set(map(key_of, self.command.overrides))
                require_distinct(self.command.composed, twin.config.row, job.config.row, typed)
            if twin.variant != job.variant:
                self.same_runs[job.variant] = twin.variant
        return list(first.values())


def _axes(command: Command) -> Axes:
    """The command's overrides replace the sweeper's `params` of the same key."""
    params = command.composed.hydra.sweeper.get("params") or {}
    given = [*(f"{key}={values}" for key, values in params.items()), *command.overrides]
    axes: Axes = {}
    with clear_errors():
        for override in OverridesParser.create(command.composer.hydra.config_loader).parse_overrides(given):
            key = override.get_key_element()
            if not override.is_sweep_override():
                axes[key] = [str(override.input_line)]
            elif override.is_discrete_sweep():
                axes[key] = [f"{key}={value}" for value in islice(override.sweep_string_iterator(), MOST_JOBS + 1)]
            else:
                raise InputError(f"{override.input_line} lists no values. List some, or add hydra/sweeper=optuna.")
    return axes


def _grid(axes: Axes) -> list[list[str]]:
    sizes = list(map(len, axes.values()))
    if math.prod(sizes) > MOST_JOBS:
        size = f"{'over ' if max(sizes) > MOST_JOBS else ''}{math.prod(min(n, MOST_JOBS) for n in sizes):,}"
        raise InputError(
            f"This grid has {size} jobs, and a sweep takes at most {MOST_JOBS:,}. "
            "List fewer values, or search them with hydra/sweeper=optuna."
        )
    if not all(sizes):
        raise InputError(f"{next(key for key in axes if not axes[key])} is given no value. List at least one.")
    return list(map(list, product(*axes.values())))


def _from_each_run(overrides: list[str]) -> list[Point]:
    """An `init` that names a study stands for all its finished runs. Each keeps its seed and its variant's name."""
    labels = _labels(overrides)
    study = Path(labels.get("init", ""))
    if "init" not in labels or not _has_runs(study):
        return [Point(overrides, {})]
    points = []
    for variant in read_variants(study):
        for seed, run in variant.counted.items():
            values = {"pretraining": variant.name, "init": str(run.folder.path)}
            points.append(Point(overrides, values if "seed" in labels else values | {"seed": seed}))
    if not points:
        raise InputError(f"{study} has no finished run to start from. Finish its sweep first.")
    return points


def _study_to_join(root: Path, labels: dict[str, str]) -> tuple[str, list[str]] | None:
    """A sweep over seeds alone adds a variant to a study, if it differs from that one's command in what it varies."""
    found = set()
    for path in root.glob(f"*/{FILE}"):
        plan = StudyPlan.read(path.parent)
        planned = _labels([argument for argument in plan.command if "=" in argument])
        differing = {key for key in planned | labels if planned.get(key) != labels.get(key)} - set(plan.varied)
        if plan.varied and labels.keys() >= set(plan.varied) and all(map(_BESIDE_THE_VARIANT.match, differing)):
            found.add((re.sub(r"-\d+$", "", path.parent.name), tuple(plan.varied)))  # The data chooses among those.
    if len(found) != 1:
        return None
    name, varied = found.pop()
    return name, list(varied)


def _holds_other_data(folder: Path, jobs: list[Job]) -> bool:
    return _has_runs(folder) and not call("tercet.jobs.preflight.belongs_in", folder, [job.config for job in jobs])


def _has_runs(folder: Path) -> bool:
    return any(folder.glob("*/result.json"))


def _labels(overrides: list[str]) -> dict[str, str]:
    return {key_of(override): override.partition("=")[2].replace("'", "") for override in overrides}
