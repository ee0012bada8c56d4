"""Time to the same validation score, each side with its own recipe. Only training steps are timed."""

import math
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import rivals
from search import Raced, Settings, Trial, candidates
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
from timing import COMPILED, Point, Row, plan_of, spread

US = "Tercet"
# Shares of a peer's long run: for each pilot, and for the next run if that one reached the goal.
PILOT, SHORTER = 1 / 3, 0.8
N_SEEDS = 3

TRANSLATOR = "experiment=multi30k_race"
PAPER_TRANSLATOR = "experiment=multi30k_quick trainer.max_epochs=1.5 data.batch_tokens=1000"
MASKED_MODEL = "experiment=wikitext2_bert_quick pe=learned model.dropout=0 trainer.max_steps=210"

Rival = Callable[[Trial], Raced]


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

    def point(self, contender: str, seconds: float, score: float, pilot: bool = False) -> Point:
        return Point(self.title, contender, seconds, score, self.goal, pilot)

    def reached(self, point: Point) -> bool:
        return badness(self.metric, point.score) <= badness(self.metric, self.goal)

    def ours(self, seed: int) -> Point:
        plan = plan_of(f"{self.overrides} seed={seed} trainer.val_every_n_steps=1000000")
        model, seconds = train(plan)
        scores = Evaluation(plan.task, plan.splits["val"], plan.config.data.split_seed).scores(model.module)
        return self.point(US, seconds, scores.metrics[self.metric])

    def our_row(self, runs: Sequence[Point]) -> Row:
        scores = sorted(run.score for run in runs)
        missed = "" if all(map(self.reached, runs)) else f", **missing {self.goal}**"
        seconds = spread([run.seconds for run in runs], "{:.3g} s")
        return Row(
            f"{self.title}: Tercet, {len(runs)} seeds", f"{scores[0]:.4g} to {scores[-1]:.4g} in {seconds}{missed}"
        )

    def against(
        self, name: str, peer: Rival, start: Settings, multiple: float, ours: Callable[[int], Point] | None = None
    ) -> Iterator[Row | Point]:
        """The peer searches from `start`, and gets `multiple` times our time. Then less, until it misses."""
        ours = ours or self.ours
        own, tried, pilots = [ours(1)], list[Point](), dict[Settings, float]()
        for settings in candidates(start, pilots.__getitem__):
            raced = peer(Trial(settings, PILOT * multiple * own[0].seconds, final=False))
            pilots[settings] = badness(self.metric, raced.score) if math.isfinite(raced.score) else math.inf
            if math.isfinite(raced.score):
                tried.append(self.point(name, raced.seconds, raced.score, pilot=True))
                yield tried[-1]
        own += [ours(seed) for seed in range(2, N_SEEDS + 1)]  # Amid theirs, so that both meet the same machine.
        yield from own

        best, seconds = min(pilots, key=pilots.__getitem__), multiple * statistics.median(run.seconds for run in own)
        theirs: list[Point] = []
        while not theirs or self.reached(theirs[-1]):
            raced = peer(Trial(best, seconds * SHORTER ** len(theirs), final=True))
            theirs.append(self.point(name, raced.seconds, raced.score))
            yield theirs[-1]
        yield self.our_row(own)
        yield Row(f"{self.title}: sooner than {name}", self._bounds(tried, theirs, own))
        yield Row(f"What the search chose for {name}", f"{best}; {raced.way}")

    def _bounds(self, tried: Sequence[Point], theirs: Sequence[Point], ours: Sequence[Point]) -> str:
        """Their shortest hit, be it a trial's, and their longest miss below it, as multiples of our median time."""
        unit = statistics.median(run.seconds for run in ours)
        hit = min(filter(self.reached, [*tried, *theirs]), key=lambda run: run.seconds, default=None)
        misses = [run for run in theirs if not self.reached(run) and (hit is None or run.seconds < hit.seconds)]
        miss = max(misses, key=lambda run: run.seconds, default=None)
        bounds = {"over": miss, "at most": hit}
        return ", ".join(
            f"{word} {run.seconds / unit:.1f}× (it has {run.score:.4g} after {run.seconds:.3g} s)"
            for word, run in bounds.items()
            if run
        )


def to_bleu() -> Iterator[Row | Point]:
    keep_memory()
    peer = rivals.Shaped(rivals.marian, f"{TRANSLATOR} recipe=vaswani model.dropout=0")
    return Race("Multi30k, to 30 BLEU", "val/bleu", 30, f"{TRANSLATOR} {COMPILED}").against(
        "Marian", peer, peer.start(3e-3), 4
    )


def to_bleu_beside_joeynmt() -> Iterator[Row | Point]:
    keep_memory()
    peer = rivals.Shaped(partial(rivals.joeynmt, rivals.joeynmt_python()), f"{PAPER_TRANSLATOR} recipe=vaswani")
    race = Race("Multi30k, to 30 BLEU with recipe=fast", "val/bleu", 30, PAPER_TRANSLATOR)
    return race.against("JoeyNMT", peer, peer.start(4e-3), 3)


def to_masked_loss() -> Iterator[Row | Point]:
    keep_memory()
    peer = rivals.Shaped(rivals.bert, f"{MASKED_MODEL} recipe=bert")
    race = Race("WikiText-2, to an MLM loss of 4.25", "val/loss", 4.25, f"{MASKED_MODEL} recipe=modern")
    return race.against("BERT", peer, peer.start(1e-3), 5)
