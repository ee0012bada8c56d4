"""Tercet behaves as any Hydra program does."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, SMALL, result, runs, train
from marks import slow

WITNESS = """
import os
from hydra.experimental.callback import Callback
from pytorch_lightning import Callback as LightningCallback

def note(text):
    with open("events.txt", "a") as file:
        print(text, file=file)

class Witness(Callback):
    def on_run_start(self, config, **kwargs): note("run_start")
    def on_run_end(self, config, **kwargs): note("run_end")
    def on_multirun_start(self, config, **kwargs): note("multirun_start")
    def on_multirun_end(self, config, **kwargs): note("multirun_end")
    def on_job_start(self, config, **kwargs): note(f"job_start_{config.seed}")
    def on_job_end(self, config, job_return, **kwargs): note(f"job_{job_return.status.name}")

class InTraining(LightningCallback):
    def on_train_start(self, trainer, module): note(os.environ["COLOUR"])
"""


def job(seed, n_ranks=1):
    return [f"job_start_{seed}", *["red"] * n_ranks, "job_COMPLETED"]


@pytest.mark.parametrize(
    ("how", "events"),
    [
        ("seed=5", ["run_start", *job(5), "run_end"]),
        ("-m seed=1,2 hydra.launcher.n_jobs=1", ["multirun_start", *job(1), *job(2), "multirun_end"]),
        slow("-m seed=1 trainer.devices=2", ["multirun_start", *job(1, n_ranks=2), "multirun_end"]),
        slow("-m seed=3 hydra/launcher=joblib hydra.launcher.n_jobs=1", ["multirun_start", *job(3), "multirun_end"]),
    ],
)
def test_callbacks_fire_and_the_environment_is_set(tmp_path, corpus, how, events):
    (tmp_path / "witness.py").write_text(WITNESS)
    settings = ["hydra.callbacks.witness._target_=witness.Witness", "hydra.job.env_set.COLOUR=red"]
    settings += ["callbacks.colour._target_=witness.InTraining", "trainer.max_steps=1"]

    train("out", *corpus["lm"], *settings, *how.split(), cwd=tmp_path).succeeded()

    assert (tmp_path / "events.txt").read_text().split() == events


@pytest.mark.parametrize("how", ["--run", "-m"])
def test_a_callback_hears_of_a_failure_and_the_user_hears_of_it_once(tmp_path, corpus, how):
    (tmp_path / "witness.py").write_text(WITNESS)
    settings = ["hydra.callbacks.witness._target_=witness.Witness", "model.d_model=1048576", how]

    failed = train("out", *corpus["lm"], *settings, cwd=tmp_path).wait()

    assert "job_FAILED" in (tmp_path / "events.txt").read_text()
    assert (failed.code, "needs over" in failed.stderr, "overrides" in failed.stderr) == (1, True, False)


@pytest.mark.slow
def test_the_joblib_launcher_runs_jobs_in_its_own_processes(tmp_path, corpus):
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.launcher.verbose=1"]
    settings = [*SMALL, *corpus["lm"], f"output_dir={tmp_path}", "trainer.max_steps=1", "-m", "seed=1,2", *launcher]

    # A process of the harness would wait five minutes for joblib's idle workers.
    sweep = subprocess.run([sys.executable, "-m", "tercet", "train", *settings], capture_output=True, text=True)

    assert sweep.returncode == 0, sweep.stderr
    assert "LokyBackend" in sweep.stderr
    assert [result(run)["status"] for run in runs(tmp_path)] == ["finished"] * 2


@pytest.mark.slow
def test_tab_completion_works_in_bash():
    script = """
        eval "$(tercet train -sc install=bash)"
        function=$(complete -p tercet | grep -o 'hydra_[a-z_]*')
        COMP_LINE='tercet train task=lm pe=r' COMP_POINT=25 COMP_CWORD=3
        $function
        echo "${COMPREPLY[@]}"
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)

    assert done.stdout.split() == ["pe=relative", "pe=rope"], done.stderr


def test_no_private_module_of_hydra_or_lightning_is_imported():
    private = re.compile(
        r"^\s*(?:from|import) (?:hydra|omegaconf|pytorch_lightning|lightning_fabric)\S*\._", re.MULTILINE
    )

    assert private.search("from hydra._internal.utils import get_args_parser")
    assert [path for path in (ROOT / "src").rglob("*.py") if private.search(path.read_text())] == []
