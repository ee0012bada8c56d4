"""Each callback that Lightning exports acts as Lightning documents, or is refused with what to use instead."""

import logging
from dataclasses import replace

import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning import callbacks as lightning

from harness import SMALL, only_run, result, rows, weights
from tercet.distributed import World
from tercet.errors import InputError
from tercet.jobs.run import run_rank
from tercet.training.settings import check_training

REFUSED = {
    "BackboneFinetuning": "finetune.freeze",
    "BaseFinetuning": "finetune.freeze",
    "BasePredictionWriter": "tercet predict",
    "BatchSizeFinder": "trainer.device_batch_tokens",
    "DeviceStatsMonitor": "under observers",
    "GradientAccumulationScheduler": "trainer.accumulate_grad_batches",
    "LambdaCallback": "under callbacks",
    "LearningRateFinder": "tune.lr",
    "LearningRateMonitor": "logged as lr",
    "ModelPruning": "torch.nn.utils.prune",
    "OnExceptionCheckpoint": "checkpoint.every_n_steps",
    "ProgressBar": "trainer.log_every_n_steps",
    "RichProgressBar": "trainer.log_every_n_steps",
    "SpikeDetection": "optim.clip_norm",
    "StochasticWeightAveraging": "checkpoint.select=average",
    "ThroughputMonitor": "perf/tokens_per_second",
    "TQDMProgressBar": "trainer.log_every_n_steps",
}
ACTING = set()
TABLE = "embedder.tokens.weight"


def acts(*names):
    """Notes that a test shows what these callbacks do."""
    ACTING.update(names)
    return pytest.mark.parametrize("name", names)


class History(Callback):
    """The embedding table after each step."""

    def on_fit_start(self, trainer, module):
        History.tables = []

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        History.tables.append(module.model.weights()[TABLE].clone())


class HalvedRate(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        trainer.optimizers[0].param_groups[0]["lr"] /= 2


@pytest.fixture(scope="module")
def config(plan_of, corpus):
    steps = ["trainer.max_steps=4", "trainer.val_every_n_steps=2", "trainer.log_every_n_steps=1"]
    return plan_of(*SMALL, *corpus["classification"], "data.length=8", *steps).config


@pytest.fixture
def train(config, tmp_path, monkeypatch):
    """Trains in this process."""
    monkeypatch.setattr(lightning, "History", History, raising=False)
    monkeypatch.setattr(lightning, "HalvedRate", HalvedRate, raising=False)

    def run(*callbacks, folder="out", **sections):
        changed = {name: replace(getattr(config, name), **changes) for name, changes in sections.items()}
        added = {str(number): callback for number, callback in enumerate(callbacks)}
        run_rank(
            replace(config, callbacks=added, output_dir=str(tmp_path / folder), **changed), World(), lambda _: None
        )
        return only_run(tmp_path / folder)

    return run


def callback(name, **arguments):
    return {"_target_": f"pytorch_lightning.callbacks.{name}", **arguments}


def test_every_callback_that_lightning_exports_is_tried():
    assert sorted([*REFUSED, *ACTING]) == sorted(lightning.__all__)


@pytest.mark.parametrize(("name", "instead"), REFUSED.items())
def test_one_that_cannot_act_is_refused_with_what_to_use(config, name, instead):
    with pytest.raises(InputError, match=f"^callbacks.mine: Lightning's .*{instead}"):
        check_training(replace(config, callbacks={"mine": callback(name)}))


@pytest.mark.parametrize(
    ("name", "argument", "value", "instead"),
    [
        ("EarlyStopping", "monitor", "val_loss", "monitor=val/loss"),
        ("EarlyStopping", "check_on_train_epoch_end", True, "trainer.val_every_n_steps"),
        ("EMAWeightAveraging", "update_starting_at_epoch", 2, "update_starting_at_step"),
        ("ModelCheckpoint", "every_n_epochs", 2, "every_n_train_steps"),
        ("ModelCheckpoint", "save_last", True, "checkpoint.every_n_steps"),
        ("Timer", "interval", "epoch", "interval=step"),
    ],
)
def test_so_is_an_argument_that_cannot_act(config, name, argument, value, instead):
    with pytest.raises(InputError, match=f"^callbacks.mine.{argument}.*{instead}"):
        check_training(replace(config, callbacks={"mine": callback(name, **{argument: value})}))


@acts("Callback", "Checkpoint")
def test_a_base_class_does_nothing(train, name):
    run = train(callback(name))

    assert (result(run)["status"], result(run)["steps"]) == ("finished", 4)
    assert [path.name for path in run.rglob("*.ckpt")] == ["last.ckpt"]


@acts("EarlyStopping")
def test_early_stopping_ends_the_run_at_a_validation(train, name):
    run = train(callback(name, monitor="val/loss", stopping_threshold=100))

    assert (result(run)["status"], result(run)["steps"]) == ("finished", 2)


@acts("Timer")
def test_a_timer_ends_the_run(train, name):
    run = train(callback(name, duration={"microseconds": 1}))

    assert (result(run)["status"], result(run)["steps"]) == ("finished", 1)


@acts("ModelCheckpoint")
def test_a_model_checkpoint_saves_at_each_validation(train, name):
    kept = sorted(train(callback(name, save_top_k=-1)).glob("checkpoints/epoch*.ckpt"))

    assert [torch.load(path, weights_only=True)["global_step"] for path in kept] == [2, 4]


@acts("ModelSummary", "RichModelSummary")
def test_a_summary_names_the_parts(train, name, capsys, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pytorch_lightning"), "handlers", [caplog.handler])
    train(callback(name, max_depth=2))

    assert "TokenEmbedder" in capsys.readouterr().out + caplog.text


@acts("WeightAveraging", "EMAWeightAveraging")
@pytest.mark.parametrize("select", ["best", "last"])
def test_the_average_is_what_is_validated_saved_and_tested_also_after_a_resume(train, name, select):
    averaging, shares = {
        "WeightAveraging": (callback(name), [1 / 4, 1 / 4, 1 / 4, 1 / 4]),
        "EMAWeightAveraging": (callback(name, decay=0.5), [1 / 8, 1 / 8, 1 / 4, 1 / 2]),
    }[name]
    tables = []
    for max_time in (1e-6, None):
        trainer = {"max_time": max_time, "val_every_n_steps": 4}
        run = train(averaging, callback("History"), checkpoint={"select": select}, trainer=trainer)
        tables += History.tables

    average = sum(share * table for share, table in zip(shares, tables, strict=True))
    torch.testing.assert_close(weights(run)[TABLE], average)
    assert result(run)["metrics"]["val/loss"] == pytest.approx(rows(run)[-1]["val/loss"])


def test_a_callback_can_change_the_rate(train):
    halved, plain = train(callback("HalvedRate")), train(folder="plain")

    assert [2 * row["lr"] for row in rows(halved)] == [row["lr"] for row in rows(plain)]
    assert not torch.equal(weights(halved)[TABLE], weights(plain)[TABLE])
