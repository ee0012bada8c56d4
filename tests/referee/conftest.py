import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import SMALL, Command

PARTS = """
from tercet.nn.block import FeedForward

print("This must not reach the output of --json.")


class Mine(FeedForward):
    cacheable = True

    def forward(self, x):
        return super().forward(x)
"""
RULES = ["trainer.max_steps=24", "decide.margin=0.05", "optim.lr=0.003"]


@dataclass
class Project:
    """A user's folder, with an arena in it."""

    path: Path

    @property
    def arena(self):
        return self.path / "arena"

    def start(self, *arguments):
        return Command("challenge", "arena", *arguments, cwd=self.path)

    def challenge(self, *arguments):
        command = self.start(*arguments, "--json").wait()
        assert command.stdout, command.stderr
        entry = json.loads(command.stdout)
        assert command.code == (entry["outcome"] in ("refused", "failed"))
        return entry

    def ledger(self):
        return [json.loads(line) for line in (self.arena / "ledger.jsonl").read_text().splitlines()]

    def edit(self, old, new):
        text = (self.path / "parts.py").read_text()
        assert old in text
        (self.path / "parts.py").write_text(text.replace(old, new))


@pytest.fixture(scope="session")
def new_project(tmp_path_factory, corpus):
    """A function that gives a project without an arena, and the overrides of its first call."""

    def make():
        project = Project(tmp_path_factory.mktemp("project"))
        (project.path / "parts.py").write_text(PARTS)
        (project.path / "conf/ffn").mkdir(parents=True)
        (project.path / "conf/ffn/mine.yaml").write_text("name: mine\n_target_: parts.Mine\n")
        return project, [*SMALL, *corpus["lm"], *RULES, "--config-dir=conf", "ffn=mine"]

    return make


@pytest.fixture(scope="session")
def opened(new_project):
    project, first_call = new_project()
    project.challenge(*first_call)
    return project


@pytest.fixture
def project(opened, tmp_path):
    """With an open arena, whose champion learns too slowly. It has been moved since."""
    return Project(shutil.copytree(opened.path, tmp_path / "project"))
