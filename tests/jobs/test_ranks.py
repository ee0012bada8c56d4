import socket
import subprocess
import sys

import pytest

from harness import SMALL, curve, only_run, result, runs, same_bits, train
from marks import slow

EXACT = ["model.dropout=0", "trainer.max_steps=10", "trainer.log_every_n_steps=1", "optim.clip_norm=1"]


def assert_agrees(run, expected):
    assert curve(run) == [pytest.approx(row, rel=2e-5) for row in curve(expected)]
    assert result(run)["metrics"] == pytest.approx(result(expected)["metrics"], rel=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "overrides", "strategy"),
    [
        ("translation", ["arch=encoder", "task.beam=1"], "ddp"),
        ("lm", ["arch=enc_dec"], "fsdp"),
        ("classification", ["task.freeze=true"], "fsdp"),
        ("ner", [], "ddp"),
        ("qa", [], "ddp"),
        ("chat", [], "ddp"),
        ("action", ["task.env=CartPole-v1", "task.episodes=3"], "ddp"),
        ("caption", ["task.beam=1"], "ddp"),
        ("speech", ["task.beam=1"], "ddp"),
    ],
)
def test_the_other_tasks_come_out_the_same_when_stopped_and_resumed_on_two_ranks(
    tmp_path, corpus, task, overrides, strategy
):
    settings = [*corpus[task], *EXACT, *overrides]
    train(tmp_path / "one", *settings).succeeded()
    train(tmp_path / "two", *settings, "trainer.max_time=0.000001").succeeded()
    train(tmp_path / "two", *settings, f"trainer={strategy}", "trainer.devices=2").succeeded()

    assert_agrees(only_run(tmp_path / "two"), only_run(tmp_path / "one"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize("task", ["translation", slow("lm"), slow("mlm_nsp")])
def test_one_process_ddp_fsdp_and_accumulation_agree(tmp_path, corpus, task):
    ways = {
        "one": [],
        "ddp": ["trainer=ddp", "trainer.devices=2"],
        "fsdp": ["trainer=fsdp", "trainer.devices=2"],
        "accumulation": ["trainer.accumulate_grad_batches=3"],
        "both": ["trainer=fsdp", "trainer.devices=2", "trainer.device_batch_tokens=30"],  # Some shares are empty.
    }
    for name, way in ways.items():
        train(tmp_path / name, *corpus[task], *EXACT, *way).succeeded()
        assert_agrees(only_run(tmp_path / name), only_run(tmp_path / "one"))

    assert len(curve(only_run(tmp_path / "one"))) == 10
    assert result(only_run(tmp_path / "fsdp"))["hardware"]["devices"] == 2


@pytest.mark.slow
def test_four_ranks_agree_with_one_on_a_test_set_of_many_batches(tmp_path):
    settings = ["task=lm", *EXACT, "trainer.val_every_n_steps=10"]
    train(tmp_path / "one", *settings).succeeded()
    train(tmp_path / "four", *settings, "trainer.devices=4").succeeded()

    assert_agrees(only_run(tmp_path / "four"), only_run(tmp_path / "one"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "task"),
    [
        ("vaswani", "translation"),
        ("bert", "mlm_nsp"),
        ("gpt2", "lm"),
    ],
)
def test_the_faithful_recipes_agree_under_ddp_and_fsdp(tmp_path, corpus, recipe, task):
    settings = [*corpus[task], *EXACT, f"recipe={recipe}", "optim.warmup=2", "optim.lr=0.001"]
    train(tmp_path / "one", *settings).succeeded()
    for strategy in ("ddp", "fsdp"):
        sharing = [f"trainer={strategy}", "trainer.devices=2", "trainer.activation_checkpointing=true"]
        train(tmp_path / strategy, *settings, *sharing).succeeded()
        assert_agrees(only_run(tmp_path / strategy), only_run(tmp_path / "one"))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_fsdp_trains_in_mixed_precision(tmp_path, corpus, precision):
    settings = [*corpus["lm"], *EXACT, f"trainer.precision={precision}"]
    train(tmp_path / "one", *settings).succeeded()
    train(tmp_path / "fsdp", *settings, "trainer=fsdp", "trainer.devices=2").succeeded()

    assert curve(only_run(tmp_path / "fsdp")) == [
        pytest.approx(row, rel=0.01) for row in curve(only_run(tmp_path / "one"))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("first_job", ["fails", slow("is finished")])
def test_a_sweep_of_ddp_jobs_never_mixes_them(tmp_path, corpus, first_job):
    settings = [*corpus["lm"], "trainer.max_steps=6", "trainer.devices=2", "study=s"]
    first = 2**20 if first_job == "fails" else 24  # The first is valid, but fits in no memory.
    if first_job == "is finished":
        train(tmp_path / "sweep", *settings, f"model.d_model={first}").succeeded()

    sweep = train(tmp_path / "sweep", "-m", *settings, f"model.d_model={first},16,8").wait()

    assert sweep.code == (1 if first_job == "fails" else 0), sweep.stderr
    for width in (16, 8):
        train(tmp_path / str(width), *settings, f"model.d_model={width}").succeeded()
        [swept] = (tmp_path / "sweep/s").glob(f"d_model_{width}-*")
        assert same_bits(swept, only_run(tmp_path / str(width)))


@pytest.mark.slow
def test_a_sweep_runs_on_two_nodes_under_torchrun(tmp_path, corpus):
    settings = [*corpus["translation"], *EXACT]
    train(tmp_path / "one", *settings, "seed=2").succeeded()
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    job = [
        "-m",
        "tercet",
        "train",
        *SMALL,
        *settings,
        "trainer.num_nodes=2",
        "output_dir=two",
        "--multirun",
        "seed=1,2",
    ]
    port = free_port()
    nodes = [
        subprocess.Popen(
            [*launcher, f"--master-port={port}", f"--node-rank={n}", *job], cwd=tmp_path, stdout=subprocess.PIPE
        )
        for n in (0, 1)
    ]
    try:
        printed = [node.communicate(timeout=400)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()

    assert [node.returncode for node in nodes] == [0, 0]
    assert [bool(text) for text in printed] == [True, False]
    assert result(runs(tmp_path / "two")[1])["hardware"]["devices"] == 2
    assert_agrees(runs(tmp_path / "two")[1], only_run(tmp_path / "one"))


@pytest.mark.slow
def test_nodes_started_by_hand_each_start_their_own_ranks(tmp_path, corpus):
    settings, meeting = [*corpus["lm"], *EXACT], {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    train(tmp_path / "one", *settings).succeeded()
    settings += ["trainer=fsdp", "trainer.devices=2", "trainer.num_nodes=2"]

    for node in [train(tmp_path / "four", *settings, env=meeting | {"NODE_RANK": str(n)}) for n in (0, 1)]:
        node.succeeded()

    assert result(only_run(tmp_path / "four"))["hardware"]["devices"] == 4
    assert_agrees(only_run(tmp_path / "four"), only_run(tmp_path / "one"))
