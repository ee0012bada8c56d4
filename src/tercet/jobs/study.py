"""A study from its plan to its last run: sizing and matching the variants, tuning their rates, and adding seeds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import count, islice
from pathlib import Path
from typing import Any

from filelock import FileLock
from omegaconf import DictConfig

from tercet.config.schema import Config
from tercet.console import notice
from tercet.errors import InputError
from tercet.jobs import ladder
from tercet.jobs.compose import Composer
from tercet.jobs.progress import Outcome
from tercet.jobs.sweep import Job, Sweep, open_sweep
from tercet.jobs.workers import SERVER, call
from tercet.runs.environment import is_first_process, started_once
from tercet.runs.folder import RunFolder, find_runs
from tercet.runs.identity import study_path
from tercet.studies.plan import FILE, FIRST_LOOK, StudyPlan
from tercet.studies.scores import badness, validation_metric
from tercet.studies.variants import Variant, choose_baseline, natural_order

TUNING_SEED = 1_000_003
_MOST_DOUBLINGS = 6  # How far a search may take a rate from the config's, either way.


@dataclass(frozen=True)
class StudyResult:
    jobs: list[tuple[Config, Outcome]]
    signal: int = 0
    """The one that stopped it."""

    @property
    def folders(self) -> list[Path]:
        return list(dict.fromkeys(study_path(config) for config, _ in self.jobs))


class Study:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.config = sweep, sweep.jobs[0].config
        self.folder, self.decide = study_path(self.config), self.config.decide
        self.plan = StudyPlan.read(self.folder)
        self.jobs, self.same_runs = _without_twins(sweep.jobs)
        self._check()
        if self.decide.margin:
            self.jobs = self._first_round()
        if any(job.config.rung for job in self.jobs):
            self._size_rungs()
        if self.config.match:
            for own in self.groups.values():
                self._derive(call(_match, self.config.match, self._baseline(own).variant, _configs(own)))
        if self.config.rung:
            rising = {name: job.config for own in self.groups.values() for name, job in own.items()}
            found, n_seeds = call(ladder.costs, rising), len({job.config.seed for job in self.jobs})
            notice(ladder.describe_costs(found, n_seeds, self.config.tokens_per_parameter))

    @property
    def variants(self) -> dict[str, Job]:
        """The first job of each, by its name."""
        first = {job.variant: job for job in reversed(self.jobs)}
        return {name: first[name] for name in sorted(first, key=natural_order)}

    @property
    def groups(self) -> dict[float, dict[str, Job]]:
        """The variants that are compared with each other: those of each rung, or else all."""
        groups: dict[float, dict[str, Job]] = {}
        for name, job in self.variants.items():
            groups.setdefault(job.config.rung or 1, {})[name] = job
        return dict(sorted(groups.items()))

    @property
    def baseline(self) -> str:
        """As the plan names it, which is the same for every rung."""
        choices = self._baseline(next(iter(self.groups.values()))).choices
        return Variant(choices, choices, []).name_on_any_rung()

    @property
    def comparisons(self) -> int:
        return len(self.variants) - len(self.groups)

    def run(self) -> StudyResult:
        import_module("tercet.studies.formats.files")  # For the report, while the workers' server is starting.
        threads = self.sweep.share_machine(self.jobs, self.plan.threads or self._earlier_threads())
        self._store(self._planned(threads))
        if self.config.tune.lr and not self._tune():
            return StudyResult([(self.config, Outcome("unfinished"))], self.sweep.signal)
        notice(f"{len(self.jobs)} jobs in {self.folder}{self.sweep.at_a_time}")
        ended = list(zip(self.jobs, self.sweep.launch(self.jobs), strict=True))
        if self.decide.margin:
            ended += self._add_seeds(ended)
        return StudyResult([(job.config, outcome) for job, outcome in ended], self.sweep.signal)

    def _baseline(self, variants: dict[str, Job]) -> Job:
        wanted = self.decide.baseline or self.plan.baseline or None
        named = {Variant(job.choices, job.choices, []): job for job in variants.values()}
        source = "decide.baseline=" if self.decide.baseline else f"The baseline in {self.folder / FILE}, "
        return named[choose_baseline(list(named), self.same_runs.get(wanted or "", wanted), source)]

    def _size_rungs(self) -> None:
        if any(job.config.init or not job.config.rung for job in self.jobs):
            raise InputError("Every run of a ladder has a rung, and starts from scratch. Leave out init and rung=null.")
        if len({job.config.tokens_per_parameter for job in self.jobs}) > 1:
            raise InputError("tokens_per_parameter describes a whole ladder. Give it one value.")
        if given := ladder.overruled_budgets(self.config):
            notice(f"Warning: tokens_per_parameter sets each rung's budget, in place of {' and '.join(given)}.")
        self._change(ladder.narrowed({rung: _configs(own) for rung, own in self.groups.items()}))
        budgets = call(ladder.budgets, {rung: self._baseline(own).config for rung, own in self.groups.items()})
        self._change({name: budgets[rung] for rung, own in self.groups.items() for name in own})

    def _check(self) -> None:
        asked = [
            self.decide.margin and "decide.margin",
            self.config.tune.lr and "tune.lr",
            self.config.match and "match",
        ]
        if not (name := next(filter(None, asked), None)):
            return
        if len({(job.config.decide, job.config.tune, job.config.match, job.config.study) for job in self.jobs}) > 1:
            raise InputError("decide.*, tune.lr, match and study describe a whole study. Give each one value.")
        if not self.comparisons and (self.decide.margin or self.config.match):
            raise InputError(f"{name} compares variants, and this sweep has one. List several, as in pe=rope,learned.")
        if self.decide.margin and self.config.pretraining:
            raise InputError("decide.margin adds seeds, and each would need a run of its own in init. Leave it out.")
        if (self.decide.margin or self.config.tune.lr) and not started_once():
            raise InputError(
                f"{name} needs one process to lead the study. Use hydra/launcher=slurm, not srun or torchrun."
            )
        if self.config.tune.lr and (
            "optim.lr" in self.config.varied or not all(job.config.optim.lr for job in self.jobs)
        ):
            raise InputError("tune.lr searches around one optim.lr. Give it a single number, and do not sweep it.")

    def _first_round(self) -> list[Job]:
        """A sequential study starts with three seeds, or with those that the sweep lists."""
        given = len({job.config.seed for job in self.jobs})
        if given > self.decide.max_seeds:
            raise InputError(f"The sweep has {given} seeds, over decide.max_seeds={self.decide.max_seeds}. Raise it.")
        more = self._seeds()[given:FIRST_LOOK]
        return self.jobs + [self.sweep.changed(job, seed) for seed in more for job in self.variants.values()]

    def _seeds(self) -> list[int]:
        given = sorted({job.config.seed for job in self.jobs})
        return [*given, *islice(count(given[-1] + 1), self.decide.max_seeds - len(given))]

    def _derive(self, changes: dict[str, dict[str, Any]]) -> None:
        for name, own in changes.items():
            notice(f"{name or 'The run'} takes {' '.join(f'{key}={value}' for key, value in own.items() if value)}.")
        self._change(changes)

    def _change(self, changes: dict[str, dict[str, Any]]) -> None:
        self.jobs = [
            self.sweep.changed(job, derived=changes[job.variant]) if job.variant in changes else job
            for job in self.jobs
        ]

    def _earlier_threads(self) -> int | None:
        """Of a study from before plans were stored."""
        try:
            return next((run.read_result().hardware.get("threads") for run in find_runs(self.folder)), None)
        except InputError:
            return None

    def _planned(self, threads: int | None) -> StudyPlan:
        old, decide, varied = self.plan, self.decide, [key for key in self.config.varied if key != "seed"]
        plan = replace(old, threads=old.threads or threads, same_runs=old.same_runs | self.same_runs)
        if len(self.variants) > 1 or not old.command:
            plan = replace(plan, command=self.sweep.command, varied=varied, match=self.config.match)
        baseline = self.baseline if decide.baseline or decide.margin or self.config.match else old.baseline
        plan = replace(plan, metric=decide.metric or old.metric, baseline=baseline)
        if decide.margin:
            comparisons = max(old.comparisons, self.comparisons)
            plan = replace(
                plan, margin=decide.margin, max_seeds=decide.max_seeds, seeds=self._seeds(), comparisons=comparisons
            )
        n_runs = sum((run.path / "model").exists() for run in find_runs(self.folder))
        changed = [
            f"decide.{key} was changed from {getattr(old, key) or 'its default'} to {getattr(plan, key)}"
            for key in ("metric", "baseline", "margin", "max_seeds")
            if old.margin and getattr(old, key) != getattr(plan, key)
        ]
        changed += ["The seeds were changed"] * any(map(int.__ne__, old.seeds, plan.seeds))
        return replace(plan, changes=old.changes + [f"{change} after {n_runs} runs." for change in changed if n_runs])

    def _store(self, plan: StudyPlan) -> None:
        self.plan = plan
        if is_first_process() and "study" not in self.config.varied:
            with FileLock(self.folder / ".locks" / "study"):
                plan.write(self.folder)

    def _tune(self) -> bool:
        """Find each variant's rate on a grid of factor 2, widened while the best is at an edge. False if stopped."""
        scores: dict[str, dict[int, float | None]] = {name: {} for name in self.variants}  # By the power of 2.
        wanted, metric = {name: [-1, 0, 1] for name in scores}, ""
        apart = {"output_dir": str(self.folder), "study": ".tuning"}  # Reports pass over hidden folders.

        def rate(name: str, power: int) -> float:
            return (self.variants[name].config.optim.lr or 0.0) * 2.0**power

        def best(name: str) -> int:
            own = {
                power: math.inf if score is None else badness(metric, score) for power, score in scores[name].items()
            }
            return min(own, key=lambda power: (own[power], power if math.isinf(own[power]) else abs(power)))

        while trials := [(name, power) for name, powers in wanted.items() for power in powers]:
            notice(f"Tuning the learning rate: {len(trials)} jobs{self.sweep.at_a_time}")
            jobs = [
                self.sweep.changed(
                    self.variants[name], TUNING_SEED, apart | {"optim.lr": rate(name, power)}, shown="optim.lr"
                )
                for name, power in trials
            ]
            outcomes = self.sweep.launch(jobs)
            if any(outcome.status == "unfinished" for outcome in outcomes):
                return False
            for (name, power), outcome in zip(trials, outcomes, strict=True):
                diverged = outcome.folder and RunFolder(outcome.folder).read_result().diverged
                if outcome.error and not diverged:  # No other failure says that the rate is bad.
                    trial = f"{name} optim.lr={rate(name, power):g}".strip()
                    raise InputError(f"No rate was chosen, since the trial of {trial} failed. {outcome.error}")
            folders = [RunFolder(one.folder) for one in outcomes if one.folder and one.status == "finished"]
            metric = metric or (validation_metric(folders[0], self.plan.metric) if folders else "")
            for (name, power), outcome in zip(trials, outcomes, strict=True):
                metrics = RunFolder(outcome.folder).read_result().metrics if outcome.folder else {}
                scores[name][power] = metrics.get(metric)
            sides = {name: (best(name) - 1, best(name) + 1) for name in scores}
            wanted = {
                name: [p for p in own if p not in scores[name] and abs(p) <= _MOST_DOUBLINGS]
                for name, own in sides.items()
            }

        if failed := [name for name in scores if scores[name][best(name)] is None]:
            raise InputError(f"{failed[0]} diverged at every rate. Its runs are in {self.folder / '.tuning'}.")
        rates = {name: [(rate(name, power), own[power]) for power in sorted(own)] for name, own in scores.items()}
        self._store(replace(self.plan, rate_metric=metric, rates=self.plan.rates | rates))
        self._derive({name: {"optim.lr": rate(name, best(name))} for name in scores})
        return True

    def _add_seeds(self, ended: list[tuple[Job, Outcome]]) -> Iterator[tuple[Job, Outcome]]:
        """One round for each further seed. Those that a killed study had finished come out alike, and train nothing."""
        from tercet.studies.formats.text import standing
        from tercet.studies.report import look

        names = {one.folder.resolve(): job.variant for job, one in ended if one.folder}
        done = {(job.variant, job.config.seed) for job, _ in ended}
        for n_seeds in range(FIRST_LOOK, self.decide.max_seeds + 1):
            if self.sweep.signal or not names:
                return
            variants: list[str] = []
            for table in look(self.folder, self.plan, n_seeds):
                going = [row for row in table.open_rows if row.paired_seeds == n_seeds < self.decide.max_seeds]
                notice(standing(table, going, n_seeds, self.plan, self.sweep.seconds_per_run))
                folders = (run.folder.path.resolve() for row in [table.rows[0], *going] for run in row.variant.runs)
                own = dict.fromkeys(names[folder] for folder in folders if folder in names)
                if len(own) > 1:
                    variants += own
            if not variants:
                return
            seed = self.plan.seeds[n_seeds]
            jobs = [self.sweep.changed(self.variants[name], seed) for name in variants if (name, seed) not in done]
            yield from zip(jobs, self.sweep.launch(jobs), strict=True)


