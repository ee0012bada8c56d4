import itertools
import json

import pytest
from scipy import stats

import tercet
from harness import Command
from tercet.errors import InputError
from tercet.studies.formats.text import sections
from tercet.studies.report import build_report


@pytest.mark.parametrize(
    ("metrics", "signature", "wanted", "expected"),
    [
        (["val/bleu", "test/loss", "test/chrf", "test/bleu"], "tok:13a", None, "test/bleu"),
        (["test/loss", "test/chrf", "test/bleu"], "case:mixed|tok:char", None, "test/chrf"),
        (["val/loss", "test/loss"], "", None, "test/loss"),
        (["val/perplexity", "val/loss"], "", None, "val/loss"),
        (["val/chrf", "test/chrf", "test/bleu"], "", "chrf", "test/chrf"),
        (["test/bleu"], "", "train_seconds", "train_seconds"),
    ],
)
def test_the_metric_suits_the_study(study, metrics, signature, wanted, expected):
    study.add_run(metrics=dict.fromkeys(metrics, 1.0), signatures={"test/bleu": signature})

    assert build_report(study.path, metric=wanted).metric == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "blue"}, r"There is no metric blue\. .*test/bleu"),
        ({"margin": -1.0}, "--margin -1 is not a positive number"),
        ({"margin": float("nan")}, "--margin nan is not a positive number"),
    ],
)
def test_wrong_options_are_refused(two_variants, options, message):
    with pytest.raises(InputError, match=message):
        build_report(two_variants.path, **options)


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(InputError, match="There are no runs in"):
        build_report(tmp_path)
    with pytest.raises(InputError, match="missing is not a folder"):
        build_report(tmp_path / "missing")


@pytest.mark.parametrize(
    ("metric", "scores", "margin", "finding"),
    [
        ("test/bleu", [21.9, 25, 28.1], None, "is better than pe=sinusoidal, by 1.75 to 2.25."),
        ("test/loss", [21.9, 25, 28.1], None, "is worse than pe=sinusoidal, by 1.75 to 2.25."),
        ("test/bleu", [20, 23.1, 26.2], 0.5, "within 0.5: the difference lies between -0.15 and +0.35."),
        ("test/bleu", [20, 23.1, 26.2], None, "rule out that it is over 0.35 better or over 0.15 worse."),
        ("test/loss", [20, 23.1, 26.2], None, "rule out that it is over 0.15 better or over 0.35 worse."),
        ("test/bleu", [50], None, "undecided: one seed cannot tell a difference from chance."),
        ("test/bleu", [21, 24, 27], None, "undecided: the difference is +1.00 on every seed"),
    ],
)
def test_the_verdict_is_in_plain_words(study, metric, scores, margin, finding):
    study.add({}, [20, 23, 26], metric)
    study.add({"pe": "learned"}, scores, metric)

    [section] = sections(build_report(study.path, margin=margin))

    assert finding in section.findings[0]


def test_a_fair_study_gets_no_warning(study):
    study.add({}, [20, 21])
    study.add({"pe": "rope", "pe.base": 100}, [22, 24], train_tokens=101_000)

    report = build_report(study.path)

    assert (report.warnings, report.notes, report.rows[1]["also_differs"]) == ([], [], None)


