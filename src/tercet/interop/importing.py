"""From a MODEL, as the user names it, to a model folder of ours. A BERT or GPT-2 is converted on the way."""

import json
import pickle
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from tercet.config.schema import DataConfig
from tercet.config.validation import validate
from tercet.errors import InputError
from tercet.files import cached, file_digest
from tercet.interop.families import ACTIVATIONS, BERT, CLASSES, GPT2, Family
from tercet.interop.vocabularies import TOKENIZER_FILES, import_tokenizer
from tercet.models.folder import TrainedModel, model_folder
from tercet.models.spec import ModelSpec
from tercet.nn.config import ModelConfig

_CONVERTING = ("interop", "models", "text")  # The code on which a converted model depends.
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|[\w-]*(bert|gpt2)[\w-]*", re.ASCII)
FILES = ("config.json", *TOKENIZER_FILES)

Config = dict[str, Any]

_FAMILIES = {family.model_type: family for family in (BERT, GPT2)}
_ONLY = {  # Their settings that our modules cannot vary.
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}
_UNSAID = {"layer_norm_eps": 1e-12, "tie_word_embeddings": True}  # Older configs leave these out.
_TASKS = {
    "lm": "lm.LanguageModelling",
    "mlm_nsp": "mlm_nsp.MaskedModelling",
    "classification": "classification.Classification",
    "ner": "ner.Entities",
    "qa": "qa.Answering",
    "backbone": "backbone.Backbone",
}


def find_model(name: str) -> Path:
    """A Hugging Face model is downloaded if need be, and converted once."""
    path = Path(name).expanduser()
    if not path.exists() and _HUB_NAME.fullmatch(name) and not (len(path.parts) > 1 and _is_local(path.parts[0])):
        path = _download(name)
    elif not _is_theirs(path):
        return model_folder(path)
    files = sorted({file for pattern in (*FILES, "*.safetensors", "pytorch_model*") for file in path.glob(pattern)})
    key = {file.name: file_digest(file) for file in files}
    return cached("pretrained", key, lambda folder: import_model(path, name).save(folder), _CONVERTING)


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


def read_config(folder: Path, name: str) -> tuple[Family, Config]:
    try:
        config = _UNSAID | json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError, TypeError):
        raise InputError(f"{name} has no readable config.json, so is no model of `transformers`.") from None
    if (family := _FAMILIES.get(config.get("model_type"))) is None:
        raise InputError(
            f"{name} has model_type {config.get('model_type')}, and only bert and gpt2 can be imported. "
            "Choose one such as google-bert/bert-base-uncased or openai-community/gpt2."
        )
    odd = [key for key, only in _ONLY.items() if config.get(key, only) != only]
    odd += [key for key in [family.settings["activation"]] if config.get(key) not in ACTIVATIONS]
    if odd:
        raise InputError(
            f"{name} has {odd[0]}={config.get(odd[0])}, which Tercet cannot express. Choose another model."
        )
    return family, config


def import_model(folder: Path, name: str) -> TrainedModel:
    family, config = read_config(folder, name)
    theirs = _read_weights(folder, family, name)
    try:
        embedding = theirs[family.names("embedder.tokens.weight")[0]]
        output = theirs.get(family.names("token_head.table.weight")[0], embedding)
        # `transformers` leaves two matrices untied that differ, whatever the config says.
        model = _model_config(family, config | ({} if output.equal(embedding) else {"tie_word_embeddings": False}))
        task = _task(family, config, theirs)
        vocab_size = len(embedding)
    except (KeyError, TypeError, InputError) as error:
        raise InputError(f"The config or the weights of {name} are not those of a {family.title} ({error}).") from None
    spec = ModelSpec(
        arch=family.arch,
        task=task | {"_target_": f"tercet.tasks.{_TASKS[task['name']]}"},
        pe={"name": "learned", "_target_": "tercet.nn.positions.Learned"},
        model=model,
        data=DataConfig(name="files", batch_tokens=model.max_length, length=model.max_length),
        imported=True,
    )
    tokenizer = import_tokenizer(folder, family, vocab_size, name)
    with torch.device("meta"):
        wanted = spec.build_transformer(spec.build_task(tokenizer)).weights()
    head, weights = CLASSES[family.model_type, task["name"]][1], {}
    for ours, outline in wanted.items():
        parts = family.names(ours, head)
        if all(part in theirs for part in parts):
            found = torch.cat([theirs[part] for part in parts])
            found = found.T if family.transposes(ours) else found
            weights[ours] = found[[0, min(1, len(found) - 1)]] if "segments" in ours else found
        if ours not in weights or weights[ours].shape != outline.shape:
            raise InputError(
                f"The config of {name} contradicts its weights: {parts[0]} is missing or has another shape."
            )
    if any(part in theirs for part in family.names(f"{family.arch}.blocks.{model.n_layers}.attention.qkv.weight")):
        raise InputError(f"The config of {name} contradicts its weights: they have over {model.n_layers} layers.")
    return TrainedModel.build(spec, tokenizer, weights)


def _model_config(family: Family, config: Config) -> ModelConfig:
    given = config | {"n_inner": config.get("n_inner") or 4 * config.get("n_embd", 0)}
    settings = {ours: given[theirs] for ours, theirs in family.settings.items()}
    rest = {"activation": ACTIVATIONS[settings["activation"]], "initialisation": family.model_type}
    return validate(ModelConfig, {"head_transform": True} | family.block | settings | rest, "model")


def _task(family: Family, config: Config, weights: dict[str, Tensor]) -> Config:
    """By the head that it has. One that we lack, such as for regression or several labels at once, is left behind."""
    backbone = {"name": "backbone", "pooled": "bert.pooler.dense.weight" in weights}
    classes = config.get("architectures") or []
    for task in ("classification", "ner", "qa"):
        theirs, head = CLASSES.get((family.model_type, task), ("", ""))
        if theirs in classes:
            count = len(weights[f"{head}.weight"])
            if count == 1 or config.get("problem_type") not in (None, "single_label_classification"):
                return backbone
            labels = [(config.get("id2label") or {}).get(str(number), f"LABEL_{number}") for number in range(count)]
            return {"name": task} | ({} if task == "qa" else {"labels": labels})
    if family is GPT2:
        return {"name": "lm"}
    if "cls.predictions.transform.dense.weight" in weights:
        return {"name": "mlm_nsp", "nsp": {"cls.seq_relationship.weight", "bert.pooler.dense.weight"} <= weights.keys()}
    return backbone


def _read_weights(folder: Path, family: Family, name: str) -> dict[str, Tensor]:
    """Under today's names: older files spell a norm's weights otherwise, and a bare model's lack their prefix."""
    stored: dict[str, Tensor] = {}
    try:
        for file in sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin")):
            stored |= load_file(file) if file.suffix != ".bin" else torch.load(file, "cpu", weights_only=True)
    except (OSError, SafetensorError, RuntimeError, pickle.UnpicklingError, EOFError) as error:
        raise InputError(
            f"{file} is damaged ({str(error).splitlines()[0][:200]}). Download or copy it again."
        ) from None
    if not stored:
        raise InputError(f"{name} has neither model.safetensors nor pytorch_model.bin. Give the whole folder.")
    prefix = family.modules["embedder.tokens"].partition(".")[0]

    def modern(key: str) -> str:
        key = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key))
        return f"{prefix}.{key}" if re.match(r"(embeddings|encoder|pooler|wte|wpe|h|ln_f)\.", key) else key

    return {modern(key): value for key, value in stored.items()}
