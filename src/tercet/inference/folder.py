"""The model folder: where it is, and its file of weights."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from tercet.console import notice
from tercet.errors import InputError
from tercet.runs.folder import RunFolder

WEIGHTS = "model.safetensors"


def save_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    own = {name: value.clone(memory_format=torch.contiguous_format) for name, value in weights.items()}  # No views.
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(own, path, {"format": "pt"})
    except SafetensorError as error:
        raise OSError(f"{path} cannot be written ({error})") from None
    path.chmod(mode)  # safetensors keeps it to its owner.


def model_folder(path: Path) -> Path:
    """The model folder that `path` is or holds."""
    run = RunFolder(path)
    if run.exists():
        result = run.read_result()
        if not run.model.is_dir():
            raise InputError(f"The run in {path} is {result.status}, and has no model yet. Repeat its command.")
        if result.status != "finished":
            notice(f"The run in {path} is {result.status}: its model is not the final one.")
        return run.model
    for folder in (path, run.model):
        if (folder / "config.json").is_file():
            return folder
    if len(path.parts) > 1 and any(path.glob("*/result.json")):
        raise InputError(f"{path} is not a run folder, but holds several. Choose one or, to start from each, add -m.")
    fault = "is not a run folder" if path.exists() else "does not exist"
    raise InputError(f"{path} {fault}. Give the folder that training printed, such as outputs/NAME-1a2b3c4d5e.")
