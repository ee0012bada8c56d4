"""Time to the same validation score, each side with its own recipe. Only training steps are timed."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import rivals
from tercet.allocator import keep_memory
from tercet.distributed import World
from tercet.inference.model import Model
from tercet.jobs.opening import open_run
from tercet.models.evaluation import Evaluation
from tercet.runs.folder import RunFolder
from tercet.studies.scores import badness
from tercet.training.fit import fit
from tercet.training.plan import Plan
from tercet.training.run_spec import RunSpec
from timing import Point, Row, plan_of, spread

US = "Tercet"
# Shares of a peer's long run: for each pilot, and for the next run if that one reached the goal.
PILOT, SHORTER = 1 / 6, 0.7
N_SEEDS = 3

TRANSLATOR = "experiment=multi30k_race"
PAPER_TRANSLATOR = "experiment=multi30k_quick trainer.max_epochs=1.5 data.batch_tokens=1000"
MASKED_MODEL = "experiment=wikitext2_bert_quick pe=learned model.dropout=0 trainer.max_steps=210"

Rival = Callable[[rivals.Trial], float]
"""Trains, and returns its score."""


def train(plan: Plan) -> tuple[Model, float]:
    """Our model, and its seconds."""
    with tempfile.TemporaryDirectory() as folder:
        opened = open_run(plan, World(), RunFolder(Path(folder)))
        trained = fit(plan, RunSpec.of(plan, World()), World(), opened.folder).model
        model = Model(trained.spec, trained.task, trained.module)
        return model, opened.folder.read_result().train_seconds


@dataclass(frozen=True)
class Race:
    title: str
    metric: str
    goal: float
    overrides: str

    def point(self, contender: str, seconds: float, score: float, lr: float) -> Point:
        return Point(self.title, contender, seconds, score, self.goal, lr)

    def reached(self, point: Point) -> bool:
        return badness(self.metric, point.score) <= badness(self.metric, self.goal)

    def ours(self, seed: int) -> Point:
        plan = plan_of(f"{self.overrides} seed={seed} trainer.val_every_n_steps=1000000")
        model, seconds = train(plan)
        scores = Evaluation(plan.task, plan.splits["val"], plan.config.data.split_seed).scores(model.module)
        return self.point(US, seconds, scores.metrics[self.metric], plan.schedule.peak)

    def our_row(self, runs: Sequence[Point]) -> Row:
        scores = sorted(run.score for run in runs)
        missed = "" if all(map(self.reached, runs)) else f", **missing {self.goal}**"
        seconds = spread([run.seconds for run in runs], "{:.0f} s")
        return Row(
            f"{self.title}: Tercet, {len(runs)} seeds", f"{scores[0]:.4g} to {scores[-1]:.4g} in {seconds}{missed}"
        )

    def against(self, name: str, peer: Rival, rates: Sequence[float], multiple: float) -> Iterator[Row | Point]:
        """The peer has a pilot at each rate, and `multiple` times our time at the best. Then less, until it misses."""
        ours = [self.ours(seed=1)]
        theirs: list[Point] = []

        def run_theirs(share: float, lr: float) -> Point:
            seconds = share * multiple * statistics.median(run.seconds for run in ours)
            trial = rivals.Trial(lr, seconds, beam=1 if share == PILOT else 4)
            theirs.append(self.point(name, seconds, peer(trial), lr))
            return theirs[-1]

        for lr in rates:
            yield run_theirs(PILOT, lr)
        # Amid theirs, so that both meet the same machine.
        ours += [self.ours(seed) for seed in range(2, N_SEEDS + 1)]
        yield from ours
        share, lr = 1.0, min(theirs, key=lambda run: badness(self.metric, run.score)).lr
        yield run_theirs(share, lr)
        while self.reached(theirs[-1]):
            share *= SHORTER
            yield run_theirs(share, lr)
        yield self.our_row(ours)
        yield Row(f"{self.title}: sooner than {name}", self._bounds(theirs, ours))

    def _bounds(self, theirs: Sequence[Point], ours: Sequence[Point]) -> str:
        """Their longest miss and their shortest hit, as multiples of our median time."""
        unit = statistics.median(run.seconds for run in ours)
        miss = max((run for run in theirs if not self.reached(run)), key=lambda run: run.seconds, default=None)
        hit = min(filter(self.reached, theirs), key=lambda run: run.seconds, default=None)
        bounds = {"over": miss, "at most": hit}
        return ", ".join(
            f"{word} {run.seconds / unit:.1f}× (it has {run.score:.4g} after {run.seconds:.0f} s)"
            for word, run in bounds.items()
            if run
        )


def to_bleu() -> Iterator[Row | Point]:
    keep_memory()
    peer = partial(rivals.marian, plan_of(f"{TRANSLATOR} recipe=vaswani model.dropout=0"))
    return Race("Multi30k, to 30 BLEU", "val/bleu", 30, TRANSLATOR).against("Marian", peer, (1.5e-3, 3e-3, 6e-3), 5)


def to_bleu_beside_joeynmt() -> Iterator[Row | Point]:
    keep_memory()
    peer = partial(rivals.joeynmt, plan_of(f"{PAPER_TRANSLATOR} recipe=vaswani"), rivals.joeynmt_python())
    race = Race("Multi30k, to 30 BLEU with recipe=fast", "val/bleu", 30, PAPER_TRANSLATOR)
    return race.against("JoeyNMT", peer, (2e-3, 4e-3, 8e-3), 3)


def to_masked_loss() -> Iterator[Row | Point]:
    keep_memory()
    peer = partial(rivals.bert, plan_of(f"{MASKED_MODEL} recipe=bert"))
    race = Race("WikiText-2, to an MLM loss of 4.25", "val/loss", 4.25, f"{MASKED_MODEL} recipe=modern")
    return race.against("BERT", peer, (5e-4, 1e-3, 2e-3), 5)
