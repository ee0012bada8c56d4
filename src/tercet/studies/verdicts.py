"""Comparing each variant with its baseline: which seeds count, and which verdict they allow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from tercet.errors import InputError
from tercet.studies.contrasts import Weights, contrast
from tercet.studies.crossing import Term, terms_among
from tercet.studies.curves import Curve
from tercet.studies.ladder import Ladder
from tercet.studies.notes import other_differences
from tercet.studies.plan import FIRST_LOOK, StudyPlan
from tercet.studies.probes import compare_solved, counts_solved, n_solved, probe_of
from tercet.studies.scope import Scope
from tercet.studies.scores import Mismatch, incomparable, lower_is_better, quantity, split_of
from tercet.studies.statistics import (
    ALPHA,
    Comparison,
    Estimate,
    K,
    Question,
    compare_sequentially,
    effective_looks,
    estimate,
    judge,
    paired_differences,
    unbroken,
    with_failures,
)
from tercet.studies.trends import Trend
from tercet.studies.variants import BUDGET, RUNG, SOURCE, LeftOut, StudyRun, Variant, choose_baseline, factors, matches

Groups = dict[str, list[Variant]]
"""The variants that are compared with each other, each group's baseline first, by what the group has in common."""


@dataclass(frozen=True)
class Row:
    variant: Variant
    score: Estimate | None
    comparison: Comparison | None = None
    """None for the baseline."""
    mismatch: Mismatch | None = None
    """Why it is incomparable."""
    also_differs: list[str] = field(default_factory=list)
    """What else, unseen in its name, sets it apart from the baseline."""
    on_loss: Comparison | None = None
    """The same comparison of the losses, where they compare. It is often decided when BLEU is not."""
    with_examples: tuple[float, float] | None = None
    """The difference's interval over seeds and examples, even where the plan's verdicts count seeds alone."""
    solved: int | None = None
    """How many of its seeds solved their probe, if the score is a probe's accuracy."""
    scope: Scope | None = None
    """Where its verdict holds."""

    @property
    def verdict(self) -> str:
        return self.comparison.verdict if self.comparison else "baseline"

    @property
    def difference(self) -> Estimate | None:
        return self.comparison.difference if self.comparison else None

    @property
    def on_test_set(self) -> Comparison | None:
        """The comparison over seeds alone, if the verdict counts examples too."""
        return self.comparison.on_test_set if self.comparison else None

    @property
    def limited(self) -> bool:
        return bool(self.comparison and self.comparison.limited)


@dataclass(frozen=True)
class Effect:
    """Of a setting, or of two together, over all the variants of a table."""

    term: Term
    weights: Weights
    comparison: Comparison

    @property
    def verdict(self) -> str:
        return self.comparison.verdict

    @property
    def difference(self) -> Estimate | None:
        return self.comparison.difference


@dataclass(frozen=True)
class Table:
    metric: str
    margin: float | None
    rows: list[Row]
    """The baseline comes first."""
    group: str = ""
    """With `--by`, on a ladder or on probes: the settings and their values here."""
    effects: list[Effect] = field(default_factory=list)
    """Where its variants cross several settings."""

    def failures(self, row: Row) -> list[StudyRun]:
        """The failed runs that bear on a row's verdict: its own, and the baseline's."""
        return [run for side in (row, self.rows[0]) for run in side.variant.failures(self.metric).values()]


