import csv
import io
import math
from itertools import product

import pytest

from tercet.studies.formats.dashboard import Public
from tercet.studies.plan import StudyPlan
from tercet.studies.report import build_report

NOISE = [0.01, -0.02, 0.01]


def add_budgets(study, short, long):
    """RoPE gains so much BLEU at a quarter of the budget, and at all of it."""
    for budget, gain in ((0.25, short), (1.0, long)):
        steps = {"budget": budget, "trainer.max_steps": int(400 * budget)}
        study.add(steps | {"pe": "sinusoidal"}, [20.0, 21.0, 22.0])
        noise = NOISE if budget == 1 else NOISE[1:] + NOISE[:1]
        study.add(steps | {"pe": "rope"}, [20 + seed + gain + noise[seed] for seed in range(3)])


@pytest.mark.parametrize(
    ("short", "long", "trend"),
    [
        (-1, 1, "reverses"),
        (1, 2, "grows"),
        (-1, -2, "grows"),
        (2, 1, "shrinks"),
        (2, -0.01, "shrinks"),
        (1, 1, "undecided"),
        (0.01, -0.01, "undecided"),
    ],
)
def test_a_difference_is_followed_through_the_budgets(study, short, long, trend):
    add_budgets(study, short, long)

    report = build_report(study.path)

    assert [row["trend"] for row in report.rows] == [None, trend, None, trend]
    assert [row["difference"] for row in report.rows[1::2]] == pytest.approx([short, long])
    assert report.trends[0].change.difference.mean == pytest.approx(long - short)
    assert ("reverses" in repr(report)) == (trend == "reverses")


def test_a_reversal_comes_first_in_every_format(study, capsys):
    add_budgets(study, -1, 1)
    headline = (
        "The verdict on pe=rope against pe=sinusoidal reverses as training goes on: "
        "it is worse (-1) at budget=0.25 and better (+1) at budget=1."
    )

    assert study.report()["headlines"] == [headline]
    for text in (capsys.readouterr().out, study.read("md"), study.read("html")):
        assert text.index(headline) < text.index("higher is better")
    assert [row["trend"] for row in csv.DictReader(io.StringIO(study.read("csv")))] == ["", "reverses"] * 2
    assert Public.of(build_report(study.path), {}).records[1]["trend"] == "reverses"


def test_an_effect_that_reverses_leads_the_headlines(study):
    for budget, gain in ((0.25, -1), (1.0, 1)):
        for corner, (pe, heads) in enumerate(product(("sinusoidal", "rope"), (2, 4))):
            scores = [20 + gain * (pe == "rope") + noise * corner**2 * budget / 10 for noise in NOISE]
            study.add({"budget": budget, "pe": pe, "model.n_heads": heads}, scores)

    found = study.report()

    assert found["headlines"][0].startswith("The verdict on the effect of pe=rope reverses")
    assert [trend["trend"] for trend in found["trends"][:3]] == ["reverses", "undecided", "undecided"]
    assert "These effects were measured at one rate." in study.read("md")


def test_an_untuned_verdict_says_so_and_what_was_equal(study):
    study.add({"pe": "sinusoidal"}, [20.0, 21.0])
    study.add({"pe": "learned"}, [20.5, 21.6], parameters=1_500_000, train_seconds=60.0)

    report = build_report(study.path)

    [line] = [line for line in repr(report).splitlines() if line.startswith("pe=learned  ")]
    assert "at one rate" in line
    assert "at one rate, with equal tokens, and also differ in parameters (+20%) and seconds (+20%)." in repr(report)
    assert Public.of(report, {}).records[1]["holds"] == "at one rate, with equal tokens"


@pytest.mark.parametrize(
    ("flops", "said"), [(1e9, "with equal parameters, tokens and FLOPs."), (1.1e9, "and also differ in FLOPs (+10%).")]
)
def test_flops_are_called_equal_only_if_the_match_came_out_so(study, flops, said):
    study.add({"pe": "sinusoidal", "match": "flops"}, [20.0, 21.0], flops_per_step=1e9)
    study.add({"pe": "learned", "match": "flops"}, [20.5, 21.6], flops_per_step=flops)

    assert said in repr(build_report(study.path))


def add_tuned(study, curves):
    """`curves` give each variant's best rate, its BLEU there, and what half and twice that rate cost."""
    rates = {}
    tuned = {}
    for pe, (rate, best, costs) in curves.items():
        settings = {"pe": pe, "optim.lr": rate, "tune": {"lr": True}, "varied.pe": pe}
        study.add(settings, [best + noise * best for noise in NOISE])
        half, twice = (None if math.isinf(cost) else best - cost for cost in costs)
        rates[f"pe={pe}"] = [(rate / 2, half), (rate, best), (rate * 2, twice)]
        tuned[f"pe={pe}"] = {"optim.lr": rate}
    StudyPlan(rate_metric="val/bleu", rates=rates, tuned=tuned).write(study.path)


