"""A trained model, and the folder that stores it."""

import json
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError
from torch import Tensor

from tercet.config.components import is_ours
from tercet.config.schema import DataConfig
from tercet.config.source import SOURCE
from tercet.console import notice
from tercet.data.history import History
from tercet.data.layouts import Record
from tercet.errors import InputError
from tercet.files import atomic, file_digest, write_text
from tercet.models.devices import default_device, device_memory
from tercet.models.spec import ModelSpec
from tercet.models.weights import Undrawn, narrow, open_weights, save_weights
from tercet.nn.architectures import Transformer
from tercet.runs.folder import RunFolder
from tercet.tasks.base import Task
from tercet.text.kinds import load_tokenizer
from tercet.text.tokenizer import Tokenizer

WEIGHTS = "model.safetensors"
PREDICTIONS = "predictions.jsonl"

_CHECKSUM = f"{WEIGHTS}.sha256"  # Beside the weights, since the hash of their file counts in that of a run from `init`.


@dataclass(frozen=True, repr=False)
class TrainedModel:
    spec: ModelSpec
    task: Task
    module: Transformer
    history: History | None = None
    """What it trained on, if that is on record."""
    run: RunFolder | None = None
    """The run that it was loaded from."""
    trusted: bool = False
    """Whether the code that it names may be run."""

    @classmethod
    def build(cls, spec: ModelSpec, tokenizer: Tokenizer, weights: Mapping[str, Tensor], compact: bool = False) -> Self:
        """A `compact` model gives the same results from less memory, and in fp32 more slowly."""
        task = spec.build_task(tokenizer)
        with Undrawn():
            module = spec.build_transformer(task)
        if compact and not spec.users_parts:  # Those may read a matrix in any way.
            narrow(module, weights)
        module.load_weights(weights)
        return cls(spec, task, module.eval())

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        device: str | None = None,
        trust_code: bool = False,
        chosen: Collection[str] = (),
        compact: bool = False,
    ) -> Self:
        """With `trust_code`, it runs the source that it has stored.

        Otherwise it may name only our classes, and those that the user has `chosen`, which are the user's present ones.
        """
        folder = model_folder(Path(path).expanduser())
        spec = ModelSpec.read(folder / "config.json")
        if trust_code and (folder / SOURCE).is_dir():
            spec = replace(spec, source=folder.absolute() / SOURCE)
        for component in spec.components.values():
            if not (trust_code or is_ours(component) or component.get("_target_") in chosen):
                raise InputError(
                    f"{folder} needs the class {component.get('_target_')}, and importing it runs its code. "
                    "If you trust it, add --trust-code (in Python, trust_code=True)."
                )
        place = _device(device)
        try:
            _require_intact(folder)
            compact = compact or (folder / WEIGHTS).stat().st_size > device_memory(place) / 2
            model = cls.build(spec, load_tokenizer(folder), open_weights(folder / WEIGHTS), compact)
        except (OSError, SafetensorError, ValueError, RuntimeError) as error:
            raise InputError(f"{folder / WEIGHTS} cannot be loaded ({error}). Restore it from a copy.") from None
        model.module.to(place)
        run = RunFolder(folder.parent)
        is_in_run = run.exists() and run.model == folder
        return replace(model, history=History.read(folder), run=run if is_in_run else None, trusted=trust_code)

    def require_trusted(self, config: DataConfig) -> None:
        """Refuse to read data with a reader that the model names."""
        reader = config.reader
        if reader and reader == self.spec.data.reader and not self.trusted:
            raise InputError(
                f"The model reads its data with {reader}, and importing that runs its code. "
                "If you trust it, add --trust-code (in Python, trust_code=True)."
            )

    def save(self, folder: Path) -> None:
        """A run's model takes a copy of the run's source along, since its folder can be moved."""
        source = self.spec.source or RunFolder(folder.parent).source
        with atomic(folder) as draft:
            draft.mkdir()
            if self.spec.source or (RunFolder(folder.parent).exists() and source.is_dir()):
                shutil.copytree(source, draft / SOURCE)
            self.spec.write(draft / "config.json")
            self.task.tokenizer.save(draft)
            if self.history is not None:
                self.history.write(draft)
            save_weights(self.module.weights(), draft / WEIGHTS)
            (draft / _CHECKSUM).write_text(f"{file_digest(draft / WEIGHTS)}  {WEIGHTS}\n")

    def save_predictions(self, inputs: Sequence[Record], folder: Path) -> None:
        """A line for each input, in their order, if there are any."""
        if inputs and self.task.n_inputs:
            found = zip(inputs, self.task.predict(self.module, inputs), strict=True)
            lines = (json.dumps({"input": "\t".join(texts)} | one, ensure_ascii=False) + "\n" for texts, one in found)
            write_text(folder / PREDICTIONS, "".join(lines))


def _require_intact(folder: Path) -> None:
    """The format has no checksum of its own. Without ours, the weights are taken as they are."""
    checksum = folder / _CHECKSUM
    if checksum.exists() and not checksum.read_text().startswith(file_digest(folder / WEIGHTS)):
        raise InputError(
            f"{folder / WEIGHTS} is damaged: it has changed since it was saved. Restore it from a copy or, if you "
            f"changed it yourself, delete {checksum.name}."
        )


def model_folder(path: Path) -> Path:
    """The model folder that `path` is or holds."""
    run = RunFolder(path)
    if run.exists():
        result = run.read_result()
        if not run.model.is_dir():
            raise InputError(f"The run in {path} is {result.status}, and has no model. Repeat its command.")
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


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or default_device()).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name} cannot be used ({str(error).splitlines()[0]}). Try cpu.") from None
