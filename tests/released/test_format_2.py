"""Run folders as `a2e8db9` wrote them: a finished classifier, and a user's own task and positions, stopped half-way.

They stay as they are: every later release must open them.
"""

import json
import shutil
from pathlib import Path

import pytest

from harness import Command, result, rows

RENAMED = {"Exercise": "Example", "Listed": "ExampleList", "framing": "template", "frame_all": "encode_all"}
"""The changelog's upgrade step for a user's code."""


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format_2"), tmp_path / "kept"))
    source = Path("rating.py")
    for old, new in RENAMED.items():
        source.write_text(source.read_text().replace(old, new))
    commands = [line.split() for line in Path("commands.txt").read_text().splitlines()]
    return dict(zip(sorted(Path("runs").iterdir()), commands, strict=True))


def test_the_finished_run_scores_the_same_and_is_found_by_its_command(kept):
    run, command = min(kept.items())
    before = (run / "result.json").read_bytes()
    recorded = {name: value for name, value in result(run)["metrics"].items() if name.startswith("test/")}

    scores = json.loads(Command("evaluate", run, "data=files", "data.train=stars.csv", "--json").succeeded().stdout)

    assert scores == pytest.approx(recorded, rel=1e-4)
    assert f"{run} is finished already" in Command(*command, "existing=reuse").succeeded().stderr
    assert (run / "result.json").read_bytes() == before


def test_the_stopped_run_is_resumed_by_its_command_and_ends_as_it_would_have(kept):
    run, command = max(kept.items())
    undisturbed = list(map(json.loads, Path("undisturbed.jsonl").read_text().splitlines()))

    assert f"Resuming {run} from step 3." in Command(*command, "existing=reuse").succeeded().stderr
    for name in ("step", "tokens", "train/loss", "val/loss"):
        assert [row[name] for row in rows(run)] == pytest.approx([row[name] for row in undisturbed], rel=1e-3)
    assert result(run)["metrics"] == pytest.approx(
        json.loads(Path("undisturbed.json").read_text())["metrics"], rel=1e-3
    )


def test_the_stopped_runs_model_loads_with_its_own_classes(kept):
    evaluate = ["evaluate", max(kept), "data=files", "data.train=stars.csv"]

    assert "--trust-code" in Command(*evaluate).refused()
    assert "test/absolute_loss" in Command(*evaluate, "--trust-code").succeeded().stdout
