import json
import random
import time
from pathlib import Path

import pytest

import tercet
from harness import SMALL, Command, only_run, reached, result, runs, same_bits, wait_until

BETTER = "optim.lr=0.03"


def timeless(ledger):
    return [{key: value for key, value in entry.items() if key not in ("time", "seconds")} for entry in ledger]


def test_a_night_from_the_first_call_to_the_test_score(project):
    [first] = project.ledger()
    assert (first["outcome"], first["metric"], first["runs"]) == ("champion", "val/bits_per_byte", 3)

    project.edit("return super().forward(x)", "return 0.99 * super().forward(x)")
    idle = project.challenge("--note", "Damp it")
    assert (idle["outcome"], idle["runs"], idle["note"]) == ("rejected", 1, "Damp it")
    assert idle["difference_low"] < 0 < idle["difference_high"]
    assert "+        return 0.99 * super().forward(x)\n" in idle["diff"]

    kept = project.challenge(BETTER)
    assert (kept["outcome"], kept["changes"], kept["diff"]) == ("kept", {"optim.lr": 0.03}, idle["diff"])
    assert kept["difference_high"] < 0
    assert kept["champion_scores"][:3] == first["scores"]
    assert project.challenge(BETTER) == kept
    assert project.ledger() == [first, idle, kept]
    assert not any(name.startswith("test/") for run in runs(project.arena) for name in result(run)["metrics"])

    project.edit("return 0.99 *", "return 7 *")
    project.start("--restore", ".").succeeded()
    assert "return 0.99 *" in (project.path / "parts.py").read_text()
    assert "return 7 *" in (project.arena / ".replaced/1/parts.py").read_text()

    hopeless = project.challenge("optim.lr=0.00001")
    assert (hopeless["outcome"], hopeless["champion"], hopeless["difference"]) == ("rejected", 3, None)
    assert "after 12 of 24 steps" in hopeless["reason"]
    assert not set(hopeless["seeds"]) & set(kept["seeds"])


@pytest.mark.slow
def test_the_final_score_is_that_of_ordinary_runs_of_the_restored_champion(project):
    project.challenge(BETTER)

    final = project.challenge("--final")

    assert (final["outcome"], final["metric"], final["test_looks"]) == ("final", "test/bits_per_byte", 1)
    assert final["difference_high"] < 0
    assert project.challenge("--final") == final
    project.start("--restore", "best").succeeded()
    Command("train", "--from", ".", "--trust-code", "seed=1", cwd=project.path / "best").succeeded()
    again = only_run(project.path / "best")
    assert result(again)["metrics"]["test/bits_per_byte"] == pytest.approx(final["scores"][0], rel=1e-5)
    assert any(same_bits(again, run) for run in runs(project.arena / final["folder"]))


def test_a_challenger_that_crashes_or_hangs_costs_one_entry(project):
    project.edit("return super().forward(x)", "return 1 / 0")
    crashed = project.challenge()
    project.edit("return 1 / 0", "__import__('time').sleep(1000)")
    hung = project.challenge("--timeout=2")

    assert (crashed["outcome"], crashed["reason"]) == ("failed", "ZeroDivisionError: division by zero")
    assert (hung["outcome"], hung["champion"]) == ("failed", 1)
    assert "no progress for 2 s" in hung["reason"]


@pytest.mark.slow
def test_a_challenger_that_diverges_fails(project):
    project.edit("return super().forward(x)", "return super().forward(x) / (0 if self.training else 1)")

    entry = project.challenge()

    assert (entry["outcome"], entry["runs"]) == ("failed", 1)
    assert "diverged" in entry["reason"]
    assert str(project.path) not in entry["reason"]


@pytest.mark.slow
def test_killed_at_random_points_an_arena_ends_with_the_same_ledger(new_project):
    calm, first_call = new_project()
    calls = [first_call, ["optim.weight_decay=0.11"], [BETTER], ["optim.lr=0.00001"], ["trainer.max_steps=99"]]
    seconds = []
    for call in calls:
        started = time.monotonic()
        calm.challenge(*call)
        seconds.append(time.monotonic() - started)

    disturbed, _ = new_project()
    rng = random.Random(0)
    n_kills = 0
    for call, whole, most in zip(calls, seconds, [4, 2, 4, 3, 1], strict=True):
        for _ in range(most):
            command = disturbed.start(*call)
            time.sleep(rng.uniform(0.1, 1.4) * whole / most)
            n_kills += command.code is None
            command.kill()
        disturbed.challenge(*call)

    assert n_kills >= 10
    assert [entry["outcome"] for entry in calm.ledger()] == ["champion", "rejected", "kept", "rejected", "refused"]
    assert timeless(disturbed.ledger()) == timeless(calm.ledger())


@pytest.mark.slow
def test_of_two_challengers_at_once_the_later_must_beat_the_earlier(project):
    commands = [project.start(f"optim.lr={rate}") for rate in (0.03, 0.0301)]
    for command in commands:
        command.succeeded()

    _, earlier, later = project.ledger()
    assert (earlier["outcome"], earlier["champion"]) == ("kept", 1)
    assert (later["outcome"], later["champion"]) == ("rejected", 2)


@pytest.mark.slow
def test_an_edit_during_an_attempt_does_not_reach_it(project):
    command = project.start(BETTER)
    wait_until(lambda: reached(project.arena, 1))
    project.edit("return super().forward(x)", "return 1 / 0")

    assert command.succeeded().stdout.startswith("kept: val/bits_per_byte -")


@pytest.mark.slow
def test_at_a_budget_in_flops_half_the_batch_gets_twice_the_steps(new_project):
    project, first_call = new_project()
    first = project.challenge(*first_call, "trainer.max_steps=null", "trainer.max_flops=1e9", "decide.margin=9")

    cheaper = project.challenge("data.batch_tokens=100")

    assert cheaper["steps"] == [pytest.approx(2 * first["steps"][0], rel=0.1)]


@pytest.mark.slow
def test_at_a_budget_in_seconds_a_part_that_dawdles_gets_fewer_steps(new_project):
    project, first_call = new_project()
    first = project.challenge(*first_call, "trainer.max_steps=null", "trainer.max_time=1", "decide.margin=9")
    project.edit("return super()", "__import__('time').sleep(0.2 * x.requires_grad)\n        return super()")

    slower = project.challenge()

    assert slower["outcome"] == "rejected"
    assert slower["steps"][0] < first["steps"][0] / 2


@pytest.mark.slow
@pytest.mark.parametrize(("task", "metric"), [("classification", "val/accuracy"), ("translation", "val/chrf")])
def test_from_python_other_tasks_are_judged_by_their_usual_metric(tmp_path, corpus, task, metric):
    rules = {"trainer.max_steps": 8, "decide.margin": 99, "trainer.devices": 2}
    first = tercet.challenge(tmp_path, *SMALL, *corpus[task], rules)

    entry = tercet.challenge(tmp_path, {"model.d_ff": 32}, note="Narrower")

    assert (first.metric, entry.outcome, entry.note) == (metric, "rejected", "Narrower")
    assert json.loads(entry.as_json()) == tercet.report(tmp_path).rows[1]


def test_a_first_call_without_a_margin_writes_nothing(tmp_path):
    message = Command("challenge", tmp_path / "arena", "task=lm").refused()

    assert "decide.margin" in message
    assert list(Path(tmp_path).iterdir()) == []
