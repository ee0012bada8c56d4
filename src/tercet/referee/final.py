"""`--final`: the first and the last champion on the test split."""

from statistics import fmean

from tercet.errors import InputError
from tercet.referee.arena import Contender, Entry
from tercet.referee.entering import measure
from tercet.referee.fair_play import changes_from, require_same_test
from tercet.referee.runs import Runner
from tercet.studies.statistics import difference_fields
from tercet.studies.variants import Variant, read_run
from tercet.studies.verdicts import Rule

_SEEDS = range(1, 6)  # No attempt has these, so neither champion was chosen on them.


def score_on_test(runner: Runner, first_entry: Entry, last_entry: Entry) -> Entry:
    """They are compared as the variants of a study are, so the interval covers the choice of examples too."""
    arena = runner.arena
    first = arena.contender(first_entry)
    last = arena.contender(last_entry)
    if "test" not in first.measures.fingerprints:
        raise InputError("This arena's data has no test split, so there is nothing for --final to score.")
    require_same_test(first, last, measure(last, runner.rules.timeout), runner.rules.metric)

    metric = f"test/{runner.rules.metric}"
    baseline, variant = (_on_test(runner, contender) for contender in (first, last))
    scores = list(variant.scores(metric).values())
    first_scores = list(baseline.scores(metric).values())
    comparison = None
    reason = f"The first champion still stands, and scores {fmean(scores):.5g}."
    if last != first:
        comparison = Rule(1).compare([baseline, variant], metric, runner.rules.margin)[variant]
        reason = (
            f"The last champion scores {fmean(scores):.5g}, and the first {fmean(first_scores):.5g}. "
            f"The verdict is {comparison.verdict}."
        )
    interval = difference_fields(comparison)
    return Entry(
        outcome="final",
        reason=reason,
        metric=metric,
        difference=interval["difference"],
        difference_low=interval["difference_low"],
        difference_high=interval["difference_high"],
        runs=len(_SEEDS),
        seeds=list(_SEEDS),
        steps=[runner.steps(last, seed) for seed in _SEEDS],
        scores=scores,
        champion_scores=first_scores,
        champion=first_entry.number,
        changes=changes_from(first.config, last.config),
        diff=last.diff_from(first),
        folder=last.name,
    )


def _on_test(runner: Runner, contender: Contender) -> Variant:
    runs = [runner.run(contender, seed, "test") for seed in _SEEDS]
    for run in runs:
        runner.score(run, "test")  # It refuses a score that is not finite.
    return Variant({"contender": contender.name}, {}, [read_run(run.path.name, run) for run in runs])
