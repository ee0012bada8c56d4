import os
import random
import resource
import signal
import time

import pytest
from torch.testing import assert_close

from harness import (
    curve,
    is_alive,
    only_run,
    reached,
    result,
    rows,
    runs,
    same_bits,
    train,
    wait_until,
    weights,
    workers_of,
)
from marks import slow

LONG = [
    "trainer.max_steps=120",
    "trainer.log_every_n_steps=3",
    "checkpoint.every_n_steps=7",
    "checkpoint.select=average",
]


@pytest.fixture(scope="module")
def undisturbed(corpus, tmp_path_factory):
    found = {}

    def run_of(*overrides):
        if overrides not in found:
            folder = tmp_path_factory.mktemp("undisturbed")
            train(folder, *overrides).succeeded()
            found[overrides] = only_run(folder)
        return found[overrides]

    return run_of


def assert_same_run(run, expected):
    assert same_bits(run, expected)
    assert curve(run) == [pytest.approx(row, rel=1e-12) for row in curve(expected)]
    assert result(run)["metrics"] == result(expected)["metrics"]


def stopped(folder, settings, number=signal.SIGTERM, step=20):
    command = train(folder, *settings)
    wait_until(lambda: reached(folder, step) or command.code is not None)
    command.signal(number)
    assert command.wait().code == 128 + number, command.stderr
    assert "Traceback" not in command.stderr
    assert result(only_run(folder))["status"] == "unfinished"
    return only_run(folder)


@pytest.mark.parametrize(
    ("task", "number", "more"),
    [
        ("translation", signal.SIGHUP, ""),
        slow("mlm_nsp", signal.SIGINT, "trainer.accumulate_grad_batches=3"),
        slow("lm", signal.SIGUSR2, "trainer.precision=16-mixed recipe=gpt2 optim.warmup=0.1"),
        slow("translation", signal.SIGTERM, "trainer=ddp trainer.devices=2"),
        slow("lm", signal.SIGTERM, "trainer=ddp trainer.devices=3"),
        slow("mlm_nsp", signal.SIGTERM, "trainer=fsdp trainer.devices=2"),
    ],
)
def test_a_signalled_run_saves_and_resumes_to_the_same_bits(tmp_path, corpus, undisturbed, task, number, more):
    settings = [*corpus[task], *LONG, *more.split()]
    run = stopped(tmp_path, settings, number)
    saved_at = result(run)["steps"]

    assert saved_at >= rows(run)[-1]["step"]
    assert f"from step {saved_at}." in train(tmp_path, *settings).succeeded().stderr
    assert_same_run(run, undisturbed(*settings))


@pytest.mark.parametrize("n_kills", [5, slow(20)])
def test_kills_at_random_moments_change_no_bit(tmp_path, corpus, undisturbed, n_kills):
    settings = [*corpus["translation"], *LONG, f"trainer.max_steps={40 * n_kills}", "checkpoint.every_n_steps=2"]
    cache, out, rng = tmp_path / "cache", tmp_path / "out", random.Random(0)

    def logged():
        return sum(len(rows(run)) for run in runs(out))

    moments = [
        lambda: any(cache.glob("tokenizers/*.lock")),
        lambda: any(cache.glob("tokens/.*.partial")),
        lambda: any(out.glob("*/checkpoints/.*.partial")),
    ]
    for kill in range(n_kills):
        command, before = train(out, *settings, env={"TERCET_CACHE": str(cache)}), logged()
        if kill >= len(moments):
            wait_until(lambda: logged() > before)  # noqa: B023
            time.sleep(rng.uniform(0, 0.1))
        if kill < len(moments) or kill % 2:
            moment = moments[min(kill, len(moments) - 1)]
            while not moment():  # These pass in a millisecond.
                assert command.code is None, command.stderr
        command.kill()
        assert command.code == -signal.SIGKILL

    train(out, *settings, env={"TERCET_CACHE": str(cache)}).succeeded()
    assert_same_run(only_run(out), undisturbed(*settings))


@pytest.mark.slow
def test_a_run_resumes_on_other_devices(tmp_path, corpus, undisturbed):
    settings = [*corpus["translation"], "model.dropout=0", "trainer.max_steps=10", "checkpoint.select=last"]
    places = ["", "trainer=fsdp trainer.devices=2", "trainer.devices=2", "trainer.accumulate_grad_batches=2"]
    for step, place in enumerate(places, start=1):
        train(tmp_path, *settings, *place.split(), "trainer.max_time=0.000001").succeeded()
        assert (result(only_run(tmp_path))["status"], result(only_run(tmp_path))["steps"]) == ("unfinished", step)
    train(tmp_path, *settings, "trainer=fsdp", "trainer.devices=3").succeeded()

    assert_close(weights(only_run(tmp_path)), weights(undisturbed(*settings)), atol=1e-3, rtol=0)
    assert curve(only_run(tmp_path)) == [pytest.approx(row, abs=1e-4) for row in curve(undisturbed(*settings))]


