"""The demo's pictures, speech and episodes. They are written as files, which are then read like a user's own."""

import shutil
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from tercet.console import notice
from tercet.data.layouts import Layout
from tercet.data.store import Array
from tercet.errors import InputError, optional
from tercet.files import cached

ENV = "CartPole-v1"
NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
VOICES = {  # Variants of espeak-ng. No split has a voice of another.
    "train": (*(f"m{n}" for n in "123458"), "f1", "f2", "f3", "klatt", "klatt2", "croak", "Andy", "Annie", "linda"),
    "val": ("m6", "f4"),
    "test": ("m7", "f5", "klatt3"),
}

_ACCENTS = ("en-us", "en-gb", "en-gb-x-rp", "en-gb-scotland")
_DIGITS = {"train": slice(500, None), "val": slice(350, 500), "test": slice(350)}  # Of scikit-learn's 1,797.
_GRID = 3

Write = Callable[[Path, str, int], None]
"""Writes a number of examples of a split into a folder."""


def write_pictures(folder: Path, split: str, count: int) -> None:
    """Two to four digits in a grid, and their names in reading order."""
    (images, labels), rng, captions = _handwriting(split), _rng(split), []
    for number in range(count):
        cells = np.zeros((_GRID**2, 8, 8), np.uint8)
        filled = np.sort(rng.permutation(len(cells))[: rng.integers(2, 5)])
        chosen = rng.integers(len(images), size=len(filled))
        cells[filled] = [_nudged(image, rng) if split == "train" else image for image in images[chosen]]
        pixels = cells.reshape(_GRID, _GRID, 8, 8).swapaxes(1, 2).reshape(8 * _GRID, -1)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        captions.append(_spelt(labels[chosen]))
    _write_table(folder, "png", captions)


def write_digits(folder: Path, split: str, count: int) -> None:
    images, labels = (part[:count] for part in _handwriting(split))
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")
    _write_table(folder, "png", [NUMBERS[label] for label in labels], "label")


def write_speech(folder: Path, split: str, count: int) -> None:
    """One to four digits, at some speed and pitch."""
    if not shutil.which("espeak-ng"):
        raise InputError("The demo's speech comes from espeak-ng. Install it, as with: apt install espeak-ng")
    rng, texts, commands = _rng(split), [], []
    for number in range(count):
        texts.append(_spelt(rng.integers(10, size=rng.integers(1, 5))))
        voice = ["-v", f"{rng.choice(_ACCENTS)}+{rng.choice(VOICES[split])}"]
        manner = ["-s", str(rng.integers(130, 200)), "-p", str(rng.integers(20, 80))]
        commands.append(["espeak-ng", "-z", *voice, *manner, "-w", str(folder / f"{number}.wav"), texts[-1]])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(subprocess.run, check=True), commands))
    _write_table(folder, "wav", texts)


def write_episodes(folder: Path, split: str, count: int) -> None:
    """The expert pushes the cart the way that the pole is about to lean."""
    with optional("gymnasium", extra="actions").make(ENV) as env:
        for number, seed in enumerate(_rng(split).integers(100_000, size=count).tolist()):
            observations, actions, over = [env.reset(seed=seed)[0]], [], False
            while not over:
                actions.append(int(observations[-1] @ [0.02, 0.1, 1, 0.3] > 0))
                observation, _, ended, cut_off, _ = env.step(actions[-1])
                observations.append(observation)
                over = ended or cut_off
            np.savez(folder / f"{number}.npz", obs=observations, acts=actions)


def _folders(write: Write, *counts: int) -> dict[str, list[Path]]:
    def make(root: Path) -> None:
        notice("Making the demo's files. This happens once.")
        for split, count in zip(VOICES, counts, strict=True):
            (root / split).mkdir(parents=True)
            write(root / split, split, count)

    root = cached("demo", [write.__name__, counts], make, code=("data/demo",))
    return {split: [root / split] for split in VOICES}


def _handwriting(split: str) -> tuple[Array, Array]:
    digits = optional("sklearn.datasets", extra="images").load_digits()
    chosen = np.random.default_rng(0).permutation(len(digits.target))[_DIGITS[split]]
    return (digits.images[chosen] * 255 / 16).round().astype(np.uint8), digits.target[chosen]


def _nudged(image: Array, rng: Generator) -> Array:
    """Turned and moved a little, so that a digit which is drawn many times is never quite the same."""
    angle, across, down = rng.uniform(-1, 1, size=3) * [10, 0.5, 0.5]  # Degrees and pixels.
    return np.asarray(Image.fromarray(image).rotate(angle, Image.Resampling.BICUBIC, translate=(across, down)))


def _rng(split: str) -> Generator:
    return np.random.default_rng(list(VOICES).index(split))


def _spelt(digits: Array) -> str:
    return " ".join(NUMBERS[digit] for digit in digits)


def _write_table(folder: Path, suffix: str, texts: Sequence[str], column: str = "text") -> None:
    rows = "".join(f"{number}.{suffix},{text}\n" for number, text in enumerate(texts))
    (folder / "table.csv").write_text(f"file,{column}\n{rows}")


digits = partial(_folders, write_digits, 1297, 150, 350)
FILES: dict[Layout, Callable[[], dict[str, list[Path]]]] = {
    "captions": partial(_folders, write_pictures, 6000, 200, 500),
    "transcripts": partial(_folders, write_speech, 3000, 100, 300),
    "episodes": partial(_folders, write_episodes, 20, 2, 2),
}
