import json
import os
import signal

import pytest

from harness import BRIEFLY, ROOT, SMALL, Command, reached, result, rows, runs, same_bits, train, wait_until
from tercet.errors import InputError
from tercet.jobs import command
from tercet.jobs.sweep import Sweep

GRID = ["-m", "pe=sinusoidal,learned", "seed=1,2"]
ONE_AT_A_TIME = ["hydra.launcher.n_jobs=1"]


def table(study):
    """The report's rows, but for the times."""
    found = json.loads((study / "report.json").read_text())["rows"]
    return [{k: v for k, v in row.items() if "second" not in k} for row in found]


def test_a_large_grid_says_its_size_before_it_composes_a_job(capsys):
    with pytest.raises(InputError, match="No job was started"):
        Sweep(command.Command(["model.n_heads=range(7,2007)"]))

    assert "Checking the configs of 2,000 jobs." in capsys.readouterr().err


def test_a_study_and_no_init_can_be_swept_in_either_order(tmp_path):
    study = ROOT / "tests/released/format_1/runs"

    def variants(inits):
        return {job.variant for job in Sweep(command.Command([f"init={inits}", f"output_dir={tmp_path}"])).jobs}

    assert variants(f"'{study}',null") == variants(f"null,'{study}'") > {"init=null"}


def test_adding_a_seed_trains_only_the_new_runs_and_jobs_equal_single_runs(tmp_path, corpus, trained):
    settings = [*corpus["lm"], *BRIEFLY, "pe=rope,sinusoidal", "-m"]
    train(tmp_path, *settings).succeeded()

    assert "4 jobs: 2 finished before, 2 finished." in train(tmp_path, *settings, "seed=1,2").succeeded().stderr
    assert sum(same_bits(run, trained("lm")) for run in runs(tmp_path / "pe")) == 1


def test_jobs_that_fail_diverge_or_are_killed_are_recorded_and_the_others_go_on(tmp_path, corpus):
    (tmp_path / "faulty.py").write_text(
        "import os\nfrom tercet.nn.positions import Sinusoidal\n"
        "class Raises(Sinusoidal):\n    def embed(self, x, positions): raise ValueError('my bug')\n"
        "class Diverges(Sinusoidal):\n    def embed(self, x, positions): return x / 0\n"
        "class Dies(Sinusoidal):\n    def embed(self, x, positions): os.kill(os.getpid(), 9)\n"
    )
    classes = "faulty.Raises,faulty.Diverges,faulty.Dies,tercet.nn.positions.Sinusoidal"

    sweep = train("out", *corpus["lm"], "trainer.max_steps=3", "-m", f"pe._target_={classes}", "study=s", cwd=tmp_path)

    assert sweep.wait().code == 1
    assert "4 jobs: 3 failed, 1 finished." in sweep.stderr
    for reason in ("ValueError: my bug", "Training diverged", "killed (SIGKILL)"):
        assert any(reason in (result(run)["error"] or "") for run in runs(tmp_path))
        assert reason in " ".join(sweep.stdout.split())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_running_job_and_ends_the_sweep(tmp_path, corpus, number):
    sweep = train(tmp_path, *corpus["lm"], *GRID, *ONE_AT_A_TIME, "trainer.max_steps=100000")
    wait_until(lambda: reached(tmp_path, 10))
    os.killpg(sweep.process.pid, number)  # To every process, as a terminal or a scheduler sends it.

    assert sweep.wait().code == 128 + number
    assert "Traceback" not in sweep.stderr
    assert [(result(run)["status"], result(run)["steps"] >= 10) for run in runs(tmp_path)] == [("unfinished", True)]


@pytest.mark.slow
@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_saves_the_parallel_jobs_and_starts_no_more(tmp_path, corpus, send, number):
    parallel = ["hydra.launcher.n_jobs=2", "trainer.log_every_n_steps=1"]
    sweep = train(tmp_path, *corpus["lm"], *GRID, *parallel, "trainer.max_steps=100000", "data.batch_tokens=9000")
    n_running = min(2, len(os.sched_getaffinity(0)))
    try:
        wait_until(lambda: sum(bool(rows(run)) for run in runs(tmp_path)) == n_running)
        send(sweep.process.pid, number)

        assert sweep.wait().code == 128 + number
        assert [(run / "checkpoints/last.ckpt").exists() for run in runs(tmp_path)] == [True] * n_running
    finally:
        sweep.kill()


@pytest.mark.slow
def test_parallel_jobs_share_one_tokenizer_and_store_and_equal_serial_ones(tmp_path, corpus):
    settings = [*corpus["lm"], *GRID, "trainer.max_steps=10"]
    train(tmp_path / "serial", *settings, *ONE_AT_A_TIME).succeeded()
    cache = {"TERCET_CACHE": str(tmp_path / "cache")}

    train(tmp_path / "parallel", *settings, "hydra.launcher.n_jobs=2", env=cache).succeeded()

    assert [
        len([p for p in (tmp_path / "cache" / kind).iterdir() if p.is_dir()]) for kind in ("tokenizers", "tokens")
    ] == [1, 3]
    for parallel, serial in zip(runs(tmp_path / "parallel"), runs(tmp_path / "serial"), strict=True):
        assert same_bits(parallel, serial)


OTHER_STUDIES = sorted({path.stem for path in (ROOT / "sweeps").glob("*.yaml")} - {"length", "table3", "probes"})


@pytest.mark.slow
@pytest.mark.parametrize("study", ["length", "table3", *OTHER_STUDIES])
def test_every_study_runs_and_reports_its_variants(tmp_path, corpus, study):
    task = {"length": "lm", "nsp": "mlm_nsp", "mask_rate": "mlm_nsp"}.get(study, "lm")
    fixed = [one for one in SMALL if not (study in ("heads", "table3") and one.startswith("model.n_heads"))]
    more = ["model.n_layers=3", "row=base,A_heads_32,B_d_k_half,C_layers_third,E_learned"] if study == "table3" else []
    budget = "tokens_per_parameter=0.01" if study == "scale" else "trainer.max_steps=2"
    overrides = [*fixed, *corpus[task], *more, f"output_dir={tmp_path}", budget, "seed=4", "tune.lr=false"]

    printed = Command("train", f"sweep={study}", *overrides).succeeded().stdout

    variants = {row["variant"] for row in table(tmp_path / study)}
    assert len(variants) == len(runs(tmp_path / study)) > 1
    assert ("never trained" in " ".join(printed.split())) == (study == "length")
