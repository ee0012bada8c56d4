"""Simulated studies with known effects of seed, of example and of their interaction, judged by the report's own rule.

Every study draws a new test set. The slow cases are the table in the manual.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from marks import slow
from tercet.runs.folder import Result
from tercet.studies.contrasts import score
from tercet.studies.variants import StudyRun, Variant
from tercet.studies.verdicts import Rule

EXAMPLES = 100
SOURCES = {  # The deviation that each adds to a variant's mean on one seed, in tenths: seed, example, interaction.
    "seeds": (1, 0, 0.3),
    "examples": (0.2, 1, 0.2),
    "interaction": (0, 0, 1),
    "all": (1, 0.5, 1),
}


def draw(random, metric, source, effects, n_seeds):
    """The statistics of one study (variants, seeds, examples, statistics). The first variant is the baseline."""
    seed, example, interaction = SOURCES[source]
    shape = (1 + len(effects), n_seeds, EXAMPLES)
    quality = (
        np.array([0, *effects])[:, None, None]
        + random.normal(0, 1, EXAMPLES)  # An example is hard or easy for all.
        + random.normal(0, seed / 10, (*shape[:2], 1))
        + random.normal(0, example, (shape[0], 1, EXAMPLES))
        + random.normal(0, interaction, shape)
    )
    lengths = np.broadcast_to(4 + random.geometric(0.1, EXAMPLES), shape)
    if metric == "return":
        return np.stack([quality, np.ones(shape)], axis=-1)
    if metric == "loss":
        return np.stack([quality * lengths, lengths], axis=-1)
    written = lengths + random.integers(-1, 2, shape)
    ngrams = written[..., None] - np.arange(4)
    right = np.round(ngrams / (1 + np.exp(-1 - quality[..., None])) ** np.arange(1, 5))
    return np.concatenate([np.stack([written, lengths], axis=-1), right, ngrams], axis=-1)


def as_variant(metric, statistics):
    runs = [
        StudyRun(
            "",
            SimpleNamespace(read_examples=lambda _, stored=stored: stored),
            {"seed": seed, "decide.margin": 1},
            Result(status="finished", metrics={metric: value}),
        )
        for seed, (stored, value) in enumerate(zip(statistics, score(metric, statistics.sum(axis=1)), strict=True))
    ]
    return Variant({}, {}, runs)


def simulate(metric, source, effects, n_seeds, n_studies):
    """Yield each study's contrasts."""
    random = np.random.default_rng(0)
    for _ in range(n_studies):
        baseline, *others = (as_variant(metric, runs) for runs in draw(random, metric, source, effects, n_seeds))
        yield {number: {variant: 1, baseline: -1} for number, variant in enumerate(others)}


def sequentially(studies, metric, margin, cap):
    return [list(Rule(len(study), range(cap), metric).judge(study, metric, margin).values()) for study in studies]


def share_with(verdicts, studies):
    return np.mean([any(comparison.verdict in verdicts for comparison in study) for study in studies])


def most_by_chance(n_studies):
    """5%, and two standard errors of the simulation."""
    return 0.05 + 2 * np.sqrt(0.05 * 0.95 / n_studies)


@pytest.mark.parametrize(
    ("metric", "source", "comparisons", "cap", "n_studies"),
    [
        ("loss", "examples", 1, 6, 300),
        *(slow("return", source, 1, 12, 2000) for source in SOURCES),
        slow("return", "all", 1, 40, 600),
        slow("return", "all", 4, 12, 600),
        slow("return", "examples", 4, 12, 600),
        *(slow(metric, source, 1, 12, 1000) for metric in ("loss", "bleu") for source in ("examples", "all")),
    ],
)
def test_false_verdicts_are_rare_over_a_whole_study(metric, source, comparisons, cap, n_studies):
    found = sequentially(simulate(metric, source, [0] * comparisons, cap, n_studies), metric, None, cap)

    false = share_with({"better", "worse"}, found)
    over_seeds = share_with({"better", "worse"}, [[one.on_test_set for one in study] for study in found])
    print(f"false verdicts: {false:.1%}, and over seeds alone: {over_seeds:.1%}")
    assert 0 < false <= most_by_chance(n_studies)
    assert source != "examples" or over_seeds > 0.15


@pytest.mark.parametrize(
    ("metric", "comparisons", "n_studies"), [slow("loss", 1, 1000), slow("bleu", 1, 600), slow("return", 4, 400)]
)
def test_an_effect_at_the_margin_is_rarely_called_equivalent(metric, comparisons, n_studies):
    """So small an effect that the study looks many times, and so large that an interval can fit within it."""
    studies = list(simulate(metric, "all", [0.45] * comparisons, 12, n_studies))
    margin = np.mean(
        [sum(weight * variant.mean(metric) for variant, weight in study[0].items()) for study in studies]
    ).item()

    false = share_with({"equivalent"}, sequentially(studies, metric, margin, 12))
    true = share_with({"equivalent"}, sequentially(simulate(metric, "all", [0], 12, 100), metric, margin, 12))
    print(f"falsely equivalent: {false:.1%}. Without an effect: {true:.0%}")
    assert false <= most_by_chance(n_studies)
    assert true > 0.5


@pytest.mark.parametrize(
    ("metric", "source", "n_studies"),
    [
        ("loss", "interaction", 200),
        *(slow("return", source, 500) for source in SOURCES),
        *(slow(metric, "all", 500) for metric in ("loss", "bleu")),
    ],
)
def test_the_standard_error_of_twenty_seeds_is_near_the_true_one(metric, source, n_studies):
    """A bootstrap over both seeds and examples gives 1.7 times the truth where the interaction is all there is."""
    found = [Rule(1).judge(study, metric, None)[0].difference for study in simulate(metric, source, [0], 20, n_studies)]

    ratio = np.median([one.standard_error for one in found]) / np.sqrt(np.mean([one.mean**2 for one in found]))
    print(f"median standard error over the true one: {ratio:.2f}")
    assert 0.85 <= ratio <= 1.2


@pytest.mark.slow
@pytest.mark.parametrize("source", ["examples", "all"])
def test_a_study_that_stops_for_its_test_set_would_rarely_have_gained_from_more_seeds(source):
    studies = list(simulate("return", source, [0.1], 60, 300))
    found = [comparison for [comparison] in sequentially(studies, "return", 0.1, 60)]
    stopped = [study for study, comparison in zip(studies, found, strict=True) if comparison.limited]

    at_the_cap = [Rule(1, range(60)).judge(study, "return", 0.1).values() for study in stopped]
    lost = share_with({"better", "worse", "equivalent"}, at_the_cap)
    seeds = np.median([comparison.difference.seeds for comparison in found if comparison.limited])
    print(f"stopped: {len(stopped) / len(studies):.0%}, after {seeds:g} seeds. With a verdict at the cap: {lost:.1%}")
    assert len(stopped) > len(studies) / 4
    assert lost <= 0.05


def test_the_p_value_is_below_alpha_just_when_the_interval_leaves_out_zero():
    found = sequentially(simulate("loss", "all", [0.4, 0.6], 6, 40), "loss", None, 6)
    agree = [
        (one.p_value < 0.05, not one.difference.interval[0] <= 0 <= one.difference.interval[1])
        for study in found
        for one in study
    ]

    assert set(agree) == {(True, True), (False, False)}
