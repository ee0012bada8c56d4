"""The jobs that a study begins with: a sweep's, checked, matched, and sized for each rung or budget."""

import math
from dataclasses import replace

from tercet.config.schema import Config
from tercet.config.validation import flatten, plain
from tercet.console import notice
from tercet.errors import InputError
from tercet.jobs import ladder
from tercet.jobs.overrides import key_of
from tercet.jobs.slots import Sharing, share
from tercet.jobs.sweep import Job, Sweep
from tercet.jobs.tuning import describe_cost, settings_to_tune
from tercet.jobs.workers import call
from tercet.runs.environment import started_once
from tercet.runs.folder import find_runs
from tercet.runs.identity import study_path
from tercet.studies.crossing import terms_of
from tercet.studies.plan import FILE, FIRST_LOOK, StudyPlan
from tercet.studies.probes import probe_of
from tercet.studies.variants import BUDGET, baseline_among, natural_order


class Lineup:
    def __init__(self, sweep: Sweep) -> None:
        """Refuses what cannot work, and writes nothing."""
        self.sweep = sweep
        self.jobs = sweep.jobs
        self.config = sweep.jobs[0].config
        self.folder = study_path(self.config)
        self.plan = StudyPlan.read(self.folder)

        self._check()
        self.tunes = settings_to_tune(sweep, self.plan)
        self.budgets = sorted(set(self.config.decide.budgets or self.plan.budgets))
        if self.config.decide.margin:
            self.jobs = self._first_seeds()
        if any(job.config.rung for job in self.jobs):
            self._size_rungs()
        if self.config.match == "seconds":
            notice("Each variant's steps will follow from a timing, so only the baseline's are known beforehand.")
        elif self.config.match:
            for variants in self.groups().values():
                baseline = self.baseline(variants).variant
                self.derive(
                    call("tercet.jobs.preflight.match_variants", self.config.match, baseline, configs_of(variants))
                )
        if self.config.rung:
            rising = {name: job.config for group in self.groups().values() for name, job in group.items()}
            costs = call("tercet.jobs.preflight.costs", rising)
            notice(ladder.describe_costs(costs, len(self._given_seeds()), self.plan.tokens_per_parameter))
        if self.budgets:
            self.jobs = self._at_each_budget()
        if self.tunes:
            notice(describe_cost(self.tunes, len(self.variants())))

    def variants(self) -> dict[str, Job]:
        """The first job of each, by its name."""
        first = {job.variant: job for job in reversed(self.jobs)}
        return {name: first[name] for name in sorted(first, key=natural_order)}

    def groups(self) -> dict[tuple[float, str], dict[str, Job]]:
        """The variants that are compared with each other: those of each rung or budget and each probe, or else all."""
        groups: dict[tuple[float, str], dict[str, Job]] = {}
        for name, job in self.variants().items():
            scale = job.config.rung or job.config.budget
            groups.setdefault((scale, probe_of(flatten(plain(job.config)))), {})[name] = job
        return dict(sorted(groups.items()))

    def count_comparisons(self) -> int:
        return len(self.variants()) - len(self.groups())

    def count_effects(self) -> int:
        return sum(len(terms_of([job.choices for job in variants.values()])) for variants in self.groups().values())

    def baseline(self, variants: dict[str, Job]) -> Job:
        asked = self.config.decide.baseline
        wanted = asked or self.plan.baseline or None
        source = "decide.baseline=" if asked else f"The baseline in {self.folder / FILE}, "
        choices = {name: job.choices for name, job in variants.items()}
        return variants[baseline_among(choices, self.sweep.same_runs.get(wanted or "", wanted), source)]

    def all_seeds(self) -> list[int]:
        given = self._given_seeds()
        return [*given, *range(given[-1] + 1, given[-1] + 1 + self.config.decide.max_seeds - len(given))]

    def share_machine(self) -> Sharing:
        command = self.sweep.command
        if not command.has_our_launcher:
            return Sharing()
        configs = [job.config for job in self.jobs]
        machine, job_bytes = call("tercet.jobs.preflight.measure_machine", configs)
        return share(machine, job_bytes, configs, command.composed.hydra.launcher.n_jobs, self.plan.threads)

    def derive(self, changes: ladder.Changes) -> None:
        for name, settings in changes.items():
            shown = " ".join(f"{key}={value}" for key, value in settings.items() if value)
            notice(f"{name or 'The run'} takes {shown}.")
        self.change(changes)

    def change(self, changes: ladder.Changes) -> None:
        self.jobs = [job.changed(changes[job.variant]) if job.variant in changes else job for job in self.jobs]

    def names_baseline(self) -> bool:
        return bool(self.config.decide.baseline or self.config.decide.margin or self.config.match)

    def _given_seeds(self) -> list[int]:
        return sorted({job.config.seed for job in self.jobs})

    def _check(self) -> None:
        config = self.config
        asked = config.asks_of_a_study
        plans = {(job.config.decide, job.config.tune, job.config.match) for job in self.jobs}
        if len(plans) > 1 or (asked and len({job.config.study for job in self.jobs}) > 1):
            raise InputError("decide.*, tune.*, match and study describe a whole study. Give each one value.")
        for key in asked:
            if not key.startswith("tune.") and not self.count_comparisons():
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
        more = self.all_seeds()[n_given:FIRST_LOOK]
        return self.jobs + [self.sweep.with_seed(job, seed) for seed in more for job in self.variants().values()]

    def _at_each_budget(self) -> list[Job]:
        """Each budget is trained apart, since a run's schedule decays over most of its steps."""
        steps = call("tercet.jobs.preflight.count_steps", configs_of(self.variants()))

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
        if any(probe for _, probe in self.groups()):
            raise InputError("A ladder fits a law to the loss on text, and a probe is solved or not. Use task=lm.")
        self.change(ladder.narrowed({rung: configs_of(variants) for (rung, _), variants in self.groups().items()}))
        self._budget_rungs()

    def _budget_rungs(self) -> None:
        """All variants read as many tokens as their rung's baseline. A ladder that has runs keeps what it chose."""
        rungs = [configs_of(variants) for variants in self.groups().values()]
        baselines = [self.baseline(variants).config for variants in self.groups().values()]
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
                self.change({name: {**budget, "tokens_per_parameter": ratio, "data.batch_tokens": batch}})
        if halvings:
            batch = ladder.halved_batch(self.config, halvings)
            notice(f"Every rung takes data.batch_tokens={batch}, so that the lowest has more steps.")


def configs_of(variants: dict[str, Job]) -> dict[str, Config]:
    return {name: job.config for name, job in variants.items()}
