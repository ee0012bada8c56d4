"""Which code, libraries and machine made a run."""

import platform
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from tercet.distributed import World
from tercet.files import code_digest

_PACKAGE = Path(__file__).parents[1]
_FOLDERS = ("nn", "text", "data", "decoding", "interop", "models", "tasks", "training")
_SHAPE_RESULTS = (*(f"{folder}/**/*.py" for folder in _FOLDERS), "metrics.py", "distributed.py", "jobs/run.py")
_ONLY_REPORT = ("checks.py", "estimate.py", "loggers.py", "wandb_logger.py")
_LIBRARIES = ("tercet", "torch", "pytorch-lightning", "numpy", "sentencepiece", "tokenizers", "sacrebleu")


def tercet_digest() -> str:
    """Of our code that can change a result."""
    paths = {path for pattern in _SHAPE_RESULTS for path in _PACKAGE.glob(pattern)}
    return code_digest(sorted(path for path in paths if path.name not in _ONLY_REPORT))


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def git_commit() -> str | None:
    """Of the current folder, which holds the user's project or ours."""
    with suppress(OSError, subprocess.SubprocessError):
        described = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(described, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return None


def hardware(world: World) -> dict[str, Any]:
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    device = torch.cuda.get_device_name(world.device) if world.device_type == "cuda" else processor
    return {"device": device, "devices": world.size, "threads": torch.get_num_threads()}
