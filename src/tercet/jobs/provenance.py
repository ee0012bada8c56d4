"""Which code, libraries and machine made a run."""

import inspect
import platform
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from tercet.config.components import import_class
from tercet.config.schema import Config
from tercet.distributed import World
from tercet.files import digest, file_digest

_PACKAGE = Path(__file__).parents[1]
_SHAPE_RESULTS = ("nn", "text", "data", "decoding", "interop", "models", "tasks", "training", "metrics.py")
_LIBRARIES = ("tercet", "torch", "pytorch-lightning", "numpy", "sentencepiece", "tokenizers", "sacrebleu")


def code_fingerprint(config: Config) -> str:
    """Covers our code that can change a result, and the user's classes with those of their modules that they use."""
    files = {path for path in _PACKAGE.rglob("*.py") if path.relative_to(_PACKAGE).parts[0] in _SHAPE_RESULTS}
    components = {f"callbacks.{name}": own for name, own in config.callbacks.items()}
    for key, component in (components | {"task": config.task, "pe": config.pe}).items():
        module = import_class(component, object, key).__module__
        _add_sources(sys.modules[module], module.partition(".")[0], files)
    return digest(sorted(map(file_digest, files)))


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


def _add_sources(module: ModuleType, package: str, files: set[Path]) -> None:
    path = Path(getattr(module, "__file__", None) or "")
    installed = "site-packages" in path.parts or path.is_relative_to(sysconfig.get_path("stdlib"))
    foreign = installed and module.__name__.partition(".")[0] != package
    if not path.is_file() or path in files or path.is_relative_to(_PACKAGE) or foreign:
        return
    files.add(path)
    for value in list(vars(module).values()):
        if used := inspect.getmodule(value):
            _add_sources(used, package, files)
