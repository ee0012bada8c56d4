"""The real commands, through Lightning's CUDA accelerator, on the stand-in for a GPU."""

import json
import os
import re
import socket
from collections import Counter
from copy import copy
from itertools import groupby

import pytest
import torch

import tercet
from fake_gpu import events
from harness import Command, curve, only_run, result, rows, runs, same_bits, train
from marks import slow

ON_GPU = ["trainer.accelerator=auto", "trainer.max_steps=5", "trainer.val_every_n_steps=5"]
CELLS = [
    slow("translation", "arch=enc_dec task.beam=2"),
    ("lm", "arch=decoder"),
    ("mlm_nsp", "arch=encoder"),
    *(slow("translation", f"arch={arch} task.beam=2") for arch in ("encoder", "decoder")),
    *(slow("lm", f"arch={arch}") for arch in ("encoder", "enc_dec")),
    *(slow("mlm_nsp", f"arch={arch}") for arch in ("enc_dec", "decoder")),
    slow("classification", "task.freeze=true"),
    slow("ner", "pe=alibi"),
    slow("qa", "pe=rope"),
    ("chat", "recipe=gpt2 optim.warmup=2 trainer.accumulate_grad_batches=2"),
    slow("action", "task.env=CartPole-v1 task.episodes=2"),
    slow("caption", "task.beam=2"),
    slow("speech", "task.beam=1"),
]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "events"


@pytest.fixture(scope="module")
def corpus(corpus, tmp_path_factory):
    """With short sentences to translate, since the stand-in is slow, and an untrained model never stops early."""
    path = tmp_path_factory.mktemp("short") / "pairs.tsv"
    path.write_text("I love you\t나는 너를 사랑한다\nI see you\t나는 너를 본다\nI see the cat\t나는 고양이를 본다\n")
    own = copy(corpus)
    own["translation"] = [*corpus["translation"], f"data.val={path}", f"data.test={path}"]
    return own


def on(card, log, **env):
    return {"gpu": card, "env": {"FAKE_GPU_EVENTS": str(log), **env}}


def waits_in_quiet_steps(log, passes=1):
    """Where each rank's host waits in all steps but the first, which sets up, and the last, which logs.

    DDP takes a second step to set up, in which it regroups its gradients.
    """
    places, ranks = [], {one["pid"] for one in events(log, "step")}
    for pid in ranks:
        seen = [one for one in events(log, "step", "sync") if one["pid"] == pid]
        starts = [at for at, one in enumerate(seen) if one["event"] == "step"][::passes]
        assert len(starts) == 5
        first = starts[1] + passes if len(ranks) == 1 else starts[2]
        places += [one["place"] for one in seen[first : starts[-1]] if one["event"] == "sync"]
    return places


@pytest.mark.parametrize(
    ("card", "visible", "precision", "teraflops"),
    [
        slow("V100", "0", "16-mixed", 125),
        ("H100", "GPU-5ebe9f43", "bf16-mixed", 989),
        slow("MIG", "MIG-41b3359c", "bf16-mixed", None),
    ],
)
def test_the_main_job_trains_translates_and_evaluates(tmp_path, corpus, log, card, visible, precision, teraflops):
    gpu = on(card, log, CUDA_VISIBLE_DEVICES=visible)
    train(tmp_path, *corpus["translation"], *ON_GPU, "task.beam=1", **gpu).succeeded()
    run, waits = only_run(tmp_path), waits_in_quiet_steps(log)
    last, found = rows(run)[-1], result(run)

    assert (found["resolved"]["precision"], found["resolved"]["accelerator"]) == (precision, "cuda")
    assert [place.partition(":")[0] for place in waits] == ["grad_scaler.py"] * 3 * (precision == "16-mixed")
    if teraflops:  # Each target token meets about 42,000 weights, and each costs six operations.
        assert last["perf/mfu"] == pytest.approx(
            last["perf/tokens_per_second"] * 6 * 42e3 / (teraflops * 1e12), rel=0.2
        )
    else:
        assert "perf/mfu" not in last
    on_cpu = tercet.load(run, device="cpu")
    assert Command("translate", run, "I love you", **gpu).succeeded().stdout[:-1] == on_cpu.translate(["I love you"])[0]
    scores = json.loads(Command("evaluate", run, "--json", **gpu).succeeded().stdout)
    assert scores["test/loss"] == pytest.approx(on_cpu.evaluate()["test/loss"], rel=1e-5)