@pytest.mark.parametrize(
    ("costs", "holds", "words"),
    [
        ((1, 1), [True, True], "holds at half and twice the rate."),
        ((5, 1), [False, True], "holds at twice the rate, but does not hold at half the rate."),
        ((1, math.inf), [True, False], "holds at half the rate, but does not hold at twice the rate."),
    ],
)
def test_a_tuned_verdict_says_whether_its_sign_holds_at_other_rates(study, costs, holds, words):
    add_tuned(study, {"sinusoidal": (0.01, 20.0, (1, 1)), "rope": (0.03, 22.0, costs)})

    report = build_report(study.path)

    row = report.rows[1]
    assert [row["sign_holds_at_half_rate"], row["sign_holds_at_twice_rate"]] == holds
    assert (row["variant"], row["tuned_rate"], row["also_differs"]) == ("pe=rope", 0.03, None)
    assert "at tuned rates (0.03 against 0.01), with equal parameters and tokens." in repr(report)
    assert words in repr(report)
    assert "at one rate" not in repr(report)


def test_best_lr_names_the_variants_of_a_tuned_study_with_their_rates(study):
    add_tuned(study, {"sinusoidal": (0.01, 20.0, (1, 1)), "rope": (0.03, 22.0, (1, 1))})

    assert [row["optim.lr"] for row in study.rows(best_lr=True)] == ["0.01", "0.03"]


def test_best_lr_shows_each_variant_of_a_grid_at_its_best_pair(study):
    best = {"sinusoidal": (0.01, 0.1), "rope": (0.02, 0.0)}
    for pe in best:
        for pair in [(rate, decay) for rate in (0.01, 0.02) for decay in (0.0, 0.1)]:
            settings = {"pe": pe, "optim.lr": pair[0], "optim.weight_decay": pair[1]}
            study.add(settings, [20.0 + (pair == best[pe])], metric="val/bleu")

    rows = study.rows(best_lr=True)

    assert [(row["tuned_rate"], row["tuned_weight_decay"]) for row in rows] == list(best.values())
    assert len(study.rows(best_lr=True, by="optim.weight_decay")) == 4


def test_best_lr_does_not_call_a_variant_tuned_that_had_one_rate(study):
    study.add({"pe": "sinusoidal", "optim.lr": 0.01}, [20.0, 21.0], metric="val/bleu")
    for rate, gain in ((0.01, 0), (0.02, 1)):
        study.add({"pe": "rope", "optim.lr": rate}, [20.0 + gain, 21.1 + gain], metric="val/bleu")

    report = build_report(study.path, best_lr=True)

    assert [row["tuned_rate"] for row in report.rows] == [None, 0.02]
    assert "The two were compared at a tuned and an untuned rate" in repr(report)


def test_best_lr_may_choose_the_schedules_own_rate(study):
    study.add({"optim.lr": None}, [21.0], metric="val/bleu")
    study.add({"optim.lr": 0.01}, [20.0], metric="val/bleu")

    assert [(row["variant"], row["tuned_rate"]) for row in study.rows(best_lr=True)] == [("optim.lr=null", None)]


def test_a_tuned_study_that_is_repeated_with_more_steps_names_the_steps_and_not_the_rates(study):
    for rate, (pe, steps) in enumerate(product(("sinusoidal", "rope"), (100, 200)), 1):
        study.add({"pe": pe, "trainer.max_steps": steps, "optim.lr": rate / 100, "tune": {"lr": True}, "varied.pe": pe})

    assert study.rows()[0]["variant"] == "pe=sinusoidal trainer.max_steps=100"


@pytest.mark.parametrize(("short", "long", "trend"), [(-1, 1.2, "shrinks"), (-1.2, 1, "grows")])
def test_a_trend_follows_the_side_that_wins_and_not_the_size_of_an_undecided_difference(study, short, long, trend):
    for budget, gain in ((0.25, short), (1.0, long)):
        spread = 0.45 if abs(gain) > 1 else 0.01
        study.add({"budget": budget, "pe": "sinusoidal"}, [20.0] * 3)
        study.add({"budget": budget, "pe": "rope"}, [20 + gain + sign * spread for sign in (-1, 0, 1)])

    [found] = build_report(study.path).trends

    assert [stage.comparison.verdict for stage in found.stages].count("undecided") == 1
    assert found.course == trend
