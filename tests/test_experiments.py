"""The experiments reach what the docs say of them."""

import gzip
import json
import shutil
import subprocess
import sys

import pytest

from harness import TINY_BERT, Command, only_run, result, rows
from tercet.studies.scores import badness

FULL_SIZE = {
    "vaswani_base": "translation",
    "vaswani_big": "translation",
    "bert_base": "mlm_nsp",
    "bert_large": "mlm_nsp",
    "gpt2_small": "lm",
}


def finished(folder, *overrides):
    Command("train", *overrides, "logger=none", f"output_dir={folder}").succeeded()
    return only_run(folder)


@pytest.mark.slow
@pytest.mark.parametrize("experiment", FULL_SIZE)
def test_a_full_size_experiment_takes_a_step(tmp_path, corpus, experiment):
    reduced = ["trainer.max_steps=1", "data.batch_tokens=64", "data.length=32", "trainer.precision=32"]
    reduced += ["task.beam=1"] if FULL_SIZE[experiment] == "translation" else []
    run = finished(tmp_path, f"experiment={experiment}", *corpus[FULL_SIZE[experiment]], *reduced)

    assert result(run)["parameters"] > 40e6
    assert [row["step"] for row in rows(run)] == [1]
    shutil.rmtree(run)  # Gigabytes.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "metric", "goal"),
    [
        ("task=mlm_nsp", "nsp_accuracy", 0.9),
        ("task=caption", "exact_match", 0.9),
        ("task=speech", "word_error_rate", 0.1),
        ("task=action data=cartpole", "return", 450),
        ("task=action data=pendulum", "return", -230),
        (f"task=classification data=sst2 init={TINY_BERT}", "accuracy", 0.78),
        (f"task=classification data=banking77 init={TINY_BERT} trainer.max_epochs=6 optim.lr=1e-3", "accuracy", 0.85),
    ],
)
def test_a_task_reaches_its_goal(tmp_path, request, overrides, metric, goal):
    if "data=" in overrides:
        request.getfixturevalue("real_data")
    score = result(finished(tmp_path, *overrides.split()))["metrics"][f"test/{metric}"]

    assert badness(metric, score) <= badness(metric, goal)


@pytest.mark.slow
def test_multi30k_quick_reaches_33_bleu_by_the_sacrebleu_command(tmp_path, real_data):
    run = finished(tmp_path, "experiment=multi30k_quick")
    source, reference = (real_data / f"multi30k/test_2016_flickr.{code}.gz" for code in ("en", "de"))
    output = Command("translate", run, stdin=gzip.decompress(source.read_bytes())).succeeded().stdout
    scored = subprocess.check_output(
        [sys.executable, "-m", "sacrebleu", reference, "-b", "-w", "4"], input=output.encode()
    )

    assert json.loads(scored) == pytest.approx(result(run)["metrics"]["test/bleu"], abs=1e-4)
    assert json.loads(scored) >= 33


@pytest.mark.slow
@pytest.mark.usefixtures("real_data")
def test_shakespeare_quick_reaches_a_loss_of_1_80(tmp_path):
    found = result(finished(tmp_path, "experiment=shakespeare_quick"))

    assert found["metrics"]["val/loss"] <= 1.80
    assert found["train_tokens"] <= 800_000


@pytest.mark.slow
@pytest.mark.usefixtures("real_data")
def test_wikitext2_bert_quick_is_a_nat_below_the_unigram_model(tmp_path):
    found = result(finished(tmp_path, "experiment=wikitext2_bert_quick"))

    assert found["metrics"]["test/mask_loss"] <= found["baselines"]["test/mask_loss"] - 1
