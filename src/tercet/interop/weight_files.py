"""The weights of a Hugging Face folder: those that `transformers` would load, whatever else lies there."""

import pickle
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from tercet.errors import InputError
from tercet.interop.families.base import Config, Family
from tercet.interop.vocabularies import read_json
from tercet.models.weights import LazyWeights, open_weights

Getters = dict[str, Callable[[], Tensor]]

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_ENTRIES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")

# The settings of `peft` with which an adapter is no plain sum, or was trained on other weights than those beside it.
_NOT_A_SUM = ("use_dora", "alpha_pattern", "layer_replication", "alora_invocation_tokens", "target_parameters")
_LEAVE_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")


def entry_names(folder: Path) -> tuple[str, ...]:
    """The names under which to look for the weights or their index. The first that exists counts."""
    chosen = read_json(folder / "config.json").get("transformers_weights")
    return (_inside(chosen, folder / "config.json"),) if chosen else _ENTRIES


def shard_names(entry: Path) -> list[str]:
    if not entry.name.endswith(".index.json"):
        return [entry.name]
    try:
        return sorted({_inside(name, entry) for name in read_json(entry)["weight_map"].values()})
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{entry} has no weight_map. Download or copy it again.") from None


def weight_files(folder: Path, name: str) -> list[Path]:
    entry = _first(folder, entry_names(folder))
    if entry is None:
        raise InputError(f"{name} has neither model.safetensors nor pytorch_model.bin. Give the whole folder.")
    files = [folder / shard for shard in shard_names(entry)]
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"{missing[0]} is missing, though {entry.name} names it. Download or copy it again.")
    return files


def adapter_files(folder: Path) -> list[Path]:
    if not (folder / ADAPTER_CONFIG).is_file():
        return []
    if (file := _first(folder, ADAPTER_FILES)) is None:
        raise InputError(f"{folder} has {ADAPTER_CONFIG}, but no {ADAPTER_FILES[0]}. Add the one, or remove the other.")
    return [file]


def read_weights(folder: Path, family: Family, name: str) -> LazyWeights:
    """Under today's names: older files spell a norm's weights otherwise, and a bare model's lack their prefix."""
    stored: Getters = {}
    for weights in map(_open, weight_files(folder, name)):
        for key in weights:
            renamed = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key))
            stored[renamed] = partial(weights.__getitem__, key)
    stored = {family.prefix + key: get for key, get in stored.items()} | stored
    for file in adapter_files(folder):
        stored = stored | _adapted(stored, _open(file), read_json(folder / ADAPTER_CONFIG), family, name)
    for key, copies in family.copies.items():  # An untied model computes with these.
        if found := [stored[copy] for copy in copies if copy in stored]:
            stored[key] = found[0]
            if not all(found[0]().equal(other()) for other in found[1:]):
                raise InputError(f"{name} has an embedding for each stack, which Tercet cannot express.")
    return LazyWeights(stored)


def _adapted(stored: Getters, adapter: Mapping[str, Tensor], config: Config, family: Family, name: str) -> Getters:
    """The weights that an adapter of `peft` changes: W + scale · BA for LoRA, and the layers that it holds whole."""

    def refusal(what: str) -> InputError:
        return InputError(
            f"{name} has an adapter with {what}, which Tercet cannot merge. "
            "Merge it with `merge_and_unload()` of peft, and save the model in a new folder."
        )

    def merged(weight: str, down_key: str) -> Tensor:
        down = adapter[down_key].float()  # (rank, inputs)
        up = adapter[down_key.replace(".lora_A.", ".lora_B.")].float()  # (outputs, rank)
        scale = config["lora_alpha"] / (len(down) ** 0.5 if config.get("use_rslora") else len(down))
        update = scale * up @ down
        return stored[weight]().float() + (update.T if family.is_transposed(weight) else update)

    faults = [key for key in _NOT_A_SUM if config.get(key)]
    if config.get("peft_type") != "LORA":
        faults.append("peft_type")
    if config.get("init_lora_weights", True) not in _LEAVE_THE_BASE:
        faults.append("init_lora_weights")
    if faults:
        raise refusal(f"{faults[0]}={config.get(faults[0])}")

    [embedding] = family.names("embedder.tokens.weight")
    tables = {embedding, *family.copies.get(embedding, ())}  # The output may share them, and would not follow.
    changed: Getters = {}
    for key in adapter:
        weight = re.sub(r"^base_model\.model\.|\.base_layer|\.lora_[AB](?=\.weight$)", "", key)
        if ".lora_A." in key and weight in stored:
            changed[weight] = partial(merged, weight, key)
        elif ".lora_" not in key and "adapter" not in key and weight not in tables:
            changed.setdefault(weight, partial(adapter.__getitem__, key))
        elif not (".lora_B." in key and weight in stored):
            raise refusal(f"the weight {key}")
    return changed | {family.prefix + key: get for key, get in changed.items() if family.prefix + key in stored}


def _open(file: Path) -> Mapping[str, Tensor]:
    try:
        return torch.load(file, "cpu", weights_only=True) if file.suffix == ".bin" else open_weights(file)
    except (OSError, SafetensorError, RuntimeError, pickle.UnpicklingError, EOFError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"{file} is damaged ({reason}). Download or copy it again.") from None


def _first(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _inside(name: str, origin: Path) -> str:
    if Path(name).name != name:
        raise InputError(f"{origin} names the file {name}, which is not beside it. Move it there, and mend the name.")
    return name
