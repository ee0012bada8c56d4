"""What a study and its report do about a test set that is too small."""

import csv
import io
import json

import numpy as np
import pytest

from tercet.runs.folder import RunFolder
from tercet.studies.formats.dashboard import Public
from tercet.studies.plan import StudyPlan
from tercet.studies.plots import draw_plots
from tercet.studies.report import build_report
from tercet.studies.standing import standing

MARGIN = 0.05
PLAN = {"margin": MARGIN, "metric": "return", "baseline": "pe=sinusoidal", "seeds": list(range(1, 13))}


def add(study, pe, gain, n_examples=100, seeds=(1, 2, 3)):
    """On this test set it gains `gain`, on nearly every seed alike. On each example it gains 1 more or 1 less."""
    swings = np.resize([1, -1], n_examples) if gain else np.zeros(n_examples)
    for seed in seeds:
        noise = np.random.default_rng([seed, *pe.encode()]).normal(0, 0.002)
        values = {"test/return": 5 + gain + swings + noise, "test/loss": 3 - gain + swings / 100 + noise}
        metrics = {name: column.mean() for name, column in values.items()}
        folder = study.add_run({"pe": pe, "decide.margin": MARGIN}, seed, metrics=metrics)
        RunFolder(folder).write_examples({name: [(value, 1) for value in column] for name, column in values.items()})


@pytest.fixture
def limited(study):
    add(study, "sinusoidal", 0)
    add(study, "rope", 0.1)
    StudyPlan(**PLAN).write(study.path)
    return study


def test_a_study_stops_where_the_test_set_is_the_limit_and_says_what_would_help(limited):
    found = standing(limited.path, StudyPlan.read(limited.path), 3)

    assert not found.going
    assert "More seeds will not help: with any number, the 100 test examples leave ±0.199" in found.text
    assert "A verdict takes about 800 examples, or a margin of 0.31, or decide.metric=loss." in found.text


def test_each_cure_gives_a_verdict(limited, tmp_path):
    row = limited.rows()[1]
    larger = type(limited)(tmp_path / "larger")
    add(larger, "sinusoidal", 0, row["examples_needed"])
    add(larger, "rope", 0.1, row["examples_needed"])
    StudyPlan(**PLAN).write(larger.path)

    assert row["verdict"] == "undecided"
    assert larger.rows()[1]["verdict"] == "better"
    assert limited.rows(margin=row["margin_needed"])[1]["verdict"] == "equivalent"
    assert limited.rows(metric="loss")[1]["verdict"] == "better"


def test_seeds_that_come_after_the_limit_do_not_count(limited):
    add(limited, "sinusoidal", 0, seeds=[4])
    add(limited, "rope", 0.1, seeds=[4])

    assert [row["seeds"] for row in limited.rows()] == [3, 3]


def test_every_format_has_both_verdicts(limited):
    row = limited.report("--latex")["rows"][1]
    report = build_report(limited.path)
    plots = draw_plots(report)

    assert (row["verdict"], row["verdict_on_test_set"], row["limited_by_test_set"]) == ("undecided", "better", True)
    assert row["difference_low"] < 0 < row["difference_low_on_test_set"]
    assert list(csv.DictReader(io.StringIO(limited.read("csv"))))[1]["verdict_on_test_set"] == "better"
    assert Public.of(report, {}).records[1]["verdict_on_test_set"] == "better"
    assert "On this test set" in limited.read("tex")
    for text in (repr(report), limited.read("md"), limited.read("html")):
        assert "On this test set alone it is better" in text
        assert "More seeds will not help" in text
    remarks = [text.get_text() for text in plots["differences"].figure.axes[0].texts]
    assert remarks == ["undecided: the test set is the limit"]


def test_a_stored_study_keeps_the_rule_of_its_plan(limited):
    (limited.path / "study.json").write_text(json.dumps(PLAN | {"format": 1}))
    StudyPlan.read(limited.path).write(limited.path)  # As repeating its command does.

    report = build_report(limited.path)

    row = report.rows[1]
    assert row["verdict"] == "better"
    assert row["difference_low_with_examples"] < 0 < row["difference_low"]
    assert any("keeps the rule of its plan" in note for note in report.notes)


def test_a_verdict_says_so_if_a_run_has_lost_its_statistics(limited):
    (limited.path / "run0001/examples.npz").write_text("damaged")

    report = build_report(limited.path)

    assert (report.rows[1]["verdict"], report.rows[1]["examples"]) == ("better", None)
    assert any("pe=rope covers seeds alone" in note for note in report.notes)