@pytest.mark.parametrize(
    ("change", "caveat"),
    [
        ({"scores": [3.0, 3.2, 3.1]}, "over the 2 seeds that both have"),
        ({"cut_outputs": {"test": 7}}, "scored as they were cut: on average 7 of pe=rope"),
        ({"baselines": {"test/loss": 2.5}}, "A trivial model does as well on test/loss as pe=rope"),
        ({"left_out": {"train": {"rows of totals": 1}}}, "pe=rope: Left out of the train data: rows of totals (1)."),
        ({"synthetic": True}, "only a demonstration on synthetic data"),
        ({"hardware": {"gpu": "H100"}}, "different hardware"),
    ],
)
def test_what_could_mislead_is_pointed_out(study, change, caveat):
    study.add({}, [3.0, 3.1], "test/loss")
    study.add(**{"settings": {"pe": "rope"}, "scores": [3.0, 3.2], "metric": "test/loss"} | change)

    assert caveat in repr(build_report(study.path))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"parameters": 1_462_000}, "parameters (+17%)"),
        ({"train_tokens": 97_000}, "tokens (-3%)"),
        ({"digests": {"data": "more"}}, "training data"),
        ({"digests": {"tokenizer": "other"}}, "tokenizer"),
        ({"digests": {"tercet": "other"}}, "Tercet's code"),
        ({"resolved": {"precision": "bf16-mixed"}}, "precision"),
        ({"resolved": {"accelerator": "cuda"}}, "accelerator"),
        ({"settings": {"pe": "rope", "model.dropout": 0.3}}, "model.dropout"),
        ({"settings": {"trainer.precision": "bf16-mixed"}, "resolved": {"precision": "bf16-mixed"}}, None),
        ({"settings": {"pe": "mine", "pe._target_": "mine.Mine"}, "digests": {"source": "abc"}}, None),
    ],
)
def test_the_row_of_a_verdict_says_what_else_differs(study, change, expected):
    study.add({}, [20, 23, 26])
    study.add(**{"settings": {"pe": "rope"}, "scores": [21.9, 25, 28.1]} | change)

    report = build_report(study.path)

    [section] = sections(report)
    assert (report.rows[1]["verdict"], report.rows[1]["also_differs"]) == ("better", expected)
    assert dict(zip(section.header, section.rows[1], strict=True)).get("Also differs in") == expected


def test_a_repeated_seed_is_counted_once_and_reported(two_variants):
    two_variants.add({"pe": "learned"}, [99.0])

    report = build_report(two_variants.path)

    assert (report.tables[0].rows[1].score.seeds, report.tables[0].rows[1].score.mean) == (3, 25.0)
    assert report.warnings == ["run0006 repeats seed 1 of pe=learned. Only run0003 is counted."]


def test_failed_unfinished_and_damaged_runs_are_listed_and_give_no_score(two_variants):
    two_variants.add_run({"pe": "learned"}, seed=4, status="failed", error="The loss diverged.")
    two_variants.add_run({"pe": "learned"}, seed=5, status="unfinished", steps=40, metrics={"test/bleu": 1.0})
    (two_variants.add_run() / "result.json").write_text("{")
    (two_variants.add_run() / "config.yaml").write_text("arch: enc_dec")

    report = build_report(two_variants.path)

    assert report.tables[0].rows[1].score.mean == 25.0
    assert [run.status for run in report.left_out] == ["failed", "unfinished", "damaged", "damaged"]
    assert [run.reason for run in report.left_out[:2]] == ["The loss diverged.", "at step 40 of 100"]


def test_other_lengths_are_further_comparisons_under_one_correction(study):
    long = {"sinusoidal": [4.0, 4.2, 4.1], "learned": [6.0, 6.3, 6.1]}
    for pe, losses in long.items():
        for seed, loss in enumerate(losses):
            metrics = {"val/loss": loss / 2, "val/loss@1024": loss, "val/loss@64": loss / 2, "val/perplexity@64": 9}
            study.add_run({"pe": pe}, seed, metrics=metrics)

    report = build_report(study.path)

    reference = stats.ttest_rel(long["learned"], long["sinusoidal"]).confidence_interval(1 - 0.05 / 3)
    comparison = report.tables[2].rows[1].comparison
    assert [table.metric for table in report.tables] == ["val/loss", "val/loss@64", "val/loss@1024"]
    assert (comparison.verdict, comparison.difference.interval) == ("worse", pytest.approx(tuple(reference)))
    [note] = report.notes
    assert "beyond data.length=64 were never trained" in note
    assert note.endswith("This affects val/loss@1024.")


