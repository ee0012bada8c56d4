"""What a step's batch costs the host of one rank of eight, beside the release in the checkout that RELEASE names.

The rank takes its batches from the loader that training uses. For sentence pairs that needs no word from the others, so
they need not run. Each side runs this very file in a process of its own, with its own source first on the path.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from tercet.data.batching import MicroBatch
from tercet.distributed import World
from tercet.jobs.compose import Composer
from tercet.training.plan import Plan
from timing import Row, environment_of, run_timed, speed_up, spread

N_RANKS, N_PAIRS, N_WORDS = 8, 25_000, 2000
EPOCH_STEPS = 28  # About. A round so holds the sorting of one epoch, as the steps of a real corpus do on average.
ROUNDS = 7
SETTINGS = ["experiment=vaswani_base", "data=files", "tokenizer.vocab_size=3000", "logger=none"]


def write_pairs(folder: Path) -> list[str]:
    """Of 10 to 44 random words, each of which becomes one token. Returns the overrides that name the files."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in rng.choice(list("aeioukmnst"), (N_WORDS, 4))])
    for split, count in {"train": N_PAIRS, "val": 20, "test": 20}.items():
        lengths = rng.integers(10, 45, (count, 1)) + [0, 1] * rng.integers(-2, 3, (count, 1))
        pairs = ("\t".join(" ".join(rng.choice(words, length)) for length in pair) for pair in lengths)
        (folder / f"{split}.tsv").write_text("\n".join(pairs))
    return [f"data.{split}={folder / split}.tsv" for split in ("train", "val", "test")]


def loader(plan: Plan, world: World) -> Iterator[MicroBatch]:
    try:
        from tercet.training.loading import TaskData
    except ImportError:  # The release has it elsewhere.
        from tercet.training.module import TaskData

        return TaskData(plan, world, first_step=0).train_dataloader()
    return TaskData(plan.batches, range(plan.steps), passes=1, world=world).train_dataloader()


def one_side(overrides: list[str]) -> None:
    """Print the CPU time for a step in each round, and the tokens of the last round's batches."""
    plan = Plan.make(Composer().config([*SETTINGS, *overrides]))
    batches, seconds = loader(plan, World(size=N_RANKS)), []
    for _ in range(1 + ROUNDS):
        start = time.process_time()
        tokens = [part.whole.tokens for part in islice(batches, EPOCH_STEPS)]
        seconds.append((time.process_time() - start) / EPOCH_STEPS)
    print(json.dumps({"seconds": seconds[1:], "tokens": tokens}))


def one_rank_of_eight() -> Iterator[Row]:
    checkouts = {"ours": Path(__file__).parents[1]}
    if release := os.environ.get("RELEASE"):
        checkouts["release"] = Path(release)
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        overrides = write_pairs(Path(folder))
        for name, checkout in checkouts.items():
            env = environment_of(checkout, Path(folder, name))
            _, printed = run_timed([sys.executable, __file__, *overrides], folder, env | {"OMP_NUM_THREADS": "1"})
            found[name] = json.loads(printed)

    milliseconds = {name: [1000 * seconds for seconds in side["seconds"]] for name, side in found.items()}
    measure = "The host's time for a step of `vaswani_base`, as one rank of eight"
    yield Row(measure, f"{spread(milliseconds['ours'], '{:.2f} ms')} of CPU time")
    if release:
        if found["ours"]["tokens"] != found["release"]["tokens"]:
            raise SystemExit("The two sides took different batches.")
        ratio = speed_up(milliseconds["ours"], milliseconds["release"])
        yield Row(
            "The same: quicker than `15c4caa`", f"{ratio}: it takes {statistics.median(milliseconds['release']):.1f} ms"
        )


if __name__ == "__main__":
    one_side(sys.argv[1:])
