import csv

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from harness import curve, only_run, result, rows, runs, same_bits, train

OWN = """
import json, torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

class Probe(Callback):
    def __init__(self, scale=1):
        self.scale = scale
    def on_before_optimizer_step(self, trainer, module, optimizer):
        squares = sum(one.grad.square().sum() for one in module.parameters())
        module.log("own_norm", self.scale * squares.sqrt())
    def on_validation_end(self, trainer, module):
        print("validated", trainer.global_step, round(float(trainer.callback_metrics["val/loss"]), 3))

class Lines(Logger):
    name, version = "lines", 0
    def __init__(self, save_dir, file):
        self.path = f"{save_dir}/{file}"
    def log_hyperparams(self, params):
        self.log_metrics({"seed": params["seed"]}, None)
    def log_metrics(self, metrics, step):
        with open(self.path, "a") as file:
            print(step, json.dumps(metrics), file=file)
"""
STEPS = ["trainer.max_steps=6", "trainer.val_every_n_steps=3", "trainer.log_every_n_steps=2"]


def test_a_users_callback_and_logger_take_part_and_the_gradient_norm_is_logged(tmp_path, corpus):
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "conf/logger").mkdir(parents=True)
    (tmp_path / "conf/logger/lines.yaml").write_text("name: lines\n_target_: own.Lines\nfile: lines.txt\n")
    own = ["--config-dir", "conf", "logger=lines", "callbacks.probe._target_=own.Probe", "callbacks.probe.scale=2"]

    printed = train("out", *corpus["lm"], *STEPS, "optim.clip_norm=0.01", *own, cwd=tmp_path).succeeded().stdout
    run = only_run(tmp_path / "out")
    lines = (run / "lines.txt").read_text().splitlines()

    assert [row["own_norm"] / 2 for row in rows(run)] == pytest.approx([row["train/grad_norm"] for row in rows(run)])
    assert f"validated 6 {round(rows(run)[-1]['val/loss'], 3)}" in printed
    assert [line.split()[0] for line in lines] == ["None", "2", "3", "4", "6", "6"]
    assert "final/test/loss" in lines[-1]
    train("out", *corpus["lm"], *STEPS, "optim.clip_norm=0.01", cwd=tmp_path).succeeded()
    assert len(runs(tmp_path / "out")) == 2  # A callback counts for the hash.


@pytest.mark.parametrize("logger", ["csv", "tensorboard"])
def test_a_resumed_run_is_one_curve_in_lightnings_loggers(tmp_path, corpus, logger):
    settings = [*corpus["lm"], *STEPS, "trainer.log_every_n_steps=1", f"logger={logger}"]
    train(tmp_path, *settings, "trainer.max_time=0.000001").succeeded()
    assert "Warning: Exp" not in train(tmp_path, *settings).succeeded().stderr
    run = only_run(tmp_path)

    if logger == "csv":
        table = csv.DictReader((run / "csv/metrics.csv").read_text().splitlines())
        logged = [(int(row["step"]), float(row["train/loss"])) for row in table if row["train/loss"]]
    else:
        logged = [
            (one.step, one.value) for one in EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train/loss")
        ]
    assert logged == [(row["step"], pytest.approx(row["train/loss"])) for row in rows(run)]


def test_patience_finishes_a_run_at_the_same_step_however_it_is_interrupted(tmp_path, corpus):
    settings = [*corpus["lm"], "trainer.max_steps=900", "trainer.val_every_n_steps=1", "trainer.patience=2"]
    settings += ["optim.lr=1", "optim.warmup=0"]
    train(tmp_path / "calm", *settings).succeeded()
    calm = only_run(tmp_path / "calm")
    losses = [row["val/loss"] for row in rows(calm)]

    assert (result(calm)["status"], result(calm)["steps"]) == ("finished", len(losses))
    assert losses.index(min(losses)) == len(losses) - 3
    assert result(calm)["metrics"]["val/loss"] == pytest.approx(min(losses))
    for _ in range(2):
        train(tmp_path / "stopped", *settings, "trainer.max_time=0.000001").succeeded()
    train(tmp_path / "stopped", *settings).succeeded()
    # As if it were killed between its last checkpoint and its result.
    path = only_run(tmp_path / "stopped") / "result.json"
    path.write_text(path.read_text().replace('"finished"', '"unfinished"'))
    train(tmp_path / "stopped", *settings).succeeded()
    assert same_bits(path.parent, calm)
    assert curve(path.parent) == curve(calm)


def test_a_stop_between_two_micro_batches_waits_for_the_step_and_keeps_its_weights_in_place_of_an_average(
    tmp_path, corpus
):
    (tmp_path / "early.py").write_text(
        "from pytorch_lightning import Callback\n"
        "class Stop(Callback):\n"
        "    def on_train_batch_end(self, trainer, module, outputs, batch, index):\n"
        "        trainer.should_stop |= index == 2\n"
    )
    settings = ["trainer.max_steps=9", "trainer.accumulate_grad_batches=2", "checkpoint.select=average"]

    train(tmp_path / "out", *corpus["lm"], *settings, "callbacks.stop._target_=early.Stop", cwd=tmp_path).succeeded()

    run = only_run(tmp_path / "out")
    assert (result(run)["status"], result(run)["steps"]) == ("finished", 2)
    assert result(run)["metrics"]["val/loss"] == pytest.approx(rows(run)[-1]["val/loss"])


def test_an_observer_logs_and_makes_no_run_of_its_own(tmp_path, corpus):
    (tmp_path / "own.py").write_text(OWN)
    train("out", *corpus["lm"], *STEPS, "observers.probe._target_=own.Probe", cwd=tmp_path).succeeded()

    assert "finished already" in train("out", *corpus["lm"], *STEPS, cwd=tmp_path).succeeded().stderr
    assert all("own_norm" in row for row in rows(only_run(tmp_path / "out")))
