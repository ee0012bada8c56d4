"""Simulated grids, whose true effects are known."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM

from tercet.jobs.fraction import switched_on
from tercet.studies.crossing import terms_of
from tercet.studies.plan import StudyPlan
from tercet.studies.report import build_report
from tercet.studies.standing import standing
from tercet.studies.statistics import ALPHA, Contrast, Question, compare_sequentially, effective_looks, judge

SWITCHES = {
    "pe": ["sinusoidal", "rope"],
    "ffn": ["mlp", "swiglu"],
    "norm_layer": ["layernorm", "rmsnorm"],
    "model.n_kv_heads": [None, 2],
    "model.norm": ["post", "pre"],
    "model.qk_norm": [False, True],
}
CUBE = list(product([0, 1], repeat=3))
FRACTION = sorted(tuple(map(int, run)) for run in switched_on(6))
PLAN = StudyPlan(metric="test/bleu", margin=0.5, max_seeds=8, seeds=list(range(1, 9)), comparisons=7, effects=6)


def add_cell(study, settings, seed, score, **more):
    varied = {f"varied.{key}": str(value) for key, value in settings.items()}
    parts = {"ffn": {"_target_": "tercet.nn.MLP"}, "norm_layer": {"_target_": "tercet.nn.LayerNorm"}}
    named = {key: parts[key] | {"name": value} if key in parts else value for key, value in settings.items()}
    study.add_run(named | varied | more, seed, metrics={"test/bleu": score})


def simulate(study, cells, seeds, truth, noise=0.1, **more):
    """Return the runs as a frame, in which each switch is -0.5 or 0.5."""
    random = np.random.default_rng(seeds[0])
    runs = []
    for seed, cell in product(seeds, cells):
        score = 20 + seed + truth(*cell) + noise * random.normal()
        add_cell(study, {key: SWITCHES[key][on] for key, on in zip(SWITCHES, cell, strict=False)}, seed, score, **more)
        runs.append({"score": score, "seed": seed} | {name: on - 0.5 for name, on in zip("abcdef", cell, strict=False)})
    return pd.DataFrame(runs)


def effects_of(study, **options):
    return {effect["term"]: effect for effect in build_report(study.path, **options).effects}


def test_effects_and_intervals_equal_those_of_statsmodels(study):
    runs = simulate(study, CUBE, range(1, 6), lambda a, b, c: a - 0.6 * b + 0.8 * a * c)
    fit = ols("score ~ a + b + c + I(2*a*b) + I(2*a*c) + I(2*b*c)", runs).fit()
    anova = AnovaRM(runs, "score", "seed", within=["a", "b", "c"]).fit().anova_table
    terms = {"pe": "a", "ffn": "b", "norm_layer": "c"}
    terms |= {"pe × ffn": "a:b", "pe × norm_layer": "a:c", "ffn × norm_layer": "b:c"}

    effects = effects_of(study)

    assert list(effects) == list(terms)
    for (term, theirs), mean in zip(terms.items(), fit.params.iloc[1:], strict=True):
        reach = abs(mean) / anova["F Value"][theirs] ** 0.5 * stats.t.isf(ALPHA / 6 / 2, anova["Den DF"][theirs])
        found = [effects[term][key] for key in ("difference", "difference_low", "difference_high", "p_value")]
        assert found == pytest.approx([mean, mean - reach, mean + reach, min(1, 6 * anova["Pr > F"][theirs])])
    decided = {term: effect["verdict"] for term, effect in effects.items() if effect["verdict"] != "undecided"}
    assert decided == {"pe": "better", "ffn": "worse", "norm_layer": "better", "pe × norm_layer": "better"}


def test_a_fraction_equals_statsmodels_and_names_the_interactions_that_share_a_row(study, capsys):
    runs = simulate(study, FRACTION, range(1, 5), lambda a, b, c, d, e, f: e + 2 * d * f)
    pairs = ["a*b", "a*c", "a*d", "a*e", "a*f", "c*d", "c*f"]
    formula = "score ~ " + " + ".join([*"abcdef", *(f"I(2*{pair})" for pair in pairs)])
    # The errors of seeds as clusters, less the correction for the number of terms, which holds for independent runs.
    clusters = {"groups": runs.seed, "use_correction": False}
    fit = ols(formula, runs).fit(cov_type="cluster", cov_kwds=clusters)
    reaches = fit.bse.iloc[1:] * (4 / 3) ** 0.5 * stats.t.isf(ALPHA / 13 / 2, 3)

    effects = study.report()["effects"]

    assert [effect["difference"] for effect in effects] == pytest.approx(list(fit.params.iloc[1:]))
    assert [effect["difference_high"] for effect in effects] == pytest.approx(list(fit.params.iloc[1:] + reaches))
    assert [effect["term"] for effect in effects if effect["verdict"] != "undecided"] == [
        "model.n_kv_heads",
        "model.norm",
        "model.qk_norm",
        "pe × ffn + norm_layer × model.norm + model.n_kv_heads × model.qk_norm",
    ]
    assert "cannot tell apart the interactions that share a row" in capsys.readouterr().out
    assert 'id="effects"' in study.read("html")


def test_each_further_value_of_a_setting_has_its_own_effect(study):
    gains = {"sinusoidal": 0, "alibi": -1, "rope": 2}
    for pe, ffn in product(gains, SWITCHES["ffn"]):
        add_cell(study, {"pe": pe, "ffn": ffn}, 1, 20 + gains[pe] + 3 * (pe == "rope" and ffn == "swiglu"))

    found = {term: effect["difference"] for term, effect in effects_of(study).items()}

    assert found == pytest.approx({"pe=alibi": -1, "pe=rope": 3.5, "ffn": 1, "pe=alibi × ffn": 0, "pe=rope × ffn": 1.5})


@pytest.mark.parametrize("values", [["sinusoidal", "rope"], ["sinusoidal", "rope", "alibi"]])
def test_a_setting_that_leaves_every_score_as_it_is_has_an_effect_of_exactly_zero(study, values):
    random = np.random.default_rng(0)
    for seed, pe in product(range(1, 6), values):
        score = random.normal(20, 0.1)
        for beam in (1, 4):
            add_cell(study, {"pe": pe, "task.beam": beam}, seed, score)

    found = [effect for term, effect in effects_of(study).items() if "task.beam" in term]

    assert {(effect["difference"], effect["verdict"]) for effect in found} == {(0, "undecided")}


def test_settings_that_were_changed_one_at_a_time_have_no_effects(study):
    simulate(study, [(0, 0), (0, 1), (1, 0)], [1, 2], lambda a, b: a)

    assert not effects_of(study)


def test_a_failed_run_bars_the_verdicts_that_its_score_could_overturn(study):
    simulate(study, list(product([0, 1], repeat=2)), range(1, 5), lambda a, b: 2 * a + 2 * b)
    ffn = {"_target_": "tercet.nn.MLP", "name": "mlp"}
    study.add_run({"pe": "rope", "ffn": ffn}, 5, status="failed", error="Training diverged")

    assert [effect["verdict"] for effect in effects_of(study).values()] == ["undecided", "better", "undecided"]


@pytest.mark.parametrize(("noise", "n_going"), [(0.18, 0), (1.0, 24)])
def test_a_crossed_study_goes_on_with_all_its_variants_until_its_effects_are_settled(study, noise, n_going):
    simulate(study, CUBE, range(1, 4), lambda a, b, c: 3 * a, noise, **{"decide.margin": 0.5})

    assert len(standing(study.path, PLAN, 3).going) == n_going
    assert standing(study.path, replace(PLAN, effects=0), 3).going  # Its rows would take more seeds.


def test_a_crossed_study_at_its_cap_names_the_command_that_goes_on(study):
    simulate(study, CUBE, range(1, 4), lambda a, b, c: 0, 1.0, **{"decide.margin": 0.5})
    replace(PLAN, max_seeds=3, seeds=[1, 2, 3]).write(study.path)

    study.report()

    assert "decide.margin=0.5 decide.max_seeds=6" in study.read("md")


def test_an_effect_counts_the_seeds_that_came_after_a_rows_verdict(study):
    simulate(study, CUBE, range(1, 6), lambda a, b, c: 30 * a, **{"decide.margin": 0.5})
    PLAN.write(study.path)

    assert {effect["paired_seeds"] for effect in effects_of(study).values()} == {5}


def share_with_a_claim(cells, n_seeds, is_sequential, n_studies):
    """No effect is true. Each seed moves all its runs, and also those that share the value of the first switch."""
    weights = np.array([term.weights for term in terms_of([dict(enumerate(map(str, cell))) for cell in cells])])
    question = Question(False, None, ALPHA / len(weights), effective_looks(n_seeds) if is_sequential else 1)
    random = np.random.default_rng(0)
    claims = 0
    for _ in range(n_studies):
        scores = random.normal(size=(len(cells), n_seeds)) + random.normal(size=n_seeds)
        scores += random.normal(size=(2, n_seeds))[np.array(cells)[:, 0]]
        contrasts = dict(enumerate(map(Contrast, (weights @ scores).tolist())))
        if is_sequential:
            found = compare_sequentially(contrasts, question).values()
        else:
            found = [judge(contrast, question) for contrast in contrasts.values()]
        claims += any(comparison.verdict != "undecided" for comparison in found)
    return claims / n_studies


@pytest.mark.parametrize("cells", [CUBE, FRACTION], ids=["grid", "fraction"])
@pytest.mark.parametrize(("n_seeds", "is_sequential", "n_studies"), [(3, False, 2000), (8, True, 500)])
def test_at_most_one_study_in_twenty_claims_an_effect_that_is_not_there(cells, n_seeds, is_sequential, n_studies):
    share = share_with_a_claim(cells, n_seeds, is_sequential, n_studies)

    assert share <= ALPHA + 2 * (ALPHA * (1 - ALPHA) / n_studies) ** 0.5
