import numpy as np
import pytest
from scipy import stats

from tercet.studies.statistics import compare, estimate

STUDIES = 2000
BASELINE = {1: 20.0, 2: 23.0, 3: 26.0, 4: 21.0}


def shifted(*differences):
    return {seed: BASELINE[seed] + difference for seed, difference in enumerate(differences, 1)}


def simulate(effects, seeds, noise=0.5):
    """Yield the comparisons of many studies, in which a seed's luck is shared by every variant."""
    random = np.random.default_rng(0)
    for _ in range(STUDIES):
        luck = random.normal(25, 3, seeds)
        baseline, *variants = (dict(enumerate(random.normal(luck + effect, noise))) for effect in (0, *effects))
        yield [compare(each, baseline, lower_is_better=False, comparisons=len(effects)) for each in variants]


def sampling_error(rate):
    return 3 * np.sqrt(rate * (1 - rate) / STUDIES)


def test_a_mean_has_the_interval_of_a_one_sample_t_test():
    values = [24.1, 25.3, 24.8, 26.0]

    assert estimate(values).interval == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


@pytest.mark.parametrize("comparisons", [1, 3])
def test_a_comparison_is_scipys_paired_t_test_with_bonferronis_correction(comparisons):
    variant = shifted(0.9, 1.4, 0.7, 1.2)
    reference = stats.ttest_rel(list(variant.values()), list(BASELINE.values()))

    comparison = compare(variant, BASELINE, lower_is_better=False, comparisons=comparisons)

    assert comparison.p_value == pytest.approx(reference.pvalue * comparisons)
    assert comparison.difference.interval == pytest.approx(tuple(reference.confidence_interval(1 - 0.05 / comparisons)))


@pytest.mark.parametrize(
    ("differences", "lower_is_better", "margin", "verdict"),
    [
        ((1.0, 1.1, 0.9), False, None, "better"),
        ((1.0, 1.1, 0.9), True, None, "worse"),
        ((-1.0, -1.1, -0.9), True, None, "better"),
        ((-1.0, -1.1, -0.9), False, None, "worse"),
        ((0.1, -0.1, 0.0), False, None, "undecided"),
        ((0.1, -0.1, 0.0), False, 0.5, "equivalent"),
        ((0.1, -0.1, 0.0), False, 0.2, "undecided"),
        ((1.0, 1.1, 0.9), False, 2.0, "equivalent"),
        ((1.0, 1.1, 0.9), False, 1.1, "better"),
    ],
)
def test_the_verdict_follows_from_the_interval(differences, lower_is_better, margin, verdict):
    assert compare(shifted(*differences), BASELINE, lower_is_better=lower_is_better, margin=margin).verdict == verdict


@pytest.mark.parametrize("differences", [(9.0,), (0.1, 0.1, 0.1), (0.0, 0.0, 0.0)])
def test_without_variation_over_seeds_nothing_is_claimed(differences):
    comparison = compare(shifted(*differences), BASELINE, lower_is_better=False, margin=1.0)

    assert (comparison.verdict, comparison.difference.interval, comparison.p_value) == ("undecided", None, None)


def test_scores_are_paired_by_seed_and_unpaired_ones_are_ignored():
    difference = compare({9: 99.0, 3: 27.0, 1: 22.0}, BASELINE, lower_is_better=False).difference

    assert (difference.seeds, difference.mean) == (2, 1.5)


@pytest.mark.parametrize(("variants", "seeds"), [(1, 3), (4, 5)])
def test_with_no_true_difference_about_one_study_in_twenty_claims_one(variants, seeds):
    claims = [any(each.verdict != "undecided" for each in study) for study in simulate([0] * variants, seeds)]

    assert 0.03 < np.mean(claims) < 0.05 + sampling_error(0.05)


def test_the_intervals_of_a_study_cover_all_its_true_differences_95_times_in_100():
    effects = [-1.0, 0.3, 2.0]

    covered = [
        all(
            each.difference.interval[0] < true < each.difference.interval[1]
            for each, true in zip(study, effects, strict=True)
        )
        for study in simulate(effects, seeds=3)
    ]

    assert np.mean(covered) == pytest.approx(0.95, abs=sampling_error(0.95))


def test_the_interval_of_a_mean_covers_the_truth_95_times_in_100():
    intervals = [estimate(list(scores)).interval for scores in np.random.default_rng(0).normal(25, 2, (STUDIES, 3))]

    assert np.mean([low < 25 < high for low, high in intervals]) == pytest.approx(0.95, abs=sampling_error(0.95))


def test_a_planted_effect_is_found_as_often_as_the_noncentral_t_predicts():
    effect, noise, seeds = 1.0, 0.5, 5
    critical = stats.t.isf(0.05 / 2 / 2, seeds - 1)
    power = stats.nct.sf(critical, seeds - 1, effect / (noise * np.sqrt(2 / seeds)))

    found = [planted.verdict == "better" for planted, _ in simulate([effect, 0], seeds, noise)]

    assert np.mean(found) == pytest.approx(power, abs=sampling_error(power))
