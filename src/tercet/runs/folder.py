"""Reading and writing the files of one run."""

import json
import math
import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, TypeVar

import yaml
from filelock import FileLock, Timeout

from tercet.config.schema import Config
from tercet.config.source import SOURCE
from tercet.config.validation import validate
from tercet.data.overlap import Overlap
from tercet.errors import BusyError, InputError
from tercet.files import atomic, write_json, write_text
from tercet.migrations.configs import upgrade_config

FORMAT = 2
EXAMPLES_FORMAT = 1

Status = Literal["finished", "unfinished", "failed"]
T = TypeVar("T")

SET_ASIDE = ".replaced"
"""The folder, beside the runs, into which `existing=rerun` moves the old ones."""

_BOOKKEEPING = {"step", "tokens", "seconds", "lr", "perf/tokens_per_second", "perf/mfu"}
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, kw_only=True)
class Result:
    format: int = FORMAT
    status: Status
    error: str | None = None
    diverged: bool = False
    """Whether that is how it failed."""
    steps: int = 0
    planned_steps: int = 0
    parameters: int = 0
    flops_per_step: float | None = None
    """Only on a ladder and under `match=flops`, since counting them takes a second."""
    train_tokens: int = 0
    train_seconds: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    logged: dict[str, float] = field(default_factory=dict)
    """What training and its parts and callbacks logged, each as its mean over the last tenth of its rows."""
    baselines: dict[str, float] = field(default_factory=dict)
    """What a trivial model scores, under the names in `metrics`."""
    signatures: dict[str, str] = field(default_factory=dict)
    """How sacreBLEU computed each of its metrics."""
    confusion: dict[str, dict[str, int]] = field(default_factory=dict)
    """Of a classifier on the last split: for each true label, how often each label was predicted."""
    cut_outputs: dict[str, int] = field(default_factory=dict)
    """For each split, how many of the outputs that were scored were ended by the limit on their length."""
    samples: list[dict[str, str]] = field(default_factory=list)
    """Outputs on validation examples: "input", "output" and, where there is one, "reference"."""
    overlap: dict[str, Overlap] = field(default_factory=dict)
    """For each held-out split, what it shares with training, and what was done about that."""
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each split that was given, how many of each kind of row or file its reader left out."""
    synthetic: bool = False
    fingerprints: dict[str, str] = field(default_factory=dict)
    """Digests of the "data", "val", "test", "tokenizer", the code of "tercet", and any "init" and user's "source"."""
    resolved: dict[str, Any] = field(default_factory=dict)
    """What the `auto` settings came to."""
    versions: dict[str, str] = field(default_factory=dict)
    git_commit: str | None = None
    hardware: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def tokenizer(self) -> Path:
        """Holds the tokenizer that the checkpoints were trained with."""
        return self.checkpoints / "tokenizer"

    @property
    def source(self) -> Path:
        """Holds the user's modules and, in `conf`, config files, as they were when the run began."""
        return self.path / SOURCE

    @property
    def examples(self) -> Path:
        return self.path / "examples.npz"

    def exists(self) -> bool:
        return (self.path / "result.json").is_file()

    def read_config(self) -> dict[str, Any]:
        """The config as plain values, brought up to date. Nothing in it is interpolated or imported."""
        with _reading(self.path / "config.yaml") as text:
            return upgrade_config(dict(yaml.load(text, _YAML_LOADER)))

    def config(self) -> Config:
        return validate(Config, self.read_config())

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def read_result(self) -> Result:
        result = read_stored(Result, self.path / "result.json", FORMAT)
        if not (path := self.path / "fingerprints.json").exists():
            return result
        with _reading(path) as text:
            return replace(result, fingerprints=json.loads(text) | result.fingerprints)

    def add_fingerprints(self, fingerprints: Mapping[str, str]) -> None:
        """Those that were worked out later. They have a file of their own, so that a finished result stays as it is."""
        write_json(self.path / "fingerprints.json", fingerprints)

    def write_result(self, result: Result) -> None:
        write_json(self.path / "result.json", asdict(result) | {"format": FORMAT})

    def update_result(self, **changes: Any) -> None:
        self.write_result(replace(self.read_result(), **changes))

    def read_metrics(self) -> list[dict[str, Any]]:
        """The logged steps. A last line without its newline is unfinished, and a line with NULs is from a power cut.

        Neither is older than the last checkpoint, so a resumed run logs it again.
        """
        path = self.path / "metrics.jsonl"
        if not path.exists():
            return []
        with _reading(path) as text:
            return [json.loads(line) for line in text.split("\n")[:-1] if "\0" not in line]

    def last_logged(self) -> dict[str, float]:
        """Each logged figure's mean over the last tenth of its rows, since one batch's is noisy."""
        series = defaultdict(list)
        for row in self.read_metrics():
            for name in row.keys() - _BOOKKEEPING:
                series[name].append(row[name])
        return {name: fmean(values[-math.ceil(len(values) / 10) :]) for name, values in sorted(series.items())}

    def append_metrics(self, row: dict[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def sync_metrics(self) -> None:
        """Force the rows onto the disk, so that no checkpoint gets there before the steps that it covers."""
        with (self.path / "metrics.jsonl").open("a") as file:
            os.fsync(file.fileno())

    def rewind_metrics(self, step: int) -> None:
        """Forget the steps after `step`, which a resumed run takes again."""
        rows = [json.dumps(row) + "\n" for row in self.read_metrics() if row["step"] <= step]
        write_text(self.path / "metrics.jsonl", "".join(rows))

    def write_examples(self, statistics: Mapping[str, Any]) -> None:
        """For each metric, the statistics of each held-out example that it is a function of (examples, statistics)."""
        import numpy as np  # Here and below, so that a wrong setting is reported without waiting for it.

        with atomic(self.examples) as draft, draft.open("wb") as file:
            np.savez_compressed(file, format=EXAMPLES_FORMAT, **statistics)

    def read_examples(self, metric: str) -> Any:
        """None if the run has none, as earlier releases' runs do."""
        import numpy as np

        with (
            suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error),
            np.load(self.examples) as stored,
        ):
            return stored[metric] if stored["format"] <= EXAMPLES_FORMAT else None
        return None

    def locked(self) -> AbstractContextManager[object]:
        """Hold the folder for this process. The system frees the lock however the process ends."""
        lock = FileLock(self.path.parent / ".locks" / self.path.name, blocking=False)  # Outside: a folder can move.
        try:
            return lock.acquire()
        except Timeout:
            raise BusyError(
                f"Another process is training in {self.path}. Wait for it, stop it, or choose another output_dir."
            ) from None

    def set_aside(self) -> Path:
        shelf = self.path.parent / SET_ASIDE
        shelf.mkdir(exist_ok=True)
        number = 1
        while (shelf / f"{self.path.name}.{number}").exists():
            number += 1
        return self.path.rename(shelf / f"{self.path.name}.{number}")


def find_runs(root: Path) -> list[RunFolder]:
    """Every run at or below `root`, but for those in hidden folders."""
    runs = []
    for folder, children, files in os.walk(root):
        is_run = "result.json" in files
        children[:] = [] if is_run else sorted(child for child in children if not child.startswith("."))
        if is_run:
            runs.append(RunFolder(Path(folder)))
    return runs


def read_stored(kind: type[T], path: Path, known_format: int, upgrade: Callable[[Any], Any] = dict) -> T:
    """Read a JSON file of ours into its dataclass."""
    with _reading(path) as text:
        stored = json.loads(text)
        require_format(stored["format"], known_format, path)
        stored = upgrade(stored)
    try:
        return validate(kind, stored)
    except InputError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def require_format(stored: int, known: int, path: Path) -> None:
    if stored > known:
        raise InputError(f"{path} has format {stored}, and this Tercet reads up to {known}. Upgrade Tercet.")


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Is {path.parent} a whole run folder?") from None
    try:
        yield text
    except (ValueError, KeyError, TypeError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is damaged ({reason}). Restore it, or move the run folder away.") from None
