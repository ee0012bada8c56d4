import math

import numpy as np
import pytest

import tercet
from tercet.studies.search import Search, score_at


def searched(loss, **options):
    """`loss` takes the rate. The search starts at 1."""
    search = Search(1.0, **options)
    while due := search.due():
        search.losses |= {power: loss(search.value(power)) for power in due}
    return search


@pytest.mark.parametrize(("best", "n_trials"), [(1, 3), (1.41, 4), (0.6, 4), (3, 5), (0.1, 7)])
def test_a_search_finds_a_rate_between_its_trials(best, n_trials):
    search = searched(lambda rate: math.log2(rate / best) ** 2)

    assert search.best() == pytest.approx(best, rel=0.005)
    assert len(search.losses) == n_trials


@pytest.mark.parametrize("cliff", [5.5, 500, math.inf])
def test_a_trial_that_blows_up_neither_draws_the_rate_up_nor_drives_it_far_down(cliff):
    losses = {0.25: 3.5, 0.5: 3.3, 1: 3.2, 2: 3.19, 4: cliff}

    assert 1 < searched(losses.get).best() <= 2


def test_scores_that_tell_no_rate_from_another_leave_the_rate_alone():
    search = searched(lambda rate: 0.0)

    assert (search.best(), len(search.losses)) == (1, 3)


def test_a_search_ends_though_every_lower_value_is_better():
    assert 1 / 64 <= searched(lambda value: value, factor=4).best() < 1 / 32


def test_without_a_curve_the_best_trial_wins():
    search = searched(lambda rate: math.log2(rate / 3) ** 2, fits_curve=False)

    assert (search.best(), sorted(search.losses)) == (4, [-1, 0, 1, 2, 3])


def test_a_score_is_read_between_trials_and_never_beyond_them():
    trials = [(0.5, 1.0), (1, 0.0), (2, 1.0), (4, None)]

    assert score_at(2**0.5, trials) == pytest.approx(0.25)
    assert score_at(2, trials) == pytest.approx(1)
    assert [score_at(rate, trials) for rate in (0.4, 3)] == [None, None]


SHAPES = {
    "parabola": lambda doublings: 4 * doublings**2,
    "wedge": lambda doublings: 4 * abs(doublings),
    "steeper above": lambda doublings: 4 * (math.exp(doublings) - doublings - 1) / (math.cosh(1) - 1),
}
"""What a wrong rate costs, in deviations of a run. A factor of two costs four, on average over both sides."""


def share_of_false_verdicts(shape, ratio, n_studies, fits_curve=True):
    """Two variants are equal at their own best rates. The first's lies anywhere within a doubling of the default."""
    random = np.random.default_rng(0)
    n_false = 0
    for _ in range(n_studies):
        scores = {}
        first = 2 ** random.uniform(-1, 1)
        for name, best in {"baseline": first, "variant": first * ratio}.items():

            def run(rate, best=best):
                return SHAPES[shape](math.log2(rate / best)) + random.normal()

            rate = searched(run, fits_curve=fits_curve).best()
            scores[name] = [run(rate) for _ in range(12)]
        [row] = tercet.compare(scores, baseline="baseline", margin=2, max_seeds=12, lower_is_better=True)
        n_false += row["verdict"] in ("better", "worse")
    return n_false / n_studies


@pytest.mark.parametrize("ratio", [1.5, 3])
@pytest.mark.parametrize("shape", ["parabola", "steeper above"])
def test_variants_that_are_equal_at_their_own_best_rates_are_seldom_told_apart(shape, ratio):
    assert share_of_false_verdicts(shape, ratio, 250) <= 0.1


def test_the_best_trial_alone_would_tell_them_apart_too_often():
    assert share_of_false_verdicts("parabola", 1.5, 250, fits_curve=False) > 0.15
