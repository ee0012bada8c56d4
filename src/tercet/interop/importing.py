"""From a MODEL, as the user names it, to a model folder of ours. A Hugging Face model is converted on the way."""

import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from tercet.allocator import release_memory
from tercet.config.schema import DataConfig
from tercet.errors import InputError
from tercet.files import cached, file_digest
from tercet.interop.families import FAMILIES
from tercet.interop.families.base import Config, Family, UnsupportedError
from tercet.interop.pooling import POOLING_FILES, read_pooling
from tercet.interop.shapes import Shape, spec_fields
from tercet.interop.vocabularies import TOKENIZER_FILES, import_tokenizer, read_json
from tercet.interop.weight_files import (
    ADAPTER_CONFIG,
    ADAPTER_FILES,
    adapter_files,
    entry_names,
    read_weights,
    shard_names,
    weight_files,
)
from tercet.models.folder import TrainedModel, model_folder
from tercet.models.spec import ModelSpec
from tercet.models.weights import LazyWeights

_CONVERTING = ("interop", "models", "text")  # The code on which a converted model depends.
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|[\w-]*(bert|gpt2)[\w-]*|t5-\w+", re.ASCII)
FILES = ("config.json", "generation_config.json", ADAPTER_CONFIG, *TOKENIZER_FILES, *POOLING_FILES)

_TASKS = {
    "lm": "lm.LanguageModelling",
    "translation": "translation.Translation",
    "mlm_nsp": "mlm_nsp.MaskedModelling",
    "classification": "classification.Classification",
    "ner": "ner.Entities",
    "qa": "qa.Answering",
    "backbone": "backbone.Backbone",
}
_DECODING = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "repetition_penalty", "length_penalty", "sequence_bias"),
    *("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_length", "min_new_tokens", "begin_suppress_tokens"),
)


def find_model(name: str) -> Path:
    """A Hugging Face model is downloaded if need be, and converted once."""
    path = Path(name).expanduser()
    if is_hub_name(name):
        path = _download(name)
    elif not _is_theirs(path):
        return model_folder(path)
    read_family(path, name)  # What it refuses need not be hashed.
    files = [
        *(file for pattern in FILES for file in path.glob(pattern)),
        *weight_files(path, name),
        *adapter_files(path),
    ]
    key = {str(file.relative_to(path)): file_digest(file) for file in files}

    def convert(folder: Path) -> None:
        import_model(path, name).save(folder)
        release_memory()

    return cached("pretrained", key, convert, _CONVERTING)


def is_hub_name(name: str) -> bool:
    first = name.partition("/")[0]
    return bool(_HUB_NAME.fullmatch(name)) and first != "outputs" and not Path(first).exists()


def _is_theirs(path: Path) -> bool:
    if (path / ADAPTER_CONFIG).is_file():
        return True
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
        folder = fetch(*FILES)
        read_family(folder, name)
        for entry in entry_names(folder):
            if (fetch(entry) / entry).is_file():
                return fetch(*shard_names(folder / entry), *ADAPTER_FILES)
        return folder


def read_family(folder: Path, name: str) -> tuple[Family, Shape]:
    if (folder / ADAPTER_CONFIG).is_file() and not (folder / "config.json").is_file():
        raise InputError(f"{name} holds an adapter alone. Put it in one folder with the files of its base model.")
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        raise InputError(f"{name} has no readable config.json, so is no model of `transformers`.") from None
    if (kind := FAMILIES.get(str(config.get("model_type")))) is None:
        raise InputError(
            f"{name} has model_type {config.get('model_type')}, which cannot be imported. "
            f"Choose a model of the type {', '.join(FAMILIES)}."
        )
    try:
        family = kind(config)
        if config.get("quantization_config"):
            raise UnsupportedError("a quantization_config")
        classes = config.get("architectures") or [""]
        if kind.arch == "enc_dec" and re.search("Classification|Answering|EncoderModel|CausalLM", classes[0]):
            raise UnsupportedError(f"the class {classes[0]}")
        return family, family.shape()
    except UnsupportedError as error:
        raise InputError(f"{name} has {error}, which Tercet cannot express. Choose another model.") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The config of {name} is not that of a {kind.title} ({error}). Mend config.json.") from None


