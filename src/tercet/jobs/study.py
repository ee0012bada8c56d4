"""A study from its plan to its last run. It goes in rounds, and each round's outcomes decide which jobs come next."""

import math
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock
from hydra.plugins.launcher import Launcher

from tercet.config.schema import Config
from tercet.config.validation import flatten, plain
from tercet.console import notice
from tercet.errors import InputError
from tercet.files import digest, write_json
from tercet.jobs import ladder
from tercet.jobs.command import PlannedJob
from tercet.jobs.overrides import key_of, literal, spelt
from tercet.jobs.progress import Outcome
from tercet.jobs.slots import Sharing, share
from tercet.jobs.sweep import Job, Sweep
from tercet.jobs.timing import TIMING_FOLDER, measure_paces
from tercet.jobs.tuning import TUNING_FOLDER, TUNING_SEED, Tuning, describe_cost, settings_to_tune
from tercet.jobs.workers import call
from tercet.runs.environment import is_first_process, started_once
from tercet.runs.folder import find_runs
from tercet.runs.identity import study_path
from tercet.studies.crossing import terms_of
from tercet.studies.plan import FILE, FIRST_LOOK, StudyPlan
from tercet.studies.probes import probe_of
from tercet.studies.scores import choose_metric
from tercet.studies.standing import standing
from tercet.studies.variants import BUDGET, DECAY, baseline_among, natural_order, read_runs

