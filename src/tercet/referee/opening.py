"""The first call: it fixes the rules, and trains the first champion."""

import math
import time
from dataclasses import asdict, replace
from statistics import fmean, stdev

from tercet.config.schema import Config
from tercet.errors import InputError
from tercet.files import write_json
from tercet.jobs.ladder import BUDGETS
from tercet.referee.arena import RULES, Arena, Contender, Entry, Rules
from tercet.referee.entering import Idea, enter, measure
from tercet.referee.rule import OPENING_SEEDS, seeds_for
from tercet.referee.runs import Runner
from tercet.runs.folder import RunFolder
from tercet.studies.scores import choose_metric
from tercet.studies.variants import read_run

_VALIDATIONS = 4
# A run counts as hung once it has been silent for so long, and for so many times a whole run of the first champion.
_LEAST_SILENCE, _SILENT_RUNS = 120, 5


def first_config(arena: Arena, idea: Idea) -> Config:
    """Refuse what opens no arena, before anything is written."""
    if any((arena.path / name).exists() for name in ("study.json", "result.json")):
        raise InputError(f"{arena.path} holds a study or a run. Give the arena a folder of its own.")
    config = idea.config()
    if config.decide.margin is None:
        raise InputError(
            f"{arena.path} is no arena yet, so this call sets its rules. Add the smallest gain that is worth finding, "
            "such as decide.margin=0.01."
        )
    if config.trainer.max_time and any(_budgets(config)):
        raise InputError(f"An arena has one budget. Leave out trainer.max_time or {_budgets(config)[0]}.")
    return config


def open_arena(arena: Arena, config: Config, idea: Idea) -> Entry:
    """Return the first entry. The arena is open once that is in the ledger."""
    started = time.monotonic()
    champion = enter(arena, config, idea.timeout)
    arena.store_measures(champion, measure(champion, idea.timeout))
    runner = Runner(arena, _draft_rules(champion, idea.timeout))
    if seconds := config.trainer.max_time:
        steps = runner.pace(champion).steps(seconds)
        flops = steps * champion.measures.flops_per_step
        runner = Runner(arena, replace(runner.rules, budget="seconds", steps=steps, flops=flops))
    if every := config.trainer.val_every_n_steps:
        runner = Runner(arena, replace(runner.rules, validations=math.ceil(runner.rules.steps / every)))
    seeds = seeds_for(1, 1, OPENING_SEEDS)
    first_run = runner.run(champion, seeds[0])
    seconds = max(time.monotonic() - started, first_run.read_result().train_seconds)

    rules = replace(runner.rules, metric=_metric_of(first_run, runner.rules.metric))
    runner = replace(runner, rules=rules)
    scores = [runner.score(runner.run(champion, seed)) for seed in seeds]
    timeout = idea.timeout or round(_LEAST_SILENCE + _SILENT_RUNS * seconds)
    write_json(arena.path / RULES, asdict(replace(rules, timeout=timeout)))

    reason = f"It scores {fmean(scores):.5g} in {rules.steps:,} steps, and its seeds deviate by {stdev(scores):.2g}."
    if rules.margin < stdev(scores):
        reason += " The margin is smaller than that, so most ideas will take several runs."
    if "test" not in champion.measures.fingerprints:
        reason += " The data has no test split, so --final will have nothing to score."
    return Entry(
        outcome="champion",
        reason=reason,
        metric=f"val/{rules.metric}",
        runs=len(seeds),
        seeds=list(seeds),
        steps=[rules.steps] * len(seeds),
        scores=scores,
        folder=champion.name,
    )


def _draft_rules(champion: Contender, timeout: float | None) -> Rules:
    """Unless the metric is known by now, it is empty, and the first run is scored by all."""
    config = champion.config
    measures = champion.measures
    metric = (config.decide.metric or measures.per_byte_metric or "").rpartition("/")[2]
    if measures.is_language_model and not measures.per_byte_metric and metric in ("", "bits_per_byte"):
        raise InputError(
            "This tokenizer loses text, so it has no bits per byte. Choose bpe, unigram or char, or decide.metric=loss."
        )
    assert config.decide.margin is not None
    rules = Rules(
        metric=metric,
        margin=config.decide.margin,
        max_seeds=config.decide.max_seeds,
        budget="steps",
        steps=measures.steps,
        flops=measures.steps * measures.flops_per_step,
        validations=_VALIDATIONS,
        timeout=timeout,
    )
    if config.trainer.max_flops and _budgets(config) == ["trainer.max_flops"]:
        return replace(rules, budget="flops", flops=config.trainer.max_flops)
    return rules


def _metric_of(run: RunFolder, wanted: str) -> str:
    metric = choose_metric([read_run(run.path.name, run)], wanted or None)
    if not metric.startswith("val/"):
        raise InputError(f"decide.metric={wanted} is no score on validation. Choose one that is, such as loss.")
    return metric.removeprefix("val/")


def _budgets(config: Config) -> list[str]:
    return [key for key in BUDGETS if getattr(config.trainer, key.removeprefix("trainer."))]
