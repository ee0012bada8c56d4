"""`study.json`: what a study set out to do, written before its first run."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from tercet.files import write_json
from tercet.migrations.plans import upgrade_plan
from tercet.runs.folder import read_stored

FORMAT = 2
FILE = "study.json"
FIRST_LOOK = 3
"""A sequential study gives no verdict on fewer seeds."""

Trials = list[tuple[float, float | None]]
"""The values that tuning tried for a setting, in order, each with its score. A run that diverged has none."""


@dataclass(frozen=True, kw_only=True)
class StudyPlan:
    format: int = FORMAT
    command: list[str] = field(default_factory=list)
    """The arguments of `tercet train` that ran it, but for `decide.*`."""
    varied: list[str] = field(default_factory=list)
    threads: int | None = None
    """Of each job on a CPU. The last bits of a result depend on them."""
    compiles: bool | None = None
    """What `trainer.compile=auto` came to on a CPU. The last bits depend on that too."""
    metric: str | None = None
    """As it was asked for. None stands for the usual one, which follows from the task and the data."""
    baseline: str | None = None
    margin: float | None = None
    """With one, the study is sequential."""
    max_seeds: int = 12
    seeds: list[int] = field(default_factory=list)
    """In the order in which a sequential study takes them."""
    comparisons: int = 0
    counts_examples: bool = True
    """Whether its verdicts cover the choice of test examples, as well as of seeds."""
    effects: int = 0
    """How many effects a sequential study of crossed settings waits for. With none, it waits for its rows."""
    changes: list[str] = field(default_factory=list)
    """What was changed in the above after runs had finished."""
    budgets: list[float] = field(default_factory=list)
    tokens_per_parameter: float = 20
    batch_halvings: int = 0
    """Both are a ladder's, and follow from its data and its rungs unless they were given."""
    match: str | None = None
    steps: dict[str, int] = field(default_factory=dict)
    """From `match=seconds`: those with which each variant takes its baseline's time."""
    same_runs: dict[str, str] = field(default_factory=dict)
    """Variants that come to the same settings as another, and so share its runs."""
    tunes: list[str] = field(default_factory=list)
    """The settings that each variant finds for itself."""
    fits_curve: bool = True
    """Whether tuning fits a curve through its trials. Otherwise it takes the best of them."""
    rate_metric: str | None = None
    """What trials are scored by."""
    rates: dict[str, Trials] = field(default_factory=dict)
    decays: dict[str, Trials] = field(default_factory=dict)
    tuned: dict[str, dict[str, float]] = field(default_factory=dict)
    """The values that each variant found."""

    @classmethod
    def read(cls, directory: Path) -> Self:
        """A folder without the file has the plan of one look at the usual metric."""
        return read_stored(cls, directory / FILE, FORMAT, upgrade_plan) if (directory / FILE).exists() else cls()

    def write(self, directory: Path) -> None:
        write_json(directory / FILE, asdict(self) | {"format": FORMAT})
