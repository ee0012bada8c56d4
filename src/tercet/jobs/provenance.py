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
from tercet.config.schema import COMPONENTS, Config
from tercet.distributed import World
from tercet.files import code_digest, digest, file_digest

_PACKAGE = Path(__file__).parents[1]
_FOLDERS = ("nn", "text", "data", "decoding", "interop", "models", "tasks", "training")
_SHAPE_RESULTS = (*(f"{folder}/**/*.py" for folder in _FOLDERS), "metrics.py", "distributed.py", "jobs/run.py")
_ONLY_REPORT = ("checks.py", "estimate.py", "loggers.py", "wandb_logger.py")
_LIBRARIES = ("tercet", "torch", "pytorch-lightning", "numpy", "sentencepiece", "tokenizers", "sacrebleu")


def code_fingerprints(config: Config) -> dict[str, str]:
    """Of our code that can change a result, and of that with the user's classes and the modules that they use."""
    ours = {path for pattern in _SHAPE_RESULTS for path in _PACKAGE.glob(pattern) if path.name not in _ONLY_REPORT}
    theirs, components = set[Path](), {f"callbacks.{name}": own for name, own in config.callbacks.items()}
    components |= {group: getattr(config, group) for group in COMPONENTS}
    for key, own in {"optim.algorithm": config.optim.algorithm, "optim.schedule": config.optim.schedule}.items():
        components |= {key: own} if isinstance(own, dict) else {}
    for key, component in components.items():
        module = import_class(component, object, key).__module__
        if (package := module.partition(".")[0]) != "torch":  # Its version is recorded.
            _add_sources(sys.modules[module], package, theirs)
    tercet = code_digest(sorted(ours))
    users = sorted(code_digest([path]) if path.suffix == ".py" else file_digest(path) for path in theirs)
    return {"tercet": tercet, "code": digest([tercet, users])}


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
