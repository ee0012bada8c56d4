"""A model's shape as one flat dict, in which it can be compared with what a family of `transformers` expresses.

A setting is under its key, as "model.d_ff" and "pe.base" are, and a group such as "pe" holds its class.
"""

import inspect
from dataclasses import MISSING, fields
from pkgutil import resolve_name
from typing import Any

from tercet.config.schema import PARTS
from tercet.config.validation import plain, validate
from tercet.models.spec import ModelSpec
from tercet.nn import attention, block, layers, positions, stack
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig

Shape = dict[str, Any]

_GROUPS = ("pe", *PARTS)
_NAMES = {
    positions.Learned: "learned",
    positions.Sinusoidal: "sinusoidal",
    positions.Rotary: "rope",
    positions.StretchedRotary: "stretched_rope",
    positions.Relative: "relative",
    attention.SelfAttention: "full",
    attention.WindowAttention: "window",
    block.FeedForward: "mlp",
    block.GatedFeedForward: "swiglu",
    layers.LayerNorm: "layernorm",
    layers.RMSNorm: "rmsnorm",
    block.Block: "standard",
    stack.Stack: "standard",
}
_DEFAULTS: Shape = {group: resolve_name(part["_target_"]) for group, part in PARTS.items()}
_DEFAULTS |= {f"model.{field.name}": field.default for field in fields(ModelConfig) if field.default is not MISSING}
_BIASES = ("model.bias", "model.qkv_bias", "model.logit_bias")


def shape_of(spec: ModelSpec) -> Shape:
    shape = {f"model.{key}": value for key, value in plain(spec.model).items()}
    for group, make in ({"pe": spec.make_positions} | spec.make_parts).items():
        arguments = inspect.signature(make).parameters.values()
        shape |= {group: make.func} | {
            f"{group}.{argument.name}": argument.default
            for argument in arguments
            if argument.default is not argument.empty
        }
    if spec.arch == "decoder":
        shape["model.n_layers"] = spec.model.decoder_layers
    return _spelt_out(shape)


def spec_fields(shape: Shape) -> dict[str, Any]:
    """The fields of a `ModelSpec` with this shape."""

    def section(name: str) -> dict[str, Any]:
        return {key.removeprefix(f"{name}."): value for key, value in shape.items() if key.startswith(f"{name}.")}

    found: dict[str, Any] = {"model": validate(ModelConfig, section("model"), "model")}
    for group in _GROUPS:
        kind = (_DEFAULTS | shape)[group]
        found[group] = {"name": _NAMES[kind], "_target_": f"{kind.__module__}.{kind.__name__}"} | section(group)
    if found["ffn"].get("activation", "").startswith("gelu"):
        found["ffn"]["name"] = "geglu"
    return found


def differences(spec: ModelSpec, model: Transformer, other: Shape) -> list[str]:
    """The model's settings, as overrides, that make it compute something else than a model of the other shape."""
    shape = shape_of(spec)
    other = _spelt_out(_DEFAULTS | other)
    idle = _idle(shape, model) | {key for key in _BIASES if other[key]}  # A missing bias equals one of zeros.
    groups = [group for group in _GROUPS if shape[group] is not other[group]]
    keys = [key for key in shape if "." in key and key.partition(".")[0] not in groups and key not in idle]
    written = plain(spec.model)  # A setting that only follows from another is no further fault.
    return [f"{group}={getattr(spec, group)['name']}" for group in groups] + [
        f"{key}={str(shape[key]).lower()}"
        for key in keys
        if shape[key] != other.get(key) and not (key in _BIASES and not written[key.removeprefix("model.")])
    ]


def _spelt_out(shape: Shape) -> Shape:
    """With a value for each setting that may be left to follow from others."""
    heads = shape["model.n_heads"]
    width = shape["model.d_model"] // heads
    implied = {"n_decoder_layers": shape["model.n_layers"], "n_kv_heads": heads, "d_k": width, "d_v": width}
    implied |= {"qkv_bias": shape["model.bias"], "logit_bias": shape["model.head_transform"]}
    return shape | {f"model.{key}": shape[f"model.{key}"] or value for key, value in implied.items()}


def _idle(shape: Shape, model: Transformer) -> set[str]:
    """The settings that change none of this model's outputs."""
    names = ["dropout", "attention_dropout", "activation_dropout", "output_dropout", "initialisation", "max_length"]
    names += ["mup"]  # Its multipliers are folded into the weights.
    if not hasattr(model, "token_head"):
        names += ["head_transform", "tie_embeddings", "scale_logits", "logit_bias"]
    if shape["ffn"] is block.GatedFeedForward and not shape["model.head_transform"]:
        names += ["activation"]
    if "label_head.pooler.weight" not in model.weights():
        names += ["pooler_activation"]
    if model.arch != "encoder":
        names += ["max_segments"]
    if model.arch != "enc_dec":
        names += ["n_decoder_layers"]
    return {f"model.{name}" for name in names}
