import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from nbclient import NotebookClient

import tercet
from harness import ROOT, SMALL, Command, only_run, result, runs, same_bits, train
from tercet.jobs.compose import Composer
from tercet.jobs.overrides import as_overrides

EVERY_LINE = """
import json, os, torch, tercet

print("The script runs.")
torch.set_num_threads(2)
torch.ones(999, 999) @ torch.ones(999, 999)
small = json.loads(os.environ["SMALL"])

run = tercet.train(*small, "task=lm", {"model.n_heads": 8})
assert (run.status, run.config["model"]["n_heads"], run.history[-1]["step"]) == ("finished", 8, 3)
assert run.folder.is_dir() and run.metrics["test/loss"] > 0
assert tercet.train(*small, {"task": "lm", "model": {"n_heads": 8}}) == run
try:
    tercet.train(*small, "task=lm", "tokenizer.vocab_size=270")
    raise AssertionError
except tercet.InputError as error:
    assert "cannot hold" in str(error)

model = run.load()
tokens = model.tokenizer.encode("A text")
assert model.tokenizer.decode(tokens) == "A text"
assert model.log_probs(["A text"])[0].shape == model.log_probs(["The"], ["A text"])[0].shape == (len(tokens),)
assert model.logits("A text").shape == (len(tokens), len(model.tokenizer))
assert model.attention("A text")["decoder"].weights.shape == (1, 8, len(tokens), len(tokens))
assert model.module(torch.tensor([tokens])).shape == (1, len(tokens), len(model.tokenizer))

os.makedirs("conf/size"), open("conf/size/mine.yaml", "w").write("# @package _global_\\ndefaults: [tiny]")
report = tercet.study(*small, "task=lm", "size=mine", "pe=rope,none", {"seed": [1, 2]}, config_dir="conf")
assert {(row["variant"], row["seeds"]) for row in report.rows} == {("pe=none", 2), ("pe=rope", 2)}
again = tercet.report("outputs/pe", metric="test/perplexity", baseline="pe=rope", margin=1e6)
assert [row["verdict"] for row in again.rows[:2]] == ["baseline", "equivalent"]
assert run in tercet.list_runs("outputs") and len(tercet.list_runs("outputs")) == 5
"""


@pytest.fixture
def env(corpus):
    small = [*SMALL, *corpus["lm"][1:], "trainer.max_steps=3"]
    return os.environ | {"SMALL": json.dumps(small), "OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "PASSIVE"}


def test_every_line_runs_in_an_unguarded_script_that_has_used_two_threads(tmp_path, env):
    (tmp_path / "script.py").write_text(EVERY_LINE)

    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=env, capture_output=True, timeout=400)

    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout == b"The script runs.\n"


@pytest.mark.slow
def test_the_example_notebook_and_every_line_run_in_a_jupyter_kernel(tmp_path, env):
    notebook = nbformat.read(ROOT / "examples/from_file_to_verdict.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"import os; os.mkdir('more'); os.chdir('more')\n{EVERY_LINE}"))

    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute(env=env)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output["data"] for output in outputs if "data" in output]
    assert "val/loss" in "".join(output.get("text", "") for output in outputs)
    assert "['여우는 가수를 좋아한다']" in [data["text/plain"] for data in shown]
    assert any("image/png" in data for data in shown)
    assert any("<iframe" in data.get("text/html", "") for data in shown)
    assert "'pe=none': 'worse'" in shown[-1]["text/plain"]


@pytest.mark.parametrize(
    ("given", "sweeping", "expected"),
    [
        ({"data.train": [Path("/영어, 1.txt"), "/${HOME}"]}, True, ("/영어, 1.txt", "/${HOME}")),
        ({"data": {"train": "/it's.tsv"}}, False, ("/it's.tsv",)),
        ({"data.train": None}, False, None),
    ],
)
def test_a_dicts_values_reach_the_config_as_they_are(given, sweeping, expected):
    assert Composer().config(as_overrides([given], sweeping)).data.train == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(["sweep=pe"], "tercet.study"), ([["seed=1"]], "is no override"), ([{"dry_run": True}], "only prints")],
)
def test_what_is_not_one_run_is_refused(overrides, message):
    with pytest.raises(tercet.InputError, match=message):
        tercet.train(*overrides)


