"""What becomes of a difference as the budget grows: the same comparison, followed through `decide.budgets`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tercet.studies.contrasts import Weights
from tercet.studies.statistics import Comparison
from tercet.studies.variants import BUDGET

Course = Literal["reverses", "grows", "shrinks", "undecided"]


class Stage(NamedTuple):
    """A comparison at one budget."""

    subject: str
    """What is compared, in words that are the same at every budget."""
    weights: Weights
    comparison: Comparison

    @property
    def budget(self) -> float:
        return float(next(iter(self.weights)).settings.get(BUDGET, 1))

    @property
    def difference(self) -> float:
        return self.comparison.difference.mean if self.comparison.difference else 0.0


@dataclass(frozen=True)
class Trend:
    stages: list[Stage]
    """From the shortest budget to the longest."""
    change: Comparison
    """The difference at the longest, minus that at the shortest."""

    @property
    def subject(self) -> str:
        return self.stages[0].subject

    def follows(self, comparison: Comparison | None) -> bool:
        return any(stage.comparison is comparison for stage in self.stages)

    @property
    def course(self) -> Course:
        """It reverses only by two opposite verdicts. Two opposite signs come by chance wherever nothing differs."""
        if {"better", "worse"} <= {stage.comparison.verdict for stage in self.stages}:
            return "reverses"
        if self.change.verdict not in ("better", "worse"):
            return "undecided"
        first, *_, last = self.stages
        for end in (first, last):  # Sizes would mislead where the other end has the opposite sign.
            if end.comparison.verdict in ("better", "worse"):
                return "grows" if self.change.verdict == end.comparison.verdict else "shrinks"
        return "grows" if abs(last.difference) > abs(first.difference) else "shrinks"


def find_trends(
    stages: Iterable[Stage], judge: Callable[[Mapping[str, Weights]], Mapping[str, Comparison]]
) -> list[Trend]:
    """One for each subject that has a difference at several budgets."""
    by_subject: dict[str, list[Stage]] = defaultdict(list)
    for stage in sorted(stages, key=lambda stage: stage.budget):
        if stage.comparison.difference:
            by_subject[stage.subject].append(stage)
    followed = {subject: found for subject, found in by_subject.items() if found[0].budget < found[-1].budget}
    changes = judge(
        {
            subject: {**last.weights, **{variant: -weight for variant, weight in first.weights.items()}}
            for subject, (first, *_, last) in followed.items()
        }
    )
    return [Trend(found, changes[subject]) for subject, found in followed.items()]
