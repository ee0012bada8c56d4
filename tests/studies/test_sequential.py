"""Seeded simulations of sequential studies. Effects and margins are in units of a paired difference's deviation."""

import re
import subprocess
import sys

import numpy as np
import pytest

import tercet
from tercet.runs.folder import RunFolder
from tercet.studies.plan import StudyPlan
from tercet.studies.report import build_report
from tercet.studies.standing import standing
from tercet.studies.statistics import Comparison, Estimate, estimate, level_of_a_look, seeds_to_decide

STUDIES = 3000


def simulate(effects, noisy=None, margin=None, max_seeds=12, studies=STUDIES):
    """Yield the comparisons of many studies. `noisy` numbers the one with three times the noise: 0 is the baseline."""
    random = np.random.default_rng(0)
    noise = np.where(np.arange(1 + len(effects)) == noisy, 3, 1)[:, None] / np.sqrt(2)
    for _ in range(studies):
        scores = random.normal(np.array([0, *effects])[:, None], noise, (len(noise), max_seeds))
        scores += random.normal(25, 3, max_seeds)  # A seed's luck is shared by every variant.
        yield tercet.compare(dict(enumerate(scores.tolist())), baseline=0, margin=margin, max_seeds=max_seeds)


def share_with(verdicts, studies):
    return np.mean([any(row["verdict"] in verdicts for row in rows) for rows in studies])


@pytest.mark.parametrize(
    ("variants", "noisy", "max_seeds", "studies", "most"),
    [
        (5, None, 12, STUDIES, 0.05),
        (5, 1, 12, STUDIES, 0.06),
        (5, 0, 12, STUDIES, 0.06),
        (2, None, 12, 10_000, 0.05),
        (20, None, 12, 600, 0.05),
        (2, None, 60, 3000, 0.05),
        (5, None, 60, 500, 0.05),
    ],
)
def test_false_verdicts_are_rare_although_it_looks_after_every_seed(variants, noisy, max_seeds, studies, most):
    found = share_with({"better", "worse"}, simulate([0] * (variants - 1), noisy, None, max_seeds, studies))

    print(f"false verdicts: {found:.1%}")
    assert 0 < found <= most


def test_effects_at_the_margin_are_rarely_called_equivalent():
    found = share_with({"equivalent"}, simulate([2.5, 2.5, -2.5, -2.5], margin=2.5))

    print(f"falsely equivalent: {found:.1%}")
    assert found <= 0.05


def test_a_typical_study_is_decided_in_few_runs():
    studies = list(simulate([0, 0.5, -2, -12], margin=2.5))
    seeds = np.array([[row["paired_seeds"] for row in rows] for rows in studies])
    decided, n_runs = 1 - share_with({"undecided"}, studies), np.mean(seeds.sum(axis=1) + seeds.max(axis=1))

    print(f"decided: {decided:.1%}, in {n_runs:.1f} runs")
    assert decided >= 0.95
    assert n_runs <= 27


def test_a_verdict_stands_at_the_look_that_gave_it_and_no_seed_replaces_a_failed_one():
    scores = {"base": [0] * 6, "early": [5.0, 5.1, 4.9, -90, -90], "failed": [5.0, None, 5.1, 4.9, 5.0], "short": [0.1]}

    found = tercet.compare(scores, baseline="base", margin=0.5, max_seeds=12, lower_is_better=True)

    assert [(row["variant"], row["paired_seeds"], row["verdict"]) for row in found] == [
        ("early", 3, "worse"),
        ("failed", 1, "undecided"),
        ("short", 1, "undecided"),
    ]
    assert found[0]["difference"] == pytest.approx(5)
    assert 0.5 < found[0]["difference_low"] < 5 < found[0]["difference_high"]
    assert [row["paired_seeds"] for row in tercet.compare(scores, baseline="base")] == [5, 4, 1]


@pytest.mark.parametrize("wrong", [{"baseline": "c"}, {"margin": -1}, {"max_seeds": 3}])
def test_a_wrong_argument_of_compare_is_named(wrong):
    with pytest.raises(tercet.InputError, match=next(iter(wrong))):
        tercet.compare({"a": [1, 2, 3, 4], "b": [2, 3, 5]}, **{"baseline": "a"} | wrong)


def test_compare_needs_no_torch():
    code = (
        "import sys, tercet; tercet.compare({'a': [1, 2], 'b': [2, 4]}, baseline='a'); sys.exit('torch' in sys.modules)"
    )

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


SCORES = {
    "sinusoidal": [20.0, 23.0, 26.0, 21.0, 22.0, 24.0],
    "rope": [24.0, 27.1, 29.9, 25.0, 0.0, 0.0],
    "learned": [20.3, 22.8, 26.1, 21.2, 21.7, 24.1],
}


