"""Writing a model as a folder that plain `transformers` loads."""

from pathlib import Path
from typing import Any

import tokenizers
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tercet.errors import InputError
from tercet.files import atomic, write_json
from tercet.interop.families import BERT, CLASSES, GPT2, MARIAN, Family
from tercet.interop.vocabularies import as_backend
from tercet.models.folder import WEIGHTS, TrainedModel, save_weights
from tercet.nn.config import ModelConfig
from tercet.nn.embedders import TokenEmbedder
from tercet.nn.positions import Learned, Sinusoidal
from tercet.text.sentencepiece import SentencePiece

Config = dict[str, Any]

_FAMILIES = {family.arch: family for family in (BERT, GPT2, MARIAN)}
_CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role | capitalize }}: {{ message.content | trim }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
_MARIAN_BASE, _MARIAN_POSITIONS, _MARIAN_PAD = (
    10_000,
    1100,
    "<pad>",
)  # Enough positions for our longest source and its translation.

Weights = dict[str, Tensor]

_WRITERS = ("out_proj", "fc2", "layer_norm")  # Their outputs are states. The other layers' inputs are.


def export(model: TrainedModel, folder: Path) -> None:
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


def stock_config(model: TrainedModel) -> Config:
    """The config of the class of `transformers` that expresses the model."""
    family, task, tokenizer = _FAMILIES[model.spec.arch], model.task, model.task.tokenizer
    _require_expressible(model, family)
    kind, _ = CLASSES[family.model_type, model.spec.task["name"]]
    own = model.spec.model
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
    if problem := getattr(task, "problem", None):
        config["problem_type"] = "regression" if problem == "regression" else f"{problem}_classification"
        config.setdefault("id2label", {0: "score"})
    if family is GPT2:
        config |= {"n_layer": own.decoder_layers, "embd_pdrop": own.dropout}
    return config | (_marian_settings(config["vocab_size"], own) if family is MARIAN else {})


def convert(model: TrainedModel) -> tuple[Config, dict[str, Tensor]]:
    """The config and the weights, as the stock class has them."""
    config, family, own = stock_config(model), _FAMILIES[model.spec.arch], model.spec.model
    head, weights = CLASSES[family.model_type, model.spec.task["name"]][1], dict[str, Tensor]()
    for name, value in _with_biases(model).items():
        names = family.names(name, head)
        weights |= zip(names, (value.T if family.transposes(name) else value).chunk(len(names)), strict=True)
    if family is MARIAN:
        return config, _marian_weights(weights, own, model.task.tokenizer.start)
    if not own.tie_embeddings and "cls.predictions.bias" in weights:
        weights["cls.predictions.decoder.bias"] = weights["cls.predictions.bias"]
    return config, weights


def _require_expressible(model: TrainedModel, family: Family) -> None:
    own, positions, task = model.spec.model, model.module.first_stack.positions, model.spec.task["name"]
    reads_text = isinstance(model.module.context_embedder or model.module.embedder, TokenEmbedder)
    if (family.model_type, task) not in CLASSES or not reads_text:
        what = f"arch={family.arch} task={task}{'' if reads_text else ' on anything but text'}"
        raise InputError(f"No class of `transformers` that Tercet can write expresses {what}.")
    width = own.d_model / own.n_heads
    needed = family.block | {"head_transform": True} if task == "mlm_nsp" else family.block
    faults = [f"model.{key}={str(getattr(own, key)).lower()}" for key in needed if getattr(own, key) != needed[key]]
    faults += [f"model.{key}={getattr(own, key)}" for key in ("d_k", "d_v") if getattr(own, key) not in (None, width)]
    if type(positions) is not (Sinusoidal if family is MARIAN else Learned):
        faults.append(f"pe={model.spec.pe['name']}")
    elif isinstance(positions, Sinusoidal) and positions.base != _MARIAN_BASE:
        faults.append(f"pe.base={positions.base:g}")
    if faults:
        recipe = "vaswani or recipe=fast" if family is MARIAN else family.model_type
        raise InputError(
            f"arch={family.arch} is exported as {family.title}, which cannot express {', '.join(faults)}. "
            f"Train with the block and positions of recipe={recipe}."
        )


def _with_biases(model: TrainedModel) -> dict[str, Tensor]:
    """A layer without a bias equals one whose bias is zero. GPT-2's last layer alone has none in `transformers`."""
    weights = {name: value.cpu() for name, value in model.module.weights().items()}
    for name, module in model.module.named_modules():
        if isinstance(module, nn.Linear | nn.LayerNorm) and module.bias is None and name != "label_head.output":
            weights[f"{name}.bias"] = torch.zeros(len(module.weight))
    return weights


def _write_tokenizer(model: TrainedModel, folder: Path) -> None:
    tokenizer, template, arch = model.task.tokenizer, model.task.template, model.spec.arch
    backend = as_backend(tokenizer)
    pad, unknown, start, end, mask = map(backend.id_to_token, tokenizer.specials)
    if arch == "enc_dec":
        backend, pad = _with_last_pad(backend), _MARIAN_PAD
        if isinstance(tokenizer, SentencePiece):  # For MarianTokenizer, which reads no tokenizer.json.
            write_json(folder / "vocab.json", backend.get_vocab())
            for side in ("source", "target"):
                (folder / f"{side}.spm").write_bytes(tokenizer.serialised)
    first, segment = [*[start] * template.opened, "$A"], int(arch == "encoder")
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=first + [end] * template.closed,
        pair=[*first, end, f"$B:{segment}", *[f"{end}:{segment}"] * template.closed],
        special_tokens=list({(start, tokenizer.start), (end, tokenizer.end)}),
    )
    backend.save(str(folder / "tokenizer.json"))
    edges = ("cls_token", "sep_token") if arch == "encoder" else ("bos_token", "eos_token")
    settings = dict(
        zip(("pad_token", "unk_token", *edges, "mask_token"), (pad, unknown, start, end, mask), strict=True)
    )
    inputs = ["input_ids", *["token_type_ids"] * segment, "attention_mask"]
    rest = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}
    limit = {"model_max_length": model.module.max_length or _MARIAN_POSITIONS}
    write_json(folder / "tokenizer_config.json", settings | rest | limit)
    if model.spec.task["name"] == "chat":
        (folder / "chat_template.jinja").write_text(_CHAT_TEMPLATE)


