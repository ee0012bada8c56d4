"""In words and in columns: where a verdict holds, and what becomes of it as the budget grows."""

from collections.abc import Mapping
from typing import Any

from tercet.studies.formats import effects
from tercet.studies.notes import listed
from tercet.studies.scope import COST_NAMES, Scope, sign_holds
from tercet.studies.statistics import Comparison, difference_fields
from tercet.studies.trends import Trend
from tercet.studies.variants import DECAY, RATE, Variant
from tercet.studies.verdicts import Findings, Row, Table

HEADING = "Learning rate"
AT_ONE_RATE = "at one rate"
_MULTIPLES = {0.5: "half", 2: "twice"}


def rate_cell(variant: Variant) -> str:
    if variant.tuned:
        return f"tuned, {_tuned_values(variant)}"
    return variant.choices.get(RATE, AT_ONE_RATE)


def sentences(row: Row, baseline: Variant, report: Findings) -> list[str]:
    """What was tuned, what was held equal and what else differs. Then how it fares at other rates and budgets."""
    if (scope := row.scope) is None:
        return []
    rates = _rates(row)
    if scope.tuned:
        rates += f" ({_tuned_values(row.variant)} against {_tuned_values(baseline)})"
    differs = list(row.also_differs)
    if "train_seconds" in scope.costs and not scope.is_equal("train_seconds"):
        differs.append(f"seconds ({scope.costs['train_seconds'] - 1:+.0%})")
    clauses = [f"The two were compared {rates}", _held_equal(scope)]
    if differs:
        clauses.append(f"and also differ in {listed(differs)}")
    return [f"{', '.join(filter(None, clauses))}.", _signs(scope.sign_holds), _course(row.comparison, report)]


def of_effects(table: Table, report: Findings) -> list[str]:
    """The same for a table's effects: for those that have a verdict, or that change with the budget."""
    tuned = [bool(row.variant.tuned) for row in table.rows]
    rates = _untuned(table.rows[0].variant)
    if any(tuned):
        rates = "at tuned rates" if all(tuned) else "at tuned and untuned rates"
    found = [f"These effects were measured {rates}."]
    for effect in table.effects:
        said = []
        if effect.difference and effect.verdict in ("better", "worse"):
            said.append(_signs(sign_holds(effect.weights, table.metric, effect.difference.mean, report.plan)))
        if (trend := trend_of(effect.comparison, report)) and trend.course != "undecided":
            said.append(_course(effect.comparison, report))
        if any(said):
            found.append(f"{effects.label(effect.term)}: {' '.join(filter(None, said))}")
    return found


def _rates(row: Row) -> str:
    if row.scope and row.scope.tuned:
        return "at tuned rates and weight decays" if DECAY in row.scope.tuned else "at tuned rates"
    if row.scope and row.scope.is_lopsided:
        return "at a tuned and an untuned rate"
    return _untuned(row.variant)


def _untuned(variant: Variant) -> str:
    return "at the rates given" if RATE in variant.choices else AT_ONE_RATE


def _tuned(variant: Variant) -> dict[str, float | None]:
    """The best of a grid may be `optim.lr=null`, which leaves the rate to the schedule."""
    return {key: variant.runs[0].config[key] for key in variant.tuned}


def _tuned_values(variant: Variant) -> str:
    return " with decay ".join("null" if value is None else f"{value:.3g}" for value in _tuned(variant).values())


def _held_equal(scope: Scope) -> str:
    # Seconds are named only where they were meant to be equal, since they differ each time that a study is run.
    costs = [cost for cost in scope.costs if cost != "train_seconds" or scope.matched == "seconds"]
    equal = [COST_NAMES[cost] for cost in costs if scope.is_equal(cost)]
    return f"with equal {listed(equal)}" if equal else ""


def _signs(signs: Mapping[float, bool]) -> str:
    clauses = []
    for holds, verb, joiner in ((True, "holds", " and "), (False, "does not hold", " or ")):
        if multiples := [_MULTIPLES[multiple] for multiple, found in signs.items() if found == holds]:
            clauses.append(f"{verb} at {joiner.join(multiples)} the rate")
    return f"In the tuning trials, on one seed, the sign {', but '.join(clauses)}." if clauses else ""


def fields(row: Row, report: Findings) -> dict[str, Any]:
    scope = row.scope
    trend = trend_of(row.comparison, report)
    return {
        "holds": scope and ", ".join(filter(None, [_rates(row), _held_equal(scope)])),
        "tuned_rate": _tuned(row.variant).get(RATE),
        "tuned_weight_decay": _tuned(row.variant).get(DECAY),
        **{f"sign_holds_at_{word}_rate": scope and scope.sign_holds.get(key) for key, word in _MULTIPLES.items()},
        "seconds_ratio": scope and scope.costs.get("train_seconds"),
        "trend": trend and trend.course,
    }


def trend_of(comparison: Comparison | None, report: Findings) -> Trend | None:
    return next((trend for trend in report.trends if trend.follows(comparison)), None)


def headlines(report: Findings) -> list[str]:
    return [
        f"The verdict on {trend.subject} reverses as training goes on: it is {_stages(trend)}."
        for trend in report.trends
        if trend.course == "reverses"
    ]


def _course(comparison: Comparison | None, report: Findings) -> str:
    """It is said once, at the longest budget."""
    trend = trend_of(comparison, report)
    if trend is None or trend.stages[-1].comparison is not comparison:
        return ""
    if trend.course == "undecided":
        return f"The runs do not show that the difference changes with the budget: it is {_stages(trend)}."
    return f"The difference {trend.course} as training goes on: it is {_stages(trend)}."


def _stages(trend: Trend) -> str:
    stages = [f"{one.comparison.verdict} ({one.difference:+.3g}) at budget={one.budget:g}" for one in trend.stages]
    return listed(stages, limit=len(stages))


def trend_values(trend: Trend) -> dict[str, Any]:
    change = difference_fields(trend.change)
    return {
        "subject": trend.subject,
        "trend": trend.course,
        "budgets": [stage.budget for stage in trend.stages],
        "differences": [stage.difference for stage in trend.stages],
        "verdicts": [stage.comparison.verdict for stage in trend.stages],
        **{f"change{end}": change[f"difference{end}"] for end in ("", "_low", "_high")},
    }
