"""What a reader should know beside a verdict. None of it makes a verdict wrong: the rule in `scores` sees to that."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean

from tercet.runs.folder import Result
from tercet.studies.plan import StudyPlan
from tercet.studies.probes import are_probes
from tercet.studies.rates import rate_families
from tercet.studies.scope import COST_NAMES, TOLERANCES, best_trial, cost_ratios
from tercet.studies.scores import badness, length_of, split_of
from tercet.studies.variants import PATHS, PRESETS, RATE, SOURCE, StudyRun, Variant, factors, finished_runs

CONDITIONS: dict[str, Callable[[StudyRun], object]] = {
    "precision": lambda run: run.result.resolved.get("precision"),
    "accelerator": lambda run: run.result.resolved.get("accelerator"),
    "Tercet's code": lambda run: run.result.fingerprints.get("tercet"),
}
"""What can change a score, though no setting need say so."""

_CONTENTS = {"data": "training data", "init": "init", "tokenizer": "tokenizer"}


def other_differences(variant: Variant, baseline: Variant) -> list[str]:
    """What sets a variant apart from the baseline, and does not show in their names. A verdict is about all of it."""
    named = {key for key in factors([variant, baseline]) if variant.choices.get(key) != baseline.choices.get(key)}
    pairs = [(run, baseline.counted[seed]) for seed, run in variant.counted.items() if seed in baseline.counted]
    found = list(_unequal_costs(variant, baseline))
    if named.isdisjoint(PRESETS):  # A preset stands for whatever it sets.
        found += _unnamed_settings(variant, baseline, named | (set(variant.tuned) & set(baseline.tuned)))
        sections = {key.partition(".")[0] for key in named}
        for kind, label in _CONTENTS.items():
            differs = any(
                run.result.fingerprints.get(kind) != base.result.fingerprints.get(kind) for run, base in pairs
            )
            if differs and kind not in sections:
                found.append(label)
    for name, read in CONDITIONS.items():
        if any(read(run) != read(base) for run, base in pairs) and f"trainer.{name}" not in named:
            found.append(name)
    return found


def _unequal_costs(variant: Variant, baseline: Variant) -> Iterator[str]:
    for cost, ratio in cost_ratios(variant, baseline).items():
        if cost != "train_seconds" and abs(ratio - 1) > TOLERANCES[cost]:  # Seconds differ each time a study is run.
            yield f"{COST_NAMES[cost]} ({ratio - 1:+.0%})"


def _unnamed_settings(variant: Variant, baseline: Variant, named: set[str]) -> list[str]:
    contents = {SOURCE, *(f"{kind}.content" for kind in PATHS), *(key for keys in PATHS.values() for key in keys)}
    keys = [key for key in baseline.settings | variant.settings if key not in contents]
    differing = [key for key in keys if variant.settings.get(key) != baseline.settings.get(key)]
    return [key for key in differing if key not in named and key.partition(".")[0] not in named]


def find_notes(variants: Sequence[Variant], metrics: Sequence[str], plan: StudyPlan) -> list[str]:
    """The first of `metrics` is the main one."""
    runs = finished_runs(variants)
    notes = []
    if any(run.result.synthetic for run in runs) and not are_probes(variants):
        notes.append("This study is only a demonstration on synthetic data. It says nothing about real text.")
    notes += _versions(variants)
    notes += _about_the_data(variants, set(map(split_of, metrics)))
    notes += _cut_outputs(variants, split_of(metrics[0]))
    notes += _untrained_positions(variants, metrics)
    notes += _rates(variants, plan)
    if any(run.result.hardware != runs[0].result.hardware for run in runs):
        notes.append("The runs used different hardware, so their throughput and time do not compare.")
    return notes


def _versions(variants: Sequence[Variant]) -> Iterator[str]:
    edited = [
        (run, variant.choices[SOURCE]) for variant in variants if SOURCE in variant.choices for run in variant.runs
    ]
    first_runs: dict[str, StudyRun] = {}
    for run, version in sorted(edited, key=lambda pair: pair[0].began):
        first_runs.setdefault(version, run)
    if first_runs:
        versions = ", ".join(f"{version} (in {run.name})" for version, run in first_runs.items())
        yield f"Your source was edited, and each version is a variant of its own. From the oldest: {versions}."


def _about_the_data(variants: Sequence[Variant], splits: set[str]) -> Iterator[str]:
    """Each note once, with the variants that it is about unless that is all of them."""
    scored = [variant for variant in variants if variant.counted]
    about: dict[str, list[str]] = defaultdict(list)
    for variant in scored:
        for note in _data_notes(variant.finished[0].result, splits):
            about[note].append(variant.name)
    for note, names in about.items():
        yield note if len(names) == len(scored) else f"For {listed(names)}: {note}"


def _data_notes(result: Result, splits: set[str]) -> Iterator[str]:
    for name, counts in result.left_out.items():
        if counts:
            yield f"Left out of the {name} data: {', '.join(f'{what} ({count:,})' for what, count in counts.items())}."
    for name, overlap in result.overlap.items():
        if name in splits or overlap.dropped:  # What training lost bears on every score.
            yield from overlap.notes(name)


def is_training_score(variant: Variant, metric: str) -> bool:
    overlaps = [run.result.overlap.get(split_of(metric)) for run in variant.finished]
    return any(overlap and overlap.training_score for overlap in overlaps)


def _cut_outputs(variants: Sequence[Variant], split: str) -> Iterator[str]:
    counts = [f"{count:,.0f} of {variant.name}" for variant in variants if (count := mean_cut_outputs(variant, split))]
    if counts:
        yield (
            f"Some {split} outputs reach the limit on their length, and are scored as they were cut: on average "
            f"{listed(counts)}. To move the limit, set task.max_output."
        )


def mean_cut_outputs(variant: Variant, split: str) -> int | None:
    """Rounded up, so that a single one shows. None if the runs did not count them."""
    counts = [run.result.cut_outputs[split] for run in variant.finished if split in run.result.cut_outputs]
    return math.ceil(fmean(counts)) if counts else None


def _untrained_positions(variants: Sequence[Variant], metrics: Sequence[str]) -> Iterator[str]:
    learned = [variant for variant in variants if variant.settings.get("pe") == "learned"]
    for length in sorted({int(variant.settings.get("data.length", 0)) for variant in learned}):
        if beyond := [metric for metric in metrics if (length_of(metric) or 0) > length]:
            yield (
                f"With pe=learned, the rows of the position table beyond data.length={length} were never trained. "
                f"This affects {listed(beyond)}."
            )


def _rates(variants: Sequence[Variant], plan: StudyPlan) -> Iterator[str]:
    if RATE in factors(variants) and len(rate_families(variants)) < len(variants):
        yield "The study tried several learning rates. To show each variant at its best one, pass --best-lr."
    for what, searches in (("learning rate", plan.rates), ("weight decay", plan.decays)):
        for name, tried in searches.items():
            if best_trial(tried, plan) in (tried[0][0], tried[-1][0]) and not are_probes(variants):
                yield f"The best {what} of {name} is at the limit of the search, so a better one may lie beyond."


def find_warnings(variants: Sequence[Variant], metric: str) -> list[str]:
    scored = [variant for variant in variants if variant.counted]
    trivial = [] if are_probes(scored) else _trivial_scores(scored, metric)  # On a probe, chance is a finding.
    return [*_repeated_seeds(scored), *trivial]


def _repeated_seeds(variants: Sequence[Variant]) -> Iterator[str]:
    for variant in variants:
        for run in variant.runs:
            if run.finished and (counted := variant.counted[run.seed]) is not run:
                yield f"{run.name} repeats seed {run.seed} of {variant.name}. Only {counted.name} is counted."


def _trivial_scores(variants: Sequence[Variant], metric: str) -> Iterator[str]:
    def is_trivial(run: StudyRun) -> bool:
        score, trivial = run.scores.get(metric), run.result.baselines.get(metric)
        return score is not None and trivial is not None and badness(metric, score) >= badness(metric, trivial)

    if names := [variant.name for variant in variants if all(map(is_trivial, variant.finished))]:
        yield f"A trivial model does as well on {metric} as {listed(names)}. Train for longer before comparing."


def departure_warning(plan: StudyPlan, departures: Sequence[str]) -> str:
    """For a report that asks another question than the one that a sequential study added its seeds for."""
    return (
        f"This report departs from the study's plan in its {listed(departures)}. The plan compares "
        f"{plan.metric or 'the usual metric'} with {plan.baseline}, at a margin of {plan.margin:g}. The intervals hold "
        "for this question, but not for the best of several that were tried."
    )


def listed(names: Iterable[str], limit: int = 6) -> str:
    *rest, last = names
    if len(rest) >= limit:
        last = f"{len(rest) - limit + 2} more"
        rest = rest[: limit - 1]
    return f"{', '.join(rest)} and {last}" if rest else last
