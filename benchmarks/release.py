"""Whole commands beside the same commands of a release, in the checkout that RELEASE names."""

import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import Row, environment_of, in_turns, run_timed, speed_up
from training import MODELS

ROUNDS = 3
STEPS = "size=tiny trainer.max_steps=100 trainer.val_every_n_steps=100 trainer.log_every_n_steps=100"
STUDY = "-m pe=sinusoidal,learned,rope,alibi seed=1,2,3,4,5 experiment=shakespeare_quick"
STUDY += " model.d_model=96 model.n_layers=2 trainer.max_steps=200"


class Side:
    """One checkout, with a cache of its own."""

    def __init__(self, checkout: Path, cache: Path) -> None:
        self.env = environment_of(checkout, cache)
        self.results: list[dict[str, float]] = []

    def train(self, overrides: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            run_timed([sys.executable, "-m", "tercet", "train", *overrides.split(), "logger=none"], folder, self.env)
            self.results += [json.loads(path.read_text()) for path in Path(folder).rglob("result.json")]


def beside_a_release() -> Iterator[Row]:
    if "RELEASE" not in os.environ:
        print("Skipped: set RELEASE to a checkout of 15c4caa.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as caches:
        checkouts = {"ours": Path(__file__).parents[1], "release": Path(os.environ["RELEASE"])}
        sides = {name: Side(checkout, Path(caches, name)) for name, checkout in checkouts.items()}

        def seconds_of(overrides: str, rounds: int = ROUNDS) -> list[list[float]]:
            commands = {name: lambda _, side=side: side.train(overrides) for name, side in sides.items()}
            return list(in_turns(commands, rounds, warm_up=0).values())

        for precision in ("32-true", "bf16-mixed"):
            seconds_of(f"{MODELS['Marian']} task.beam=1 task.max_output=1 {STEPS} trainer.precision={precision}")
            paces = [
                [result["train_seconds"] / result["train_tokens"] for result in side.results[-ROUNDS:]]
                for side in sides.values()
            ]
            yield Row(f"Tokens/s at `size=tiny` against `15c4caa`, in `{precision}`", speed_up(*paces))

        seconds_of("experiment=shakespeare_quick trainer.max_steps=1", rounds=1)  # Fills the caches.
        ours, theirs = seconds_of(STUDY, rounds=2)
        ratio = f"{speed_up(ours, theirs)}: ours takes {statistics.median(ours):.0f} s"
        yield Row("A study of 20 short runs, from the command to the report, against `15c4caa`", ratio)
