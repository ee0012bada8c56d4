import os
import shutil
import subprocess
import sys
import tempfile

import pytest

import tercet
from fake_gpu import events
from harness import ROOT, SMALL, curve, only_run, reached, result, runs, same_bits, train, wait_until

LAUNCHER = ["-m", "hydra/launcher=slurm", "hydra.launcher.partition=local", "hydra.launcher.cpus_per_task=1"]


def test_without_slurm_its_launcher_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tercet.InputError, match="srun is not on the PATH"):
        tercet.study("task=lm", "hydra/launcher=slurm", f"output_dir={tmp_path}/out")

    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def slurm():
    if os.geteuid() or not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("a one-node SLURM needs root and its packages: see scripts/slurm")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        subprocess.run([ROOT / "scripts/slurm", "start", folder], check=True)
        yield {"SLURM_CONF": f"{folder}/slurm.conf"}
        subprocess.run([ROOT / "scripts/slurm", "stop", folder], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "devices"), [("scancel --signal=USR2", 2), ("scontrol requeue", 1)], ids=["time-out", "pre-emption"]
)
def test_slurm_runs_a_sweep_as_an_array_and_a_requeued_job_resumes(tmp_path, corpus, slurm, event, devices):
    settings = [*corpus["lm"], "trainer.max_steps=500", f"trainer.devices={devices}"]
    # srun ends every task as soon as one fails. A slow scontrol leaves it the time to.
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\nsleep 5\nexec {shutil.which("scontrol")} "$@"\n')
    (tmp_path / "scontrol").chmod(0o755)
    strict = slurm | {"SLURM_KILL_BAD_EXIT": "1", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    sweep = train(tmp_path / "out", *settings, *LAUNCHER, "seed=1,2", env=strict, cwd=tmp_path)
    try:
        interrupted = wait_until(lambda: reached(tmp_path / "out", 20))
        jobs = subprocess.check_output(
            ["squeue", "-h", "-t", "R", "-o", "%i"], env=os.environ | slurm, text=True
        ).split()
        job = next(job for job in jobs if job.endswith("_0" if interrupted.name.startswith("seed_1") else "_1"))
        subprocess.run([*event.split(), job], env=os.environ | slurm, check=True)
        sweep.succeeded()
    finally:
        sweep.kill()

    log = "".join(path.read_text() for path in (tmp_path / "out/slurm" / job).glob("*.out"))
    assert "Resuming" in log
    assert [result(run)["status"] for run in runs(tmp_path / "out")] == ["finished"] * 2
    assert result(interrupted)["hardware"]["devices"] == devices
    assert (tmp_path / "out/seed/report.html").is_file()
    train(tmp_path / "calm", *settings, f"seed={int(job[-1]) + 1}").succeeded()
    assert same_bits(interrupted, only_run(tmp_path / "calm"))
    assert len(curve(interrupted)) == len(curve(only_run(tmp_path / "calm")))


@pytest.mark.slow
def test_srun_may_show_each_rank_one_gpu(tmp_path, corpus, slurm):
    job = ["train", *SMALL, *corpus["lm"], "trainer.accelerator=gpu", "trainer.max_steps=5"]
    command = ["srun", "--ntasks=2", "--gpus-per-task=1", sys.executable, ROOT / "tests/fake_gpu.py", "A100", *job]
    subprocess.run(command, env=os.environ | slurm | {"FAKE_GPU_EVENTS": "events"}, cwd=tmp_path, check=True)

    assert {one["gpu"] for one in events(tmp_path / "events", "device")} == {"0", "1"}
    assert [one["device_ids"] for one in events(tmp_path / "events", "ddp")] == [[0], [0]]
    assert result(only_run(tmp_path))["hardware"]["devices"] == 2


@pytest.mark.slow
def test_a_sequential_study_adds_its_seeds_as_further_arrays(tmp_path, corpus, slurm):
    """The variants train on the same number of tokens, which leaves no variance, and so no verdict before the cap."""
    study = ["pe=rope,alibi", "decide.margin=1", "tune.lr=false", "decide.max_seeds=4", "decide.metric=train_tokens"]

    train(
        tmp_path / "out", *corpus["lm"], "trainer.max_steps=2", *LAUNCHER, *study, env=slurm, cwd=tmp_path
    ).succeeded()

    assert len(runs(tmp_path / "out")) == 8
