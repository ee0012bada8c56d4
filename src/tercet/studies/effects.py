"""The effects of crossed settings. Each seed gives one value of each, and those are judged as a row's differences are.

A regression over all runs would pool their noise, and so have narrower intervals. But runs that share a seed and a
setting's value share starting weights too, so their noise is not independent, and those intervals would not hold.
"""

from collections.abc import Sequence
from dataclasses import replace

from tercet.studies.crossing import Term, terms_among
from tercet.studies.plan import StudyPlan
from tercet.studies.verdicts import Effect, Rule, Table


def with_effects(tables: Sequence[Table], rule: Rule, plan: StudyPlan) -> list[Table]:
    terms = [terms_among([row.variant for row in table.rows], table.metric) for table in tables]
    rule = rule_of_effects(rule, plan, sum(map(len, terms)))
    return [_judged(table, found, rule) if found else table for table, found in zip(tables, terms, strict=True)]


def rule_of_effects(rule: Rule, plan: StudyPlan, n_effects: int) -> Rule:
    """A study's effects hold together. Every variant gets every seed, so none has to keep its first verdict."""
    return replace(rule, comparisons=max(1, plan.effects, n_effects), stops_on=None)


def _judged(table: Table, terms: Sequence[Term], rule: Rule) -> Table:
    weights = [
        {row.variant: weight for row, weight in zip(table.rows, term.weights, strict=True) if weight} for term in terms
    ]
    comparisons = rule.judge(dict(enumerate(weights)), table.metric, table.margin)
    return replace(table, effects=list(map(Effect, terms, weights, comparisons.values())))
