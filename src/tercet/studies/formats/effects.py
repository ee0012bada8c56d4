"""The effects of crossed settings, in sentences and in plain values."""

from collections.abc import Sequence
from typing import Any

from tercet.studies.crossing import Term
from tercet.studies.scores import split_of
from tercet.studies.statistics import difference_fields, shortfall
from tercet.studies.verdicts import Effect, Table

METHOD = (
    "A main effect is the mean at a value minus the mean at the baseline's. "
    "An interaction is half of the amount by which one change's effect moves when the other is made."
)


def title(table: Table) -> str:
    return f"effects on {table.metric} at {table.group}" if table.group else f"effects on {table.metric}"


def label(term: Term) -> str:
    return term.name if term.is_interaction else str(term.parts[0][0])


def findings(table: Table, spec: str) -> list[str]:
    found = [_finding(effect, spec) for effect in table.effects if effect.verdict in ("better", "worse")]
    if equivalent := [label(effect.term) for effect in table.effects if effect.verdict == "equivalent"]:
        found.append(f"Within {table.margin:g} of zero: {', '.join(equivalent)}.")
    if any(effect.term.is_aliased for effect in table.effects):
        found.append(
            "This fraction cannot tell apart the interactions that share a row. The row has their sum, in which they "
            "may cancel. The whole grid of these settings would separate them."
        )
    found += limits(table)
    if failures := [run for row in table.rows for run in row.variant.failures(table.metric).values()]:
        found.append(
            f"Seed {failures[0].seed} failed in {failures[0].name}. An effect counts only the seeds that all of its "
            "variants finished, and gets no verdict that a bad score could overturn."
        )
    return found


def limits(table: Table) -> list[str]:
    """For each effect that the test set is too small for, what a verdict would take."""
    return [
        f"More seeds {'will not' if effect.comparison.limited else 'are unlikely to'} help with {label(effect.term)}, "
        f"since the {split_of(table.metric)} set is too small. A verdict takes more examples, "
        f"or a margin of {short.margin:g}."
        for effect in table.effects
        if table.margin and (short := shortfall(effect.comparison, table.margin))
    ]


def _finding(effect: Effect, spec: str) -> str:
    assert effect.difference
    least, most = sorted(map(abs, effect.difference.interval or ()))
    if not effect.term.is_interaction:
        [(change,)] = effect.term.parts
        return (
            f"Averaged over the other settings, {change} is {effect.verdict} than {change.key}={change.baseline}, "
            f"by {least:{spec}} to {most:{spec}}."
        )
    pairs = ", or ".join(f"{first} and {second}" for first, second in effect.term.parts)
    return f"Together, {pairs} do {effect.verdict} than the sum of what each does alone."


def as_values(tables: Sequence[Table]) -> list[dict[str, Any]]:
    return [_values(effect, table) for table in tables for effect in table.effects]


def _values(effect: Effect, table: Table) -> dict[str, Any]:
    on_test_set = effect.comparison.on_test_set or effect.comparison
    over_seeds = difference_fields(on_test_set)
    return {
        "term": effect.term.name,
        "changes": [list(map(str, part)) for part in effect.term.parts],
        "metric": table.metric,
        "group": table.group or None,
        **difference_fields(effect.comparison),
        "verdict": effect.verdict,
        "difference_low_on_test_set": over_seeds["difference_low"],
        "difference_high_on_test_set": over_seeds["difference_high"],
        "verdict_on_test_set": on_test_set.verdict,
        "limited_by_test_set": effect.comparison.limited,
    }
