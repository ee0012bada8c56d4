"""Tiny Shakespeare beside nanoGPT itself, which runs from the checkout that $NANOGPT names."""

import os
import re
import runpy
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from races import N_SEEDS, US, Race
from search import Raced, Settings, Trial, Way
from tercet.data.corpora.published import published
from tercet.data.readers.lines import read_lines
from timing import COMPILED, Point, Row, Timed, environment_of, run_timed, speed_up, train_timed

RACE = Race("Shakespeare, to a loss of 1.88", "val/loss", 1.88, f"experiment=shakespeare_race {COMPILED}")
CONTEXT, TIMED_STEPS = 64, 150
# Its README's command for a CPU, without the settings that are searched.
COMMAND = (
    "config/train_shakespeare_char.py --device=cpu --eval_iters=20 --log_interval=1 "
    f"--block_size={CONTEXT} --n_head=4 --dropout=0.0 --always_save_checkpoint=True"
)
PUBLISHED, PUBLISHED_STEPS = Settings(lr=1e-3, batch_tokens=12 * CONTEXT, width=128, layers=4), 2000
START = PUBLISHED._replace(lr=6e-3, batch_tokens=1024, width=96, layers=2)  # Our shape and batch.
# It has no bf16 on a CPU, so its script is run under autocast.
IN_BF16 = "import runpy, torch; torch.autocast('cpu', cache_enabled=False).__enter__(); runpy.run_path('train.py')"


class NanoGPT:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.hits: dict[float, tuple[Settings, int, Way]] = {}  # The runs that reached the goal, by their seconds.

    def __call__(self, trial: Trial) -> Raced:
        """Its schedule counts steps, so a few are timed first."""
        way = self.quickest(trial.settings, trial.final)
        steps = round(trial.seconds / self.step_seconds(trial.settings, way))
        run = self.train(trial.settings, steps, way)
        if run.loss <= RACE.goal:
            self.hits[run.training] = trial.settings, steps, way
        return Raced(run.loss, run.training, way)

    def quickest(self, settings: Settings, may_compile: bool) -> Way:
        way = min(Way(bf16=False), Way(bf16=True), key=partial(self.step_seconds, settings if may_compile else START))
        return min(way, way._replace(compiled=may_compile), key=partial(self.step_seconds, settings))

    def step_seconds(self, settings: Settings, way: Way) -> float:
        return _step_seconds(self.folder, settings._replace(lr=START.lr), way)

    def train(self, settings: Settings, steps: int, way: Way) -> Timed:
        whole, step = _run(self.folder, settings, steps, way)
        return Timed(whole, step * steps, _whole_split_loss(self.folder))


def to_character_loss() -> Iterator[Row | Point]:
    if "NANOGPT" not in os.environ:
        print("Skipped: set NANOGPT to a checkout of karpathy/nanoGPT.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as cache:
        env = environment_of(Path(__file__).parents[1], Path(cache))
        train_timed(f"{RACE.overrides} trainer.compile=false trainer.max_steps=1", env)
        cold, plain = (train_timed(f"{RACE.overrides} trainer.compile={way}", env) for way in ("true", "false"))
    yield Row("Our command if it has yet to compile, and without compiling", f"{cold.whole:.1f} s, {plain.whole:.1f} s")
    train_timed(f"{RACE.overrides} trainer.max_steps=1")  # Tokenises, as theirs is beforehand, and compiles.
    own: list[Timed] = []

    def ours(seed: int) -> Point:
        own.append(train_timed(f"{RACE.overrides} seed={seed}"))
        return RACE.point(US, own[-1].training, own[-1].loss)

    with tempfile.TemporaryDirectory() as scratch:
        peer = NanoGPT(_prepared(Path(os.environ["NANOGPT"]), Path(scratch, "nanoGPT")))
        yield from RACE.against("nanoGPT, tuned", peer, START, 8, ours)
        slow = peer.train(PUBLISHED, PUBLISHED_STEPS, Way())
        yield RACE.point("nanoGPT as published", slow.training, slow.loss)
        ratio = slow.training / statistics.median(run.training for run in own)
        result = f"{ratio:.1f}×: it has {slow.loss:.4g} after {slow.training:.0f} s"
        yield Row(f"{RACE.title}: sooner than nanoGPT as published", result)
        if peer.hits:
            yield _whole_commands(peer.folder, *peer.hits[min(peer.hits)])


def _whole_commands(folder: Path, settings: Settings, steps: int, way: Way) -> Row:
    """Loading compiled code takes time too, so it has the quicker of a compiled command and a plain one."""
    ours, theirs = [], []
    for seed in range(1, N_SEEDS + 1):
        ours.append(train_timed(f"{RACE.overrides} seed={seed}").whole)
        theirs.append(min(_run(folder, settings, steps, one)[0] for one in {way, Way(way.bf16)}))
    result = f"{speed_up(ours, theirs)}: ours takes {statistics.median(ours):.1f} s"
    return Row("The whole command, against nanoGPT's shortest that reached the goal", result)


def _prepared(checkout: Path, folder: Path) -> Path:
    """A copy, since its scripts write beside themselves."""
    shutil.copytree(checkout, folder, ignore=shutil.ignore_patterns(".git", "*.bin", "out*"))
    lines = read_lines(published("tinyshakespeare", "input.txt"))
    (folder / "data/shakespeare_char/input.txt").write_text("".join(f"{line}\n" for line in lines))
    run_timed([sys.executable, "data/shakespeare_char/prepare.py"], folder)
    return folder


@cache
def _step_seconds(folder: Path, settings: Settings, way: Way) -> float:
    return _run(folder, settings, TIMED_STEPS, way)[1]


def _run(folder: Path, settings: Settings, steps: int, way: Way) -> tuple[float, float]:
    """The seconds of the command, and those of a step."""
    options = {
        "n_layer": settings.layers,
        "n_embd": settings.width,
        "batch_size": round(settings.batch_tokens / CONTEXT),
        "learning_rate": settings.lr,
        "compile": way.compiled,
        **dict.fromkeys(["max_iters", "lr_decay_iters", "eval_interval"], steps),
    }
    script = ["-c", IN_BF16] if way.bf16 else ["train.py"]
    arguments = [*COMMAND.split(), *(f"--{key}={value}" for key, value in options.items())]
    whole, log = run_timed([sys.executable, *script, *arguments], folder)
    # The first step and the last include an evaluation, and any compiling.
    milliseconds = [float(time) for time in re.findall(r"iter \d+: .* time ([\d.]+)ms", log)[1:-1]]
    return whole, statistics.mean(milliseconds) / 1000


@torch.no_grad()
def _whole_split_loss(folder: Path) -> float:
    """Its own figure is of 20 random batches, which moves in the second decimal."""
    theirs, stored = runpy.run_path(str(folder / "model.py")), torch.load(folder / "out-shakespeare-char/ckpt.pt")
    model = theirs["GPT"](theirs["GPTConfig"](**stored["model_args"])).eval()
    model.load_state_dict({name.removeprefix("_orig_mod."): value for name, value in stored["model"].items()})
    tokens = torch.from_numpy(np.fromfile(folder / "data/shakespeare_char/val.bin", np.uint16).astype(np.int64))
    windows = tokens.unfold(0, CONTEXT + 1, CONTEXT)  # (N, CONTEXT + 1)
    losses = [len(rows) * model(rows[:, :-1], rows[:, 1:].contiguous())[1] for rows in windows.split(64)]
    return float(sum(losses) / len(windows))
