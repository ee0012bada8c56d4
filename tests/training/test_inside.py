import json

import pytest

import tercet
from harness import SMALL, result, rows, runs, train
from tercet.config.validation import plain
from tercet.errors import InputError
from tercet.jobs.compose import Composer
from tercet.jobs.outlook import foresee
from tercet.jobs.overrides import quoted
from tercet.models.evaluation import Evaluation
from tercet.runs.identity import settings_of
from tercet.runs.privacy import Redactor, has_published_data
from tercet.studies.report import build_report
from tercet.studies.scores import lower_is_better
from tercet.training.plan import Plan

WATCHER = """
from pytorch_lightning import Callback

class Watch(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        module.log("watch/error", float(trainer.global_step * module.model.config.d_ff))
"""


def lines(topic, numbers):
    return "".join(f"The report on {topic} number {n} has arrived today.\n\n" for n in numbers)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inside")
    texts = {"train": lines("trade", range(300)), "val": lines("sport", range(60)), "test": lines("art", range(60))}
    texts["뉴스"] = lines("weather", range(60)) + lines("trade", range(7))
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text)
    splits = [f"data.{name}={folder / name}.txt" for name in ("train", "val", "test")]
    return folder, ["task=lm", "data=files", "tokenizer=char", *splits]


def config(*overrides):
    return Composer().config(list(map(quoted, [*SMALL, *overrides])))


@pytest.fixture(scope="module")
def study(files):
    folder, settings = files
    (folder / "watcher.py").write_text(WATCHER)
    inside = ["data.extra_tests.errors=뉴스.txt", "observers.watch._target_=watcher.Watch", "trainer.val_examples=3"]
    sweep = ["-m", "model.d_ff=8,16", "trainer.max_steps=20", "decide.metric=watch/error", "study=inside"]
    train(folder, *settings, *inside, *sweep, "trainer.val_every_n_steps=1", cwd=folder).succeeded()
    return folder / "inside"


def test_an_extra_test_scores_what_it_would_as_the_test_split_and_is_kept_out_of_training(files, study):
    run = runs(study)[0]
    as_test = tercet.load(run).evaluate(data={"test": str(files[0] / "뉴스.txt")})

    assert result(run)["metrics"]["errors/loss"] == pytest.approx(as_test["test/loss"])
    assert result(run)["metrics"]["errors/loss"] == pytest.approx(tercet.load(run).evaluate("errors")["errors/loss"])
    assert result(run)["overlap"]["errors"]["dropped"] == 7


def test_an_extra_test_has_its_table_and_its_name_sets_no_direction(study):
    report = build_report(study, metric="bits_per_byte")

    assert [table.metric for table in report.tables] == ["test/bits_per_byte", "errors/bits_per_byte"]
    assert "7 training sentences are also in the errors split" in " ".join(report.notes)
    assert not lower_is_better("errors/accuracy")


def test_what_a_callback_logs_is_drawn_and_can_be_the_metric(study):
    report = json.loads((study / "report.json").read_text())

    assert (report["metric"], report["lower_is_better"]) == ("watch/error", True)
    assert [row["mean"] for row in report["rows"]] == [18.5 * 8, 18.5 * 16]  # Steps 18 and 19, counted from 0.
    assert "What parts and callbacks logged" in (study / "report.html").read_text()


def test_validation_reads_a_sample_while_training_and_all_at_the_end(study):
    run = runs(study)[0]
    final = result(run)["metrics"]["val/loss"]

    assert final == pytest.approx(tercet.load(run).evaluate("val")["val/loss"])
    assert final != pytest.approx(min(row["val/loss"] for row in rows(run)))


def test_the_sample_has_so_many_examples_and_is_always_the_same(files):
    plan = Plan.make(config(*files[1]))
    model = plan.starting_model().eval()
    first, second = (Evaluation(plan.task, plan.splits["val"], 0, most_examples=5).means(model) for _ in range(2))

    assert first.examples["val/loss"][:, 1].sum() == 5 * 48  # Windows, and the tokens of each.
    assert first.metrics == second.metrics


@pytest.mark.parametrize("name", ["val", "perf", "tokenizer", "a.b"])
def test_a_name_that_is_in_use_is_refused(name):
    with pytest.raises(InputError, match=r"data\.extra_tests"):
        config(f"data.extra_tests.{name}=news.txt")


def test_an_extra_tests_path_is_private_and_no_part_of_the_run(tmp_path):
    secret = config("data.extra_tests.news=secret.tsv")

    assert "secret" not in json.dumps(Redactor(tmp_path).settings(plain(secret)))
    assert not has_published_data(plain(secret))
    assert settings_of(secret) == settings_of(config())


def test_a_metric_that_nothing_could_log_is_still_refused(files):
    variants = {"a": config(*files[1]), "b": config(*files[1], "pe=rope")}

    assert foresee(variants, "train/grad_norm", "a").metric == "train/grad_norm"
    with pytest.raises(InputError, match="no metric parts/entropy"):
        foresee(variants, "parts/entropy", "a")
