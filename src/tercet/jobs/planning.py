"""What a study writes into `study.json` before its first run: its stored plan, brought up to date by the command."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tercet.console import notice
from tercet.errors import InputError
from tercet.jobs.lineup import Lineup, configs_of
from tercet.jobs.workers import call
from tercet.runs.folder import find_runs
from tercet.studies.plan import StudyPlan
from tercet.studies.scores import choose_metric, quantity
from tercet.studies.variants import BUDGET, baseline_among, read_runs


def foresee_metric(lineup: Lineup) -> str | None:
    """Say what the report will not be able to compare. Return the metric, unless it is the usual one."""
    decide = lineup.config.decide
    variants = next(iter(lineup.groups().values()))
    if lineup.names_baseline():
        baseline = lineup.baseline(variants).variant
    else:
        baseline = baseline_among({name: job.choices for name, job in variants.items()}, None)
    asked = decide.metric or lineup.plan.metric
    outlook = call("tercet.jobs.outlook.foresee", configs_of(variants), asked, baseline)
    if decide.margin and len(outlook.incomparable) == len(variants) - 1:
        raise InputError(f"{outlook.notices[-1]} No job was started.")
    for message in outlook.notices:
        notice(message)
    needs_it_now = decide.margin or lineup.tunes
    return outlook.metric if needs_it_now else asked


def updated_plan(lineup: Lineup, metric: str | None, threads: int | None) -> StudyPlan:
    old = lineup.plan
    decide = lineup.config.decide
    if old.margin and decide.metric and not decide.margin and quantity(decide.metric) != quantity(old.metric or ""):
        raise InputError(
            f"The margin of {lineup.folder}, {old.margin:g}, is in the units of {old.metric or 'its default metric'}. "
            f"Give decide.margin too. To only look, run `tercet report {lineup.folder} --metric {decide.metric}`."
        )
    plan: dict[str, Any] = {"metric": metric, "threads": old.threads or threads, "budgets": lineup.budgets}
    plan["tunes"] = lineup.tunes or (old.tunes if find_runs(lineup.folder) else [])
    plan["same_runs"] = old.same_runs | lineup.sweep.same_runs
    if len(lineup.variants()) > 1 or not old.command:
        varied = list(lineup.sweep.jobs[0].choices)
        plan |= {"command": lineup.sweep.arguments, "varied": varied, "match": lineup.config.match}
    if lineup.names_baseline():  # By a name that is the same in every group.
        first, *others = (lineup.baseline(variants).choices.items() for variants in lineup.groups().values())
        shared = [choice for choice in first if all(choice in choices for choices in others)]
        plan["baseline"] = " ".join(f"{key}={value}" for key, value in shared if key != BUDGET)
    if decide.margin:
        plan |= {"margin": decide.margin, "max_seeds": decide.max_seeds, "seeds": lineup.all_seeds()}
        plan["comparisons"] = max(old.comparisons, lineup.count_comparisons())
        if old.effects or not (old.margin and find_runs(lineup.folder)):  # One that began on its rows keeps to them.
            plan["effects"] = max(old.effects, lineup.count_effects())
    new = replace(old, **plan)
    return replace(new, changes=[*old.changes, *_departures(lineup.folder, old, new)])


def _departures(folder: Path, old: StudyPlan, new: StudyPlan) -> list[str]:
    """How a sequential study's plan is changed after runs were seen."""
    n_runs = sum(run.model.exists() for run in find_runs(folder))
    if not (old.margin and n_runs):
        return []
    try:
        choose_metric(read_runs(folder)[0], old.metric)
    except InputError:  # It was mistyped, so no verdict was seen on it.
        old = replace(old, metric=new.metric)
    changes = [
        f"decide.{key} was changed from {getattr(old, key) or 'its default'} to {getattr(new, key)}"
        for key in ("metric", "baseline", "margin", "max_seeds", "budgets")
        if getattr(old, key) != getattr(new, key)
    ]
    if any(before != now for before, now in zip(old.seeds, new.seeds, strict=False)):
        changes.append("The seeds were changed")
    return [f"{change} after {n_runs} runs." for change in changes]
