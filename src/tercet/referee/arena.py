"""An arena's files: its rules, its ledger, and each contender's config and source."""

import difflib
import json
import shutil
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from tercet.config.schema import Config
from tercet.config.source import SOURCE, Source
from tercet.config.validation import plain, validate
from tercet.console import notice
from tercet.errors import InputError
from tercet.files import atomic, digest, write_json, write_text
from tercet.runs.folder import RunFolder, read_stored, require_format

FORMAT = 1
RULES = "arena.json"
LEDGER = "ledger.jsonl"
CONTENDERS = "contenders"


@dataclass(frozen=True, kw_only=True)
class Measures:
    """What a config comes to once its data is read and its model is built."""

    format: int = FORMAT
    steps: int
    """As its own settings have them."""
    flops_per_step: float
    tercet: str = ""
    """The digest of our code when those were counted."""
    fingerprints: dict[str, str]
    """Those of a run, and of the records that "train" and of the code of a user's "task"."""
    loss_name: str
    is_language_model: bool
    per_byte_metric: str | None
    """What it calls its bits per byte. None unless it is a language model whose tokens hold all of the text."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What the first call fixed. The first champion's config has the rest."""

    format: int = FORMAT
    metric: str
    """Without its split."""
    margin: float
    max_seeds: int
    budget: Literal["steps", "flops", "seconds"]
    steps: int
    """Of the first champion."""
    flops: float
    validations: int
    """How often a run validates. One that did so more often would have more weights to choose its best from."""
    timeout: float | None
    """For how many seconds a run may show no progress."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A line of the ledger."""

    format: int = FORMAT
    number: int = 0
    """From 1."""
    outcome: Literal["champion", "kept", "rejected", "refused", "failed", "final"]
    reason: str
    note: str = ""
    metric: str
    difference: float | None = None
    """The challenger's mean score minus the champion's."""
    difference_low: float | None = None
    difference_high: float | None = None
    runs: int = 0
    """Of the challenger, with any that was stopped."""
    seeds: list[int] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    champion_scores: list[float] = field(default_factory=list)
    champion: int | None = None
    """The number of the entry that it was set against."""
    overrides: list[str] = field(default_factory=list)
    changes: dict[str, Any] = field(default_factory=dict)
    """The settings in which it differs from the champion."""
    diff: str = ""
    """From the champion's source to its own."""
    folder: str | None = None
    """Of its config, source and runs, within the arena."""
    test_looks: int = 0
    """How often the test split has been scored, up to and including this entry."""
    time: str = ""
    seconds: float = 0.0

    @property
    def differences(self) -> list[float]:
        return [score - other for score, other in zip(self.scores, self.champion_scores, strict=False)]

    @property
    def takes_the_title(self) -> bool:
        return self.outcome in ("champion", "kept")

    @property
    def shown_difference(self) -> str:
        if self.difference is None:
            return ""
        interval = "" if self.difference_low is None else f" [{self.difference_low:+.3g}, {self.difference_high:+.3g}]"
        return f"{self.difference:+.3g}{interval}"

    def as_json(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False, allow_nan=False)

    def __str__(self) -> str:
        evidence = ""
        if self.difference is not None:
            runs = "1 run" if self.runs == 1 else f"{self.runs} runs"
            evidence = f"{self.metric} {self.shown_difference} in {runs}. "
        return f"{self.outcome}: {evidence}{' '.join(self.reason.split())}"


