"""Training a contender with one seed, within the arena's budget. Each run is an ordinary one, and resumes as such."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import sleep
from typing import TYPE_CHECKING

from tercet.config.schema import Config
from tercet.config.validation import changed
from tercet.errors import BusyError, DivergedError, HopelessError, RuleError
from tercet.files import write_json
from tercet.jobs.ladder import only_budget
from tercet.jobs.launch import RunRank, first_rank, supervise
from tercet.jobs.progress import Display, Outcome, Progress
from tercet.jobs.timing import STEPS_A_LAP, TURNS, Pace
from tercet.jobs.workers import call
from tercet.referee.arena import Arena, Contender, Rules
from tercet.referee.entering import measure
from tercet.referee.rule import is_hopeless
from tercet.runs.folder import RunFolder
from tercet.runs.identity import runs_like
from tercet.signals import StopRequest

if TYPE_CHECKING:
    from tercet.distributed import World

_VAL_EXAMPLES = 256  # For the validations during training, unless the first call says otherwise.
_RETRY_SECONDS = 1
_TIMED_STEPS = 40


def validation_losses(run: RunFolder) -> list[float]:
    return [row["val/loss"] for row in run.read_metrics() if "val/loss" in row]


@dataclass(frozen=True)
class Runner:
    arena: Arena
    rules: Rules
    display: Display = field(default_factory=partial(Display, side_by_side=True))

    def run(self, contender: Contender, seed: int, split: str = "val", curve: Sequence[float] = ()) -> RunFolder:
        """Find, resume or train the run, which is scored on `split` alone. Raise what ended it, if it failed.

        It is stopped if it falls hopelessly behind `curve`, the champion's validation losses.
        """
        config = replace(
            self.config_of(contender, self.steps(contender, seed)),
            seed=seed,
            output_dir=str(contender.path.parent),
            study=contender.path.name,
            config_files=contender.config_files,
        )
        train = partial(_train, contender.source, split, self.rules.metric, curve)
        while True:
            existing = "ask"
            for run, _ in runs_like(config):
                if not _read_what_was_measured(run, contender):
                    continue
                result = run.read_result()
                if result.fingerprints["tercet"] != self._tercet_digest:  # Both sides must run on the same code.
                    existing = "rerun"
                elif result.diverged:
                    raise DivergedError(result.error)
                elif result.status == "finished":
                    return run
            try:
                run = self._supervise(changed(config, {"existing": existing}), train)
            except BusyError:  # Another challenger needs the same run of the champion.
                sleep(_RETRY_SECONDS)
                continue
            if not _read_what_was_measured(run, contender):
                raise RuleError("The data, or the model that init names, changed during the call. Restore it.")
            return run

    def score(self, run: RunFolder, split: str = "val") -> float:
        metric = f"{split}/{self.rules.metric}"
        if (score := run.read_result().metrics.get(metric)) is None:
            raise DivergedError(f"{run.path} has no finite {metric}.")
        return score

    def steps(self, contender: Contender, seed: int) -> int:
        if self.rules.budget == "seconds":
            return self._timed_steps(contender, seed)
        affordable = max(1, round(self.rules.flops / self._flops_per_step(contender)))
        return affordable if self.rules.budget == "flops" else min(affordable, self.rules.steps)

    def config_of(self, contender: Contender, steps: int) -> Config:
        settings = only_budget("trainer.max_steps", steps) | {
            "trainer.max_time": None,
            "trainer.val_every_n_steps": math.ceil(steps / self.rules.validations),
            "trainer.val_examples": contender.config.trainer.val_examples or _VAL_EXAMPLES,
        }
        if self.rules.budget == "seconds" and contender.config.trainer.compile == "auto":
            settings["trainer.compile"] = False  # It might compile one side alone, or a run and not its timing.
        return changed(contender.config, settings)

    def pace(self, contender: Contender) -> Pace:
        """From a short run, which is neither scored nor kept."""
        with TemporaryDirectory(dir=self.arena.path / ".locks") as scratch:
            settings = {
                "output_dir": scratch,
                "logger": {"name": "none"},
                "trainer.log_every_n_steps": STEPS_A_LAP,
                "trainer.val_every_n_steps": _TIMED_STEPS,
            }
            config = changed(self.config_of(contender, _TIMED_STEPS), settings)
            train = partial(_train, contender.source, None, self.rules.metric, ())
            return Pace.of(self._supervise(config, train).read_metrics())

    def _flops_per_step(self, contender: Contender) -> float:
        """A champion's are counted again once our code has changed, since its challengers' are counted on that."""
        stored = contender.measures
        if stored.tercet != self._tercet_digest:
            now = measure(contender, self.rules.timeout)
            self.arena.store_measures(contender, replace(stored, flops_per_step=now.flops_per_step, tercet=now.tercet))
        return contender.measures.flops_per_step

    def _timed_steps(self, contender: Contender, seed: int) -> int:
        """Those that take as long as the first champion's. That is timed again, since a machine's load drifts.

        Each seed is timed anew. Otherwise one lucky timing would favour all of them, and pass for a gain.
        """
        first = next((self.arena.contender(entry) for entry in self.arena.ledger()), contender)
        if contender == first:
            return self.rules.steps
        path = contender.path / f"steps-{seed}-{self._tercet_digest[:8]}.json"
        with self.arena.lock("timing"):
            if not path.exists():
                turns = [(self.pace(first), self.pace(contender)) for _ in range(TURNS)]
                write_json(path, median(own.steps(theirs.seconds(self.rules.steps)) for theirs, own in turns))
        return json.loads(path.read_text())

    @cached_property
    def _tercet_digest(self) -> str:
        return call("tercet.jobs.provenance.tercet_digest")

    def _supervise(self, config: Config, train: RunRank) -> RunFolder:
        with StopRequest().listening() as stop, self.display.job(f"Seed {config.seed}") as show:
            outcome = supervise(partial(first_rank, config=config, run=train), {}, stop, show, self.rules.timeout)
        if outcome.error:
            raise outcome.error
        if stop.requested or outcome.signal or outcome.folder is None:
            raise KeyboardInterrupt("The run is saved, and the same call goes on from there.")
        run = RunFolder(outcome.folder)
        (run.checkpoints / "last.ckpt").unlink(missing_ok=True)  # A night's worth would fill the disk. The model stays.
        return run


def _read_what_was_measured(run: RunFolder, contender: Contender) -> bool:
    """Each run reads the files anew, and they may have been others at the time."""
    read = run.read_result().fingerprints
    return all(read.get(name) == contender.measures.fingerprints.get(name) for name in ("data", "init"))


def _train(
    source: Path,
    split: str | None,
    metric: str,
    curve: Sequence[float],
    config: Config,
    world: "World",
    show: Callable[[Progress], None],
) -> Outcome:
    """One rank, in a worker. A row is watched before its checkpoint is saved, so a resumed run ends alike."""
    from tercet.jobs.run import run_rank  # Here, since they need torch.
    from tercet.referee.inspection import running_source
    from tercet.referee.scoring import score_run

    def watch(progress: Progress) -> None:
        if progress.step > progress.steps:
            raise RuleError(f"It trained on beyond its {progress.steps:,} steps.")
        if "val/loss" in progress.row and is_hopeless(losses := validation_losses(RunFolder(progress.folder)), curve):
            raise HopelessError(
                f"Its curve was hopeless: val/loss was {losses[-1]:.4g} after {progress.step:,} of {progress.steps:,} "
                f"steps, and the champion's was {curve[len(losses) - 1]:.4g}."
            )
        show(progress)

    with running_source(source):
        return run_rank(config, world, watch, partial(score_run, split, metric))
