"""Where a verdict holds: what its two sides had in common, and how it fares at other learning rates."""

from dataclasses import dataclass

from tercet.studies.plan import StudyPlan, Trials
from tercet.studies.scores import alike, badness
from tercet.studies.search import score_at
from tercet.studies.variants import RATE, Variant

COST_NAMES = {"parameters": "parameters", "train_tokens": "tokens", "train_seconds": "seconds"}
TOLERANCES = {"parameters": 0.01, "train_tokens": 0.02, "train_seconds": 0.1}
"""Equal costs come out a little apart: widths are whole numbers, batches hold whole examples, and clocks are noisy."""


@dataclass(frozen=True)
class Scope:
    tuned: tuple[str, ...]
    """The settings that were tuned for both sides."""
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
    if not alike([variant, baseline], "train_seconds"):
        del means["train_seconds"]
    return {cost: spent / base for cost, (spent, base) in means.items() if spent and base}


def scope_of(variant: Variant, baseline: Variant, metric: str, difference: float, plan: StudyPlan) -> Scope:
    matches = {run.config.get("match") for run in variant.finished}
    trials_score_alike = plan.rate_metric == f"val/{metric.rpartition('/')[2]}"
    return Scope(
        tuned=tuple(key for key in variant.tuned if key in baseline.tuned),
        costs=cost_ratios(variant, baseline),
        matched=matches.pop() if len(matches) == 1 else None,
        sign_holds=_sign_holds(variant, baseline, badness(metric, difference), plan) if trials_score_alike else {},
    )


def _sign_holds(variant: Variant, baseline: Variant, loss: float, plan: StudyPlan) -> dict[float, bool]:
    """`loss` is by how much the variant is worse at the tuned rates."""
    found = {}
    for multiple in (0.5, 2):
        tried, base = (_trial_loss(side, multiple, plan) for side in (variant, baseline))
        if loss and tried is not None and base is not None and tried != base:
            found[multiple] = (tried > base) == (loss > 0)
    return found


def _trial_loss(variant: Variant, multiple: float, plan: StudyPlan) -> float | None:
    if not (trials := _trials_of(variant, plan)):
        return None
    rate = multiple * float(variant.settings[RATE])
    if any(score is None and tried / 2 < rate <= tried for tried, score in trials):
        return float("inf")
    score = score_at(rate, trials)
    return None if score is None else badness(plan.rate_metric or "loss", score)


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
