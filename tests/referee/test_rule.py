import math

import numpy as np
import pytest
from scipy import stats

from nights import IDEAS, WORLDS, greedy_night, simulate
from tercet.referee.rule import decide, is_hopeless, pooled_variance, seeds_for

CHAMPION = [3.0, 2.6, 2.4, 2.2]


def test_an_idle_idea_costs_one_run():
    gains = iter([0.1, 5.0])

    assert decide(gains, pooled=1, margin=2).outcome == "out of reach"
    assert list(gains) == [5.0]


def test_no_gain_is_kept_on_fewer_than_three_seeds():
    assert decide([100, 100.1], pooled=1, margin=2).outcome == "out of seeds"
    assert decide([100, 100.1, 99.9], pooled=1, margin=2).outcome == "beyond doubt"


def test_a_noisy_idea_is_held_to_its_own_noise():
    gains = [12.0, 1.0, 8.0]

    ruling = decide(gains, pooled=1, margin=2)

    assert ruling.outcome == "out of seeds"
    assert (ruling.gain, ruling.reach) == pytest.approx((7, stats.t.isf(0.0008, 4) * stats.sem(gains)))


def test_the_pooled_variance_is_right_whatever_the_runs_of_an_idea_and_outlasts_a_wild_one():
    rng = np.random.default_rng(0)
    ideas = [rng.normal(5, 2, size=n).tolist() for n in (1, 2, 2, 3, 5) * 400]

    assert math.sqrt(pooled_variance([0, 1, 2], [*ideas, [0, 1e6]])) == pytest.approx(2, rel=0.05)


def test_a_new_champion_gets_new_seeds_and_so_does_an_old_one():
    first, same, later, after_a_keep = (set(seeds_for(*given, 12)) for given in [(1, 1), (20, 1), (21, 1), (22, 22)])

    assert first == same
    assert len(first | later | after_a_keep) == 36


@pytest.mark.parametrize(
    ("losses", "hopeless"),
    [
        ([4.0], False),  # Too early to say.
        ([3.3, 3.2], True),
        ([3.2, 2.9], False),  # Behind, as with a higher rate.
        ([4.5, 3.2], False),  # Far behind, but gaining fast.
        ([4.5, 3.2, 3.1], True),
        ([3.3, 2.9, 2.9, 3.5], False),  # It has ended anyway.
    ],
)
def test_only_a_curve_that_is_far_behind_and_slow_is_hopeless(losses, hopeless):
    assert is_hopeless(losses, CHAMPION) == hopeless


@pytest.mark.parametrize(
    ("losses", "hopeless"),
    [
        ([0.45, 0.55], False),  # Ahead throughout.
        ([0.5, 0.6, 0.7], False),  # The champion's own.
        ([0.45, 0.9], False),  # It has had better weights than the champion ever did.
        ([0.8, 0.9], True),
    ],
)
def test_a_curve_that_rises_as_the_champions_does_is_not_hopeless(losses, hopeless):
    assert is_hopeless(losses, [0.5, 0.6, 0.7, 0.8]) == hopeless


def test_a_few_nights_keep_what_is_real_where_keeping_any_gain_keeps_noise():
    world = WORLDS["one in ten gains 2 to 5"]

    night = simulate(world, 50)

    assert night.false_keeps <= 0.1 < 10 < simulate(world, 50, greedy_night).false_keeps
    assert night.real_keeps > 0.85 * night.real_ideas


@pytest.mark.slow
@pytest.mark.parametrize("name", WORLDS)
def test_a_thousand_nights(name):
    world = WORLDS[name]

    night = simulate(world, 1000)

    assert night.false_keeps <= 0.1
    if (world.shared, world.noisy, world.margin) == (0.5, 0, 2):
        assert night.runs <= 2 * IDEAS
        assert night.real_keeps >= 0.9 * night.real_ideas
