"""How time and memory grow with the corpus: `python benchmarks/large_corpus.py [PAIRS ...]`. Linux only.

Each corpus is made of random words with Zipf's frequencies. It is prepared from cold, with its validation and test
parts held out, and a very small model then trains on a fixed share of an epoch.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

MODEL = ["model.d_model=32", "model.n_layers=1", "model.d_ff=64", "tokenizer.vocab_size=2000", "task.beam=1"]
TRAINING = ["trainer.max_epochs=0.01", "trainer.val_every_n_steps=1000000", "data.batch_tokens=4000", "logger=none"]
ALPHABETS = {"en": "etaoinshrdlcumwfgypb", "ko": "이다는에을의가고하지서한로기은도사리자대"}
WORDS, BLOCK = 30_000, 50_000


def write_corpus(folder: Path, n_pairs: int) -> list[Path]:
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, WORDS + 1)
    paths = [folder / f"train.{language}" for language in ALPHABETS]
    vocabularies = [
        np.array(["".join(rng.choice(list(alphabet), rng.integers(1, 6))) for _ in range(WORDS)], dtype=object)
        for alphabet in ALPHABETS.values()
    ]
    for start in range(0, n_pairs, BLOCK):
        lengths = rng.integers(4, 20, min(BLOCK, n_pairs - start)).tolist()
        numbers = rng.choice(WORDS, (len(lengths), 20), p=frequencies / frequencies.sum())
        for path, vocabulary in zip(paths, vocabularies, strict=True):
            rows = vocabulary[numbers].tolist()
            with path.open("a", encoding="utf-8") as file:
                file.writelines(" ".join(row[:length]) + "\n" for row, length in zip(rows, lengths, strict=True))
    return paths


def measure(arguments: list[str], cache: Path) -> tuple[float, float]:
    """Seconds, and the peak of the memory that is not a mapped file, in GB."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "tercet", *arguments]
    process = subprocess.Popen(command, env=os.environ | {"TERCET_CACHE": str(cache)}, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(OSError):
            if found := re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
                peak = max(peak, int(found[1]) * 1024)
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"tercet {arguments[0]} failed")
    return time.perf_counter() - start, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=int, nargs="*", default=[500_000, 5_000_000])
    print("| Pairs | Text | Prepare | Peak memory | Train 1% of an epoch | Peak memory |\n|---|---|---|---|---|---|")
    for n_pairs in parser.parse_args().pairs:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            source, target = write_corpus(folder, n_pairs)
            overrides = ["data=files", f"data.train=[{source},{target}]", f"output_dir={folder}", *MODEL, *TRAINING]
            costs = [measure([verb, *overrides], folder / "cache") for verb in ("prepare", "train")]
            megabytes = (source.stat().st_size + target.stat().st_size) / 1e6
            cells = " | ".join(f"{seconds:.0f} s | {peak:.2f} GB" for seconds, peak in costs)
            print(f"| {n_pairs:,} | {megabytes:.0f} MB | {cells} |", flush=True)


if __name__ == "__main__":
    main()
