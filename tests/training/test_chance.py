"""On random targets no held-out score can beat chance, unless the model was scored on what it trained on."""

import math
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import harness
import tercet
from harness import SMALL, Command, only_run, result
from tercet.distributed import World
from tercet.jobs.compose import Composer
from tercet.jobs.run import run_rank
from tercet.runs.folder import RunFolder

LETTERS = "abcdefghijklmnop"
SYLLABLES = [chr(0xAC00 + number) for number in range(150)]
COPIES = 3
SETTINGS = {
    "classification": "trainer.max_steps=80 optim.lr=0.02 data.batch_tokens=600",
    "translation": "trainer.max_steps=80 optim.lr=0.02 data.batch_tokens=400 task.beam=1 task.max_output=2",
    "lm": "trainer.max_steps=100 optim.lr=0.02 data.batch_tokens=512 data.length=8",
}
SIZES = {"classification": 300, "translation": 300, "lm": 200}


def random_rows(task, count, rng):
    """Each has one random letter as its target or, for a language model, only random syllables."""
    if task == "lm":
        return ["".join(rng.choices(SYLLABLES, k=7)) for _ in range(count)]
    words = ("".join(rng.choices(SYLLABLES, k=3)) for _ in range(count))
    return [f"{word}\t{rng.choice(LETTERS)}" for word in words]


def train(task, rows, *overrides):
    """On copies of each row, scattered through a file so that further rows keep their order."""
    places = {random.Random(f"{row} {copy}").random(): row for row in rows for copy in range(COPIES)}
    header = {"classification": "text\tlabel\n", "translation": "source\ttarget\n", "lm": ""}[task]
    path = Path(f"{len(rows)}.txt" if task == "lm" else f"{len(rows)}.tsv")
    path.write_text(header + "".join(f"{places[place]}\n" for place in sorted(places)), encoding="utf-8")
    settings = [f"task={task}", "tokenizer=char", *SETTINGS[task].split(), "data=files", f"data.train={path}"]
    settings += [
        "tokenizer.vocab_size=500",
        "model.dropout=0",
        "trainer.precision=32",
        "trainer.val_every_n_steps=1000",
        "output_dir=out",
    ]
    settings = [*SMALL, *settings, *overrides]
    if any(setting.startswith("init=") for setting in settings):  # The model brings its vocabulary.
        settings = [setting for setting in settings if not setting.startswith("tokenizer.vocab_size")]
    config = Composer().config(settings)
    return run_rank(config, World(), lambda progress: None).folder, path


def lead_over_chance(task, run):
    """In standard errors: of the test loss under the entropy or, if that is more, of the share of lucky examples.

    A few remembered examples hardly show in the loss. But no model gives an unseen target 8 times its true probability
    more than once in 8 (Markov's inequality).
    """
    nats, n_tokens = RunFolder(run).read_examples("test/loss").T
    n_syllables = n_tokens - np.ceil(n_tokens / 8)  # At least, between the newlines of a window.
    gains = (n_syllables * math.log(len(SYLLABLES)) if task == "lm" else math.log(len(LETTERS))) - nats
    n_distinct = len(gains) / (1 if task == "lm" else COPIES)
    lucky = np.mean(gains > math.log(8))
    return math.sqrt(n_distinct) * max(gains.mean() / gains.std(), (lucky - 1 / 8) / math.sqrt(1 / 8 * 7 / 8))


@pytest.mark.parametrize("task", SETTINGS)
def test_no_score_on_random_targets_beats_chance(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    size, briefly = SIZES[task], ["trainer.max_steps=1", "optim.lr=1e-6"]
    rows = random_rows(task, 4 * size, random.Random(0))

    first, path = train(task, rows[:size])
    grown, _ = train(task, rows[: size + 1], f"init={first}", *briefly)
    shutil.copytree(grown / "model", "moved")
    reseeded, _ = train(task, rows, "init=moved", "data.split_seed=1", *briefly)
    fitted, _ = train(task, rows[:size], f"init={first}", f"data.val={path}", f"data.test={path}", *briefly)

    assert max(lead_over_chance(task, run) for run in (first, grown, reseeded)) < 4
    assert lead_over_chance(task, fitted) > 8  # So a leak would have shown.
    assert [result(run)["overlap"]["test"]["training_score"] for run in (first, fitted)] == [False, True]
    assert result(reseeded)["overlap"]["test"]["left_out"] > 0
    assert tercet.load(reseeded).evaluate()["test/loss"] == pytest.approx(result(reseeded)["metrics"]["test/loss"])
    with pytest.raises(tercet.InputError, match="leaves too few to score"):
        train(task, rows[:size], "init=moved", "data.split_seed=2", *briefly)
    with pytest.raises(tercet.InputError, match="leaves too few to score"):
        tercet.load(first).evaluate(data={"split_seed": 2})


def test_the_commands_call_a_score_on_the_training_data_a_training_score(tmp_path, corpus):
    *settings, _ = corpus["classification"]
    same = settings[2].replace("data.train", "data.test")

    trained = harness.train(tmp_path, *settings, same, "data.overlap=keep", "trainer.max_steps=1").succeeded()
    evaluated = Command("evaluate", only_run(tmp_path), "data=files", same).succeeded()

    assert "its scores are training scores" in trained.stdout
    assert "its scores are training scores" in evaluated.stderr