Rounds = Generator[list[Job], list[Outcome], None]
"""It yields the jobs to run next, and is sent how they ended."""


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
        """Plan the first round, and refuse what cannot work. Nothing is written yet."""
        self.sweep = sweep
        self.jobs = sweep.jobs
        self.config = sweep.jobs[0].config
        self.folder = study_path(self.config)
        self.plan = StudyPlan.read(self.folder)
        self.ended: list[tuple[Job, Outcome]] = []
        self._seconds = 0.0  # By the clock, so with the jobs that ran side by side.
        self._n_trained = 0

        self._check()
        self.tunes = settings_to_tune(sweep, self.plan)
        self.budgets = sorted(set(self.config.decide.budgets or self.plan.budgets))
        if self.config.decide.margin:
            self.jobs = self._first_seeds()
        if any(job.config.rung for job in self.jobs):
            self._size_rungs()
        if self.config.match in ("parameters", "flops"):  # Seconds have to be measured, in a round of their own.
            for variants in self._groups().values():
                baseline = self._baseline(variants).variant
                self._derive(
                    call("tercet.jobs.preflight.match_variants", self.config.match, baseline, _configs(variants))
                )
        if self.config.rung:
            rising = {name: job.config for group in self._groups().values() for name, job in group.items()}
            costs = call("tercet.jobs.preflight.costs", rising)
            notice(ladder.describe_costs(costs, len(self._given_seeds()), self.plan.tokens_per_parameter))
        if self.budgets:
            self.jobs = self._at_each_budget()
        if self.tunes:
            notice(describe_cost(self.tunes, len(self._variants())))

    def run(self, launcher: Launcher) -> StudyResult:
        import_module("tercet.studies.report")  # For the report, while the workers' server is starting.
        call("tercet.jobs.preflight.check_all", [job.config for job in self.jobs])
        metric = self._foresee()
        self._spare_untouched_runs()
        sharing = self._share_machine(launcher)
        self._store(self._planned(metric, sharing.threads))

        rounds = self._rounds()
        signal = 0
        with suppress(StopIteration):
            jobs = next(rounds)
            while True:
                outcomes = self._launch(launcher, jobs, sharing)
                signal = max(outcome.signal for outcome in outcomes)
                if jobs[0].config.study not in (TIMING_FOLDER, TUNING_FOLDER):
                    self.ended += zip(jobs, outcomes, strict=True)
                if signal or any(outcome.status == "unfinished" for outcome in outcomes):
                    break
                jobs = rounds.send(outcomes)
        ended = [(job.config, outcome) for job, outcome in self.ended]
        return StudyResult(ended or [(self.config, Outcome("unfinished"))], signal)

    def _rounds(self) -> Rounds:
        if self.config.match == "seconds":
            yield from self._match_seconds()
        if self.tunes:
            yield from self._tune()
        notice(f"{len(self.jobs)} jobs in {self.folder}")
        yield self.jobs
        if self.config.decide.margin:
            yield from self._add_seeds()

    def _match_seconds(self) -> Rounds:
        """The plan keeps the steps, since no second timing would give the same."""
        groups = {self._baseline(variants).variant: variants for variants in self._groups().values()}
        given = call("tercet.jobs.preflight.count_steps", {name: groups[name][name].config for name in groups})
        steps = dict(self.plan.steps)
        for baseline, variants in groups.items():
            if steps.get(baseline) != given[baseline]:  # They were matched to another budget, if at all.
                steps = {name: count for name, count in steps.items() if name not in variants}
        if self._variants().keys() - steps.keys():
            paces = yield from measure_paces(self._variants(), self.folder)
            for baseline, variants in groups.items():
                seconds = paces[baseline].seconds(given[baseline])
                steps = {name: paces[name].steps(seconds) for name in variants} | steps
            self._store(replace(self.plan, steps=steps))
        others = [name for name in self._variants() if name not in groups]
        self._derive({name: ladder.only_budget("trainer.max_steps", steps[name]) for name in others})

    def _tune(self) -> Rounds:
        variants = {name: self.sweep.with_seed(job, TUNING_SEED) for name, job in self._variants().items()}
        self._store((yield from Tuning(variants, self.folder, self.plan).rounds(self.tunes)))
        self._derive({name: self.plan.tuned[name] for name in variants})
        self._change({name: {"tune.lr": True, "tune.weight_decay": DECAY in self.tunes} for name in variants})

    def _add_seeds(self) -> Rounds:
        """One round for each further seed. Those that a killed study had finished come out alike, and train nothing."""
        variant_at = {outcome.folder.resolve(): job.variant for job, outcome in self.ended if outcome.folder}
        done = {(job.variant, job.config.seed) for job, _ in self.ended}
        if not variant_at:
            return
        for n_seeds in range(FIRST_LOOK, len(self.plan.seeds) + 1):
            now = standing(
                self.folder, self.plan, n_seeds, self._seconds / self._n_trained if self._n_trained else None
            )
            notice(now.text)
            going = {variant for folder, variant in variant_at.items() if folder in now.going}
            if len(going) < 2:  # The baseline alone has nothing to be compared with.
                return
            seed = self.plan.seeds[n_seeds]
            due = [job for name, job in self._variants().items() if name in going and (name, seed) not in done]
            if due:
                yield [self.sweep.with_seed(job, seed) for job in due]

    def _launch(self, launcher: Launcher, jobs: Sequence[Job], sharing: Sharing) -> list[Outcome]:
        start = time.monotonic()
        try:
            returned = launcher.launch([self._overrides(job, sharing) for job in jobs], 0)
            outcomes: list[Outcome] = [job.return_value for job in returned]
        except RuntimeError as error:
            if not type(error).__module__.startswith("submitit"):
                raise
            raise InputError(
                f"The launcher lost a job: {str(error).strip().splitlines()[0]} Other jobs may still be running. "
                f"`tercet report {self.folder}` shows how far they are. The same command resumes them."
            ) from None
        if n_trained := sum(outcome.trained for outcome in outcomes):
            self._seconds += time.monotonic() - start
            self._n_trained += n_trained
        return outcomes

    def _overrides(self, job: Job, sharing: Sharing) -> list[str]:
        """Store the job's config, and name the file. The other overrides are for Hydra's callbacks to see."""
        if sharing.one_device and job.config.trainer.devices == "auto":
            job = job.changed({"trainer.devices": 1})
        stored = plain(PlannedJob(1, job.config, self.plan.threads))
        path = self.folder.absolute() / ".jobs" / f"{digest(stored)[:16]}.json"
        with FileLock(self.folder / ".locks" / "jobs"):
            write_json(path, stored)
        overrides = [override for override in job.point.overrides if not key_of(override).startswith("hydra")]
        return [*overrides, f"seed={job.config.seed}", f"+planned={spelt(literal(str(path)))}"]

    def _variants(self) -> dict[str, Job]:
        """The first job of each, by its name."""
        first = {job.variant: job for job in reversed(self.jobs)}
        return {name: first[name] for name in sorted(first, key=natural_order)}

    def _groups(self) -> dict[tuple[float, str], dict[str, Job]]:
        """The variants that are compared with each other: those of each rung or budget and each probe, or else all."""
        groups: dict[tuple[float, str], dict[str, Job]] = {}
        for name, job in self._variants().items():
            scale = job.config.rung or job.config.budget
            groups.setdefault((scale, probe_of(flatten(plain(job.config)))), {})[name] = job
        return dict(sorted(groups.items()))

    def _count_comparisons(self) -> int:
        return len(self._variants()) - len(self._groups())

    def _count_effects(self) -> int:
        return sum(len(terms_of([job.choices for job in variants.values()])) for variants in self._groups().values())

    def _baseline(self, variants: dict[str, Job]) -> Job:
        asked = self.config.decide.baseline
        wanted = asked or self.plan.baseline or None
        source = "decide.baseline=" if asked else f"The baseline in {self.folder / FILE}, "
        choices = {name: job.choices for name, job in variants.items()}
        return variants[baseline_among(choices, self.sweep.same_runs.get(wanted or "", wanted), source)]

    def _given_seeds(self) -> list[int]:
        return sorted({job.config.seed for job in self.jobs})

    def _all_seeds(self) -> list[int]:
        given = self._given_seeds()
        return [*given, *range(given[-1] + 1, given[-1] + 1 + self.config.decide.max_seeds - len(given))]

    def _check(self) -> None:
        config = self.config
        asked = config.asks_of_a_study
        plans = {(job.config.decide, job.config.tune, job.config.match) for job in self.jobs}
        if len(plans) > 1 or (asked and len({job.config.study for job in self.jobs}) > 1):
            raise InputError("decide.*, tune.*, match and study describe a whole study. Give each one value.")
        for key in asked:
            if not key.startswith("tune.") and not self._count_comparisons():
                raise InputError(
                    f"{key} compares variants, and this sweep has one. List several, as in pe=rope,learned."
                )
            goes_in_rounds = key.startswith(("decide.margin", "tune.", "match=seconds"))
            if goes_in_rounds and not started_once():
                raise InputError(
                    f"{key} needs one process to lead the study. Use hydra/launcher=slurm, not srun or torchrun."
                )
        if config.decide.margin and config.pretraining:
            raise InputError("decide.margin adds seeds, and each would need a run of its own in init. Leave it out.")
        if config.rung and (config.decide.budgets or self.plan.budgets):
            raise InputError("A ladder sets each rung's budget with tokens_per_parameter. Leave out decide.budgets.")

    def _first_seeds(self) -> list[Job]:
        """A sequential study starts with three seeds, or with those that the sweep lists."""
        n_given = len(self._given_seeds())
        if n_given > (most := self.config.decide.max_seeds):
            raise InputError(f"The sweep has {n_given} seeds, over decide.max_seeds={most}. Raise it.")
        more = self._all_seeds()[n_given:FIRST_LOOK]
        return self.jobs + [self.sweep.with_seed(job, seed) for seed in more for job in self._variants().values()]

    def _at_each_budget(self) -> list[Job]:
        """Each budget is trained apart, since a run's schedule decays over most of its steps."""
        steps = call("tercet.jobs.preflight.count_steps", _configs(self._variants()))

        def at(job: Job, budget: float) -> Job:
            job_steps = ladder.only_budget("trainer.max_steps", max(1, round(budget * steps[job.variant])))
            named = {BUDGET: budget, "varied": {BUDGET: f"{budget:g}"} | job.config.varied}
            return job.changed(named if budget == 1 else named | job_steps)  # At 1, a plain study's runs serve.

        return [at(job, budget) for job in self.jobs for budget in self.budgets]

    def _size_rungs(self) -> None:
        if any(job.config.init or not job.config.rung for job in self.jobs):
            raise InputError("Every run of a ladder has a rung, and starts from scratch. Leave out init and rung=null.")
        if len({job.config.tokens_per_parameter for job in self.jobs}) > 1:
            raise InputError("tokens_per_parameter describes a whole ladder. Give it one value.")
        for override in self.sweep.command.typed:
            if key_of(override) in ladder.BUDGETS and not override.endswith("=null"):
                raise InputError(
                    f"{override} cannot act on a ladder. Set each rung's budget with tokens_per_parameter."
                )
        if any(probe for _, probe in self._groups()):
            raise InputError("A ladder fits a law to the loss on text, and a probe is solved or not. Use task=lm.")
        self._change(ladder.narrowed({rung: _configs(variants) for (rung, _), variants in self._groups().items()}))
        self._budget_rungs()

    def _budget_rungs(self) -> None:
        """All variants read as many tokens as their rung's baseline. A ladder that has runs keeps what it chose."""
        rungs = [_configs(variants) for variants in self._groups().values()]
        baselines = [self._baseline(variants).config for variants in self._groups().values()]
        parameters = [call("tercet.jobs.preflight.count_parameters", baseline) for baseline in baselines]
        is_new = not find_runs(self.folder)
        ratio = self.plan.tokens_per_parameter
        if self.config.tokens_per_parameter != "auto":
            ratio = self.config.tokens_per_parameter
        elif is_new:
            top_rung = call("tercet.jobs.preflight.costs", rungs[-1])
            ratio = ladder.fresh_tokens_per_parameter(top_rung.values(), parameters[-1])
            notice(f"The ladder takes tokens_per_parameter={ratio:g}, at which no rung reads any text twice.")
        halvings = self.plan.batch_halvings
        if "data.batch_tokens" in (*map(key_of, self.sweep.command.typed), *self.config.varied):
            halvings = 0
        elif is_new:
            halvings = ladder.count_halvings(rungs[0].values(), ratio * parameters[0])
        self.plan = replace(self.plan, tokens_per_parameter=ratio, batch_halvings=halvings)

        for variants, count in zip(rungs, parameters, strict=True):
            budget = ladder.only_budget("trainer.max_tokens", math.ceil(ratio * count))
            for name, config in variants.items():
                batch = ladder.halved_batch(config, halvings)
                self._change({name: {**budget, "tokens_per_parameter": ratio, "data.batch_tokens": batch}})
        if halvings:
            batch = ladder.halved_batch(self.config, halvings)
            notice(f"Every rung takes data.batch_tokens={batch}, so that the lowest has more steps.")

    def _derive(self, changes: ladder.Changes) -> None:
        for name, settings in changes.items():
            shown = " ".join(f"{key}={value}" for key, value in settings.items() if value)
            notice(f"{name or 'The run'} takes {shown}.")
        self._change(changes)

    def _change(self, changes: ladder.Changes) -> None:
        self.jobs = [job.changed(changes[job.variant]) if job.variant in changes else job for job in self.jobs]

    def _foresee(self) -> str | None:
        """Say what the report will not be able to compare. Return the metric, unless it is the usual one."""
        decide = self.config.decide
        variants = next(iter(self._groups().values()))
        baseline = self._baseline(variants).variant if self._names_baseline() else self._usual_baseline(variants)
        outlook = call("tercet.jobs.outlook.foresee", _configs(variants), decide.metric or self.plan.metric, baseline)
        if decide.margin and len(outlook.incomparable) == len(variants) - 1:
            raise InputError(f"{outlook.notices[-1]} No job was started.")
        for message in outlook.notices:
            notice(message)
        return outlook.metric if decide.margin or self.tunes else decide.metric or self.plan.metric

    def _names_baseline(self) -> bool:
        return bool(self.config.decide.baseline or self.config.decide.margin or self.config.match)

    def _usual_baseline(self, variants: dict[str, Job]) -> str:
        return baseline_among({name: job.choices for name, job in variants.items()}, None)

    def _spare_untouched_runs(self) -> None:
        configs = [job.config for job in self.jobs]
        if self.config.existing == "rerun" and call("tercet.jobs.preflight.only_source_changed", configs):
            notice("Only your own source has changed, so only the runs that it touches are trained again.")
            self._change({name: {"existing": "ask"} for name in self._variants()})

    def _share_machine(self, launcher: Any) -> Sharing:
        if not self.sweep.command.has_our_launcher:
            return Sharing()
        configs = [job.config for job in self.jobs]
        machine, job_bytes = call("tercet.jobs.preflight.measure_machine", configs)
        sharing = share(machine, job_bytes, configs, launcher.n_jobs, self.plan.threads)
        launcher.slots = sharing.slots
        if len(sharing.slots) > 1:
            notice(f"Jobs run {len(sharing.slots)} at a time.")
        return sharing

    def _planned(self, metric: str | None, threads: int | None) -> StudyPlan:
        old = self.plan
        decide = self.config.decide
        plan: dict[str, Any] = {"metric": metric, "threads": old.threads or threads, "budgets": self.budgets}
        plan["tunes"] = self.tunes or (old.tunes if find_runs(self.folder) else [])
        plan["same_runs"] = old.same_runs | self.sweep.same_runs
        if len(self._variants()) > 1 or not old.command:
            varied = list(self.sweep.jobs[0].choices)
            plan |= {"command": self.sweep.arguments, "varied": varied, "match": self.config.match}
        if self._names_baseline():  # By a name that is the same in every group.
            first, *others = (self._baseline(variants).choices.items() for variants in self._groups().values())
            shared = [choice for choice in first if all(choice in choices for choices in others)]
            plan["baseline"] = " ".join(f"{key}={value}" for key, value in shared if key != BUDGET)
        if decide.margin:
            plan |= {"margin": decide.margin, "max_seeds": decide.max_seeds, "seeds": self._all_seeds()}
            plan["comparisons"] = max(old.comparisons, self._count_comparisons())
            if old.effects or not (old.margin and find_runs(self.folder)):  # One that began on its rows keeps to them.
                plan["effects"] = max(old.effects, self._count_effects())
        new = replace(old, **plan)
        return replace(new, changes=[*old.changes, *self._departures(old, new)])

    def _departures(self, old: StudyPlan, new: StudyPlan) -> list[str]:
        """How a sequential study's plan is changed after runs were seen."""
        n_runs = sum(run.model.exists() for run in find_runs(self.folder))
        if not (old.margin and n_runs):
            return []
        try:
            choose_metric(read_runs(self.folder)[0], old.metric)
        except InputError:  # It was mistyped, so no verdict was seen on it.
            old = replace(old, metric=new.metric)
        changes = [
            f"decide.{key} was changed from {getattr(old, key) or 'its default'} to {getattr(new, key)}"
            for key in ("metric", "baseline", "margin", "max_seeds")
            if getattr(old, key) != getattr(new, key)
        ]
        if any(before != now for before, now in zip(old.seeds, new.seeds, strict=False)):
            changes.append("The seeds were changed")
        return [f"{change} after {n_runs} runs." for change in changes]

    def _store(self, plan: StudyPlan) -> None:
        self.plan = plan
        if is_first_process() and "study" not in self.config.varied:
            with FileLock(self.folder / ".locks" / "study"):
                plan.write(self.folder)


def _configs(variants: dict[str, Job]) -> dict[str, Config]:
    return {name: job.config for name, job in variants.items()}