def open_study(composer: Composer, composed: DictConfig, options: Sequence[str] = (), training: bool = True) -> Study:
    if training:
        SERVER.connect()  # It does its imports while the jobs are composed.
    return Study(open_sweep(composer, composed, options))


def require_one_run(config: Config) -> Config:
    if config.decide.margin or config.tune.lr or config.match:
        raise InputError("decide.margin, tune.lr and match are for a study. Add -m (in Python, call tercet.study).")
    if config.rung:
        raise InputError("rung is for a ladder. Add sweep=scale, or set model.d_model and model.d_ff instead.")
    return config


def _configs(variants: dict[str, Job]) -> dict[str, Config]:
    return {name: job.config for name, job in variants.items()}


def _without_twins(jobs: list[Job]) -> tuple[list[Job], dict[str, str]]:
    """The jobs that train something of their own, and for each other variant the one that it equals."""
    first: dict[str, Job] = {}
    twins = [(job, first.setdefault(job.settings, job)) for job in jobs]
    return list(first.values()), {job.variant: same.variant for job, same in twins if job.variant != same.variant}


def _match(send: object, kind: str, baseline: str, variants: dict[str, Config]) -> dict[str, dict[str, Any]]:
    from tercet.jobs.preflight import match_variants

    return match_variants(kind, baseline, variants)
