"""A ladder and a stopped run, with format 5 of `model/config.json`, 2 of checkpoints and 1 of every other file.

They stay as they are: every later release must open them. The ladder's runs have had their checkpoints deleted.
"""

import json
import shutil
from pathlib import Path

import pytest

import tercet
from harness import Command, only_run, result


@pytest.fixture
def commands(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format_5"), tmp_path / "kept"))
    return [line.split() for line in Path("commands.txt").read_text().splitlines()]


def test_the_ladder_is_found_by_its_command_and_gives_the_same_report(commands):
    stored = json.loads(Path("runs/scale/report.json").read_text())

    assert "8 jobs: 8 finished before." in Command(*commands[0], "existing=reuse").succeeded().stderr
    again = json.loads(Path("runs/scale/report.json").read_text())
    for old, new in zip(stored["rows"], again["rows"], strict=True):
        assert {key: new[key] for key in old} == pytest.approx(old)
    for old, new in zip(stored["scaling"]["variants"], again["scaling"]["variants"], strict=True):
        assert new["law"] == pytest.approx(old["law"], abs=0.01)
        assert not new["law_fits"]  # Their predictions are off by 31% and 7%.


@pytest.mark.usefixtures("commands")
def test_a_model_with_scaled_layers_scores_the_same():
    run = next(Path("runs/scale").glob("rung_0.5-ffn_swiglu*"))
    scores = tercet.load(run).evaluate(data={"name": "files", "train": "counting.txt"})

    assert scores["test/loss"] == pytest.approx(result(run)["metrics"]["test/loss"], rel=1e-4)


def test_the_stopped_run_is_resumed_by_its_command_and_ends_as_it_would_have(commands):
    assert "from step 1." in Command(*commands[1], "existing=reuse").succeeded().stderr
    undisturbed = json.loads(Path("undisturbed.json").read_text())

    assert result(only_run("runs/stopped"))["metrics"] == pytest.approx(undisturbed["metrics"], rel=1e-3)
