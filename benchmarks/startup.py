"""Seconds from the end of the imports to the end of a cached run's first step: `python benchmarks/startup.py`."""

import multiprocessing
import tempfile
import time
from pathlib import Path

import tercet.cli.configured
import tercet.jobs.launch
import tercet.training.tracking  # noqa: F401
from tercet.cli.main import main
from timing import spread

RUN = ["train", "experiment=multi30k_quick", "logger.mode=offline", "trainer.log_every_n_steps=1"]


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


if __name__ == "__main__":
    first_step()  # Fills the cache.
    print(spread([first_step() for _ in range(5)], "{:.1f} s"))