@dataclass(frozen=True)
class Rule:
    """How verdicts are reached: at one look or, if there are `seeds` to take in order, at a look after each."""

    comparisons: int
    seeds: Sequence[int] = ()
    stops_on: str | None = None
    """The metric on which a variant keeps its first verdict, since that is what ended its seeds."""
    counts_examples: bool = True

    @property
    def looks(self) -> float:
        return effective_looks(len(self.seeds)) if self.seeds else 1

    @property
    def level(self) -> float:
        """Of one look."""
        return ALPHA / self.comparisons / self.looks

    def question(self, metric: str, margin: float | None) -> Question:
        return Question(lower_is_better(metric), margin, ALPHA / self.comparisons, self.looks)

    def compare(self, variants: Sequence[Variant], metric: str, margin: float | None) -> dict[Variant, Comparison]:
        """Compare the others with the first."""
        baseline, *others = variants
        found = dict.fromkeys(others, Comparison(None, verdict="incomparable"))
        pairs = {other: {other: 1, baseline: -1} for other in others if not incomparable(other, baseline, metric)}
        if not counts_solved([baseline], metric):
            return found | self.judge(pairs, metric, margin)
        for variant, weights in pairs.items():
            found[variant] = _with_failures(self._test_solved(variant, baseline, metric, margin), weights, metric)
        return found

    def judge(self, weights: Mapping[K, Weights], metric: str, margin: float | None) -> dict[K, Comparison]:
        """Judge any contrasts of variants, each on the seeds that all of its variants have."""
        question = self.question(metric, margin)
        seeds = {key: self._seeds_in_order(weights[key], metric) for key in weights}
        contrasts = {key: contrast(weights[key], seeds[key], metric, self.counts_examples) for key in weights}
        if self.seeds:
            fewest = {key: self._n_fixed(weights[key], seeds[key], metric) for key in weights}
            found = compare_sequentially(contrasts, question, fewest)
        else:
            found = {key: judge(contrasts[key], question) for key in weights}
        return {key: _with_failures(found[key], weights[key], metric) for key in weights}

    def _test_solved(self, variant: Variant, baseline: Variant, metric: str, margin: float | None) -> Comparison:
        weights = {variant: 1, baseline: -1}
        seeds = self._seeds_in_order(weights, metric)
        scores = variant.scores(metric)
        base = baseline.scores(metric)
        pairs = [(scores[seed], base[seed]) for seed in seeds]
        for n_seeds in range(max(FIRST_LOOK, self._n_fixed(weights, seeds, metric)), len(pairs)):
            if (early := compare_solved(pairs[:n_seeds], self.level, margin)).verdict != "undecided":
                return early
        return compare_solved(pairs, self.level, margin)

    def _n_fixed(self, weights: Weights, seeds: list[int], metric: str) -> int:
        """How many of the seeds count, however early a verdict comes."""
        return max((n for n, seed in enumerate(seeds, 1) if self._is_fixed(weights, seed, metric)), default=0)

    def _seeds_in_order(self, weights: Weights, metric: str) -> list[int]:
        """The plan's, up to the first that a variant lacks, and then the others that count."""
        shared = set.intersection(*(set(variant.scores(metric)) for variant in weights))
        planned = unbroken(self.seeds, shared)
        return planned + [seed for seed in sorted(shared - set(planned)) if self._is_fixed(weights, seed, metric)]

    def _is_fixed(self, weights: Weights, seed: int, metric: str) -> bool:
        runs = [variant.counted[seed] for variant, weight in weights.items() if weight > 0]
        return any(self._always_counts(run, metric) for run in runs)

    def _always_counts(self, run: StudyRun, metric: str) -> bool:
        """Only a run that the plan asked for can come too late. One of a fixed grid was wanted for its own sake."""
        return metric != self.stops_on or run.seed not in self.seeds or not run.config.get("decide.margin")

    def as_decided(self, variants: list[Variant], margin: float | None) -> list[Variant]:
        """Without the finished runs whose seeds come after a variant was settled."""
        if not (metric := self.stops_on) or len(variants) < 2:
            return variants
        baseline = variants[0]
        used: dict[Variant, set[int]] = {}
        for variant, comparison in self.compare(variants, metric, margin).items():
            used[variant] = set(self.seeds)
            if comparison.difference and comparison.settled:
                in_order = self._seeds_in_order({variant: 1, baseline: -1}, metric)
                used[variant] = set(in_order[: comparison.difference.seeds])
        used[baseline] = set().union(*used.values())

        def is_kept(run: StudyRun, variant: Variant) -> bool:
            is_score = run.finished and metric in run.scores
            return not is_score or run.seed in used[variant] or self._always_counts(run, metric)

        return [replace(variant, runs=[run for run in variant.runs if is_kept(run, variant)]) for variant in variants]


def _with_failures(comparison: Comparison, weights: Weights, metric: str) -> Comparison:
    failed = [weight for variant, weight in weights.items() if variant.failures(metric)]
    return with_failures(comparison, any(weight > 0 for weight in failed), any(weight < 0 for weight in failed))


@dataclass(frozen=True, repr=False)
class Findings:
    """Everything that a report says, as values."""

    study: str
    directory: Path
    """Where its files go."""
    runs: list[StudyRun]
    tables: list[Table]
    """The main metric, then its relatives at other lengths and on further test sets. Each for every group."""
    plan: StudyPlan
    rule: Rule
    featured: list[Variant]
    """The variants whose curves and samples are shown: the baseline and the best of the others."""
    curves: list[Curve]
    notes: list[str]
    warnings: list[str]
    left_out: list[LeftOut]
    ladder: Ladder | None = None
    logged: dict[str, list[Curve]] = field(default_factory=dict)
    """The curves of what parts and callbacks logged, by its name."""
    trends: list[Trend] = field(default_factory=list)
    """What becomes of each difference in the main metric as the budget grows."""

    @property
    def metric(self) -> str:
        return self.tables[0].metric

    @property
    def groups(self) -> list[list[Variant]]:
        """The variants of each table on the main metric, with its baseline first."""
        return [[row.variant for row in table.rows] for table in self.tables if table.metric == self.metric]

    @property
    def variants(self) -> list[Variant]:
        return [variant for group in self.groups for variant in group]


