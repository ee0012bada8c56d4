"""No verdict on scores that measure different things, and none in favour of a side whose seeds failed."""

import csv
import io

import pytest

import tercet
from tercet.data.overlap import Overlap
from tercet.studies.plan import StudyPlan
from tercet.studies.plots import draw_plots
from tercet.studies.report import build_report

LM = {"task": "lm", "arch": "decoder"}
MLM = {"task": "mlm_nsp", "arch": "encoder"}
NOISE = [0.0, 0.01, -0.01]


def add(study, settings, metrics, **result):
    for seed, noise in enumerate(NOISE, 1):
        scores = {name: score + noise * score for name, score in metrics.items()}
        log = [
            {"step": step, "seconds": step} | {name.replace("test", "val"): 9 / step for name in scores}
            for step in (1, 2, 3)
        ]
        study.add_run(settings, seed, log, metrics=scores, **result)


@pytest.fixture
def vocabularies(study):
    """The larger has more nats for each token, and fewer bits for each byte."""
    for size, loss, bits in [(400, 2.0, 2.7), (1000, 3.3, 2.0)]:
        metrics = {"test/loss": loss, "test/bits_per_byte": bits}
        add(study, LM | {"tokenizer.vocab_size": size}, metrics, digests={"tokenizer": str(size)})
    return study


def test_across_vocabularies_the_default_metric_is_bits_per_byte(vocabularies):
    report = build_report(vocabularies.path)

    row = report.rows[1]
    assert (row["metric"], row["verdict"], row["loss_verdict"]) == ("test/bits_per_byte", "better", None)
    assert report.notes == ["The report compares test/bits_per_byte, since not all variants compare on test/loss."]
    assert [curve.metric for curve in report.curves] == ["val/bits_per_byte"] * 2


def test_an_incomparable_row_has_no_difference_and_gives_cause_and_cure_in_every_format(vocabularies, capsys):
    row = vocabularies.report("--metric", "loss", "--latex")["rows"][1]

    assert (row["verdict"], row["difference"], row["p_value"]) == ("incomparable", None, None)
    for text in [capsys.readouterr().out, *map(vocabularies.read, ["md", "html", "csv", "json", "tex"])]:
        assert "incomparable" in text
        assert "their tokenizers differ. Compare by bits" in text
        assert "+1.3" not in text


def test_plots_set_nothing_incomparable_side_by_side(vocabularies):
    for size in (400, 1000):
        settings = LM | {"tokenizer.vocab_size": size, "pe": "rope"}
        add(vocabularies, settings, {"test/loss": 1.5}, digests={"tokenizer": str(size)})

    report = build_report(vocabularies.path, metric="loss")

    plots = draw_plots(report)
    assert "heat_map" not in plots
    assert [text.get_text() for text in plots["differences"].figure.axes[0].texts] == ["incomparable"] * 2
    assert {curve.variant.choices["tokenizer.vocab_size"] for curve in report.curves} == {"400"}
    assert report.rule.comparisons == 1


@pytest.mark.parametrize(
    ("task", "metric", "change", "cause"),
    [
        ({}, "test/bleu", {"digests": {"data": "more", "test": "other"}}, "different test sets"),
        ({}, "test/bleu", {"digests": {"data": "more", "val": "other", "tokenizer": "other"}}, None),
        ({}, "test/bleu", {"fingerprints": {"data": "of format 1"}}, "does not record which test examples"),
        ({}, "test/bleu", {"fingerprints": {"data": "da7a"}}, None),
        ({}, "test/accuracy", {"digests": {"tokenizer": "other"}}, "tokenizers differ"),
        ({"task": "classification"}, "test/loss", {"digests": {"tokenizer": "other"}}, None),
        (LM, "test/loss", {"settings": {"data.length": 128}}, None),
        (LM, "test/loss", {"settings": {"arch": "enc_dec"}, "resolved": {"loss": "prefix_loss"}}, "architectures"),
        (LM, "test/loss", {"settings": {"task": "chat"}}, "tasks predict different things"),
        (LM, "test/next_token_loss", {"settings": {"arch": "enc_dec"}, "resolved": {"loss": "prefix_loss"}}, None),
        (LM, "test/next_token_loss", {"settings": {"data.length": 128}}, "depends on data.length"),
        (LM, "test/bits_per_byte", {"settings": {"tokenizer": "wordpiece"}}, "loses text"),
        (LM, "test/bits_per_byte", {"metric": "test/loss"}, "do not both have"),
        (MLM, "test/loss", {"settings": {"task.mask_rate": 0.4}}, None),
        (MLM, "test/loss", {"settings": {"task.eval_mask_rate": 0.4}}, "depends on task.eval_mask_rate"),
        (MLM, "test/loss", {"settings": {"data.split_seed": 1}}, "depends on data.split_seed"),
        (MLM, "test/loss", {"settings": {"data.length": 128}}, "depends on data.length"),
        (MLM, "test/loss@256", {"settings": {"data.length": 128}}, None),
        ({}, "train_seconds", {"hardware": {"device": "H100"}}, "different hardware"),
        ({}, "train_seconds", {"resolved": {"compile": True}}, "only one of them was compiled"),
    ],
)
def test_two_scores_compare_if_their_examples_and_their_unit_agree(study, task, metric, change, cause):
    study.add(task, [3.0, 3.1, 3.2], metric)
    settings = task | {"pe": "rope"} | change.get("settings", {})
    study.add(**{"scores": [2.0, 2.11, 2.19], "metric": metric} | change | {"settings": settings})

    row = study.rows(metric=metric)[1]

    assert (row["verdict"] == "incomparable", row["difference"] is None) == (bool(cause), bool(cause))
    assert cause in row["reason"] if cause else row["reason"] is None


