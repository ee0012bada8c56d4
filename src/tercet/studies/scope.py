"""Where a verdict holds: what its two sides had in common, and how it fares at other learning rates."""

import math
from dataclasses import dataclass

from tercet.studies.contrasts import Weights
from tercet.studies.plan import StudyPlan, Trials
from tercet.studies.scores import alike, badness
from tercet.studies.search import score_at
from tercet.studies.variants import RATE, Variant

COST_NAMES = {"parameters": "parameters", "train_tokens": "tokens", "train_seconds": "seconds", "flops": "FLOPs"}
TOLERANCES = {"parameters": 0.01, "train_tokens": 0.02, "train_seconds": 0.1, "flops": 0.01}
"""Equal costs come out a little apart: widths are whole numbers, batches hold whole examples, and clocks are noisy."""


@dataclass(frozen=True)
class Scope:
    tuned: tuple[str, ...]
    """The settings that were tuned for both sides."""
    is_lopsided: bool
    """Whether one side was tuned, and the other was not."""
    costs: dict[str, float]
    """The variant's as multiples of the baseline's, by the names in TOLERANCES."""
    matched: str | None
    """What `match` made equal."""
    sign_holds: dict[float, bool]
    """By a multiple of each side's own rate: whether the trials there favour the side that the difference does."""

    def is_equal(self, cost: str) -> bool:
        return abs(self.costs[cost] - 1) <= TOLERANCES[cost]


def cost_ratios(variant: Variant, baseline: Variant) -> dict[str, float]:
    means = {cost: (variant.mean(cost), baseline.mean(cost)) for cost in TOLERANCES}
    if any(run.config.get("match") == "flops" for run in variant.finished):
        means["flops"] = (variant.flops, baseline.flops)
    if not alike([variant, baseline], "train_seconds"):
        del means["train_seconds"]
    return {cost: spent / base for cost, (spent, base) in means.items() if spent and base}


def scope_of(variant: Variant, baseline: Variant, metric: str, difference: float, plan: StudyPlan) -> Scope:
    matches = {run.config.get("match") for run in variant.finished}
    return Scope(
        tuned=tuple(key for key in variant.tuned if key in baseline.tuned),
        is_lopsided=bool(variant.tuned) != bool(baseline.tuned),
        costs=cost_ratios(variant, baseline),
        matched=matches.pop() if len(matches) == 1 else None,
        sign_holds=sign_holds({variant: 1, baseline: -1}, metric, difference, plan),
    )


def sign_holds(weights: Weights, metric: str, difference: float, plan: StudyPlan) -> dict[float, bool]:
    """At half and at twice each variant's own rate, as far as the trials tell."""
    if plan.rate_metric != f"val/{metric.rpartition('/')[2]}":
        return {}
    found = {}
    for multiple in (0.5, 2):
        tried = sum(weight * _trial_loss(variant, multiple, plan) for variant, weight in weights.items())
        if difference and tried and not math.isnan(tried):  # As it is too if both sides diverged.
            found[multiple] = (tried > 0) == (badness(metric, difference) > 0)
    return found


def _trial_loss(variant: Variant, multiple: float, plan: StudyPlan) -> float:
    """Lower is better. NaN where the trials do not reach."""
    if not (trials := _trials_of(variant, plan)):
        return math.nan
    rate = multiple * float(variant.settings[RATE])
    if any(score is None and tried / 2 < rate <= tried for tried, score in trials):
        return math.inf
    score = score_at(rate, trials)
    return math.nan if score is None else badness(plan.rate_metric or "loss", score)


def _trials_of(variant: Variant, plan: StudyPlan) -> Trials:
    """The plan has them by the name that the sweep gave the variant. A later sweep may have tuned another so named."""
    for run in variant.finished if RATE in variant.tuned else []:
        swept = {key.removeprefix("varied."): value for key, value in run.config.items() if key.startswith("varied.")}
        name = " ".join(f"{key}={value}" for key, value in swept.items() if key != "seed")
        if name in plan.rates and chosen_rate(name, plan) == run.config[RATE]:
            return plan.rates[name]
    return []


def chosen_rate(name: str, plan: StudyPlan) -> float:
    return plan.tuned[name][RATE] if name in plan.tuned else best_trial(plan.rates[name], plan)


def best_trial(trials: Trials, plan: StudyPlan) -> float:
    """Its value. Of equal ones, that in the middle."""
    losses = {value: badness(plan.rate_metric or "loss", score) for value, score in trials if score is not None}
    best = [value for value, loss in losses.items() if loss == min(losses.values())]
    return best[len(best) // 2]