@pytest.mark.parametrize(("task", "overrides"), CELLS)
def test_a_task_keeps_to_its_device_and_never_waits_for_it_in_a_step(tmp_path, corpus, log, task, overrides):
    settings = [*corpus[task], *ON_GPU, *overrides.split(), "logger=wandb", "optim.clip_norm=1"]
    train(tmp_path, *settings, **on("H100", log)).succeeded()
    run = only_run(tmp_path)

    assert waits_in_quiet_steps(log, passes=1 + ("accumulate" in overrides)) == []
    assert events(log, "sync")  # Logging and scoring do wait.
    loss = tercet.load(run, device="cpu").evaluate()["test/loss"]
    assert result(run)["metrics"]["test/loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("task", "command"), [("mlm_nsp", "predict A B"), ("mlm_nsp", "fill-mask [MASK]"), ("translation", "embed Hello")]
)
def test_the_commands_that_training_does_not_reach_keep_to_the_device(tmp_path, corpus, log, task, command):
    train(tmp_path, *corpus[task], "trainer.max_steps=1").succeeded()
    verb, *texts = command.split()
    Command(verb, only_run(tmp_path), *texts, cwd=tmp_path, **on("A100", log)).succeeded()

    assert events(log, "product")


@pytest.mark.parametrize(("fault", "found"), [("torch.ones(x.size(-1))", "same device"), ("x.sum().item()", None)])
def test_the_stand_in_finds_a_planted_fault(tmp_path, corpus, log, fault, found):
    (tmp_path / "mine.py").write_text(
        "import torch\nfrom tercet.nn.positions import Sinusoidal\n"
        f"class Faulty(Sinusoidal):\n    def embed(self, x, positions): return x + 0 * {fault}\n"
    )
    command = train("out", *corpus["lm"], *ON_GPU, "pe._target_=mine.Faulty", cwd=tmp_path, **on("MIG", log)).wait()

    if found:
        assert found in command.stderr
    else:
        assert len(waits_in_quiet_steps(log)) == 3


def test_training_takes_the_quick_kernels_and_gives_the_loss_of_a_cpu(tmp_path, corpus, log):
    settings = [*corpus["mlm_nsp"], *ON_GPU, "recipe=bert", "optim.warmup=2", "optim.lr=0.01", "model.dropout=0"]
    settings += ["trainer.precision=32", "data.batch_tokens=60", "trainer.max_steps=12"]
    train(tmp_path / "gpu", *settings, **on("H100", log)).succeeded()
    train(tmp_path / "cpu", *settings, "trainer.accelerator=cpu").succeeded()
    gpu, cpu = only_run(tmp_path / "gpu"), only_run(tmp_path / "cpu")
    seen = events(log, "step", "attention", "product")
    steps = [list(own) for is_step, own in groupby(seen, lambda one: one["event"] == "step") if not is_step][1:5]
    # Before the first step comes the check for leaks, in true fp32.
    attention, products = ([one for own in steps for one in own if key in one] for key in ("masked", "width"))
    vocab_size = result(gpu)["resolved"]["vocab_size"]

    assert {one["masked"] for one in events(log, "attention")} == {True, False}
    assert not any(one["cudnn"] for one in attention)
    assert all(one["tf32"] for one in products)
    assert not events(log, "product")[-1]["tf32"]  # The final scores are in true fp32.
    assert vocab_size % 64
    assert max(one["width"] for one in products) == vocab_size + -vocab_size % 64
    assert result(gpu)["metrics"] == pytest.approx(result(cpu)["metrics"], rel=1e-4)


def test_a_relative_bias_learns_through_a_frozen_first_block(tmp_path, corpus, log):
    frozen = ["pe=relative", "finetune.freeze=[embedder,blocks.0]", "model.n_layers=2", "model.n_kv_heads=1"]
    train(tmp_path, *corpus["lm"], *ON_GPU, *frozen, **on("A100", log)).succeeded()

    assert waits_in_quiet_steps(log) == []
    assert events(log, "attention")  # The second block still takes the fused kernel.


