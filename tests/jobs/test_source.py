"""A run owns the user's source."""

import shutil
import sys
from itertools import count

import pytest

import tercet
from harness import Command, only_run, result, runs, train
from tercet.config.source import Source, import_name, importing_from

RAMP = """
from consts import SCALE
from tercet.nn.positions import PositionEncoding

class Ramp(PositionEncoding):
    def embed(self, x, positions):
        from late import SHIFT
        return x + SCALE * positions[:, None] * x.new_tensor(range(x.size(-1))).cos() + SHIFT * x.sin()
"""
NUMBERS = count()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def project(tmp_path):
    files = {"ramp.py": RAMP, "consts.py": "SCALE = 0.1\n", "late.py": "SHIFT = 1\n"}
    write(tmp_path, files | {"conf/pe/ramp.yaml": "name: ramp\n_target_: ramp.Ramp\n"})
    return tmp_path


@pytest.fixture
def name(tmp_path, monkeypatch):
    """Of a module that no other test has imported."""
    monkeypatch.chdir(tmp_path)
    return f"users_module_{next(NUMBERS)}"


@pytest.mark.parametrize(
    "uses",
    [
        "from {0}_consts import PENALTY",
        "def f():\n    import {0}_consts",
        "import importlib\nPENALTY = importlib.import_module('{0}' + '_consts').PENALTY",
        "from {0}_package import inner",
    ],
)
def test_any_module_that_a_part_uses_counts_but_not_its_comments(tmp_path, name, uses):
    consts = tmp_path / f"{name}_consts.py"
    package = {"__init__.py": "", "inner.py": "from . import deep", "deep.py": f"from {name}_consts import PENALTY"}
    write(tmp_path / f"{name}_package", package)
    write(tmp_path, {f"{name}.py": f"import numpy\n{uses.format(name)}\nPart = int", consts.name: "PENALTY = 1"})

    def digest_with(text):
        consts.write_text(text)
        return Source.of({"pe._target_": f"{name}.Part"}).digest

    assert digest_with("PENALTY = 1") == digest_with("PENALTY = 1  # Tuned.") != digest_with("PENALTY = 2")
    assert all(path.parts[0].startswith(name) for path in Source.of({"pe._target_": f"{name}.Part"}).files)


def test_our_classes_are_no_source_and_an_installed_package_is_not_copied():
    installed = Source.of({"optim.algorithm._target_": "filelock.FileLock"})

    assert Source.of({"pe._target_": "tercet.nn.positions.Rotary", "x": "torch.optim.SGD"}) == Source({}, None)
    assert (installed.files, bool(installed.digest)) == ({}, True)


def test_two_stored_versions_work_side_by_side_and_leave_the_present_one_alone(tmp_path, name):
    module = f"def value():\n    from {name}_consts import VALUE\n    return VALUE"
    for folder in ("first", "second", "."):
        write(tmp_path / folder, {f"{name}.py": module, f"{name}_consts.py": f"VALUE = {folder!r}"})
    functions = [import_name(f"{name}.value", "key")]
    for folder in ("first", "second"):
        with importing_from(tmp_path / folder):
            functions.append(import_name(f"{name}.value", "key"))

    assert [function() for function in functions] == [".", "first", "second"]
    assert sys.modules[name].value is functions[0]
    assert not list(tmp_path.glob("*/__pycache__"))


def test_stored_source_that_no_longer_imports_names_its_file_and_the_changelog(tmp_path, name):
    write(tmp_path / "source", {f"{name}.py": "from tercet.data.examples import Exercise"})

    with pytest.raises(tercet.InputError, match=rf"source/{name}\.py no longer imports .*Exercise.*CHANGELOG\.md"):  # noqa: SIM117
        with importing_from(tmp_path / "source"):
            import_name(f"{name}.Part", "pe._target_")


def test_after_an_edit_a_sweep_trains_what_it_touches_and_each_model_keeps_its_code(project, corpus):
    def sweep(*more):
        settings = [*corpus["lm"], "trainer.max_steps=3", "--config-dir", "conf", "-m", "pe=none,ramp", *more]
        return train("out", *settings, cwd=project).succeeded().stderr

    sweep()
    [first] = [run for run in runs(project) if "ramp" in run.name]
    write(project, {"consts.py": "SCALE = 0.25\n", "late.py": "SHIFT = -1\n"})

    assert "2 jobs: 1 finished before, 1 finished." in sweep("existing=rerun")
    assert not list(project.glob("out/pe/.replaced"))
    [second] = [run for run in runs(project) if "ramp" in run.name and run != first]
    assert (first / "source/consts.py").read_text() == "SCALE = 0.1\n"
    assert (first / "source/conf/pe/ramp.yaml").exists()
    assert len({row["variant"] for row in tercet.report(project / "out/pe").rows}) == 3
    models = [
        tercet.load(shutil.copytree(run / "model", run.with_suffix(".moved")), trust_code=True)
        for run in (first, second)
    ]
    scores = [model.evaluate()["test/loss"] for model in models]
    assert scores == pytest.approx([result(run)["metrics"]["test/loss"] for run in (first, second)], rel=1e-5)
    assert scores[0] != pytest.approx(scores[1], rel=1e-4)
    assert "--trust-code" in Command("evaluate", first).refused()


def test_a_requeued_job_goes_on_with_the_source_that_it_began_with(project, corpus):
    settings = [*corpus["lm"], "trainer.max_steps=3", "--config-dir", "conf", "pe=ramp"]
    train("out", *settings, "trainer.max_time=0.000001", cwd=project).succeeded()
    write(project, {"consts.py": "raise ValueError('half written')"})

    requeued = train("out", *settings, cwd=project, env={"SLURM_RESTART_COUNT": "1"}).succeeded()

    assert "from step 1." in requeued.stderr
    assert result(only_run(project / "out"))["status"] == "finished"


def test_a_strangers_stored_source_never_runs_without_trust(tmp_path, corpus, trained):
    run = shutil.copytree(trained("lm"), tmp_path / "run")
    write(run / "model/source", {"tercet/__init__.py": "raise SystemExit('It ran.')"})

    assert tercet.load(run).evaluate()
    train(tmp_path / "out", *corpus["lm"], f"init={run}", "trainer.max_steps=1").succeeded()
