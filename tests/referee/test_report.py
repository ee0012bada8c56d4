import json
import os
from unittest import mock

import pytest
import wandb

import tercet
from harness import Command
from tercet.referee.arena import Arena, Entry
from tercet.referee.progress import challengers_scores, champions_scores
from wandb_server import WandbServer

NOTE = "<b>값에</b> $gate$"
DIFF = "+secret_formula = '</pre><script>1</script>'\n"


@pytest.fixture
def arena(project):
    """Its first champion scores 3.0. The second won with 2.0, and has since scored 2.4."""
    arena = Arena(project.arena)
    [first] = project.ledger()
    (project.arena / "ledger.jsonl").write_text(json.dumps(first | {"scores": [3.1, 3.0, 2.9]}) + "\n")

    def judged(outcome, champion, seeds, scores, champion_scores, **more):
        difference = (sum(scores) - sum(champion_scores)) / len(seeds)
        interval = {"difference": difference, "difference_low": difference - 0.3, "difference_high": difference + 0.3}
        runs = {"runs": len(seeds), "seeds": seeds, "scores": scores, "champion_scores": champion_scores}
        return Entry(outcome=outcome, reason="", metric=first["metric"], champion=champion, **interval, **runs, **more)

    changes = {"optim.lr": 0.5, "ffn.file": "/home/me/private.txt"}
    arena.append(judged("rejected", 1, [1001], [3.2], [3.1]))
    arena.append(judged("kept", 1, first["seeds"], [2.0] * 3, [3.1, 3.0, 2.9], note=NOTE, diff=DIFF, changes=changes))
    arena.append(judged("rejected", 3, [3001], [9.0], [2.4]))
    arena.append(Entry(outcome="failed", reason="/home/me/parts.py is wrong.", metric=first["metric"], champion=3))
    return arena


def test_a_champion_is_drawn_at_its_defences_and_an_idea_at_its_difference(arena):
    assert champions_scores(arena.ledger()) == pytest.approx({1: 3.0, 3: 2.4})
    assert challengers_scores(arena.ledger()) == pytest.approx({2: 3.1, 3: 2.0, 4: 9.0})


def test_the_report_prints_the_ledger(arena, project):
    printed = Command("report", "arena", cwd=project.path).succeeded().stdout

    assert "attempts: 2 rejected, 1 kept, 1 failed; runs: 5 of challengers, 4 of champions" in printed
    assert "3  kept        -1 [-1.3, -0.7]     3  " + NOTE in printed
    assert "Entry 5, failed: /home/me/parts.py is wrong." in printed


def test_in_a_browser_notes_and_diffs_stay_text(arena, page):
    tercet.report(arena.path)

    page.goto((arena.path / "report.html").as_uri())

    assert NOTE in page.locator("#progress svg").text_content()
    assert NOTE in page.locator("#ledger").inner_text()
    assert page.locator("#ledger pre").text_content() == DIFF
    assert page.faults == []


def test_a_studys_option_is_refused(arena):
    with pytest.raises(tercet.InputError, match="--margin is for a study"):
        tercet.report(arena.path, margin=0.0)


def test_a_damaged_ledger_names_its_line(arena):
    with (arena.path / "ledger.jsonl").open("a") as file:
        file.write('{"format": 1, "outc\n')

    with pytest.raises(tercet.InputError, match=r"Line 6 of .*ledger.jsonl is damaged"):
        tercet.report(arena.path)


def test_wandb_gets_the_progress_and_no_source_or_path(arena, tmp_path):
    with WandbServer() as server, mock.patch.dict(os.environ, server.environment(tmp_path)):
        tercet.report(arena.path, wandb=True)
        wandb.teardown()

    [run] = server.runs.values()
    table = json.loads(run.files[run.summary["report/ledger"]["path"]])
    kept = dict(zip(table["columns"], table["data"][2], strict=True))
    assert (kept["outcome"], kept["note"], kept["changes"]) == ("kept", NOTE, "optim.lr=0.5")
    assert run.summary["arena/champion"] == pytest.approx(2.4)
    assert run.files[run.summary["report/progress"]["path"]].startswith(b"\x89PNG")
    sent = repr(vars(run))
    assert not any(text in sent for text in ("secret_formula", "/home/me", str(tmp_path)))