@pytest.mark.slow
def test_a_run_resumes_on_a_gpu_to_the_same_bits(tmp_path, corpus, log):
    settings = [*corpus["lm"], *ON_GPU]
    train(tmp_path / "calm", *settings, **on("V100", log)).succeeded()
    train(tmp_path / "stopped", *settings, "trainer.max_time=0.000001", **on("V100", log)).succeeded()
    train(tmp_path / "stopped", *settings, **on("V100", log)).succeeded()

    assert same_bits(only_run(tmp_path / "calm"), only_run(tmp_path / "stopped"))


def launches_of_a_step(log):
    before, after = (step["launches"] for step in events(log, "step")[2:4])
    return after - before


def test_cuda_graphs_give_the_same_bits_in_far_fewer_launches(tmp_path, corpus):
    settings = [*corpus["lm"], *ON_GPU, "model.n_layers=2", "model.dropout=0.1", "pe=alibi"]
    for way in ("false", "cuda_graphs"):
        train(tmp_path / way, *settings, f"trainer.compile={way}", **on("H100", tmp_path / f"{way}.log")).succeeded()

    assert result(only_run(tmp_path / "cuda_graphs"))["resolved"]["compile"]
    assert same_bits(only_run(tmp_path / "false"), only_run(tmp_path / "cuda_graphs"))
    assert waits_in_quiet_steps(tmp_path / "cuda_graphs.log") == []
    assert launches_of_a_step(tmp_path / "cuda_graphs.log") < launches_of_a_step(tmp_path / "false.log") / 2


@pytest.mark.slow
def test_cuda_graphs_are_refused_for_many_shapes_for_fp16_and_on_a_cpu(tmp_path, corpus, log):
    def refusal(task, **device):
        return train(tmp_path, *corpus[task], *ON_GPU, "trainer.compile=cuda_graphs", **device).refused()

    assert "needs batches of a few shapes" in refusal("translation", **on("H100", log))
    assert "needs a CUDA GPU with bf16 or fp32" in refusal("lm", **on("V100", log))
    assert "needs a CUDA GPU" in refusal("lm")


TWO_RANKS = ["trainer.devices=2", "model.dropout=0", "optim.clip_norm=1", "trainer.precision=32"]


def test_two_ranks_wait_for_nothing_in_a_quiet_step_and_learn_what_a_cpu_does(tmp_path, corpus, log):
    settings = [*corpus["mlm_nsp"], *ON_GPU, *TWO_RANKS, "trainer.accumulate_grad_batches=2"]
    train(tmp_path / "gpus", *settings, **on("H100", log, CUDA_VISIBLE_DEVICES="0,1")).succeeded()
    train(tmp_path / "cpu", *settings, "trainer.devices=1", "trainer.accelerator=cpu").succeeded()

    assert len({one["pid"] for one in events(log, "step")}) == 2
    assert waits_in_quiet_steps(log, passes=2) == []
    assert curve(only_run(tmp_path / "gpus"))[-1]["val/loss"] == pytest.approx(
        curve(only_run(tmp_path / "cpu"))[-1]["val/loss"], rel=1e-4
    )


@pytest.mark.slow
def test_the_stand_in_sees_lightnings_wait_for_the_device_and_a_wait_for_another_rank(tmp_path, corpus, log):
    (tmp_path / "mine.py").write_text(
        "from pytorch_lightning import Callback\nclass Waits(Callback):\n"
        "    def on_train_start(self, trainer, module): del trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor\n"
        "    def on_train_batch_end(self, trainer, module, *_): module.world.combine(1)\n"
    )
    settings = [*corpus["lm"], *ON_GPU, *TWO_RANKS, "observers.waits._target_=mine.Waits"]
    train("out", *settings, cwd=tmp_path, **on("H100", log, CUDA_VISIBLE_DEVICES="0,1")).succeeded()
    files = Counter(place.partition(":")[0] for place in waits_in_quiet_steps(log))

    # Two ranks take two quiet steps, and Lightning copies its flag there and back.
    assert files == {"fit.py": 2 * 2 * 2, "distributed.py": 2 * 2}


