"""Writing a model as a folder that plain `transformers` loads."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from tercet.console import notice
from tercet.data.conversations import Markers
from tercet.errors import InputError
from tercet.files import atomic, write_json, write_text
from tercet.interop.card import model_card
from tercet.interop.families import FAMILIES, marian
from tercet.interop.families.base import Config, Family
from tercet.interop.folding import in_users_units, without_mup
from tercet.interop.pooling import write_pooling
from tercet.interop.shapes import differences, shape_of, spec_fields
from tercet.interop.tokenizer_files import write_tokenizer
from tercet.models.folder import WEIGHTS, TrainedModel
from tercet.models.weights import save_weights
from tercet.nn.embedders import TokenEmbedder
from tercet.nn.layers import FusedLinear
from tercet.text.kinds import kind_of

_RECIPES = {"encoder": "recipe=bert", "decoder": "recipe=gpt2 or llama", "enc_dec": "recipe=fast, vaswani or t5"}


def export(model: TrainedModel, folder: Path, card: str | None = None) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Give a new folder, or an empty one.")
    config, weights = convert(model)
    spec = model.spec
    tokenizer = model.task.tokenizer
    with atomic(folder.resolve()) as draft:
        draft.mkdir()
        write_json(draft / "config.json", config)
        save_weights(weights, draft / WEIGHTS)
        write_text(draft / "README.md", card or model_card(model))
        longest = model.module.max_length or config.get("max_position_embeddings", spec.model.max_length)
        marked = spec.task["name"] == "chat" and not tokenizer.conventions.chat_template
        write_tokenizer(
            replace(model.task.template, length=longest),
            draft,
            is_encoder=spec.arch == "encoder",
            segmented=config["model_type"] == "bert",
            last_pad=config["vocab_size"] > tokenizer.size,
            cued=(spec.arch, spec.task["name"]) == ("decoder", "translation"),
            marked=marked,
        )
        if template := Markers.JINJA if marked else tokenizer.conventions.chat_template:
            write_text(draft / "chat_template.jinja", template)
        if spec.arch != "encoder" and hasattr(model.module, "token_head"):
            write_json(draft / "generation_config.json", _generation(model, config))
        if spec.pooling and spec.pooling.unsupported:
            notice(f"The model's own pooling is left out, since it needs {spec.pooling.unsupported[0]}.")
        elif spec.pooling:
            write_pooling(spec.pooling, spec.model.d_model, draft)


def stock_config(model: TrainedModel) -> Config:
    """The config of the class of `transformers` that expresses the model."""
    family = _fitting_family(model)
    task = model.task
    config = family.config | {
        "model_type": family.model_type,
        "architectures": [family.heads[_head(model)].architecture],
    }
    if labels := getattr(task, "labels", None):
        config |= {"id2label": dict(enumerate(labels)), "label2id": {name: at for at, name in enumerate(labels)}}
    if problem := getattr(task, "problem", None):
        config["problem_type"] = "regression" if problem == "regression" else f"{problem}_classification"
        config.setdefault("id2label", {0: "score"})
    return marian.with_last_pad(config) if _needs_last_pad(model, family) else config


def convert(model: TrainedModel) -> tuple[Config, dict[str, Tensor]]:
    """The config and the weights, as the stock class has them."""
    family = _fitting_family(model)
    config = stock_config(model)
    ours = without_mup(model.module)
    with torch.device("meta"):  # It may have biases where the model has none.
        twin = replace(model.spec, **spec_fields(family.shape())).build_transformer(model.task)
    filled = {
        name: ours[name].cpu() if name in ours else torch.zeros(outline.shape)
        for name, outline in twin.weights().items()
    }
    weights = dict[str, Tensor]()
    for name, weight in in_users_units(filled, model.task).items():
        value = family.to_theirs(name, weight)
        names = family.names(name, _head(model))
        layer = twin.get_submodule(name.rpartition(".")[0])
        parts = value.split(layer.widths) if isinstance(layer, FusedLinear) and len(names) > 1 else [value]
        weights |= zip(names, parts, strict=True)
    if _needs_last_pad(model, family):
        weights = marian.start_from_zero(weights, model.task.tokenizer.start, model.spec.model.embedding_scale)
    if not config["tie_word_embeddings"]:
        weights |= {copy: weights[name] for name, copies in family.copies.items() if name in weights for copy in copies}
    return config, weights


def _fitting_family(model: TrainedModel) -> Family:
    """A family fits if the nearest config that it has, read back, is the model's."""
    spec = model.spec
    module = model.module
    tokenizer = model.task.tokenizer
    reads_text = isinstance(module.context_embedder or module.embedder, TokenEmbedder)
    kinds = [kind for kind in FAMILIES.values() if kind.arch == spec.arch and _head(model) in kind.heads]
    if not (kinds and reads_text):
        what = f"arch={spec.arch} task={spec.task['name']}{'' if reads_text else ' on anything but text'}"
        raise InputError(f"No class of `transformers` that Tercet can write expresses {what}.")
    shape = shape_of(spec) | {"model.max_length": module.max_length or max(spec.model.max_length, spec.data.length)}
    tokens = {"vocab_size": tokenizer.size, "pad_token_id": tokenizer.pad}
    tokens |= {"bos_token_id": tokenizer.start, "eos_token_id": tokenizer.end}
    tokens |= {"decoder_start_token_id": tokenizer.lead[0]} if spec.arch == "enc_dec" else {}
    families = [kind(kind.config_for(shape, tokens)) for kind in kinds]
    faults = {family: differences(spec, module, family.shape()) for family in families}
    nearest = min(families, key=lambda family: (len(faults[family]), family.model_type != spec.family))
    if faults[nearest] and spec.family and (origin := FAMILIES[spec.family]) not in kinds:
        fix = " Train with task.nsp=false." if _head(model) == "mlm_nsp" else ""
        raise InputError(
            f"`transformers` has no class of {origin.title} with the heads of task={spec.task['name']}.{fix}"
        )
    if faults[nearest]:
        raise InputError(
            f"No family of `transformers` fits this model. The nearest is {nearest.title}, which cannot express "
            f"{', '.join(faults[nearest])}. Change that, or train with {_RECIPES[spec.arch]}."
        )
    return nearest


def _head(model: TrainedModel) -> str:
    return "mlm" if getattr(model.task, "nsp", None) is False else model.spec.task["name"]


def _needs_last_pad(model: TrainedModel, family: Family) -> bool:
    return isinstance(family, marian.Marian) and model.task.tokenizer.lead != [model.task.tokenizer.pad]


def _generation(model: TrainedModel, config: Config) -> Config:
    """It is kept from the same tokens as ours. Only a model that has learnt nothing but running text has no end."""
    tokenizer = model.task.tokenizer
    endless = model.spec.task["name"] == "lm" and kind_of(tokenizer) != "pretrained"
    banned = {*(tokenizer.specials if endless else tokenizer.banned), *range(tokenizer.size, config["vocab_size"])}
    settings = {key: value for key, value in config.items() if key.endswith("_token_id")}
    settings |= {"eos_token_id": sorted(tokenizer.ends)} if len(tokenizer.ends) > 1 else {}
    settings |= {"forced_bos_token_id": tokenizer.lead[1]} if len(tokenizer.lead) > 1 else {}
    if model.spec.arch == "enc_dec":
        settings |= {"num_beams": getattr(model.task, "beam", 1), "max_length": 512}
    return settings | ({"suppress_tokens": sorted(banned)} if banned else {})