def _generation(model: TrainedModel, config: Config) -> Config:
    """It is kept from the same tokens as ours. Only running text has no end."""
    tokenizer, ends = model.task.tokenizer, model.spec.task["name"] != "lm"
    banned = {*tokenizer.specials, config["pad_token_id"]} - ({tokenizer.end} if ends else set())
    settings = {key: value for key, value in config.items() if key.endswith("_token_id")}
    if model.spec.arch == "enc_dec":
        settings |= {"num_beams": getattr(model.task, "beam", 1), "max_length": 512}
    return settings | ({"suppress_tokens": sorted(banned)} if banned else {})


def _marian_weights(weights: Weights, own: ModelConfig, start: int) -> Weights:
    """Marian has two habits that the paper's translator lacks. Neither changes a logit."""
    started = _start_from_zero(dict(weights), own, start)
    return {name: _sines_first(name, value, own.d_model) for name, value in started.items()}


def _marian_settings(pad: int, own: ModelConfig) -> Config:
    return {
        "decoder_layers": own.decoder_layers,
        "decoder_attention_heads": own.n_heads,
        "decoder_ffn_dim": own.d_ff,
        "max_position_embeddings": _MARIAN_POSITIONS,
        "tie_word_embeddings": False,
        "vocab_size": pad + 1,
        "decoder_vocab_size": pad + 1,
        "pad_token_id": pad,
        "decoder_start_token_id": pad,
    }


def _with_last_pad(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    renamed = tokenizers.Tokenizer.from_str(backend.to_str().replace(f'"{_MARIAN_PAD}"', '"<unused>"'))
    renamed.add_special_tokens([_MARIAN_PAD])
    return renamed


def _start_from_zero(weights: Weights, own: ModelConfig, start: int) -> Weights:
    """Marian's decoder starts from a last row of zeros, and CTranslate2 counts on that.

    So our start token is taken off every embedding, and given back through the biases of each stack's first layer.
    """
    table = weights["model.shared.weight"]
    shift, embedding = own.embedding_scale * table[start], F.pad(table - table[start], (0, 0, 0, 1))
    weights["lm_head.weight"] = F.pad(weights.get("lm_head.weight", table), (0, 0, 0, 1))
    weights["final_logits_bias"] = F.pad(torch.zeros(1, len(table)), (0, 1), value=-1e4)
    weights["model.shared.weight"] = embedding
    for stack in ("model.encoder", "model.decoder"):
        weights[f"{stack}.embed_tokens.weight"] = embedding
        for part in ("q", "k", "v", "out"):
            layer = f"{stack}.layers.0.self_attn.{part}_proj"
            given_back = shift if part == "out" else weights[f"{layer}.weight"] @ shift
            weights[f"{layer}.bias"] = weights[f"{layer}.bias"] + given_back
    return weights


def _sines_first(name: str, value: Tensor, d_model: int) -> Tensor:
    """Marian keeps its sines in the first half of a state's channels, where ours take turns with the cosines."""
    order = torch.cat([torch.arange(0, d_model, 2), torch.arange(1, d_model, 2)])
    if name.rpartition(".")[0].endswith(_WRITERS):
        return value[order]
    return value[:, order] if name.endswith("weight") else value
