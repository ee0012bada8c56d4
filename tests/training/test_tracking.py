import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import wandb_server
from harness import ROOT, SMALL, only_run, reached, result, rows, runs, train, wait_until
from tercet.training import wandb_logger
from wandb_server import WandbServer

BIN = Path(sys.executable).parent


def wandb(*arguments, env=None, cwd=None):
    env = os.environ | (env or {}) | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    done = subprocess.run([BIN / "wandb", *arguments], capture_output=True, text=True, env=env, cwd=cwd, timeout=400)
    assert done.returncode == 0, done.stderr
    return done.stdout


def read_back(run):
    """The one offline W&B run in a run folder, through the client's own reader."""
    [log] = run.glob("wandb/offline-run-*/*.wandb")
    records = [json.loads(line) for line in wandb("leet", "inspect", "--json", log).splitlines()]
    [about] = [record["run"] for record in records if "run" in record]
    history = [record["history"]["item"] for record in records if "history" in record]
    updates = [record["summary"]["update"] for record in records if "summary" in record]
    return about, about["config"]["update"], history, {key: value for one in updates for key, value in one.items()}


def curve(history):
    return [{key: value for key, value in row.items() if not key.startswith("_")} for row in history if "lr" in row]


def test_two_jobs_leave_two_offline_runs_that_match_their_folders(tmp_path):
    grid = ["-m", "pe=rope,none", "logger=wandb", "logger.tags=[실험]", "logger.project=mine", "logger.log_model=true"]
    env = {"WANDB_PROJECT": "overridden", "WANDB_TAGS": "overridden"}
    train(tmp_path, "data=demo", "task.beam=1", "task.max_output=4", "trainer.max_steps=12", *grid, env=env).succeeded()

    ids = set()
    for run in runs(tmp_path):
        about, config, history, summary = read_back(run)
        stored = yaml.safe_load((run / "config.yaml").read_text())
        ids.add(about["run_id"])
        assert (about["run_group"], about["tags"], about["project"]) == ("pe", ["실험"], "mine")
        assert about["display_name"] == f"pe={stored['pe']['name']}"
        assert [config[key] for key in ("arch", "task", "pe")] == ["enc_dec", "translation", stored["pe"]["name"]]
        assert (config["seed"], config["model"]["d_model"]) == (stored["seed"], 32)
        assert config["pe_settings"].get("base") == stored["pe"].get("base")
        assert not [key for key in config if "." in key]  # W&B would read it as nested, and no filter would find it.
        assert curve(history) == rows(run)
        assert result(run)["metrics"].items() <= summary.items()
        assert summary["best/val/loss"] == min(row.get("val/loss", 99) for row in rows(run))
        [table] = run.glob("wandb/offline-run-*/files/media/table/*.json")
        assert json.loads(table.read_text())["data"] == [list(sample.values()) for sample in result(run)["samples"]]
        assert len(list(run.glob("wandb/offline-run-*/files/media/images/attention/*.png"))) == 3
        assert b"model.safetensors" in next(run.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert len(ids) == 2


@pytest.mark.slow
@pytest.mark.parametrize("logged_in", [False, True])
def test_a_killed_and_resumed_run_is_one_unbroken_curve(tmp_path, corpus, logged_in):
    settings = [*corpus["lm"], "logger=wandb", "trainer.max_steps=300", "checkpoint.every_n_steps=45"]
    with WandbServer() as server:
        env = server.environment(tmp_path, logged_in)
        train(tmp_path / "out", *settings, "trainer.max_time=0.2", env=env).succeeded()
        killed = train(tmp_path / "out", *settings, env=env)
        run = wait_until(lambda: reached(tmp_path / "out", 110))
        killed.kill()
        train(tmp_path / "out", *settings, env=env).succeeded()
        if not logged_in:
            assert not server.runs
            wandb("sync", *run.glob("wandb/offline-run-*"), env=server.environment(tmp_path))

    [uploaded] = server.runs.values()
    assert [(row["step"], row["train/loss"]) for row in curve(uploaded.history)] == [
        (row["step"], pytest.approx(row["train/loss"])) for row in rows(run)
    ]


def test_a_run_that_goes_on_offline_is_whole_once_it_is_uploaded(tmp_path, corpus):
    settings = [*corpus["lm"], "logger=wandb", "trainer.max_steps=6", "trainer.log_every_n_steps=1"]
    with WandbServer() as server:
        env = server.environment(tmp_path)
        train(tmp_path / "out", *settings, "trainer.max_time=0.000001", env=env).succeeded()
        train(tmp_path / "out", *settings, "logger.mode=offline", env=env).succeeded()
        wandb("sync", *only_run(tmp_path / "out").glob("wandb/offline-run-*"), env=env)

    [uploaded] = server.runs.values()
    assert [row["step"] for row in curve(uploaded.history)] == [1, 2, 3, 4, 5, 6]


def test_a_refusal_is_shown_with_its_reason_and_is_no_outage(tmp_path, corpus):
    settings = [*corpus["lm"], "logger=wandb", "trainer.max_steps=2", "-m", "seed=1,2"]
    with WandbServer() as server:
        server.refusal = (404, "entity nobody not found")
        printed = train(tmp_path / "out", *settings, env=server.environment(tmp_path)).succeeded().stderr

    assert "since it refused the run (entity nobody not found)" in printed
    assert "not answer" not in printed
    assert [len(list(run.glob("wandb/offline-run-*"))) for run in runs(tmp_path / "out")] == [1, 1]


@pytest.mark.parametrize(("n_predicted", "n_rows"), [(2, 300), (150, 10_000)])
def test_the_confusion_matrix_of_many_labels_stays_within_the_limit(n_predicted, n_rows):
    confusion = {str(true): {str(name): 1 + true for name in range(n_predicted)} for true in range(150)}
    cells = wandb_logger._confusion_matrix(confusion).table.data

    assert len(cells) == n_rows
    assert ["149", "1", 150] in cells


@pytest.mark.slow
def test_an_outage_stops_no_job_and_one_command_uploads_the_study(tmp_path, corpus):
    settings = [*corpus["lm"], "logger=wandb", "logger.timeout=2", "trainer.max_steps=5", "-m", "seed=1,2"]
    settings += ["hydra/launcher=joblib", "hydra.launcher.n_jobs=1"]
    with WandbServer() as server:
        server.down = True
        printed = train(tmp_path / "out", *settings, env=server.environment(tmp_path)).succeeded().stderr
    assert "since it does not answer" in printed
    assert "since it did not answer an earlier job" in printed

    with WandbServer() as server:
        command = printed.partition("To upload later: ")[2].splitlines()[0]
        subprocess.run(f"{BIN}/{command}", shell=True, env=os.environ | server.environment(tmp_path), check=True)

    assert sorted(run.config["seed"] for run in server.runs.values()) == [1, 2]


@pytest.mark.slow
def test_an_outage_that_begins_during_a_run_does_not_stop_it_and_no_file_holds_the_key(tmp_path, corpus):
    key = "abcdef0123" * 4
    with WandbServer() as server:
        env = server.environment(tmp_path) | {"WANDB_API_KEY": key}
        command = train(
            tmp_path / "out", *corpus["lm"], "logger=wandb", "logger.timeout=8", "trainer.max_steps=200", env=env
        )
        wait_until(lambda: reached(tmp_path / "out", 10))
        server.down = True
        command.succeeded()

    assert len(server.runs) == 1
    assert result(only_run(tmp_path / "out"))["status"] == "finished"
    assert key not in command.stdout + command.stderr
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file() and key.encode() in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "trial"),
    [
        ("pe", {"pe": "rope", "seed": 2}),
        ("lr", {"optim.lr": 0.004, "model.dropout": 0.0}),
    ],
)
def test_the_agent_runs_a_sweep_file_and_learns_from_a_finished_run_too(tmp_path, corpus, name, trial):
    sweep = yaml.safe_load((ROOT / f"sweeps/wandb/{name}.yaml").read_text())
    assert trial.keys() == sweep["parameters"].keys()
    sweep["command"] += [*SMALL, *corpus["lm"], "logger=wandb", "trainer.max_steps=5"]

    with WandbServer(sweep, [trial] * (2 if name == "pe" else 1)) as server:
        wandb("agent", wandb_server.SWEEP, env=server.environment(tmp_path), cwd=tmp_path)

    loss = result(only_run(tmp_path / "outputs"))["metrics"]["val/loss"]
    assert [run.summary["val/loss"] for run in server.runs.values()] == [loss] * len(server.trials)
    assert all(trial.items() <= run.config.items() for run in server.runs.values())


