"""A study from its plan to its last run. It goes in rounds, and each round's outcomes decide which jobs come next."""

import time
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from filelock import FileLock
from hydra.plugins.launcher import Launcher

from tercet.config.schema import Config
from tercet.config.validation import plain
from tercet.console import notice, plural
from tercet.errors import InputError
from tercet.files import digest, write_json
from tercet.jobs import ladder
from tercet.jobs.command import PlannedJob
from tercet.jobs.lineup import Lineup
from tercet.jobs.overrides import key_of, literal, spelt
from tercet.jobs.planning import foresee_metric, updated_plan
from tercet.jobs.progress import Outcome
from tercet.jobs.slots import Sharing
from tercet.jobs.sweep import Job, Sweep
from tercet.jobs.timing import TIMING_FOLDER, measure_paces
from tercet.jobs.tuning import TUNING_FOLDER, TUNING_SEED, Tuning, count_trials
from tercet.jobs.workers import call
from tercet.runs.environment import is_first_process
from tercet.runs.folder import find_runs
from tercet.runs.identity import study_path
from tercet.studies.plan import FIRST_LOOK, StudyPlan
from tercet.studies.standing import standing
from tercet.studies.variants import DECAY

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
        self.lineup = Lineup(sweep)
        self.ended: list[tuple[Job, Outcome]] = []
        self._seconds = 0.0  # By the clock, so with the jobs that ran side by side.
        self._n_trained = 0

    def run(self, launcher: Launcher) -> StudyResult:
        lineup = self.lineup
        import_module("tercet.studies.report")  # For the report, while the workers' server is starting.
        call("tercet.jobs.preflight.check_all", [job.config for job in lineup.jobs])
        metric = foresee_metric(lineup)
        self._spare_untouched_runs()
        sharing = lineup.share_machine()
        if lineup.sweep.command.has_our_launcher:
            launcher.slots = sharing.slots  # type: ignore[attr-defined]
        if len(sharing.slots) > 1:
            notice(f"Jobs run {len(sharing.slots)} at a time.")
        self._store(updated_plan(lineup, metric, sharing.threads))
        if sharing.threads and all(job.config.trainer.compile == "auto" for job in lineup.jobs):  # On this CPU.
            self._choose_compiling()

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
        return StudyResult(ended or [(lineup.config, Outcome("unfinished"))], signal)

    def _choose_compiling(self) -> None:
        """For all variants or none, so that their times compare. The first choice stands."""
        lineup = self.lineup
        if lineup.plan.compiles is None:
            runs = Counter(job.variant for job in lineup.jobs)
            n_trials = count_trials(lineup.tunes)
            variants = [(job.config, runs[name] + n_trials) for name, job in lineup.variants().items()]
            pays = not find_runs(lineup.folder) and call("tercet.jobs.preflight.compiling_pays", variants)
            self._store(replace(lineup.plan, compiles=pays))
        configs = [job.config for job in lineup.variants().values()]
        if lineup.plan.compiles and call("tercet.jobs.preflight.can_compile", configs):
            lineup.change({name: {"trainer.compile": True} for name in lineup.variants()})

    def _rounds(self) -> Rounds:
        lineup = self.lineup
        if lineup.config.match == "seconds":
            yield from self._match_seconds()
        if lineup.tunes:
            yield from self._tune()
        notice(f"{plural(len(lineup.jobs), 'job')} in {lineup.folder}")
        yield lineup.jobs
        if lineup.config.decide.margin:
            yield from self._add_seeds()

    def _match_seconds(self) -> Rounds:
        """The plan keeps the steps, since no second timing would give the same."""
        lineup = self.lineup
        groups = {lineup.baseline(variants).variant: variants for variants in lineup.groups().values()}
        given = call("tercet.jobs.preflight.count_steps", {name: groups[name][name].config for name in groups})
        steps = dict(lineup.plan.steps)
        for baseline, variants in groups.items():
            if steps.get(baseline) != given[baseline]:  # They were matched to another budget, if at all.
                steps = {name: count for name, count in steps.items() if name not in variants}
        if lineup.variants().keys() - steps.keys():
            paces = yield from measure_paces(lineup.variants(), lineup.folder)
            for baseline, variants in groups.items():
                seconds = paces[baseline].seconds(given[baseline])
                steps = {name: paces[name].steps(seconds) for name in variants} | steps
            self._store(replace(lineup.plan, steps=steps))
        others = [name for name in lineup.variants() if name not in groups]
        lineup.derive({name: ladder.only_budget("trainer.max_steps", steps[name]) for name in others})

    def _tune(self) -> Rounds:
        lineup = self.lineup
        variants = {name: lineup.sweep.with_seed(job, TUNING_SEED) for name, job in lineup.variants().items()}
        if not lineup.plan.rate_metric and lineup.plan.metric in ("loss", "val/loss", "test/loss"):
            # These trials will have no other score, so the study keeps to the loss even if it is stopped among them.
            self._store(replace(lineup.plan, rate_metric="val/loss"))
        self._store((yield from Tuning(variants, lineup.folder, lineup.plan).rounds(lineup.tunes)))
        lineup.derive({name: lineup.plan.tuned[name] for name in variants})
        lineup.change({name: {"tune.lr": True, "tune.weight_decay": DECAY in lineup.tunes} for name in variants})

    def _add_seeds(self) -> Rounds:
        """One round for each further seed. Those that a killed study had finished come out alike, and train nothing."""
        lineup = self.lineup
        variant_at = {outcome.folder.resolve(): job.variant for job, outcome in self.ended if outcome.folder}
        done = {(job.variant, job.config.seed) for job, _ in self.ended}
        if not variant_at:
            return
        for n_seeds in range(FIRST_LOOK, len(lineup.plan.seeds) + 1):
            now = standing(
                lineup.folder, lineup.plan, n_seeds, self._seconds / self._n_trained if self._n_trained else None
            )
            notice(now.text)
            going = {variant for folder, variant in variant_at.items() if folder in now.going}
            if len(going) < 2:  # The baseline alone has nothing to be compared with.
                return
            seed = lineup.plan.seeds[n_seeds]
            due = [job for name, job in lineup.variants().items() if name in going and (name, seed) not in done]
            if due:
                yield [lineup.sweep.with_seed(job, seed) for job in due]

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
                f"`tercet report {self.lineup.folder}` shows how far they are. The same command resumes them."
            ) from None
        if n_trained := sum(outcome.trained for outcome in outcomes):
            self._seconds += time.monotonic() - start
            self._n_trained += n_trained
        return outcomes

    def _overrides(self, job: Job, sharing: Sharing) -> list[str]:
        """Store the job's config, and name the file. The other overrides are for Hydra's callbacks to see."""
        lineup = self.lineup
        stored = plain(PlannedJob(1, sharing.placed(job.config), lineup.plan.threads))
        path = lineup.folder.absolute() / ".jobs" / f"{digest(stored)[:16]}.json"
        with FileLock(lineup.folder / ".locks" / "jobs"):
            write_json(path, stored)
        overrides = [override for override in job.point.overrides if not key_of(override).startswith("hydra")]
        return [*overrides, f"seed={job.config.seed}", f"+planned={spelt(literal(str(path)))}"]

    def _spare_untouched_runs(self) -> None:
        lineup = self.lineup
        configs = [job.config for job in lineup.jobs]
        if lineup.config.existing == "rerun" and call("tercet.jobs.preflight.only_source_changed", configs):
            notice("Only your own source has changed, so only the runs that it touches are trained again.")
            lineup.change({name: {"existing": "ask"} for name in lineup.variants()})

    def _store(self, plan: StudyPlan) -> None:
        lineup = self.lineup
        lineup.plan = plan
        if is_first_process() and "study" not in lineup.config.varied:
            with FileLock(lineup.folder / ".locks" / "study"):
                plan.write(lineup.folder)
