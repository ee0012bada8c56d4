import re
import shlex
import sys
from pkgutil import resolve_name

import pytest

from harness import ROOT, SMALL, Command, only_run, result, rows, runs
from tercet.config.validation import flatten, plain
from tercet.distributed import World
from tercet.jobs.compose import Composer
from tercet.jobs.overrides import quoted
from tercet.models.spec import ModelSpec
from tercet.runs.identity import PLACE_AND_SPEED
from tercet.training.loading import TaskData
from tercet.training.module import TaskModule
from tercet.training.run_spec import RunSpec

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs/configuration.md").read_text()


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    return [shlex.split(line, comments=True) for block in blocks for line in block.replace("\\\n", " ").splitlines()]


def listed_settings():
    """Each key in the reference's first column, and whether it is marked as one of place or speed."""
    cells = re.findall(r"(?m)^\| (`.*?) \|", REFERENCE.partition("## Settings")[2].partition("## Environment")[0])
    return {key: bool(mark) for cell in cells for key, mark in re.findall(r"`([\w.]+)`( \*)?", cell)}


def test_the_reference_lists_exactly_the_settings_of_the_schema():
    values = plain(Composer().config([]))
    keys = {*flatten(values), *(key for key, value in values.items() if value == {}), "data.extra_tests"}
    settings = {key for key in keys if not key.endswith(("name", "_target_")) and not key.startswith("task.")}

    assert listed_settings().keys() == settings - {"arch", "size", "recipe", "experiment"}


def test_the_reference_marks_the_settings_that_are_no_part_of_a_run():
    left_out = {key: bool({key, key.partition(".")[0]} & {*PLACE_AND_SPEED}) for key in listed_settings()}

    assert listed_settings() == left_out


def test_the_reference_lists_every_choice_and_some_page_every_task_setting():
    for folder in [*(ROOT / "conf").glob("[!h]*/"), ROOT / "sweeps"]:
        [row] = re.findall(
            rf"(?m)^\| `{folder.name.replace('sweeps', 'sweep')}` \|(.*)", REFERENCE.partition("## Settings")[0]
        )
        assert set(re.findall(r"`(\w+)`", row)) == {path.stem for path in folder.glob("*.yaml")} - (
            {"auto"} if folder.name == "arch" else set()
        )
    for task in (ROOT / "conf/task").iterdir():
        for key in Composer().compose([f"task={task.stem}"]).task.keys() - {"name", "_target_"}:
            assert any(re.search(rf"`task\.{key}[`=]", page.read_text()) for page in PAGES), key


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_training_commands_compose(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for words in commands(page):
        if {"train", "train.py", "prepare"} & set(words) and not {"--config-dir", "--from"} & set(words):
            # Of a swept setting, the first value.
            overrides = [
                re.sub(r"^([^\[,]*),.*", r"\1", word) for word in words if re.match(r"(?!init=)[a-z][\w./]*=", word)
            ]
            ModelSpec.of(Composer().config(list(map(quoted, overrides)))).check()


def test_the_code_that_the_model_page_names_exists():
    names = re.findall(r"`(?!model\.)([a-z]+\.[\w.]+)`", (ROOT / "docs/model.md").read_text())

    assert len(names) > 10
    assert all(resolve_name(f"tercet.nn.{name}") for name in names)


def test_the_files_that_the_tour_names_exist_and_are_all_that_a_step_runs(plan_of, corpus):
    tour, ran = (ROOT / "docs/tour.md").read_text(), set()

    def files(heading):
        return set(re.findall(r"`([\w/.]+\.py)`", tour.partition(heading)[2].partition("\n## ")[0]))

    plan = plan_of(*SMALL, *corpus["translation"])
    module = TaskModule(plan.starting_model(), plan.spec, plan.task, RunSpec.of(plan, World()).step, World())
    batches = TaskData(plan.batches, range(1), passes=1, world=World()).train_dataloader()

    sys.setprofile(lambda frame, *_: ran.add(frame.f_code.co_filename.partition("/src/tercet/")[2]))
    module(next(batches))
    sys.setprofile(None)

    assert all((ROOT / "src/tercet" / name).is_file() for name in re.findall(r"`([\w/.]+\.py)`", tour))
    assert ran - {""} <= files("## From a config") | files("## Inside a step")
    assert len(files("## From a config")) <= 15
    assert len(files("## From a sweep")) <= 12


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path, corpus):
    (tmp_path / "pairs.tsv").symlink_to(corpus["translation"][2].partition("=")[2])
    for _, verb, *words in commands(ROOT / "docs/tutorial.md"):
        arguments = [match for word in words for match in (tmp_path.glob(word) if "*" in word else [word])]
        quickly = [*SMALL, "trainer.max_steps=2", "task.beam=1"] if verb in ("prepare", "train") else []
        Command(verb, *arguments, *quickly, cwd=tmp_path).succeeded()

    assert len(runs(tmp_path / "outputs/pe")) in (6, 8)
    assert (tmp_path / "attention.html").is_file()
    assert (tmp_path / "outputs/pe/report.html").is_file()


@pytest.mark.slow
def test_the_code_of_the_page_on_extending_runs(tmp_path):
    page = ROOT / "docs/extending.md"
    for code in re.findall(r"(?s)```(?:python|yaml)\n(.*?)```", page.read_text()):
        [name] = re.findall(r"(?m)^# (\S+)$", code)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(code)
    (tmp_path / "stars.csv").write_text(
        "review,stars\n" + "".join(f"{'very ' * n}good,{n}\n" for n in range(1, 6)) * 20
    )
    for folder, (_, *words) in zip(["pe", "norm", "optim", "task", "callback"], commands(page), strict=True):
        Command(*words, *SMALL, "trainer.max_steps=60", f"output_dir={folder}", cwd=tmp_path).succeeded()

    *models, task = (result(only_run(tmp_path / folder)) for folder in ("pe", "norm", "optim", "task"))
    assert all(one["metrics"]["test/loss"] < one["baselines"]["test/loss"] for one in models)
    rates = {row["step"]: row["lr"] for row in rows(only_run(tmp_path / "optim"))}
    assert (rates[40], rates[50]) == pytest.approx((0.01, 0.01 * (1 - (8 / 19) ** 0.5)))
    assert task["metrics"]["test/absolute_loss"] < 0.6  # The mean would be 1.2 off.
    assert all(row["weights/norm"] > 1 for row in rows(only_run(tmp_path / "callback")))
