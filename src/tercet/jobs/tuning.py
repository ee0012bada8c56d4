"""Whether a study tunes its variants, and the rounds of trials in which each finds its learning rate."""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tercet.config.validation import flatten, plain
from tercet.console import notice, plural
from tercet.errors import DivergedError, InputError
from tercet.files import digest
from tercet.jobs.overrides import key_of
from tercet.jobs.progress import Outcome
from tercet.jobs.sweep import Job, Sweep
from tercet.runs.environment import started_once
from tercet.runs.folder import RunFolder, find_runs
from tercet.runs.identity import settings_of, study_path
from tercet.studies.plan import StudyPlan, Trials
from tercet.studies.probes import SOLVED
from tercet.studies.scores import badness, quantity, validation_metric
from tercet.studies.search import Search
from tercet.studies.variants import DECAY, RATE

TUNING_SEED = 1_000_003
TUNING_FOLDER = ".tuning"  # Reports pass over hidden folders.
_FACTORS = {RATE: 2.0, DECAY: 4.0}  # Between neighbouring trials. A score changes more slowly with the weight decay.
_USUAL_TRIALS = 4  # Of one search: two on either side of the best value.


def settings_to_tune(sweep: Sweep, plan: StudyPlan) -> list[str]:
    """What `tune.*` comes to. Refuses what was asked for and cannot be done."""
    config = sweep.jobs[0].config
    asked = config.tune
    if asked.weight_decay and asked.lr is False:
        raise InputError("tune.weight_decay tunes it together with the rate. Leave out tune.lr=false.")
    if asked.lr is True or asked.weight_decay:
        keys = [RATE, DECAY] if asked.weight_decay else [RATE]
        for key in keys:
            if not _can_search(key, sweep.jobs):
                raise InputError(
                    f"{key.replace('optim', 'tune')} searches around one {key}. "
                    "Give it a single number above 0, and do not sweep it."
                )
        return keys
    if asked.lr is False or not _can_search(RATE, sweep.jobs) or not started_once() or "study" in config.varied:
        return []
    if RATE in map(key_of, sweep.jobs[0].point.overrides):
        return []
    if find_runs(study_path(config)):  # Its runs and the new ones must have had the same chance.
        return [key for key in plan.tunes if _can_search(key, sweep.jobs)]
    wants_verdict = config.decide.margin or sweep.ready_made
    return [RATE] if wants_verdict and not config.rung else []


def _can_search(key: str, jobs: Sequence[Job]) -> bool:
    """Every job needs a value to start from, and that value must not be what tells two variants apart."""
    settings = [settings_of(job.config) for job in jobs]
    if key in jobs[0].choices or not all(job.get(key) for job in settings):
        return False
    return len({digest(job | {key: None}) for job in settings}) == len(set(map(digest, settings)))


def count_trials(keys: Sequence[str]) -> int:
    """About how many a variant needs."""
    return _USUAL_TRIALS * len(_stages(keys)) if keys else 0


def describe_cost(keys: Sequence[str], n_variants: int) -> str:
    what = "learning rate and weight decay" if DECAY in keys else "learning rate"
    n_trials = count_trials(keys) * n_variants
    return (
        f"Each variant first finds its own {what}, in about {n_trials:,} extra runs. To skip that, pass tune.lr=false."
    )


def _stages(keys: Sequence[str]) -> list[str]:
    """The best rate moves with the weight decay, so it is searched for again."""
    return [RATE, DECAY, RATE] if DECAY in keys else [RATE]


class Tuning:
    def __init__(self, variants: Mapping[str, Job], study: Path, plan: StudyPlan) -> None:
        """`variants` have the seed for tuning."""
        self.variants = variants
        self.folder = study / TUNING_FOLDER
        self.plan = plan
        self.metric = ""
        self.chosen: dict[str, dict[str, float]] = {name: {} for name in variants}
        self.trials: dict[str, dict[str, Trials]] = {RATE: {}, DECAY: {}}
        """Those of each setting's last search, by the variant."""

    def rounds(self, keys: Sequence[str]) -> Generator[list[Job], list[Outcome], StudyPlan]:
        """Return the plan with the trials, and with what they chose."""
        for key in _stages(keys):
            yield from self._search(key)
        plan = self.plan
        return replace(
            plan,
            rate_metric=self.metric,
            rates=plan.rates | self.trials[RATE],
            decays=plan.decays | self.trials[DECAY],
            tuned=plan.tuned | self.chosen,
        )

    def _search(self, key: str) -> Generator[list[Job], list[Outcome], None]:
        searches = {name: Search(self._start(name, key), _FACTORS[key], self.plan.fits_curve) for name in self.variants}
        self.trials[key] = {name: [] for name in searches}
        while due := [(name, power) for name, search in searches.items() for power in search.due()]:
            notice(f"Tuning {key}: {plural(len(due), 'job')}")
            jobs = [self._trial(name, {key: searches[name].value(power)}) for name, power in due]
            outcomes = yield jobs
            for (name, power), job, outcome in zip(due, jobs, outcomes, strict=True):
                score = self._score(job, outcome)
                searches[name].losses[power] = self._loss(job, score)
                self.trials[key][name].append((searches[name].value(power), score))
        for name, search in searches.items():
            if (best := search.best()) is None:
                raise InputError(
                    f"{name or 'The run'} diverged at every {key} that it tried, "
                    f"or has no {self.metric or 'score'} to be tuned on. See {self.folder}."
                )
            self.chosen[name][key] = best
            self.trials[key][name].sort(key=lambda trial: trial[0])

    def _start(self, name: str, key: str) -> float:
        return self.chosen[name].get(key) or flatten(plain(self.variants[name].config))[key]

    def _trial(self, name: str, tried: Mapping[str, float]) -> Job:
        job = self.variants[name]
        settings = {**self.chosen[name], **tried}
        varied = job.config.varied | {key: f"{value:g}" for key, value in settings.items()}
        scored = "val/loss" if self.plan.rate_metric == "val/loss" else "val"
        return job.changed(settings | {"varied": varied, "trial": scored}).moved_to(self.folder)

    def _score(self, job: Job, outcome: Outcome) -> float | None:
        if isinstance(outcome.error, DivergedError):
            return None
        if outcome.error or outcome.folder is None:  # No other failure says that the rate is bad.
            raise InputError(f"No rate was chosen, since the trial of {job.variant} failed. {outcome.error}")
        folder = RunFolder(outcome.folder)
        metrics = folder.read_result().metrics
        if not self.metric:  # A study keeps its first, since another would choose other rates than its runs have.
            kept = self.plan.rate_metric
            self.metric = kept if kept and kept in metrics else validation_metric(folder, self.plan.metric)
        return metrics.get(self.metric)

    def _loss(self, job: Job, score: float | None) -> float:
        if score is None:
            return math.inf
        if job.config.task["name"] == "probe" and quantity(self.metric) == "accuracy":
            score = min(score, SOLVED)  # No trial does better than to solve it.
        return badness(self.metric, score)