@pytest.mark.slow
def test_two_gpus_stop_a_step_after_they_are_asked_to_and_resume_to_the_same_bits(tmp_path, corpus, log):
    settings, gpus = [*corpus["lm"], *ON_GPU, "trainer.devices=2"], on("H100", log, CUDA_VISIBLE_DEVICES="0,1")
    train(tmp_path / "calm", *settings, **gpus).succeeded()
    stops = []
    for _ in range(3):
        train(tmp_path / "stopped", *settings, "trainer.max_time=0.000001", **gpus).succeeded()
        stops.append([result(only_run(tmp_path / "stopped"))[field] for field in ("steps", "status")])

    assert stops == [[2, "unfinished"], [4, "unfinished"], [5, "finished"]]
    assert same_bits(only_run(tmp_path / "calm"), only_run(tmp_path / "stopped"))


@pytest.mark.slow
@pytest.mark.parametrize("gpus", [("0,1", "0,1"), ("4", "5"), ("4", "4")], ids=["both", "one each", "one for both"])
def test_each_rank_takes_a_gpu_of_its_own_whichever_it_is_shown(tmp_path, corpus, log, gpus):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    settings, world = [*corpus["lm"], *ON_GPU], meeting | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    ranks = [
        train(tmp_path, *settings, **on("A100", log, RANK=str(rank), CUDA_VISIBLE_DEVICES=own, **world))
        for rank, own in enumerate(gpus)
    ]

    if gpus == ("4", "4"):
        assert all("have 1 between them" in rank.refused() for rank in ranks)
        return
    assert [rank.succeeded().code for rank in ranks] == [0, 0]
    assert len({(one["pid"], one["gpu"]) for one in events(log, "device")}) == 2
    assert {one["gpu"] for one in events(log, "device")} == set(",".join(gpus).split(","))
    assert sorted(one["device_ids"] for one in events(log, "ddp")) == [[0], [len(gpus[1]) > 1]]
    assert result(only_run(tmp_path))["hardware"]["devices"] == 2


@pytest.mark.parametrize(("more", "devices"), [("", ["2"]), ("-m seed=1,2", ["1", "1"])])
def test_a_dry_run_names_the_devices_and_the_precision_that_a_job_would_get(tmp_path, corpus, log, more, devices):
    settings = [*corpus["lm"], "trainer.accelerator=gpu", "dry_run=true", *more.split()]
    printed = train(tmp_path, *settings, **on("V100", log, CUDA_VISIBLE_DEVICES="0,1")).succeeded().stdout

    assert re.findall(r"^devices +(\d+)$", printed, re.MULTILINE) == devices
    assert "16-mixed" in printed.split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "visible", "more", "at_a_time"),
    [
        ("MIG", "MIG-a,MIG-b", "hydra.launcher.n_jobs=3", 3),
        ("H100", "0", "", None),
    ],
)
def test_the_jobs_of_a_sweep_share_the_gpus(tmp_path, corpus, log, card, visible, more, at_a_time):
    settings = [*corpus["lm"], *ON_GPU, "-m", "seed=1,2,3", *more.split()]
    printed = train(tmp_path / "sweep", *settings, **on(card, log, CUDA_VISIBLE_DEVICES=visible)).succeeded().stderr
    train(tmp_path / "alone", *corpus["lm"], *ON_GPU, **on(card, tmp_path / "other")).succeeded()

    at_a_time = at_a_time or min(3, len(os.sched_getaffinity(0)))
    assert f"{at_a_time} at a time" in printed or at_a_time == 1
    assert {one["gpu"] for one in events(log, "device")} == set(visible.split(","))
    assert [row["val/loss"] for row in curve(runs(tmp_path / "sweep")[0])] == pytest.approx(
        [row["val/loss"] for row in curve(only_run(tmp_path / "alone"))], rel=1e-3
    )


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="this machine has Apple's GPU")
def test_apples_gpu_can_be_asked_for(tmp_path, corpus):
    assert "sees no MPS GPU" in train(tmp_path, *corpus["lm"], "trainer.accelerator=mps").refused()


@pytest.mark.usefixtures("real_data")
@pytest.mark.slow
def test_multi30k_quick_takes_steps(tmp_path, log):
    briefly = ["trainer.max_time=0.000001", "logger=none", f"output_dir={tmp_path}"]
    for _ in range(3):
        Command("train", "experiment=multi30k_quick", *briefly, **on("A100", log)).succeeded()

    assert (result(only_run(tmp_path))["steps"], result(only_run(tmp_path))["resolved"]["accelerator"]) == (3, "cuda")