@pytest.mark.slow
@pytest.mark.parametrize("damage", [lambda data: data[:-500], lambda data: data[:50_000] + bytes(999) + data[50_999:]])
def test_a_torn_checkpoint_gives_way_to_the_one_before(tmp_path, corpus, undisturbed, damage):
    settings = [*corpus["translation"], *LONG]
    last = stopped(tmp_path, settings) / "checkpoints/last.ckpt"
    last.write_bytes(damage(last.read_bytes()))

    assert "last.ckpt is damaged" in train(tmp_path, *settings).succeeded().stderr
    assert_same_run(only_run(tmp_path), undisturbed(*settings))


def test_a_checkpoint_that_does_not_fit_on_the_disk_spares_the_last_one(tmp_path, corpus, undisturbed):
    settings = [*corpus["translation"], *LONG]
    last = stopped(tmp_path, settings) / "checkpoints/last.ckpt"
    good = last.read_bytes()

    command = train(tmp_path, *settings)
    resource.prlimit(command.process.pid, resource.RLIMIT_FSIZE, (len(good) // 2, len(good) // 2))

    assert "last.ckpt: File too large" in command.refused()
    assert last.read_bytes() == good
    train(tmp_path, *settings).succeeded()
    assert_same_run(only_run(tmp_path), undisturbed(*settings))


def test_a_signal_during_the_last_validation_stops_the_run_as_one_in_a_step_does(tmp_path, corpus):
    (tmp_path / "late.py").write_text(
        "import os\nfrom pytorch_lightning import Callback\n"
        "class Signal(Callback):\n"
        "    def on_validation_start(self, trainer, module):\n"
        "        if trainer.global_step == 3: os.kill(os.getpid(), 15)\n"
    )
    settings = [*corpus["lm"], "trainer.max_steps=3", "callbacks.late._target_=late.Signal"]

    assert train("out", *settings, cwd=tmp_path).wait().code == 128 + signal.SIGTERM
    assert (result(only_run(tmp_path))["status"], result(only_run(tmp_path))["steps"]) == ("unfinished", 3)
    assert "from step 3." in train("out", *settings, cwd=tmp_path).succeeded().stderr
    assert result(only_run(tmp_path))["status"] == "finished"


def test_a_run_resumes_after_a_power_cut_and_makes_a_lost_model_again(tmp_path, corpus):
    settings = [*corpus["lm"], "trainer.max_steps=4", "trainer.log_every_n_steps=1"]
    train(tmp_path, *settings, "trainer.max_time=0.000001").succeeded()
    run = only_run(tmp_path)
    with (run / "metrics.jsonl").open("a") as file:
        file.write("\0" * 99 + "\n")

    train(tmp_path, *settings).succeeded()
    assert [row["step"] for row in rows(run)] == [1, 2, 3, 4]
    (run / "model").rename(tmp_path / "model")
    train(tmp_path, *settings).succeeded()
    assert same_bits(run, tmp_path)


def test_a_second_process_on_a_run_is_refused(tmp_path, corpus):
    settings = [*corpus["lm"], "trainer.max_steps=100000"]
    first = train(tmp_path, *settings)
    try:
        wait_until(lambda: reached(tmp_path, 10))
        assert "Another process is training" in train(tmp_path, *settings, "existing=rerun").refused()
        assert result(only_run(tmp_path))["status"] == "unfinished"
    finally:
        first.kill()


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [("parent", signal.SIGKILL, "unfinished"), (1, signal.SIGKILL, "failed"), (1, signal.SIGTERM, "unfinished")],
)
def test_no_rank_outlives_its_job(tmp_path, corpus, victim, number, status):
    command = train(tmp_path, *corpus["lm"], "trainer.max_steps=100000", "trainer.devices=2")
    try:
        run = wait_until(lambda: reached(tmp_path, 10))
        ranks = workers_of(command.process.pid)
        os.kill(command.process.pid if victim == "parent" else ranks[victim], number)

        assert len(ranks) == 2
        assert command.wait().code != 0
        wait_until(lambda: not any(map(is_alive, ranks)))
        assert result(run)["status"] == status
    finally:
        command.kill()
