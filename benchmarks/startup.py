"""Whole commands: how soon they start, how they fare on a busy machine, and when a study of short runs ends."""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import tercet.cli.train
import tercet.jobs.launch
import tercet.training.wandb_logger  # noqa: F401
from tercet.cli.main import main
from timing import Row, speed_up, spread, train_timed

RUN = ["train", "experiment=multi30k_quick", "logger.mode=offline", "trainer.log_every_n_steps=1"]
STUDY = ["train", "-m", "pe=rope,alibi", "seed=1,2,3", "experiment=shakespeare_quick", "logger.mode=offline"]
STUDY += ["model.d_model=96", "model.n_layers=2", "trainer.max_steps=200"]
OPENMP_SPINS, SHORT_SPINS = "300000", "300"  # The default of GNU's OpenMP, and ours for a busy machine.


def first_step() -> float:
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("fork").Process(target=main, args=([*RUN, f"output_dir={folder}"],))
        start = time.perf_counter()
        process.start()
        while process.is_alive() and not any(path.stat().st_size for path in Path(folder).glob("*/metrics.jsonl")):
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        if not process.is_alive():
            raise SystemExit("The run ended before its first step.")
        process.terminate()
        process.join()
    return seconds


def study() -> Iterator[Row]:
    """A study of short runs, against the least that its training could take on this machine's cores."""
    command, cores, seconds, floors = [sys.executable, "-m", "tercet", *STUDY], len(os.sched_getaffinity(0)), [], []
    for _ in range(4):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            subprocess.run([*command, f"output_dir={folder}"], check=True, capture_output=True)
            seconds.append(time.perf_counter() - start)
            results = [json.loads(path.read_text()) for path in Path(folder).glob("*/*/result.json")]
        floors.append(sum(one["train_seconds"] * one["hardware"]["threads"] for one in results) / cores)
    seconds, floors = seconds[1:], floors[1:]  # The first fills the cache.
    ratios = spread([own / floor for own, floor in zip(seconds, floors, strict=True)], "{:.2f}")
    yield Row("Six short runs, from the command to the report, with W&B offline", spread(seconds, "{:.1f} s"))
    yield Row("The same, as a multiple of their training's core-seconds divided by the cores", ratios)


def busy_machine() -> Iterator[Row]:
    """Training beside a process that keeps a core busy, and what a short spin would cost on an idle machine."""
    run = "experiment=shakespeare_race trainer.max_steps=80"
    unset = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    spins = {"ours": unset, "default": unset | {"GOMP_SPINCOUNT": OPENMP_SPINS}}
    idle, busy = ({name: [] for name in spins} for _ in range(2))
    for _, name in product(range(3), spins):
        idle[name].append(train_timed(run, spins[name]).training)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                busy[name].append(train_timed(run, spins[name]).training)
            finally:
                other.kill()
    yield Row("Slow-down while another process keeps a core busy", speed_up(idle["ours"], busy["ours"]))
    yield Row("The same, with OpenMP's default spin", speed_up(idle["default"], busy["default"]))
    short = [train_timed(run, unset | {"GOMP_SPINCOUNT": SHORT_SPINS}).training for _ in range(3)]
    yield Row("Time on an idle machine with the short spin, against ours", speed_up(idle["ours"], short))


def startup() -> Iterator[Row]:
    first_step()  # Fills the cache.
    seconds = spread([first_step() for _ in range(3)], "{:.1f} s")
    yield Row("From the imports to the end of a cached run's first step", seconds)
    for arguments in (["--help"], ["train", "model.n_heads=5"]):
        command = [sys.executable, "-X", "importtime", "-m", "tercet", *arguments]
        start = time.perf_counter()
        imports = subprocess.run(command, capture_output=True, text=True).stderr
        torch = "with" if re.search(r"(?m)\| +torch$", imports) else "without"
        yield Row(f"`tercet {' '.join(arguments)}`", f"{time.perf_counter() - start:.1f} s, {torch} torch")