def import_model(folder: Path, name: str) -> TrainedModel:
    family, shape = read_family(folder, name)
    theirs = read_weights(folder, family, name)
    generation = family.config | read_json(folder / "generation_config.json")
    try:
        vocab_size = len(theirs[family.names("embedder.tokens.weight")[0]])
        shape |= _as_stored(family, shape, theirs)
        head, task = _task(family, shape, theirs)
        fields = spec_fields(shape)
    except (KeyError, TypeError, InputError) as error:
        raise InputError(f"The config or the weights of {name} are not those of a {family.title} ({error}).") from None
    if head == "translation":
        task["beam"] = generation.get("num_beams") or 1
    length = fields["model"].max_length
    spec = ModelSpec(
        arch=family.arch,
        task=task | {"_target_": f"tercet.tasks.{_TASKS[task['name']]}"},
        data=DataConfig(name="files", batch_tokens=length, length=length),
        imported=True,
        family=family.model_type,
        pooling=read_pooling(folder),
        suggested=_not_followed(family, generation),
        **fields,
    )
    tokenizer = import_tokenizer(folder, family, generation, vocab_size, name)
    with torch.device("meta"):
        wanted = spec.build_transformer(spec.build_task(tokenizer))

    def converted(ours: str, outline: Tensor) -> Tensor:
        parts = family.names(ours, head)
        try:
            found = [theirs[part] for part in parts]
            weight = family.to_ours(ours, torch.cat(found) if len(found) > 1 else found[0])
            if weight.shape == outline.shape and weight.is_floating_point():
                return weight
        except (KeyError, IndexError, RuntimeError):
            pass
        raise InputError(f"The config of {name} contradicts its weights: {parts[0]} is missing or has another shape.")

    for stack in ("encoder", "decoder"):
        depth = len(getattr(wanted, stack).blocks) if hasattr(wanted, stack) else 0
        if any(part in theirs for part in family.names(f"{stack}.blocks.{depth}.attention.qkv.weight")):
            raise InputError(f"The config of {name} contradicts its weights: they have over {depth} layers.")
    weights = {ours: partial(converted, ours, outline) for ours, outline in wanted.weights().items()}
    return TrainedModel.build(spec, tokenizer, LazyWeights(weights))


def _not_followed(family: Family, generation: Config) -> Config:
    """The ways of decoding that it asks for, and that are left to our options."""
    asked = {key: generation.get(key) for key in _DECODING}
    if family.arch == "decoder":
        asked |= {key: generation.get(key) for key in ("num_beams", "suppress_tokens", "bad_words_ids")}
    else:  # A translator has their beam, and is kept from single tokens.
        asked["bad_words_ids"] = [word for word in generation.get("bad_words_ids") or () if len(word) > 1]
    return {key: value for key, value in asked.items() if value not in (None, 0, 1, [])}


def _as_stored(family: Family, shape: Shape, weights: Mapping[str, Tensor]) -> Shape:
    """What only the weights tell. `transformers` leaves two matrices untied that differ, whatever the config says."""
    [embedding] = family.names("embedder.tokens.weight")
    [output] = family.names("token_head.table.weight")
    found = (
        {"model.tie_embeddings": False} if output in weights and not weights[output].equal(weights[embedding]) else {}
    )
    if shape.get("model.logit_bias"):
        [bias] = family.names("token_head.bias")
        found["model.logit_bias"] = bias in weights and bool(weights[bias].any())
    return found


def _task(family: Family, shape: Shape, weights: Mapping[str, Tensor]) -> tuple[str, Config]:
    """By the head that it has. One that we lack, such as for regression or several labels at once, is left behind."""

    def has(weight: str, head: str = "") -> bool:
        return any(part in weights for part in family.names(weight, head))

    config = family.config
    backbone = ("backbone", {"name": "backbone", "pooled": has("label_head.pooler.weight")})
    for task in family.heads.keys() & {"classification", "ner", "qa"}:
        if family.heads[task].architecture in (config.get("architectures") or []):
            [output] = family.names(f"{'label' if task == 'classification' else 'state'}_head.output.weight", task)
            count = len(weights[output])
            if count == 1 or config.get("problem_type") not in (None, "single_label_classification"):
                return backbone
            labels = [(config.get("id2label") or {}).get(str(number), f"LABEL_{number}") for number in range(count)]
            return task, {"name": task} | ({} if task == "qa" else {"labels": labels})
    if family.arch == "enc_dec":
        return "translation", {"name": "translation"}
    if family.arch == "decoder" and (shape["model.tie_embeddings"] or has("token_head.table.weight")):
        return "lm", {"name": "lm"}
    if has("token_head.transform.0.weight"):
        nsp = (
            "mlm_nsp" in family.heads and has("label_head.output.weight", "mlm_nsp") and has("label_head.pooler.weight")
        )
        return "mlm_nsp" if nsp else "mlm", {"name": "mlm_nsp", "nsp": nsp}
    return backbone