def group_variants(
    variants: Sequence[Variant], plan: StudyPlan, baseline: str | None = None, by: Sequence[str] = ()
) -> Groups:
    """One group, or one for each budget, each value of the settings `by`, each rung of a ladder and each probe."""
    varied = factors(variants)
    if by and not set(by) < set(varied):
        options = " ".join(f"--by {key}" for key in by)
        raise InputError(
            f"{options} needs a study that varies it beside another setting. "
            f"This one varies {', '.join(varied) or 'nothing'}."
        )
    keys = list(dict.fromkeys(by)) or [key for key in varied if key == RUNG]
    if BUDGET in varied:
        keys.insert(0, BUDGET)
    groups: Groups = {}
    for variant in variants:
        named = replace(variant, also=tuple(twin for twin, same in plan.same_runs.items() if matches(variant, same)))
        common = [*(f"{key}={variant.choices.get(key)}" for key in keys), *probe_of(variant.runs[0].config).split()]
        groups.setdefault(" ".join(dict.fromkeys(common)), []).append(named)
    for group in groups.values():
        first = choose_baseline(group, baseline) if baseline else _planned_baseline(group, plan)
        group.insert(0, group.pop(group.index(first)))
    return groups or {"": []}


def _planned_baseline(variants: Sequence[Variant], plan: StudyPlan) -> Variant:
    if not plan.baseline or not any(matches(variant, plan.baseline) for variant in variants):
        return choose_baseline(variants, None)
    baseline = choose_baseline(variants, plan.baseline)
    name = baseline.name_on_any_rung(SOURCE)
    versions = [variant for variant in variants if variant.name_on_any_rung(SOURCE) == name]
    # A sequential study can add seeds only to the source as it is now.
    return versions[-1] if plan.margin and SOURCE not in plan.baseline else baseline


def pairs_in(groups: Groups) -> list[tuple[Variant, Variant]]:
    """Each variant, with its baseline."""
    return [(variant, group[0]) for group in groups.values() for variant in group[1:]]


def choose_rule(groups: Groups, metrics: Sequence[str], plan: StudyPlan, as_planned: bool) -> Rule:
    """`as_planned` says that the question is the one for which a sequential study added its seeds."""
    pairs = pairs_in(groups)
    if plan.margin:  # Other lengths are no part of the plan, and must not change its verdicts.
        waits_for_effects = plan.effects and any(terms_among(group, metrics[0]) for group in groups.values())
        stops_on = metrics[0] if as_planned and not waits_for_effects else None
        return Rule(max(1, plan.comparisons, len(pairs)), plan.seeds, stops_on, plan.counts_examples)
    n_tests = sum(
        len(paired_differences(variant.scores(metric), baseline.scores(metric))) > 1
        and not incomparable(variant, baseline, metric)
        for metric in metrics
        for variant, baseline in pairs
    )
    return Rule(max(1, n_tests), counts_examples=plan.counts_examples)


def tabulate(variants: Sequence[Variant], metric: str, margin: float | None, rule: Rule, group: str = "") -> Table:
    if not variants:
        return Table(metric, margin, [], group)
    baseline = variants[0]
    comparisons = rule.compare(variants, metric, margin)
    rows = [_scored(baseline, metric)]
    for variant in variants[1:]:
        mismatch = incomparable(variant, baseline, metric)
        also_differs = [] if mismatch else other_differences(variant, baseline)
        row = _scored(variant, metric)
        row = replace(row, comparison=comparisons[variant], with_examples=_over_examples(comparisons[variant]))
        rows.append(replace(row, mismatch=mismatch, also_differs=also_differs))
    return Table(metric, margin, rows, group)


def _scored(variant: Variant, metric: str) -> Row:
    scores = list(variant.scores(metric).values())
    if scores and counts_solved([variant], metric):
        return Row(variant, Estimate(fmean(scores), len(scores)), solved=n_solved(scores))
    return Row(variant, estimate(scores))


def with_further_evidence(table: Table, rule: Rule) -> Table:
    """Add the comparison on loss and, if the plan's verdicts leave out the examples, the interval with them."""
    variants = [row.variant for row in table.rows]
    if not variants or counts_solved(variants, table.metric):  # Both would take the seeds' scores for normal.
        return table
    on_loss = {}
    if split_of(table.metric) and quantity(table.metric) not in ("loss", "perplexity"):
        found = rule.compare(variants, f"{split_of(table.metric)}/loss", None)
        on_loss = {variant: comparison for variant, comparison in found.items() if comparison.difference}
    rows = [replace(row, on_loss=on_loss.get(row.variant)) for row in table.rows]
    if not rule.counts_examples:
        wider = replace(rule, stops_on=None, counts_examples=True).compare(variants, table.metric, table.margin)
        rows[1:] = [replace(row, with_examples=_over_examples(wider[row.variant])) for row in rows[1:]]
    return replace(table, rows=rows)


def _over_examples(comparison: Comparison) -> tuple[float, float] | None:
    return comparison.difference.interval if comparison.difference and comparison.resolution else None