def test_the_clients_variables_hold_where_the_config_is_silent_and_a_slow_model_can_be_sent_later(tmp_path, corpus):
    variables = {"WANDB_PROJECT": "thesis", "WANDB_TAGS": "a,b", "WANDB_NAME": "first try", "WANDB_RUN_GROUP": "march"}
    settings = [*corpus["lm"], "logger=wandb", "logger.log_model=true", "logger.timeout=3", "trainer.max_steps=2"]
    with WandbServer() as server:
        env = server.environment(tmp_path)
        server.stalls_artifacts = True
        on_a_cluster = {"SLURM_JOB_ID": "1"}
        printed = (
            train(tmp_path / "out", *settings, env=env | variables | on_a_cluster, cwd=tmp_path).succeeded().stderr
        )
        assert not server.artifacts["model"]
        server.stalls_artifacts = False
        assert "since the upload took too long" in printed
        wandb("sync", *only_run(tmp_path / "out").glob("wandb/offline-run-*"), env=env, cwd=tmp_path)

    [run] = server.runs.values()
    told = [run.fields[name] for name in ("project", "tags", "displayName", "groupName")]
    assert told == ["thesis", ["a", "b"], "first try", "march"]
    weights = only_run(tmp_path / "out") / "model" / "model.safetensors"
    assert server.artifacts["model"]["model.safetensors"] == weights.read_bytes()
