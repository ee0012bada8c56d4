"""Run folders as format 1 wrote them. They stay as they are: every later release must open them."""

import json
import shutil
from pathlib import Path

import pytest

import tercet
from harness import Command, result, rows, runs
from tercet.distributed import World
from tercet.jobs.compose import Composer
from tercet.jobs.run import run_rank

KEPT = Path(__file__).with_name("format_1")


@pytest.fixture
def kept(tmp_path):
    return shutil.copytree(KEPT, tmp_path / "kept")


def with_status(root, status):
    [run] = [run for run in runs(root) if result(run)["status"] == status]
    return run


def test_its_model_loads_and_scores_what_it_did(kept):
    run = with_status(kept, "finished")

    scores = tercet.load(run).evaluate(data={"name": "files", "train": str(kept / "pairs.tsv")})

    assert scores["test/loss"] == pytest.approx(result(run)["metrics"]["test/loss"], rel=1e-4)


def test_its_command_finds_it_and_resumes_it(kept):
    run = with_status(kept, "unfinished")
    before = rows(run)

    resumed = Command(*(kept / "command.txt").read_text().split(), "seed=2", "existing=reuse", cwd=kept).succeeded()

    assert "from step 1." in resumed.stderr
    assert (result(run)["status"], result(run)["steps"]) == ("finished", 4)
    assert rows(run)[:1] == before
    assert rows(run)[-1]["val/loss"] < before[0]["val/loss"]


def test_it_resumes_with_its_own_tokenizer_when_training_one_would_give_another(kept, monkeypatch):
    monkeypatch.chdir(kept)
    monkeypatch.setenv("TERCET_CACHE", str(kept / "cache"))
    monkeypatch.setattr("tercet.text.kinds.SAMPLE_LINES", 9)
    run = with_status(kept, "unfinished")
    tokenizer = (run / "model/tokenizer.model").read_bytes()

    config = Composer().config([*(kept / "command.txt").read_text().split()[1:], "seed=2", "existing=reuse"])
    run_rank(config, World(), lambda progress: None)

    assert result(run)["status"] == "finished"
    assert (run / "model/tokenizer.model").read_bytes() == tokenizer
    assert next(kept.glob("cache/tokenizers/*/tokenizer.model")).read_bytes() != tokenizer


def test_it_is_reported(kept):
    Command("report", kept / "runs", "--metric", "loss").succeeded()

    [row] = json.loads((kept / "runs/report.json").read_text())["rows"]
    assert row["mean"] == result(with_status(kept, "finished"))["metrics"]["test/loss"]
