"""Checkpoints that a kill, a full disk or a torn file cannot lose."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from tercet.console import notice
from tercet.files import atomic
from tercet.migrations.checkpoints import upgrade_checkpoint
from tercet.runs.folder import require_format

FORMAT = 3
LAST, PREVIOUS = "last.ckpt", "previous.ckpt"


class Checkpoint(NamedTuple):
    path: Path
    step: int


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own save writes elsewhere and copies, and never syncs."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        with atomic(path) as draft:
            try:
                with draft.open("wb") as file:
                    torch.save(checkpoint | {"format": FORMAT}, file)
            except (OSError, RuntimeError) as error:  # torch follows a failed write with an error of its own.
                cause = error if isinstance(error, OSError) else error.__context__
                if not isinstance(cause, OSError):
                    raise
                raise OSError(cause.errno, cause.strerror, str(path)) from None
            if path.name == LAST and path.exists():
                path.replace(path.with_name(PREVIOUS))


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest one that is whole. A damaged one is set aside, so that it never displaces a good one."""
    for path in (folder / LAST, folder / PREVIOUS):
        if not path.exists():
            continue
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile
            stored = torch.load(path, "cpu", weights_only=True, mmap=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, ValueError, EOFError):
            notice(f"{path} is damaged. It is kept as {path.name}.damaged, and the run goes on from before it.")
            path.replace(path.with_name(f"{path.name}.damaged"))
            continue
        require_format(stored["format"], FORMAT, path)
        return Checkpoint(path, stored["global_step"])
    return None


def selected_weights(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    stored = torch.load(checkpoint.path, "cpu", weights_only=True)
    upgrade_checkpoint(stored)
    return stored["callbacks"]["Selection"]["weights"]
