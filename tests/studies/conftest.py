import itertools
import json
from dataclasses import asdict

import pytest
import yaml

from tercet.cli.main import run_command
from tercet.runs.folder import Result
from tercet.studies.report import build_report

SETTINGS = {
    "arch": "enc_dec",
    "task": {"_target_": "tercet.tasks.Translation", "name": "translation", "beam": 4},
    "pe": {"_target_": "tercet.nn.Sinusoidal", "name": "sinusoidal"},
    "size": "tiny",
    "recipe": "fast",
    "model": {"d_model": 64, "n_heads": 4, "n_layers": 2, "d_ff": 256},
    "data": {"name": "multi30k", "batch_tokens": 1000, "length": 64},
    "tokenizer": {"name": "bpe", "vocab_size": 1000},
    "optim": {"name": "adamw", "lr": 0.001, "warmup": 0.1, "schedule": "linear"},
    "trainer": {},
    "checkpoint": {},
    "logger": {"project": "ablations"},
    "decide": {},
    "study": "trial",
    "varied": {},
}
RESULT = {
    "status": "finished",
    "steps": 100,
    "planned_steps": 100,
    "parameters": 1_250_000,
    "train_tokens": 100_000,
    "train_seconds": 50.0,
}
FINGERPRINTS = {"tercet": "c0de", "data": "da7a", "val": "7a1", "test": "7e57", "tokenizer": "70ce"}


class Study:
    """Writes run folders without training."""

    def __init__(self, path):
        self.path = path
        self._numbers = itertools.count()

    def add_run(self, settings=None, seed=1, log=(), digests=None, **result):
        """`settings` are overrides as users type them, such as {"pe": "rope"}. `digests` replace fingerprints."""
        result.setdefault("fingerprints", FINGERPRINTS | (digests or {}))
        config = json.loads(json.dumps(SETTINGS)) | {"seed": seed}
        for key, value in (settings or {}).items():
            section, _, name = key.partition(".")
            if isinstance(config.get(section), dict):
                config[section][name or "name"] = value
            else:
                config[key] = value
        folder = self.path / f"run{next(self._numbers):04}"
        folder.mkdir(parents=True)
        (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        (folder / "result.json").write_text(json.dumps(asdict(Result(**RESULT | result))))
        if log:
            (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in log))
        return folder

    def add(self, settings=None, scores=(20.0,), metric="test/bleu", **result):
        """Add a run for each score, with the seeds 1, 2 and so on."""
        for seed, score in enumerate(scores, 1):
            self.add_run(settings, seed, metrics={metric: score}, **result)

    def rows(self, **options):
        """The rows of the report, without the time that it takes to draw and write it."""
        return build_report(self.path, **options).rows

    def report(self, *options):
        """Run `tercet report`, and return what it wrote to report.json."""
        run_command(["report", str(self.path), *options])
        return json.loads(self.read("json"))

    def read(self, suffix):
        return (self.path / f"report.{suffix}").read_text(encoding="utf-8")


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "trial")


@pytest.fixture
def two_variants(study):
    """Learned positions score 2 higher, give or take 0.1."""
    study.add({"pe": "sinusoidal"}, [20.0, 23.0, 26.0])
    study.add({"pe": "learned"}, [21.9, 25.0, 28.1])
    return study