@dataclass(frozen=True)
class Contender:
    """A champion or a challenger: a folder with its config, a copy of its source, and its runs."""

    path: Path

    @property
    def name(self) -> str:
        return f"{CONTENDERS}/{self.path.name}"

    @property
    def source(self) -> Path:
        return self.path / SOURCE

    @cached_property
    def config(self) -> Config:
        return RunFolder(self.path).config()

    @property
    def config_files(self) -> dict[str, str]:
        folder = self.source / "conf"
        return {path.relative_to(folder).as_posix(): str(path) for path in sorted(folder.rglob("*.yaml"))}

    @property
    def measures(self) -> Measures:
        return read_stored(Measures, self.path / "measures.json", FORMAT)

    def files(self) -> dict[str, bytes]:
        paths = sorted(path for path in self.source.rglob("*") if path.is_file())
        return {path.relative_to(self.source).as_posix(): path.read_bytes() for path in paths}

    def diff_from(self, other: "Contender") -> str:
        before = other.files()
        after = self.files()
        lines: list[str] = []
        for name in sorted(before.keys() | after.keys()):
            old, new = (files.get(name, b"").decode(errors="replace").splitlines() for files in (before, after))
            lines += difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")
        return "".join(f"{line}\n" for line in lines)


@dataclass(frozen=True)
class Arena:
    path: Path

    def exists(self) -> bool:
        return (self.path / LEDGER).is_file()

    def require(self) -> None:
        if not self.exists():
            raise InputError(f"{self.path} is no arena. Open one with `tercet challenge FOLDER decide.margin=X ...`.")

    def lock(self, name: str) -> FileLock:
        return FileLock(self.path / ".locks" / name, is_singleton=True)  # Its holder may take it again.

    @cached_property
    def rules(self) -> Rules:
        return read_stored(Rules, self.path / RULES, FORMAT)

    def ledger(self) -> list[Entry]:
        path = self.path / LEDGER
        entries = []
        for number, line in enumerate(path.read_bytes().splitlines() if self.exists() else [], 1):
            try:
                stored = json.loads(line)
                require_format(stored["format"], FORMAT, path)
                entries.append(validate(Entry, stored))
            except (ValueError, KeyError, TypeError):
                raise InputError(f"Line {number} of {path} is damaged. Restore the file from a copy.") from None
        return entries

    def append(self, entry: Entry) -> Entry:
        """The caller holds the lock "ledger". The file is replaced whole, so a kill leaves no half of a line."""
        ledger = self.ledger()
        test_looks = sum(other.outcome == "final" for other in [*ledger, entry])
        entry = replace(entry, number=len(ledger) + 1, test_looks=test_looks)
        earlier = (self.path / LEDGER).read_text(encoding="utf-8") if ledger else ""
        write_text(self.path / LEDGER, f"{earlier}{entry.as_json()}\n")
        return entry

    def contender(self, entry: Entry) -> Contender:
        return Contender(self.path / str(entry.folder))

    def enter(self, config: Config, source: Source) -> Contender:
        """The folder is named by what it holds, so the same call finds the runs that it began."""
        stored = plain(replace(config, config_files={}))
        contender = Contender(self.path / CONTENDERS / digest([stored, source.digest])[:12])
        with self.lock(CONTENDERS):
            if not contender.path.exists():
                with atomic(contender.path) as draft:
                    RunFolder(draft).write_config(stored)
                    (draft / SOURCE).mkdir()
                    source.write(draft / SOURCE)
                    for name, path in config.config_files.items():
                        _copy(Path(path), draft / SOURCE / "conf" / name)
        return contender

    def store_measures(self, contender: Contender, measures: Measures) -> None:
        with self.lock(CONTENDERS):
            write_json(contender.path / "measures.json", asdict(measures))

    def write_over(self, directory: Path, files: dict[str, bytes]) -> None:
        """Write files into a folder of the user's. Those that they replace are kept in the arena."""
        others = [name for name in files if (directory / name).exists()]
        with self.lock("restore"):
            if replaced := [name for name in others if (directory / name).read_bytes() != files[name]]:
                shelf = next(path for n in count(1) if not (path := self.path / ".replaced" / str(n)).exists())
                for name in replaced:
                    _copy(directory / name, shelf / name)
                notice(f"The earlier {', '.join(replaced)} can be found in {shelf}.")
            for name, content in files.items():
                with atomic(directory / name) as draft:
                    draft.write_bytes(content)


def champion_in(ledger: list[Entry]) -> Entry:
    return next(entry for entry in reversed(ledger) if entry.takes_the_title)


def _copy(origin: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(origin, target)
