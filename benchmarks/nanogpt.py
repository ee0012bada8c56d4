"""Tiny Shakespeare beside nanoGPT itself, which runs from the checkout that $NANOGPT names."""

import os
import re
import runpy
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from races import N_SEEDS, US, Race
from tercet.data.corpora.published import published
from tercet.data.readers.lines import read_lines
from timing import Point, Row, Timed, run_timed, speed_up, spread, train_timed

RACE = Race("Shakespeare, to a loss of 1.88", "val/loss", 1.88, "experiment=shakespeare_race")
CONTEXT, EVALUATES_EVERY = 64, 250
# Its README's command for a CPU, and then what each contender changes.
COMMAND = (
    "train.py config/train_shakespeare_char.py --device=cpu --compile=False --eval_iters=20 --log_interval=1 "
    f"--block_size={CONTEXT} --batch_size=12 --n_head=4 --dropout=0.0 --always_save_checkpoint=True"
)
PUBLISHED = {"n_layer": 4, "n_embd": 128, "learning_rate": 1e-3, "max_iters": 2000}
TUNED = {"n_layer": 2, "n_embd": 96, "learning_rate": 6e-3, "max_iters": 1500}


def to_character_loss() -> Iterator[Row | Point]:
    """Each of our seeds is followed by a run of the tuned peer. The published one is slow, and runs once."""
    if "NANOGPT" not in os.environ:
        print("Skipped: set NANOGPT to a checkout of karpathy/nanoGPT.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = _prepared(Path(os.environ["NANOGPT"]), Path(scratch, "nanoGPT"))
        train_timed(f"{RACE.overrides} trainer.max_steps=1")  # Our corpus is tokenised beforehand too.
        rounds = [(train_timed(f"{RACE.overrides} seed={n + 1}"), _train(folder, TUNED)) for n in range(N_SEEDS)]
        slow = _train(folder, PUBLISHED)
    ours, tuned = zip(*rounds, strict=True)
    contenders = {US: ours, "nanoGPT, tuned": tuned, "nanoGPT as published": [slow]}
    points = {name: [RACE.point(name, run.training, run.loss, 0) for run in runs] for name, runs in contenders.items()}
    for own in points.values():
        yield from own
    yield RACE.our_row(points[US])
    for name, theirs in list(contenders.items())[1:]:
        seconds = statistics.median(run.training for run in theirs)
        ratio = spread([seconds / run.training for run in ours], "{:.1f}×")
        yield Row(f"{RACE.title}: sooner than {name}", f"{ratio}: it has {theirs[0].loss:.4g} after {seconds:.0f} s")
    wholes = [run.whole for run in ours]
    ratio = speed_up(wholes, [run.whole for run in tuned])
    yield Row("The whole command, against nanoGPT, tuned", f"{ratio}: ours takes {statistics.median(wholes):.1f} s")


def _prepared(checkout: Path, folder: Path) -> Path:
    """A copy, since its scripts write beside themselves."""
    shutil.copytree(checkout, folder, ignore=shutil.ignore_patterns(".git", "*.bin", "out*"))
    lines = read_lines(published("tinyshakespeare", "input.txt"))
    (folder / "data/shakespeare_char/input.txt").write_text("".join(f"{line}\n" for line in lines))
    run_timed([sys.executable, "data/shakespeare_char/prepare.py"], folder)
    return folder


def _train(folder: Path, settings: dict[str, float]) -> Timed:
    options = [f"--{key}={value}" for key, value in (settings | {"lr_decay_iters": settings["max_iters"]}).items()]
    whole, log = run_timed([sys.executable, *COMMAND.split(), *options], folder)
    # The time of a step that evaluates includes that, so it is taken to cost as the others do.
    steps = re.findall(r"iter (\d+): .* time ([\d.]+)ms", log)
    step = statistics.mean(float(time) / 1000 for number, time in steps if int(number) % EVALUATES_EVERY)
    return Timed(whole, step * settings["max_iters"], _whole_split_loss(folder))


@torch.no_grad()
def _whole_split_loss(folder: Path) -> float:
    """Its own figure is of 20 random batches, which moves in the second decimal."""
    theirs, stored = runpy.run_path(str(folder / "model.py")), torch.load(folder / "out-shakespeare-char/ckpt.pt")
    model = theirs["GPT"](theirs["GPTConfig"](**stored["model_args"])).eval()
    model.load_state_dict(stored["model"])
    tokens = torch.from_numpy(np.fromfile(folder / "data/shakespeare_char/val.bin", np.uint16).astype(np.int64))
    windows = tokens.unfold(0, CONTEXT + 1, CONTEXT)  # (N, CONTEXT + 1)
    losses = [len(rows) * model(rows[:, :-1], rows[:, 1:].contiguous())[1] for rows in windows.split(64)]
    return float(sum(losses) / len(windows))
