"""Simulated ladders, whose true laws are known."""

import math
from collections import Counter

import numpy as np
import pytest
from scipy.optimize import curve_fit

from tercet.studies.formats import scaling
from tercet.studies.report import build_report
from tercet.studies.scaling import Fit, Law, Saving, sign

FLOPS = np.geomspace(1e12, 5e13, 5)
BASE = Law(2.0, 1.5, 0.15, FLOPS)
N_LADDERS = 400


def simulated(random, *laws, seeds=(3,) * 5, noise=0.003, bumps=0.0):
    """Half of a seed's variance is shared by the variants, and the lowest rung is half as noisy again as the top."""
    losses = []
    for flops, n, spread in zip(FLOPS, seeds, np.linspace(1.5, 1, 5) * noise / 2**0.5, strict=True):
        errors = spread * (random.normal(size=n) + random.normal(size=(len(laws), n)))
        errors += bumps * random.normal(size=(len(laws), 1))
        losses.append(np.array([[law.loss(flops)] for law in laws]) * np.exp(errors))
    return Fit.of(np.tile(FLOPS, (len(laws), 1)), losses)


def cheaper(factor):
    return Law(BASE.floor, BASE.scale * factor**-BASE.exponent, BASE.exponent, FLOPS)


def covers(found, truth):
    return found.interval[0] < truth < found.interval[1]


def test_the_fit_is_that_of_scipys_curve_fit():
    losses = BASE.loss(FLOPS) * np.exp(np.random.default_rng(0).normal(0, 0.002, 5))
    theirs, _ = curve_fit(lambda c, e, a, k: np.log(e + a * c**-k), FLOPS / FLOPS[-1], np.log(losses), (2, 1.5, 0.15))
    ours = Law.fit(FLOPS, np.log(losses))

    assert (ours.floor, ours.scale, ours.exponent) == pytest.approx(theirs, rel=0.01)
    assert ours.loss(ours.flops(4.0)) == pytest.approx(4.0)


@pytest.mark.parametrize(("seeds", "most"), [((3,) * 5, 0.975), ((7, 3, 5, 3, 4), 0.98), ((1,) * 5, 0.999)])
def test_a_comparisons_two_intervals_hold_together_about_95_times_in_100(seeds, most):
    """With one seed they are wider than they need be."""
    random, variant, hits = np.random.default_rng(1), Law(1.9, 1.45, 0.16, FLOPS), 0
    for _ in range(N_LADDERS):
        saving = Saving.of(simulated(random, BASE, variant, seeds=seeds))
        first, last = (math.log(BASE.flops(loss) / variant.flops(loss)) for loss in saving.losses)
        hits += covers(saving.last, last) and covers(saving.change, last - first)

    assert 0.93 <= hits / N_LADDERS <= most


def test_a_band_covers_the_law_about_95_times_in_100():
    random, places = np.random.default_rng(2), np.geomspace(FLOPS[0], FLOPS[-1], 7)
    bands = np.array([simulated(random, BASE).band(places) for _ in range(N_LADDERS)])

    assert 0.93 <= np.mean((bands[:, 0] < BASE.loss(places)) & (BASE.loss(places) < bands[:, 1])) <= 0.975


@pytest.mark.parametrize(("bumps", "most"), [(0, 0.055), (0.02, 0.1)], ids=["on the law", "far off it"])
def test_equal_laws_are_seldom_called_different(bumps, most):
    random = np.random.default_rng(3)
    savings = [Saving.of(simulated(random, BASE, BASE, bumps=bumps)) for _ in range(N_LADDERS)]

    assert np.mean([sign(one.last) != 0 or one.trend not in ("holds", "unknown") for one in savings]) <= most


@pytest.mark.parametrize(
    ("variant", "trend"),
    [
        (Law(2.0, 1.38, 0.19, FLOPS), "crosses"),
        (Law(2.0, 1.2, 0.19, FLOPS), "grows"),
        (Law(2.0, 1.42, 0.11, FLOPS), "shrinks"),
        (Law(2.0, 1.58, 0.19, FLOPS), "shrinks"),  # The baseline is ahead, by less and less.
        (cheaper(2), "holds"),
    ],
)
def test_a_planted_trend_is_reported(variant, trend):
    random = np.random.default_rng(4)
    found = Counter(Saving.of(simulated(random, BASE, variant, noise=0.002)).trend for _ in range(30))

    assert found[trend] >= 27, found


def test_laws_that_share_no_loss_are_not_extrapolated():
    assert Saving.of(simulated(np.random.default_rng(5), BASE, cheaper(100))) is None


def test_the_prediction_of_the_top_rung_has_not_seen_it():
    losses = [np.array([[BASE.loss(flops) * (1.05 if flops == FLOPS[-1] else 1)]]) for flops in FLOPS]

    assert Fit.of(FLOPS[None], losses).prediction_error() == pytest.approx(1 / 1.05 - 1, abs=1e-4)


@pytest.mark.parametrize(
    ("baseline_is_off", "variant_is_off", "sentence"),
    [
        ([0, 0, 0, 0, 0], [0, 0, 0, 0, 0], "pe=rope needs 50%"),
        ([0, 0, 0, 0, 0], [0, 0, 0, 0, 0.04], "The law of pe=rope does not fit its rungs"),
        ([0, 0, 0, 0, 0], [0, 0.03, 0, 0, 0], "The law of pe=rope does not fit its rungs"),
        ([0, 0, 0, 0, -0.04], [0, 0, 0, 0, 0], "since the baseline's law does not fit its rungs"),
    ],
)
def test_a_report_takes_figures_only_from_laws_that_fit(study, baseline_is_off, variant_is_off, sentence):
    for pe, law, misses in [("sinusoidal", BASE, baseline_is_off), ("rope", cheaper(2), variant_is_off)]:
        for rung, flops, miss in zip([0.25, 0.375, 0.5, 0.75, 1], FLOPS, misses, strict=True):
            scores = [float(law.loss(flops)) * (1 + miss) * (1 + noise) for noise in (-0.001, 0.001)]
            study.add({"pe": pe, "rung": rung}, scores, "test/loss", flops_per_step=flops / 100)

    found = scaling.as_values(build_report(study.path).ladder)

    fits = [not any(baseline_is_off), not any(variant_is_off)]
    assert [variant["law_fits"] for variant in found["variants"]] == fits
    assert ("compute_shares" in found["variants"][1]) == all(fits)
    assert sentence in " ".join(found["findings"])
