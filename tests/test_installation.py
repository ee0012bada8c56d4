import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from harness import ROOT, SMALL, result, runs
from marks import slow
from tercet.errors import InputError, optional
from tercet.startup import limit_spinning
from wandb_server import WandbServer


def run(*command, cwd=None, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", slow("git")])
def test_an_installed_copy_trains_outside_the_checkout(tmp_path, corpus, source):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":  # `build` makes it from the sdist, which must therefore be whole too.
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    # The new environment borrows this one's libraries, but not its link to the checkout.
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    site = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    (tmp_path / site / "borrowed.pth").write_text(sysconfig.get_path("purelib") + os.linesep)

    study = ["sweep=norm", "seed=1", "tune.lr=false", *SMALL, *corpus["translation"], "trainer.max_steps=2"]
    run(tmp_path / "env/bin/tercet", "train", *study, cwd=tmp_path)

    assert run(python, "-c", "import tercet; print(tercet.__file__)", cwd=tmp_path).startswith(site)
    assert len(runs(tmp_path / "outputs/norm")) == 2
    assert (tmp_path / "outputs/norm/report.html").is_file()


@pytest.mark.slow
def test_the_lowest_declared_versions_train_report_and_import(tmp_path, corpus):
    uv, python = [sys.executable, "-m", "uv"], tmp_path / "env/bin/python"
    run(*uv, "venv", "--python", sys.executable, tmp_path / "env")
    run(*uv, "pip", "install", "--python", python, "--resolution=lowest-direct", "-r", ROOT / "pyproject.toml")
    run(*uv, "pip", "install", "--python", python, "--no-deps", ROOT)
    study = [
        "sweep=norm",
        "seed=1,2",
        "tune.lr=false",
        *SMALL,
        *corpus["translation"],
        "trainer.max_steps=2",
        "logger=wandb",
    ]
    tercet = tmp_path / "env/bin/tercet"

    run(tercet, "train", *study, cwd=tmp_path)
    run(tercet, "train", *SMALL, *corpus["mlm_nsp"], "recipe=bert", "trainer.max_steps=2", cwd=tmp_path)
    with WandbServer() as server:
        run(tercet, "report", "outputs/norm", "--wandb", cwd=tmp_path, env=os.environ | server.environment(tmp_path))
    run(python, "-c", "import pooch, huggingface_hub.utils as hub\nwith hub.disable_progress_bars(): pass")
    run(python, "-c", "import openpyxl, pyarrow.parquet, regex")

    assert run(python, "-c", "import torch; print(torch.__version__)").startswith("2.11.")
    assert [result(one)["status"] for one in runs(tmp_path / "outputs")] == ["finished"] * 5
    assert len(server.views) == 1
    shutil.rmtree(tmp_path / "env")  # Gigabytes.


def test_the_advice_for_a_missing_extra_installs_this_project():
    with pytest.raises(InputError, match=r"checkout, run: pip install -e '\.\[speech\]'"):
        optional("no_such_module", extra="speech")


def test_a_torch_without_its_private_operators_is_only_slower():
    without = "import types, torch; torch.ops.mkldnn = types.SimpleNamespace()"
    uses = "from tercet.nn.kernels import linear; print(linear(torch.ones(99, 2), torch.ones(3, 2), None).sum().item())"

    assert run(sys.executable, "-c", f"{without}; torch.set_grad_enabled(False); {uses}") == "594.0\n"


@pytest.mark.parametrize(
    ("running", "given", "spins"),
    [
        (1, {}, "300000"),
        (2, {}, "300"),
        (11, {}, "300"),
        (None, {}, "300"),
        (1, {"GOMP_SPINCOUNT": "7"}, "7"),
        (2, {"OMP_WAIT_POLICY": "ACTIVE"}, None),
    ],
)
def test_threads_spin_briefly_on_a_busy_machine_unless_the_user_says_otherwise(
    tmp_path, monkeypatch, running, given, spins
):
    if running:
        (tmp_path / "loadavg").write_text(f"0.20 0.18 0.12 {running}/80 11206\n")
    monkeypatch.setattr("tercet.startup._LOAD", tmp_path / "loadavg")
    monkeypatch.setattr(os, "environ", dict(given))
    limit_spinning()

    assert os.environ.get("GOMP_SPINCOUNT") == spins
