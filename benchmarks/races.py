"""Time to the same validation score, each side with its own recipe. Only training steps are timed."""

import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import rivals
from tercet.allocator import keep_memory
from tercet.distributed import World
from tercet.inference.model import Model
from tercet.jobs.run import open_run
from tercet.models.evaluation import Evaluation
from tercet.runs.folder import RunFolder
from tercet.studies.runs import badness
from tercet.training.fit import fit
from tercet.training.plan import Plan
from timing import Point, Row, plan_of, spread

US = "Tercet"
# What a peer is given, in multiples of our time: for each pilot, for its first long run, and after a hit or a miss.
PILOT, FIRST, SHORTER, LONGER = 0.5, 3, 2, 5
N_SEEDS = 3

TRANSLATOR = "experiment=multi30k_quick trainer.max_epochs=1.5 data.batch_tokens=1000"
MASKED_MODEL = "experiment=wikitext2_bert_quick model.dropout=0 trainer.max_steps=340 optim.lr=0.024"

Rival = Callable[[rivals.Trial], float]
"""Trains, and returns its score."""


def train(plan: Plan) -> tuple[Model, float]:
    """Our model, and its seconds."""
    with tempfile.TemporaryDirectory() as folder:
        opened = open_run(plan, World(), RunFolder(Path(folder)))
        model = Model.build(plan.spec, plan.task.tokenizer, fit(plan, World(), opened.folder).weights)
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

    def against(self, peers: Mapping[str, tuple[Rival, Sequence[float]]]) -> Iterator[Row | Point]:
        """Each peer has a pilot at each rate, and a long run at the best. The best peer has a second long run."""
        ours: list[Point] = []
        theirs: dict[str, list[Point]] = {name: [] for name in peers}

        def run_ours() -> Iterator[Point]:  # Amid theirs, so that both meet the same machine.
            if len(ours) < N_SEEDS:
                ours.append(self.ours(seed=len(ours) + 1))
                yield ours[-1]

        def run_theirs(name: str, multiple: float, lr: float) -> Iterator[Point]:
            seconds = multiple * statistics.median(run.seconds for run in ours)
            trial = rivals.Trial(lr, seconds, beam=1 if multiple == PILOT else 4)
            theirs[name].append(self.point(name, seconds, peers[name][0](trial), lr))
            yield theirs[name][-1]

        def best(runs: Iterable[Point]) -> Point:
            return min(runs, key=lambda run: badness(self.metric, run.score))

        for name, (_, rates) in peers.items():
            yield from run_ours()
            for lr in rates:
                yield from run_theirs(name, PILOT, lr)
            yield from run_theirs(name, FIRST, best(theirs[name]).lr)
        while len(ours) < N_SEEDS:
            yield from run_ours()
        leader = best(runs[-1] for runs in theirs.values())
        yield from run_theirs(leader.contender, SHORTER if self.reached(leader) else LONGER, leader.lr)
        yield self.our_row(ours)
        for name, runs in theirs.items():
            yield Row(f"{self.title}: sooner than {name}", self._bounds(runs, ours))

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
    plan = plan_of(f"{TRANSLATOR} recipe=vaswani")
    peers = {
        "Marian": (partial(rivals.marian, plan), (1e-3, 2e-3, 4e-3)),
        "JoeyNMT": (partial(rivals.joeynmt, plan, rivals.joeynmt_python()), (2e-3, 4e-3, 8e-3)),
    }
    return Race("Multi30k, to 30 BLEU", "val/bleu", 30, TRANSLATOR).against(peers)


def to_masked_loss() -> Iterator[Row | Point]:
    keep_memory()
    peer = partial(rivals.bert, plan_of(f"{MASKED_MODEL} recipe=bert pe=learned"))
    race = Race("WikiText-2, to an MLM loss of 4.25", "val/loss", 4.25, MASKED_MODEL)
    return race.against({"BERT": (peer, (5e-4, 1e-3, 2e-3))})