@pytest.mark.parametrize("arch", ["enc_dec", "decoder"])
def test_a_translators_log_probs_give_the_loss_of_evaluate(trained, corpus, arch):
    model = tercet.load(trained("translation", *[f"arch={arch}"] * (arch != "enc_dec")))
    pairs = [line.split("\t") for line in Path(corpus["translation"][-1].partition("=")[2]).read_text().splitlines()]

    found = model.log_probs(*zip(*pairs, strict=True))

    assert -np.concatenate(found).mean() == pytest.approx(model.evaluate()["test/loss"], rel=1e-5)
    tokens = [*model.tokenizer.encode(pairs[0][1]), model.task.tokenizer.end]
    from_logits = torch.tensor(model.logits(*pairs[0])).log_softmax(dim=-1)[range(len(tokens)), tokens]
    assert from_logits.tolist() == pytest.approx(found[0].tolist(), abs=1e-4)


def test_a_language_models_log_probs_give_the_loss_of_evaluate(trained, tmp_path):
    model, text = tercet.load(trained("lm")), "The king sees the cat.\n"
    (tmp_path / "a.txt").write_text(text)
    whole, empty = model.log_probs([text, ""])

    loss = model.evaluate(data={"name": "files", "test": str(tmp_path / "a.txt")})["test/loss"]
    assert -whole.mean() == pytest.approx(loss, rel=1e-5)
    assert empty.shape == (0,)


def test_an_encoders_log_probs_are_those_of_filling_each_mask(trained):
    model = tercet.load(trained("mlm_nsp"))
    [[(word, probability), *_]] = model.fill_mask("I see [MASK]")

    assert np.exp(model.log_probs([f"I see{'' if word == '.' else ' '}{word}"])[0][-1]) == pytest.approx(
        probability, rel=1e-4
    )


@pytest.mark.parametrize(
    ("task", "call", "message"),
    [
        ("translation", lambda model: model.log_probs(["a"]), "Pass both"),
        ("translation", lambda model: model.log_probs(["a"], []), "1 sources and 0 targets"),
        ("lm", lambda model: model.log_probs("a"), "takes lists"),
        ("lm", lambda model: model.generate(["a", "b"]), "takes one text"),
        ("classification", lambda model: model.logits("a"), "does not predict the tokens"),
    ],
)
def test_a_wrong_call_gets_a_message(trained, task, call, message):
    with pytest.raises(tercet.InputError, match=message):
        call(tercet.load(trained(task)))


@pytest.mark.slow
def test_a_moved_run_trains_again_to_the_same_bits_or_with_changes(tmp_path, corpus):
    train(tmp_path / "first", *corpus["lm"], "pe=rope", "pe.base=50", "trainer.max_steps=3").succeeded()
    run = Path(shutil.move(only_run(tmp_path / "first"), tmp_path / "lr=0.1 ${x}"))
    changes = ["pe=learned", "optim=adamw", "arch=enc_dec", "trainer=ddp", "model.n_heads=4"]

    Command("train", "--from", run, f"output_dir={tmp_path}/same").succeeded()
    Command("train", "--from", run, "-m", "seed=2,3", *changes, f"output_dir={tmp_path}/changed").succeeded()

    assert same_bits(only_run(tmp_path / "same"), run)
    expected = Composer().config([*SMALL, *corpus["lm"], *changes, "trainer.max_steps=3", "seed=3"])
    changed = tercet.list_runs(tmp_path / "changed")[1].config
    assert [changed[key] for key in ("pe", "task", "arch", "seed")] == [expected.pe, expected.task, "enc_dec", 3]
    assert (changed["optim"]["muon"], changed["model"]["d_model"], changed["trainer"]["max_steps"]) == (False, 32, 3)
    assert "--from" in Command("train", "--config-dir", run, "--config-name", "config").refused()


def test_a_strangers_run_trains_again_only_if_it_is_trusted():
    [run] = (ROOT / "tests/released/format_2/runs").glob("rating-*")

    assert "--trust-code" in Command("train", "--from", run).refused()


def test_runs_are_listed_with_what_tells_them_apart(tmp_path):
    shutil.copytree(ROOT / "tests/released/format_2/runs", tmp_path / "outputs")
    shutil.copytree(ROOT / "tests/released/format_1/runs", tmp_path / "outputs/older")
    (broken := tmp_path / "outputs/broken").mkdir()
    (broken / "result.json").write_text("{")

    table = [line.split() for line in Command("runs", cwd=tmp_path).succeeded().stdout.splitlines()[2:]]
    listed = json.loads(Command("runs", tmp_path, "--json", "--sort", "loss").succeeded().stdout)

    assert [row[1] for row in table] == ["finished", "unfinished", "finished", "unfinished", "damaged"]
    assert {"task=classification", "test/accuracy"} <= set(table[0])
    assert {"task=translation", "test/chrf"} <= set(table[2])
    losses = [result(run)["metrics"].get("test/loss") for run in runs(tmp_path) if run != broken]
    assert [run["score"] for run in listed[:2]] == sorted(filter(None, losses))
