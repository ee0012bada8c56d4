"""The linear model of crossed settings: each main effect and two-way interaction, as a weighted sum of the variants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from tercet.studies.probes import counts_solved
from tercet.studies.scores import incomparable
from tercet.studies.variants import Variant

MOST_TERMS = 100
"""A grid with more is a search, whose effects nobody would read."""

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Change:
    """Of one setting, from the baseline's value to another."""

    key: str
    value: str
    baseline: str
    is_switch: bool
    """Whether the setting has no third value."""

    @property
    def name(self) -> str:
        return self.key if self.is_switch else str(self)

    def __str__(self) -> str:
        return f"{self.key}={self.value}"


@dataclass(frozen=True)
class Term:
    parts: list[tuple[Change, ...]]
    """One change, or one pair. Or several pairs that a fraction cannot tell apart: then it is the sum of theirs."""
    weights: list[float]
    """Of each variant's score."""

    @property
    def name(self) -> str:
        return " + ".join(" × ".join(change.name for change in part) for part in self.parts)

    @property
    def is_interaction(self) -> bool:
        return len(self.parts[0]) > 1

    @property
    def is_aliased(self) -> bool:
        return len(self.parts) > 1


def terms_among(variants: Sequence[Variant], metric: str) -> list[Term]:
    """The baseline comes first. A setting that was tuned is not crossed, and counts of solved probes do not add up."""
    if not variants or counts_solved(variants, metric):
        return []
    if any(incomparable(variant, variants[0], metric) for variant in variants[1:]):
        return []
    return terms_of(
        [{key: value for key, value in variant.choices.items() if key not in variant.tuned} for variant in variants]
    )


def terms_of(variants: Sequence[Mapping[str, str]]) -> list[Term]:
    """From each variant's choices, the baseline's first. There are none unless these determine every term.

    A main effect is the mean at a value minus the mean at the baseline's. An interaction is half of the amount by which
    one change's effect moves when the other is made. So on switches, either is one half of the runs minus the other.
    """
    if any(variant.keys() != variants[0].keys() for variant in variants):
        return []
    changes = _changes(variants)
    pairs = [(first, second) for first, second in combinations(changes, 2) if first.key != second.key]
    if not pairs or len(changes) + len(pairs) > MOST_TERMS:
        return []

    coded = {change: _coded(change, variants) for change in changes}
    interactions: dict[tuple[float, ...], list[tuple[Change, ...]]] = {}
    for first, second in pairs:
        interactions.setdefault(tuple(2 * coded[first] * coded[second]), []).append((first, second))
    model = np.column_stack([np.ones(len(variants)), *coded.values(), *interactions])  # (variants, 1 + terms)
    if np.linalg.matrix_rank(model) < model.shape[1]:
        return []
    # Rounded, so that equal scores cancel exactly, and a variant with no bearing on a term has no sign.
    least_squares = np.linalg.pinv(model)[1:].round(12)  # (terms, variants)
    main_effects: list[list[tuple[Change, ...]]] = [[(change,)] for change in changes]
    return list(map(Term, [*main_effects, *interactions.values()], least_squares.tolist()))


def _changes(variants: Sequence[Mapping[str, str]]) -> list[Change]:
    changes = []
    for key in variants[0]:
        baseline, *others = dict.fromkeys(variant[key] for variant in variants)
        changes += [Change(key, value, baseline, is_switch=len(others) == 1) for value in others]
    return changes


def _coded(change: Change, variants: Sequence[Mapping[str, str]]) -> Array:
    """Centred, so that a main effect is averaged over the values of the other settings."""
    values = [variant[change.key] for variant in variants]
    return np.array([value == change.value for value in values]) - 1 / len(set(values))
