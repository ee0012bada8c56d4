import itertools

import numpy as np
import pytest
from scipy.stats import fisher_exact

from tercet.studies.formats.text import as_text
from tercet.studies.plan import StudyPlan
from tercet.studies.plots import draw_plots
from tercet.studies.probes import compare_solved, fisher_p_value
from tercet.studies.report import build_report
from tercet.studies.statistics import level_of_a_look


def add(study, attention, scores, data="mqar", **difficulty):
    settings = {"task": "probe", "data": data, "pe": attention} | {f"data.{k}": v for k, v in difficulty.items()}
    digest = f"{data}{difficulty}"
    study.add(settings, scores, "test/accuracy", synthetic=True, digests={"data": digest, "test": digest})


def test_the_p_value_is_that_of_scipys_exact_test():
    for solved, base in itertools.product(range(8), repeat=2):
        expected = fisher_exact([[solved, 7 - solved], [base, 7 - base]]).pvalue
        assert fisher_p_value(solved, base, 7) == pytest.approx(expected)


@pytest.mark.parametrize("chance", [0.2, 0.5])
def test_looks_after_every_seed_find_a_false_difference_in_at_most_one_study_of_twenty(chance):
    studies = (np.random.default_rng(0).random((300, 20, 2)) < chance).astype(float).tolist()
    level = level_of_a_look(1, 20)

    def finds(pairs):
        return any(compare_solved(pairs[:n], level, None).verdict != "undecided" for n in range(3, 21))

    assert sum(map(finds, studies)) <= 15
    assert finds([(1.0, 0.0)] * 20)


def test_equivalence_takes_enough_seeds_that_agree():
    assert compare_solved([(1.0, 1.0)] * 10, 0.05, 0.25).verdict == "undecided"  # 0.75 ** 10 is over 0.05.
    assert compare_solved([(1.0, 1.0)] * 11, 0.05, 0.25).verdict == "equivalent"


def test_three_steady_seeds_give_no_verdict_and_no_interval(study):
    add(study, "sinusoidal", [0.50, 0.51, 0.50], n_pairs=8)
    add(study, "rope", [1.0, 0.995, 1.0], n_pairs=8)

    report = build_report(study.path)

    assert [(row["solved"], row["low"], row["difference_low"]) for row in report.rows] == [
        (0, None, None),
        (1, None, None),
    ]
    assert (report.rows[1]["verdict"], report.rows[1]["p_value"]) == ("undecided", pytest.approx(0.1))
    assert "3 of 3 against 0 of 3 seeds solved it." in as_text(report)
    assert "A verdict takes at least 4 seeds." in as_text(report)
    assert not report.notes


def test_a_verdict_is_on_the_seeds_that_solved_it_within_each_difficulty(study):
    for n_pairs, scores in {8: [1.0] * 6, 32: [0.98] * 6}.items():
        add(study, "sinusoidal", [1.0] * 6, n_pairs=n_pairs)
        add(study, "rope", scores, n_pairs=n_pairs)

    report = build_report(study.path)
    [panel] = draw_plots(report)["probes"].figure.axes

    assert [row["verdict"] for row in report.rows] == ["baseline", "undecided", "baseline", "worse"]
    assert {line.get_label(): line.get_xydata().round(3).tolist() for line in panel.lines[::2]} == {
        "pe=sinusoidal": [[8, 1.0], [32, 1.0]],
        "pe=rope": [[8, 1.0], [32, 0.98]],
    }


def test_a_sequential_study_stops_at_its_first_verdict(study):
    for attention, score in {"sinusoidal": 0.5, "rope": 1.0}.items():
        settings = {"task": "probe", "data": "parity", "pe": attention, "decide.margin": 0.1}
        study.add(settings, [score] * 8, "test/accuracy")
    StudyPlan(baseline="pe=sinusoidal", margin=0.1, seeds=list(range(1, 13)), comparisons=1).write(study.path)

    assert [(row["seeds"], row["verdict"]) for row in study.rows()] == [(5, "baseline"), (5, "better")]
