import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from harness import ROOT, SMALL, runs


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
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

    study = ["sweep=norm", "seed=1", *SMALL, *corpus["translation"], "trainer.max_steps=2"]
    run(tmp_path / "env/bin/tercet", "train", *study, cwd=tmp_path)

    assert run(python, "-c", "import tercet; print(tercet.__file__)", cwd=tmp_path).startswith(site)
    assert len(runs(tmp_path / "outputs/norm")) == 2
    assert (tmp_path / "outputs/norm/report.html").is_file()
