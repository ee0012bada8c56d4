"""From a MODEL, as the user names it, to a model folder of ours."""

import json
import re
from pathlib import Path

from tercet.data.cache import cached
from tercet.errors import InputError
from tercet.files import file_digest
from tercet.inference.folder import model_folder
from tercet.interop.importing import FILES, import_model, read_config

_CONVERSION = 1  # Raise it whenever the same files come to give another model, to outdate the cached ones.
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|[\w-]*(bert|gpt2)[\w-]*", re.ASCII)


def find_model(name: str) -> Path:
    """A Hugging Face model is downloaded if need be, and converted once."""
    path = Path(name).expanduser()
    if not path.exists() and _HUB_NAME.fullmatch(name) and not (len(path.parts) > 1 and _is_local(path.parts[0])):
        path = _download(name)
    elif not _is_theirs(path):
        return model_folder(path)
    files = sorted({file for pattern in (*FILES, "*.safetensors", "pytorch_model*") for file in path.glob(pattern)})
    key = [_CONVERSION, {file.name: file_digest(file) for file in files}]
    return cached("pretrained", key, lambda folder: import_model(path, name).save(folder))


def _is_local(first: str) -> bool:
    return first == "outputs" or Path(first).exists()


def _is_theirs(path: Path) -> bool:
    try:
        return bool(
            {"model_type", "architectures", "hidden_size"} & set(json.loads((path / "config.json").read_bytes()))
        )
    except (OSError, ValueError, TypeError):
        return False


def _download(name: str) -> Path:
    """The config comes first, so that no weights are fetched for a model that will be refused."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    def fetch(*patterns: str) -> Path:
        try:
            return Path(snapshot_download(name, allow_patterns=list(patterns)))
        except Exception as error:  # Those of the hub's HTTP client share no base class with its own.
            raise InputError(
                f"{name} is no folder here, and Hugging Face does not give a model of that name "
                f"({str(error).strip().splitlines()[0][:200]}). Check the name and the connection."
            ) from None

    with disable_progress_bars():
        read_config(fetch(*FILES), name)
        folder = fetch("model*.safetensors*")
        return folder if any(folder.glob("*.safetensors")) else fetch("pytorch_model*.bin*")
