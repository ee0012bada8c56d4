"""This machine's NVIDIA GPUs as their driver reports them, and the build of PyTorch that can use them.

`scripts/setup` runs it before anything is installed, so it imports the standard library alone.
"""

import math
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

TORCH = "torch==2.13.0"


class Gpu(NamedTuple):
    name: str
    driver: int
    capability: float | None
    """The oldest drivers do not tell."""


class Build(NamedTuple):
    tag: str
    oldest_driver: int
    oldest_gpu: float
    newest_gpu: float

    def has_kernels_for(self, gpu: Gpu) -> bool:
        return gpu.capability is None or self.oldest_gpu <= gpu.capability <= self.newest_gpu


_BUILDS = (Build("cu130", 580, 7.5, math.inf), Build("cu126", 525, 5.0, 9.0))  # From PyTorch's RELEASE.md.


def installed_gpus() -> list[Gpu]:
    rows = _query("name,driver_version,compute_cap") or [[*row, ""] for row in _query("name,driver_version")]
    return [
        Gpu(name, int(driver.partition(".")[0]), float(capability) if capability[:1].isdecimal() else None)
        for name, driver, capability in rows
    ]


def _query(fields: str) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):  # A login node often has the program, and no GPU.
        return []
    rows = (line.split(", ") for line in printed.splitlines())
    return [row for row in rows if len(row) == len(fields.split(","))]


def build_for(gpus: Sequence[Gpu]) -> str | None:
    """The tag of the newest build that runs on all of them."""
    return next((build.tag for build in _with_kernels(gpus) if gpus[0].driver >= build.oldest_driver), None)


def cure(gpus: Sequence[Gpu]) -> str:
    """What to do if the PyTorch that is installed cannot use them."""
    if tag := build_for(gpus):
        index = f"https://download.pytorch.org/whl/{tag}"
        return f"Install the build that suits it: pip install {TORCH}+{tag} --extra-index-url {index}"
    if builds := _with_kernels(gpus):
        return f"Update the driver to {builds[-1].oldest_driver} or later, and run scripts/setup in a new environment."
    return "No build of PyTorch has kernels for all GPUs of this machine."


def _with_kernels(gpus: Sequence[Gpu]) -> list[Build]:
    return [build for build in _BUILDS if all(map(build.has_kernels_for, gpus))]


def main() -> None:
    """Print the requirement that `scripts/setup` is to install."""
    gpus = installed_gpus()
    tag = build_for(gpus) if gpus else "cpu"
    if tag is None:
        print(f"PyTorch cannot use the {gpus[0].name} with driver {gpus[0].driver}. {cure(gpus)}", file=sys.stderr)
    print(f"{TORCH}+{tag or 'cpu'}")


if __name__ == "__main__":
    main()
