"""The errors that users see without a traceback."""

import importlib
import re
from typing import Any


class InputError(Exception):
    """A file, setting or argument is wrong. The message names the place, the fault and the fix."""


class BusyError(InputError):
    """Another process is training the run."""


class DivergedError(InputError):
    """The loss or the weights are no longer finite."""


class LeakError(InputError):
    """A model's outputs depend on what they must not, such as later tokens."""


class RuleError(InputError):
    """A challenger breaks a rule of its arena."""


class HopelessError(InputError):
    """The referee has stopped a run that was far behind."""


class PeerLostError(InputError):
    """Another rank of the job has failed, and this one only in its wake."""


def not_started(job: str, error: InputError) -> InputError:
    return InputError(f"In the job {job}: {error} No job was started.")


def optional(module: str, extra: str = "") -> Any:
    """Import a module that most work can do without, and that perhaps only one of our extras brings."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError):
        project = f"'.[{extra}]'" if extra else "."
        raise InputError(f"This needs {module}. In Tercet's checkout, run: pip install -e {project}") from None


def explain(error: BaseException) -> str | None:
    """The message for an error that the user can mend, or None for a fault in the code."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        fault = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return f"{fault}. Check the path, its permissions and the free space, then repeat the command."
    if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error)):
        return (
            "There is not enough memory. Split each batch with trainer.device_batch_tokens, "
            "set trainer.activation_checkpointing=true, or choose a smaller size or data.length."
        )
    return None


def describe(error: BaseException) -> str:
    """Any error in one line, for a result file or a summary."""
    return explain(error) or f"{type(error).__name__}: {' '.join(str(error).split())}"