def test_a_variant_on_another_test_set_gets_no_verdict_and_the_others_keep_theirs(study):
    for pe, loss, data in [("sinusoidal", 3.0, "first"), ("learned", 2.5, "first"), ("rope", 2.0, "appended")]:
        metrics = {"val/loss": loss, "test/loss": loss, "test/bits_per_byte": loss}
        add(study, LM | {"pe": pe}, metrics, digests=dict.fromkeys(["data", "test"], data))

    assert [(row["metric"], row["verdict"]) for row in study.rows()] == [
        ("test/loss", "baseline"),
        ("test/loss", "better"),
        ("test/loss", "incomparable"),
    ]


def test_a_variant_that_trained_on_test_examples_is_not_set_against_one_that_did_not(study):
    dropped, kept = Overlap(unit="pairs", scored=100, dropped=9), Overlap(unit="pairs", scored=100, kept=9)
    add(study, {"data.overlap": "drop"}, {"test/bleu": 20}, overlap={"test": dropped})
    add(study, {"data.overlap": "keep"}, {"test/bleu": 29}, overlap={"test": kept}, digests={"data": "more"})

    report = build_report(study.path)

    assert report.rows[1]["verdict"] == "incomparable"
    assert report.notes[0].startswith("For data.overlap=drop: 9 training pairs are also in the test split")
    assert report.notes[1].startswith("For data.overlap=keep: 9 of 100 test pairs")


def test_a_score_on_the_training_data_is_called_a_training_score(study):
    add(study, {}, {"test/bleu": 99}, overlap={"test": Overlap(unit="pairs", scored=100, training_score=True)})

    report = build_report(study.path)

    assert report.rows[0]["training_score"]
    assert "99.00 ± 2.46 (training score)" in repr(report)


def test_an_error_is_better_when_lower_and_a_tiny_one_keeps_its_digits(study):
    add(study, {}, {"test/rmse": 3e-9})
    add(study, {"pe": "rope"}, {"test/rmse": 2e-9})

    report = build_report(study.path, metric="rmse")

    assert report.rows[1]["verdict"] == "better"
    assert "2.000e-09" in repr(report)


@pytest.mark.parametrize("max_seeds", [None, 12])
@pytest.mark.parametrize(
    ("gain", "failing", "verdict"),
    [
        (2, None, "better"),
        (2, "variant", "undecided"),
        (2, "base", "better"),
        (-2, "variant", "worse"),
        (-2, "base", "undecided"),
        (0, None, "equivalent"),
        (0, "variant", "undecided"),
        (0, "base", "undecided"),
    ],
)
def test_a_failed_seed_counts_against_its_side(study, gain, failing, verdict, max_seeds):
    scores = {"base": [20.0] * 3, "variant": [20 + gain + noise for noise in NOISE]}
    for row, values in scores.items():
        study.add({"row": row, "decide.margin": 0.5}, values)
    if failing:
        study.add_run({"row": failing, "decide.margin": 0.5}, 4, status="failed")
        scores[failing].append(None)
    if max_seeds:
        StudyPlan(margin=0.5, baseline="row=base", seeds=list(range(1, 13))).write(study.path)

    [compared] = tercet.compare(scores, baseline="base", margin=0.5, max_seeds=max_seeds)

    assert study.rows(margin=0.5)[1]["verdict"] == compared["verdict"] == verdict


def test_failures_show_in_every_format_and_a_score_that_was_not_finite_is_one(study, capsys):
    study.add({}, [20.0] * 4)
    study.add({"pe": "rope"}, [25.0, 25.01])
    study.add_run({"pe": "rope"}, 3, status="failed", diverged=True)
    study.add_run({"pe": "rope"}, 4, metrics={"val/bleu": 1.0})

    row = study.report("--latex")["rows"][1]

    assert (row["failed_seeds"], row["verdict"]) == (2, "undecided")
    assert list(csv.DictReader(io.StringIO(study.read("csv"))))[1]["failed_seeds"] == "2"
    for text in [capsys.readouterr().out, *map(study.read, ["md", "html", "tex"])]:
        assert "2 (2 failed)" in text


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({}, "To reach a loss of"),
        ({"digests": {"tokenizer": "other"}}, "pe=rope is incomparable with pe=sinusoidal"),
        ({"failing": True}, "What pe=rope saves cannot be told, since run0030 failed"),
    ],
)
def test_a_ladder_tells_no_saving_across_units_or_past_a_failure(study, change, finding):
    for pe, scale, digests in [("sinusoidal", 1.5, {}), ("rope", 1.4, change.get("digests"))]:
        for rung in (1, 2, 4, 8, 16):
            metrics = {"test/loss": 2 + scale * rung**-0.3}
            add(study, LM | {"pe": pe, "rung": rung}, metrics, flops_per_step=1e9 * rung, digests=digests)
    if change.get("failing"):
        study.add_run(LM | {"pe": "rope", "rung": 16}, 4, status="failed")

    report = build_report(study.path, metric="loss")

    assert finding in repr(report).partition("against compute")[2]
    assert (report.ladder.climbs[1].saving is None) == bool(change)