def test_curves_join_the_seeds_at_their_common_steps_and_survive_a_damaged_log(study):
    for seed, steps in [(1, (10, 20, 30)), (2, (10, 20))]:
        log = [{"step": step, "seconds": step * seed, "train/loss": seed + 1 / step} for step in steps]
        study.add_run(seed=seed, log=log, metrics={"val/loss": 1})
    (study.add_run(seed=3, metrics={"val/loss": 1}) / "metrics.jsonl").write_text("torn\n")

    report = build_report(study.path)

    [curve] = report.curves
    assert (curve.steps.tolist(), curve.seconds.tolist()) == ([10, 20], [15, 30])
    assert curve.values.tolist() == [[1.1, 1.05], [2.1, 2.05]]
    assert "metrics.jsonl is damaged" in report.warnings[0]


def test_by_gives_the_verdicts_at_each_value_of_another_setting(study):
    for corpus, gain in {"news": 2, "books": -2}.items():
        study.add({"data": corpus, "pe": "sinusoidal"}, [20 + 9 * gain, 23 + 9 * gain, 26 + 9 * gain])
        study.add({"data": corpus, "pe": "rope"}, [20.1 + 10 * gain, 23 + 10 * gain, 25.9 + 10 * gain])

    found = study.report("--by", "data")

    assert [(row["data"], row["verdict"]) for row in found["rows"]] == [
        ("books", "baseline"),
        ("books", "worse"),
        ("news", "baseline"),
        ("news", "better"),
    ]
    assert found["comparisons"] == 2
    assert "at data=news" in study.read("html")
    with pytest.raises(InputError, match="This one varies pe, data"):
        build_report(study.path, by="seed")


@pytest.mark.parametrize("tokenizer", ["70ce", "other"])
def test_the_verdict_on_loss_stands_beside_the_headline_where_losses_compare(study, tokenizer):
    for seed, (bleu, loss) in enumerate([(20, 3.0), (23, 3.1), (21, 3.2)], 1):
        study.add_run({}, seed, metrics={"test/bleu": bleu, "test/loss": loss})
        metrics = {"test/bleu": 22, "test/loss": loss - 0.5 - seed / 99}
        study.add_run({"pe": "rope"}, seed, metrics=metrics, digests={"tokenizer": tokenizer})

    row = study.rows()[1]

    assert (row["verdict"], row["loss_verdict"]) == ("undecided", "better" if tokenizer == "70ce" else None)
    assert row["difference_low_with_examples"] is None  # As for any run that an earlier release made.


def test_by_can_be_given_twice(study):
    for corpus, size, pe in itertools.product(["books", "news"], ["small", "tiny"], ["sinusoidal", "rope"]):
        study.add({"data": corpus, "size": size, "pe": pe}, digests={"data": corpus, "test": corpus})

    found = study.report("--by", "data", "--by", "size")

    assert [row["verdict"] for row in found["rows"]] == ["baseline", "undecided"] * 4
    assert "test/bleu data=news size=tiny" in found["findings"]


def test_several_folders_make_one_report_and_keep_their_own(study, tmp_path, capsys):
    study.add({}, [20.0, 23.0, 26.0])
    other = type(study)(tmp_path / "other")
    other.add({"pe": "rope"}, [21.9, 25.0, 28.1])

    tercet.report(study.path, other.path)
    assert "--out DIR" in capsys.readouterr().err
    Command("report", study.path, other.path, study.path, "--out", tmp_path / "both").succeeded()

    found = json.loads((tmp_path / "both/report.json").read_text())
    assert [(row["seeds"], row["verdict"]) for row in found["rows"]] == [(3, "baseline"), (3, "better")]
    assert found["warnings"] == []
    assert [path.parent.name for path in tmp_path.rglob("report.html")] == ["both"]


def test_a_sweep_of_rates_mentions_best_lr(study):
    for rate in (0.001, 0.01):
        study.add({"optim.lr": rate})

    assert "--best-lr" in " ".join(build_report(study.path).notes)