@pytest.fixture
def planned(study):
    for pe, scores in SCORES.items():
        study.add({"pe": pe, "decide.margin": 0.3}, scores)
    plan = {"command": ["sweep=pe"], "baseline": "pe=sinusoidal", "seeds": list(range(1, 13)), "comparisons": 2}
    StudyPlan(margin=0.3, **plan).write(study.path)
    return study


def test_a_report_follows_the_plan_and_agrees_with_compare(planned):
    expected = tercet.compare(SCORES, baseline="sinusoidal", margin=0.3, max_seeds=12)

    found = planned.report()

    for row in expected:
        [own] = [own for own in found["rows"] if own["pe"] == row["variant"]]
        assert row | {"variant": own["variant"]} == {key: own[key] for key in row}
    assert [row["seeds"] for row in found["rows"]] == [6, 6, 3]
    assert found["warnings"] == []
    assert "3 finished runs are not counted" in found["notes"][0]
    assert "more runs" in found["findings"]["test/bleu"][0]
    assert found["findings"]["test/bleu"][0].endswith("run: tercet train sweep=pe decide.margin=0.3")


@pytest.mark.parametrize("seeds", [(4, 5, 6), (21, 22, 23)], ids=["of the plan", "beyond it"])
def test_the_runs_of_a_later_grid_count(study, seeds):
    StudyPlan(margin=0.3, baseline="pe=sinusoidal", seeds=list(range(1, 13)), comparisons=1).write(study.path)
    for pe, first, later in [("sinusoidal", [20, 23, 26], [21, 22, 24]), ("rope", [24, 27.1, 29.9], [17, 18, 20])]:
        study.add({"pe": pe, "decide.margin": 0.3}, first)
        for seed, score in zip(seeds, later, strict=True):
            study.add_run({"pe": pe}, seed, metrics={"test/bleu": score})

    row = study.rows()[1]

    assert (row["seeds"], row["paired_seeds"], row["verdict"]) == (6, 6, "undecided")
    assert row["difference"] == pytest.approx(0)
    assert len(standing(study.path, StudyPlan.read(study.path), 3).going) == 12


def test_only_a_comparison_that_another_seed_can_settle_goes_on(planned):
    asked = {"decide.margin": 0.3}
    planned.add(asked | {"pe": "alibi"}, [20.5, 22.5, 26.2], digests={"test": "other"})
    planned.add(asked | {"pe": "none"}, [20.5, 22.5])
    planned.add_run(asked | {"pe": "none"}, 3, status="failed")

    found = standing(planned.path, StudyPlan.read(planned.path), 3)

    assert {RunFolder(folder).read_config()["pe"]["name"] for folder in found.going} == {"sinusoidal", "learned"}
    assert "pe=alibi: incomparable" in found.text
    assert "pe=none: undecided, and a run is missing" in found.text
    assert re.search(r"About \d+ more runs are likely \(\d+ to \d+\)", found.text)


@pytest.mark.parametrize("effect", [0, 0.25, 0.5])
def test_the_range_of_a_forecast_from_three_seeds_holds_what_the_true_figures_would_need(effect):
    margin, level = 0.5, level_of_a_look(1, 100)
    truth = seeds_to_decide(Comparison(Estimate(effect, 3, 1 / np.sqrt(3))), margin, level).likely
    samples = np.random.default_rng(0).normal(effect, 1, (400, 3)).tolist()

    forecasts = [seeds_to_decide(Comparison(estimate(sample)), margin, level) for sample in samples]

    assert np.mean([found.fewest <= truth <= found.most for found in forecasts]) >= 0.9
    assert np.mean([truth / 2 <= found.likely <= 2 * truth for found in forecasts]) < 0.5


@pytest.mark.parametrize("other", [{"margin": 2.0}, {"baseline": "rope"}, {"metric": "train_seconds"}])
def test_a_report_that_departs_from_the_plan_says_so(planned, other):
    assert (
        f"departs from the study's plan in its {next(iter(other))}" in build_report(planned.path, **other).warnings[0]
    )


def test_a_margin_that_is_given_holds_for_another_metric_and_the_plans_does_not(planned):
    assert build_report(planned.path, metric="train_seconds").tables[0].margin is None
    assert build_report(planned.path, metric="train_seconds", margin=0.3).tables[0].margin == 0.3


def test_a_mistyped_metric_in_the_plan_does_not_bar_a_report(two_variants):
    StudyPlan(metric="blue").write(two_variants.path)

    assert build_report(two_variants.path, metric="bleu").metric == "test/bleu"
