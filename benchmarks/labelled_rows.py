"""What reading a table adds to tokenising it, and how quickly the limits refuse: `python benchmarks/labelled_rows.py`.

Rows are random words with Zipf's frequencies. Each step has a process and a cold cache of its own, and is timed in CPU
seconds of all its threads, without its imports, so that other work on the machine counts little. Linux only.
"""

import argparse
import gzip
import multiprocessing
import os
import resource
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from tercet.errors import InputError
from tercet.jobs.compose import Composer
from tercet.tasks.classification import Classification  # noqa: F401, so that its import is not timed.
from tercet.text.kinds import train_tokenizer
from tercet.training.plan import Plan

MEMORY_CAP = 2**31  # On top of what the imports take.


def write_rows(path: Path, n_rows: int) -> None:
    rng, frequencies = np.random.default_rng(0), 1 / np.arange(1, 30_001)
    words = np.array(["".join(rng.choice(list("etaoinshrdlcumwf"), rng.integers(2, 9))) for _ in frequencies], object)
    rows = words[rng.choice(len(words), (n_rows, 20), p=frequencies / frequencies.sum())].tolist()
    texts = [" ".join(row[:length]) for row, length in zip(rows, rng.integers(4, 21, n_rows), strict=True)]
    path.write_text("text,label\n" + "".join(f"{text},{number % 5}\n" for number, text in enumerate(texts)))


def tokenise(path: Path) -> None:
    """Train the default tokenizer on the texts, and encode them."""
    texts = [line.rpartition(",")[0] for line in path.read_text().splitlines()[1:]]
    tokenizer = train_tokenizer(texts, "bpe", 8000)
    for start in range(0, len(texts), 10_000):
        tokenizer.encode(texts[start : start + 10_000])


def prepare(path: Path, task: str = "classification") -> None:
    """All that `tercet prepare` does before it prints."""
    Plan.make(Composer().config([f"task={task}", "data=files", f"data.train={path}"])).warnings()


def refuse(path: Path, task: str) -> str:
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY_CAP,) * 2)
    try:
        prepare(path, task)
    except InputError as error:
        return str(error).replace(f"{path.parent}/", "").partition(". ")[0]
    raise AssertionError(f"{path} was not refused")


def write_oversized(folder: Path) -> dict[Path, str]:
    """A file past each limit, and the task to read it for."""
    (folder / "line.txt.gz").write_bytes(gzip.compress(b"a" * 2**24) * 256)
    (folder / "questions.json.gz").write_bytes(gzip.compress(b" " * 2**24) * 256)
    (folder / "rows.csv.gz").write_bytes(gzip.compress(b"good,1\n" * 2**21) * 256)
    (folder / "nested.jsonl").write_text('{"a":' * 10**6)
    with zipfile.ZipFile(folder / "chats.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.jsonl", b"{}\n" * 2**25)
    with (folder / "array.json").open("w") as file:
        file.write("[\n" + '{"text": "a"},\n' * 10**5)
        file.truncate(2**31)
    tasks = {"line.txt.gz": "lm", "questions.json.gz": "qa", "rows.csv.gz": "classification", "nested.jsonl": "chat"}
    return {folder / name: task for name, task in (tasks | {"chats.zip": "chat", "array.json": "lm"}).items()}


def _timed(step: Callable[..., object], *arguments: object) -> tuple[float, object]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TERCET_CACHE"], start = cache, time.process_time()
        outcome = step(*arguments)
        return time.process_time() - start, outcome


def measure(step: Callable[..., object], *arguments: object) -> tuple[float, object]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_timed, step, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[50_000, 500_000])
    with tempfile.TemporaryDirectory() as name:
        print("| Rows | Tokenizer alone | Prepare | Ratio |\n|---|---|---|---|")
        for n_rows in parser.parse_args().rows:
            write_rows(path := Path(name, "rows.csv"), n_rows)
            alone, whole = (measure(step, path)[0] for step in (tokenise, prepare))
            print(f"| {n_rows:,} | {alone:.1f} s | {whole:.1f} s | {whole / alone:.2f} |", flush=True)
        print("\n| Task | Refused in | Message |\n|---|---|---|")
        for path, task in write_oversized(Path(name)).items():
            print("| `{}` | {:.1f} s | {} |".format(task, *measure(refuse, path, task)), flush=True)


if __name__ == "__main__":
    main()
