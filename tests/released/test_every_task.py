"""A finished and a stopped run of each task, as `15c4caa` wrote them but with relative paths.

They stay as they are: every later release must open them. Each pair has one command, so the finished run shows how the
stopped one must end. The finished runs have had their checkpoints deleted.
"""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import tercet
from harness import Command, only_run, result
from tercet.data.corpora.named import open_corpus
from tercet.distributed import World
from tercet.jobs.compose import Composer
from tercet.jobs.run import run_rank
from tercet.models.lineage import history_of
from tercet.training.plan import Plan

KEPT = Path(__file__).with_name("every_task")
COMMANDS = {task: line.split()[1:] for task, line in json.loads((KEPT / "commands.json").read_text()).items()}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(KEPT / "data", tmp_path / "data", copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path)


def stored(status, task):
    """A copy of the run, with absolute paths again."""
    run = only_run(shutil.copytree(KEPT / status / task, Path(status), copy_function=shutil.copy))
    for config in (run / "config.yaml", run / "model/config.json"):
        config.write_text(config.read_text().replace("data/", f"{Path.cwd()}/data/"))
    return run


def resume(task):
    config = Composer().config([*COMMANDS[task], "output_dir=stopped", "existing=reuse"])
    run_rank(config, World(), lambda progress: None)


def edit(name, old, new):
    path = Path("data", name)
    path.write_text(path.read_text().replace(old, new, 1))
    os.utime(path, (path.stat().st_mtime + 60,) * 2)


@pytest.mark.parametrize("task", COMMANDS)
def test_a_finished_run_gives_its_stored_scores(task):
    run = stored("finished", task)
    model, metrics = tercet.load(run), result(run)["metrics"]

    scores = model.evaluate("val") | model.evaluate("test")

    assert {name: scores[name] for name in metrics} == pytest.approx(metrics, rel=1e-4)


@pytest.mark.parametrize("task", COMMANDS)
def test_a_stopped_run_is_resumed_and_ends_as_it_would_have(task, capsys):
    run, undisturbed = stored("stopped", task), result(stored("finished", task))["metrics"]

    resume(task)

    assert "from step 1." in capsys.readouterr().err
    assert {name: result(run)["metrics"][name] for name in undisturbed} == pytest.approx(undisturbed, rel=1e-3)
    assert tercet.load(run).evaluate()["test/loss"] == pytest.approx(undisturbed["test/loss"], rel=1e-3)


def test_a_model_folder_on_its_own_gives_its_stored_scores():
    run = stored("finished", "translation")
    shutil.move(run / "model", "moved")

    scores = json.loads(Command("evaluate", "moved", "--json").succeeded().stdout)

    assert scores["test/loss"] == pytest.approx(result(run)["metrics"]["test/loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("task", "name", "old", "new"),
    [("translation", "pairs.tsv", "Ada", "Hi\t안녕\nAda"), ("classification", "labelled.csv", ",sees\n", ",likes\n")],
)
def test_a_run_whose_file_has_changed_is_neither_scored_nor_resumed(task, name, old, new):
    finished, stopped = stored("finished", task), stored("stopped", task)
    edit(name, old, new)

    with pytest.raises(tercet.InputError, match=r"cannot be scored on its own splits.*have changed"):
        tercet.load(finished).evaluate()
    with pytest.raises(tercet.InputError, match=r"cannot be reused.*have changed"):
        resume(task)
    assert result(stopped)["steps"] == 1


@pytest.mark.parametrize("task", ["translation", "lm", "mlm_nsp", "classification"])
def test_a_run_whose_file_is_now_read_differently_is_neither_scored_nor_resumed(task, monkeypatch):
    def without_the_first_record(*arguments):
        corpus = open_corpus(*arguments)
        records = list(corpus.splits["train"]())[1:]
        return replace(corpus, splits={"train": lambda: records}, parts=(), content=["another reader"])

    finished, _ = stored("finished", task), stored("stopped", task)
    monkeypatch.setattr("tercet.data.dataset.open_corpus", without_the_first_record)

    with pytest.raises(tercet.InputError, match="now read differently"):
        tercet.load(finished).evaluate()
    with pytest.raises(tercet.InputError, match="now read differently"):
        resume(task)


def test_starting_from_a_stored_run_works_out_what_it_trained_on_or_refuses_its_file():
    run = stored("finished", "classification")
    header, *rows = Path("data/labelled.csv").read_text().splitlines(keepends=True)
    new_rows = [f"Bo,Bo sees {number} birds.,{['sees', 'likes', 'finds'][number % 3]}\n" for number in range(200)]
    Path("data/new.csv").write_text("".join([header, *new_rows[:100]]))
    Path("data/mixed.csv").write_text("".join([header, *rows, *new_rows[100:]]))

    def plan(*overrides):
        return Plan.make(Composer().config([*COMMANDS["classification"], f"init={run}", *overrides]))

    assert plan("data.train=data/new.csv", "data.test=data/mixed.csv").dataset.overlap("test").left_out == 54
    with pytest.raises(tercet.InputError, match="leaves too few to score"):
        plan()
    edit("labelled.csv", "Ada,", "Bo,Bo sees.,sees\nAda,")
    with pytest.raises(tercet.InputError, match=r"trained on a part of labelled\.csv.*cannot be worked out"):
        plan()
    assert "from labelled.csv is not on record" in " ".join(plan("data.train=data/new.csv").warnings())


def test_a_run_without_a_record_has_its_ancestors_traced_while_they_are_there():
    ancestor = stored("finished", "classification")
    Path("data/new.csv").write_text("text,label\n" + "".join(f"Bo sees {n} birds.,{n % 2}\n" for n in range(40)))
    config = Composer().config([*COMMANDS["classification"], f"init={ancestor}", "data.train=data/new.csv"])
    run = run_rank(config, World(), lambda progress: None).folder
    shutil.rmtree(run / "model/trained_on")

    def history():
        return history_of(tercet.load(run), config.data)

    assert (len(history().keys), history().untraced) == (2, {})
    shutil.rmtree(ancestor)
    shutil.copytree(run, ancestor)
    assert history().untraced.keys() == {"new.csv"}
