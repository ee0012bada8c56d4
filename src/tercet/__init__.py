"""Tercet: train and compare Transformers."""

from __future__ import annotations

from os import PathLike, fspath
from typing import TYPE_CHECKING

from tercet.errors import InputError

if TYPE_CHECKING:
    from tercet.inference.model import Model

__all__ = ["InputError", "load"]


def load(model: str | PathLike[str], *, device: str | None = None, trust_code: bool = False) -> Model:
    """Load a run folder, the `model` folder inside one, or a Hugging Face name or folder.

    `device` defaults to a GPU where there is one. A model built on someone's own classes imports them, and so runs
    their code, only with `trust_code`.
    """
    from tercet.inference.model import Model  # Here, so that `import tercet` does not wait for torch.
    from tercet.interop.importing import find_model

    return Model.load(find_model(fspath(model)), device=device, trust_code=trust_code)
