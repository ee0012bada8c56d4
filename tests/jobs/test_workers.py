import os
import signal
import subprocess
import sys

import pytest

from harness import SMALL, children, is_alive, result, rows, runs, train, wait_until, workers_of
from tercet.jobs import placement
from tercet.jobs.slots import Machine, Slot, divide, run_in_slots

GIGABYTE = 10**9


@pytest.mark.slow
def test_a_sweep_from_an_imported_model_runs_with_a_cold_cache_and_two_threads(tmp_path, corpus, trained):
    """Importing computes on both threads, after which a fork would hang. The script has no guard, and runs once."""
    model = trained("lm", "recipe=gpt2", "optim.warmup=2", "optim.lr=0.01", "model.d_ff=2048")
    sweep = ["train", "-m", "seed=1,2", *corpus["lm"], "init=exported", "trainer.max_steps=2", *SMALL[5:]]
    (tmp_path / "script.py").write_text(
        "import torch\nfrom tercet.cli.main import main\nprint('The script runs.')\n"
        "torch.ones(999, 999) @ torch.ones(999, 999)\n"
        f"main(['export', {str(model)!r}, 'exported'])\nmain({sweep!r})\n"
    )
    env = os.environ | {"OMP_NUM_THREADS": "2", "TERCET_CACHE": str(tmp_path / "cache")}

    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=env, capture_output=True, timeout=300)

    assert done.returncode == 0, done.stderr
    assert done.stdout.count(b"The script runs.") == 1
    assert [result(run)["status"] for run in runs(tmp_path / "outputs")] == ["finished"] * 2


@pytest.mark.slow
def test_a_study_leaves_torch_to_its_workers(tmp_path, corpus):
    """Importing it a second time, while no job runs, would add seconds to every study."""
    sweep = ["train", "-m", "pe=rope,none", "match=flops", *corpus["lm"], "trainer.max_steps=2", *SMALL]
    script = f"import sys\nfrom tercet.cli.main import main\nmain({sweep!r})\nassert 'torch' not in sys.modules"

    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=300)

    assert done.returncode == 0, done.stderr
    assert len(runs(tmp_path / "outputs")) == 2


def test_no_process_outlives_a_parallel_sweep_that_is_killed(tmp_path, corpus):
    parallel = ["hydra.launcher.n_jobs=2", "trainer.max_steps=100000"]
    sweep = train(tmp_path, *corpus["lm"], "-m", "seed=1,2,3", *parallel)
    try:
        wait_until(lambda: any(map(rows, runs(tmp_path))))
        processes = children(sweep.process.pid) + workers_of(sweep.process.pid)
        sweep.signal(signal.SIGKILL)

        assert len(processes) > 1
        wait_until(lambda: not any(map(is_alive, processes)), seconds=20)
    finally:
        sweep.kill()


def test_a_job_that_cannot_be_started_frees_its_slot_and_raises():
    def prepare(index, slot):
        raise OSError("The disk is full")

    with pytest.raises(OSError, match="The disk is full"):
        run_in_slots(3, prepare, [Slot()])


@pytest.mark.parametrize(
    ("gpus", "most", "devices", "gigabytes", "expected"),
    [
        ("a", 4, 1, 1, ["a"] * 4),
        ("a", 16, 1, 20, ["a"] * 3),
        ("a", 4, 1, 100, ["a"]),
        ("abc", 4, 1, 1, ["a", "b", "c", "a"]),
        ("abcde", 8, 2, 40, ["ab", "cd"]),
        ("", 99, 1, 1, [""] * 16),
        ("", 99, 1, 15, [""] * 4),
    ],
)
def test_jobs_share_a_machine_as_far_as_its_memory_and_cores_allow(gpus, most, devices, gigabytes, expected):
    slots = divide(Machine(16, tuple(gpus), 80 * GIGABYTE), most, devices, gigabytes * GIGABYTE)

    assert slots == [Slot(16 // len(expected), tuple(own)) for own in expected]


@pytest.mark.parametrize(("asked", "quota", "expected"), [(None, 2, [2]), (None, 64, [8]), ("8", 2, [])])
def test_threads_stay_within_a_containers_quota_unless_the_user_counts_them(monkeypatch, asked, quota, expected):
    chosen = []
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": asked} if asked else {})
    monkeypatch.setattr(placement, "cpu_count", lambda: quota)
    monkeypatch.setattr("torch.get_num_threads", lambda: 8)
    monkeypatch.setattr("torch.set_num_threads", chosen.append)
    placement.share_threads()

    assert chosen == expected
