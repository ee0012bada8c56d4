"""Writing a model as a folder that plain `transformers` loads."""

from pathlib import Path
from typing import Any

import tokenizers
import torch
from torch import Tensor, nn

from tercet.errors import InputError
from tercet.files import atomic, write_json
from tercet.inference.folder import WEIGHTS, save_weights
from tercet.inference.model import Model
from tercet.interop import marian
from tercet.interop.families import BERT, CLASSES, GPT2, MARIAN, Family
from tercet.interop.vocabularies import as_backend
from tercet.nn.embedders import TokenEmbedder
from tercet.nn.positions import Learned, Sinusoidal
from tercet.text.sentencepiece import SentencePiece

Config = dict[str, Any]

_FAMILIES = {family.arch: family for family in (BERT, GPT2, MARIAN)}
_CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role | capitalize }}: {{ message.content | trim }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def export(model: Model, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Give a new folder, or an empty one.")
    config, weights = convert(model)
    with atomic(folder.resolve()) as draft:
        draft.mkdir()
        write_json(draft / "config.json", config)
        save_weights(weights, draft / WEIGHTS)
        _write_tokenizer(model, draft)
        if config["architectures"][0] in ("GPT2LMHeadModel", "MarianMTModel"):
            write_json(draft / "generation_config.json", _generation(model, config))


def convert(model: Model) -> tuple[Config, dict[str, Tensor]]:
    """The config and the weights, as the stock class has them."""
    family, task, tokenizer = _FAMILIES[model.blueprint.arch], model.task, model.task.tokenizer
    _require_expressible(model, family)
    kind, head = CLASSES[family.model_type, model.blueprint.task["name"]]
    own = model.blueprint.model
    config: Config = {theirs: getattr(own, ours) for ours, theirs in family.settings.items()} | {
        "model_type": family.model_type,
        "architectures": ["BertForMaskedLM" if getattr(task, "nsp", None) is False else kind],
        family.settings["activation"]: own.activation.replace("gelu_tanh", "gelu_pytorch_tanh"),
        "vocab_size": tokenizer.size,
        "pad_token_id": tokenizer.pad,
        "bos_token_id": tokenizer.start,
        "eos_token_id": tokenizer.end,
    }
    if labels := getattr(task, "labels", None):
        config |= {"id2label": dict(enumerate(labels)), "label2id": {name: at for at, name in enumerate(labels)}}
    weights: dict[str, Tensor] = {}
    for name, value in _with_biases(model).items():
        names = family.names(name, head)
        weights |= zip(names, (value.T if family.transposes(name) else value).chunk(len(names)), strict=True)
    if family is MARIAN:
        return marian.adjust(config, weights, own, tokenizer.start)
    if family is GPT2:
        config |= {"n_layer": own.decoder_layers, "embd_pdrop": own.dropout}
    elif not own.tie_embeddings and "cls.predictions.bias" in weights:
        weights["cls.predictions.decoder.bias"] = weights["cls.predictions.bias"]
    return config, weights


def _require_expressible(model: Model, family: Family) -> None:
    own, positions, task = model.blueprint.model, model.transformer.first_stack.positions, model.blueprint.task["name"]
    reads_text = isinstance(model.transformer.context_embedder or model.transformer.embedder, TokenEmbedder)
    if (family.model_type, task) not in CLASSES or not reads_text:
        what = f"arch={family.arch} task={task}{'' if reads_text else ' on anything but text'}"
        raise InputError(f"No class of `transformers` that Tercet can write expresses {what}.")
    width = own.d_model / own.n_heads
    needed = family.block | {"head_transform": True} if task == "mlm_nsp" else family.block
    faults = [f"model.{key}={str(getattr(own, key)).lower()}" for key in needed if getattr(own, key) != needed[key]]
    faults += [f"model.{key}={getattr(own, key)}" for key in ("d_k", "d_v") if getattr(own, key) not in (None, width)]
    if type(positions) is not (Sinusoidal if family is MARIAN else Learned):
        faults.append(f"pe={model.blueprint.pe['name']}")
    elif isinstance(positions, Sinusoidal) and positions.base != marian.BASE:
        faults.append(f"pe.base={positions.base:g}")
    if faults:
        recipe = "vaswani or recipe=fast" if family is MARIAN else family.model_type
        raise InputError(
            f"arch={family.arch} is exported as {family.title}, which cannot express {', '.join(faults)}. "
            f"Train with the block and positions of recipe={recipe}."
        )


def _with_biases(model: Model) -> dict[str, Tensor]:
    """A layer without a bias equals one whose bias is zero. GPT-2's last layer alone has none in `transformers`."""
    weights = {name: value.cpu() for name, value in model.transformer.weights().items()}
    for name, module in model.transformer.named_modules():
        if isinstance(module, nn.Linear | nn.LayerNorm) and module.bias is None and name != "label_head.output":
            weights[f"{name}.bias"] = torch.zeros(len(module.weight))
    return weights


def _write_tokenizer(model: Model, folder: Path) -> None:
    tokenizer, framing, arch = model.task.tokenizer, model.task.framing, model.blueprint.arch
    backend = as_backend(tokenizer)
    pad, unknown, start, end, mask = map(backend.id_to_token, tokenizer.specials)
    if arch == "enc_dec":
        backend, pad = marian.with_last_pad(backend), marian.PAD
        if isinstance(tokenizer, SentencePiece):  # For MarianTokenizer, which reads no tokenizer.json.
            write_json(folder / "vocab.json", backend.get_vocab())
            for side in ("source", "target"):
                (folder / f"{side}.spm").write_bytes(tokenizer.serialised)
    first, segment = [*[start] * framing.opened, "$A"], int(arch == "encoder")
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=first + [end] * framing.closed,
        pair=[*first, end, f"$B:{segment}", *[f"{end}:{segment}"] * framing.closed],
        special_tokens=list({(start, tokenizer.start), (end, tokenizer.end)}),
    )
    backend.save(str(folder / "tokenizer.json"))
    edges = ("cls_token", "sep_token") if arch == "encoder" else ("bos_token", "eos_token")
    settings = dict(
        zip(("pad_token", "unk_token", *edges, "mask_token"), (pad, unknown, start, end, mask), strict=True)
    )
    inputs = ["input_ids", *["token_type_ids"] * segment, "attention_mask"]
    rest = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}
    limit = {"model_max_length": model.transformer.max_length or marian.POSITIONS}
    write_json(folder / "tokenizer_config.json", settings | rest | limit)
    if model.blueprint.task["name"] == "chat":
        (folder / "chat_template.jinja").write_text(_CHAT_TEMPLATE)


def _generation(model: Model, config: Config) -> Config:
    """It is kept from the same tokens as ours. Only running text has no end."""
    tokenizer, ends = model.task.tokenizer, model.blueprint.task["name"] != "lm"
    banned = {*tokenizer.specials, config["pad_token_id"]} - ({tokenizer.end} if ends else set())
    settings = {key: value for key, value in config.items() if key.endswith("_token_id")}
    if model.blueprint.arch == "enc_dec":
        settings |= {"num_beams": getattr(model.task, "beam", 1), "max_length": 512}
    return settings | ({"suppress_tokens": sorted(banned)} if banned else {})
