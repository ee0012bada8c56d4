"""Whole commands beside the same commands of a release, in the checkout that RELEASE names."""

import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tercet.distributed import World
from tercet.training.run_spec import resolve_precision
from timing import COMPILED, Row, environment_of, in_turns, plan_of, run_timed, speed_up
from training import MODELS

ROUNDS = 3
STEPS = "size=tiny trainer.max_steps=100 trainer.val_every_n_steps=100 trainer.log_every_n_steps=100"
GRID = "-m pe=sinusoidal,learned,rope,alibi seed=1,2,3,4,5"
SHORT_RUN = "experiment=shakespeare_quick model.d_model=96 model.n_layers=2 trainer.max_steps=200"


def train(overrides: str, env: dict[str, str]) -> tuple[float, float]:
    """The seconds of the command, and those of training on a token."""
    with tempfile.TemporaryDirectory() as folder:
        whole, _ = run_timed([sys.executable, "-m", "tercet", "train", *overrides.split(), "logger=none"], folder, env)
        results = [json.loads(path.read_text()) for path in Path(folder).rglob("result.json")]
    return whole, statistics.mean(result["train_seconds"] / result["train_tokens"] for result in results)


def steps() -> Iterator[Row]:
    translator = f"{MODELS['Marian']} task.beam=1 task.max_output=1 {STEPS}"
    for precision in dict.fromkeys(["32-true", resolve_precision(plan_of(translator).config, World().device)]):
        title = f"Tokens/s at `size=tiny` against `15c4caa`, in `{precision}`"
        yield from _compare(title, f"{translator} trainer.precision={precision}", ROUNDS, by_token=True)


def study() -> Iterator[Row]:
    title = "A study of 20 short runs, from the command to the report, against `15c4caa`"
    return _compare(title, f"{GRID} {SHORT_RUN}", rounds=2, by_token=False)


def _compare(title: str, overrides: str, rounds: int, by_token: bool) -> Iterator[Row]:
    if "RELEASE" not in os.environ:
        print("Skipped: set RELEASE to a checkout of 15c4caa.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as caches:
        ours = environment_of(Path(__file__).parents[1], Path(caches, "ours"))
        theirs = environment_of(Path(os.environ["RELEASE"]), Path(caches, "release"))
        for env in (ours, theirs):  # Fills their caches of data.
            train(f"{overrides.removeprefix(GRID)} trainer.max_steps=1", env)
        cold, _ = train(f"{overrides} {COMPILED}", ours)

        sides = {"compiled": (COMPILED, ours), "default": ("", ours), "release": ("", theirs)}
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}

        def run(name: str, number: int) -> None:
            more, env = sides[name]
            runs[name].append(train(f"{overrides} {more}", env))

        in_turns({name: partial(run, name) for name in sides}, rounds, warm_up=0)
    times = {name: [token if by_token else whole for whole, token in own] for name, own in runs.items()}
    usual = {name: statistics.median(whole for whole, _ in own) for name, own in runs.items()}
    seconds = f"the command takes {usual['compiled']:.0f} s, and {cold:.0f} s if it has yet to compile"
    yield Row(f"{title}, compiled", f"{speed_up(times['compiled'], times['release'])}: {seconds}")
    seconds = f"the command takes {usual['default']:.0f} s, and the release's {usual['release']:.0f} s"
    yield Row("The same with `trainer.compile=auto`", f"{speed_up(times['default'], times['release'])}: {seconds}")
