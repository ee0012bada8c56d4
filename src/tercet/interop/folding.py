"""What no class of `transformers` applies, folded into the weights: `model.mup`, and a regression's mean and scale."""

from dataclasses import replace

from torch import Tensor, nn

from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.nn.attention import Attention
from tercet.nn.config import ModelConfig
from tercet.nn.layers import ResidualLinear
from tercet.tasks.base import Task


def without_mup(model: Transformer) -> dict[str, Tensor]:
    """The weights with which a model without `mup` computes the same. All its parts must be ours."""
    weights = model.weights()
    config = model.config
    if not config.mup:
        return weights
    plain = replace(config, mup=False)
    names = {module: name for name, module in model.named_modules()}

    def scale(layer: nn.Module, factor: float, n_outputs: int | None = None) -> None:
        """Multiply the layer's output, or its first `n_outputs`."""
        for name, _ in layer.named_parameters(prefix=names[layer]):
            weights[name] = weights[name].clone()
            weights[name][:n_outputs] *= factor

    for module in model.modules():
        if isinstance(module, ResidualLinear):
            scale(module, config.branch_scale)
        elif isinstance(module, Attention):
            factor = _score_scale(config) / _score_scale(plain)
            scale(_last_of_queries(module, config), factor, config.n_heads * config.key_width)
    if hasattr(model, "token_head"):
        scale(_last_norm(model), config.logit_scale / plain.logit_scale)  # The table may be the embedding too.
    return weights


def in_users_units(weights: dict[str, Tensor], task: Task) -> dict[str, Tensor]:
    """`weights` has our names, and every bias that the stock class has."""
    mean = getattr(task, "score_mean", None) or 0.0
    scale = getattr(task, "score_scale", None) or 1.0
    if (mean, scale) == (0.0, 1.0):
        return weights
    head = scale * weights["label_head.output.weight"]  # (1, C)
    folded = weights | {"label_head.output.weight": head}
    if "label_head.output.bias" in weights:
        folded["label_head.output.bias"] = scale * weights["label_head.output.bias"] + mean
    elif "decoder.output_norm.bias" in weights:  # GPT-2's head has no bias, but the norm before it has.
        folded["decoder.output_norm.bias"] = weights["decoder.output_norm.bias"] + mean * head[0] / head.square().sum()
    elif mean:
        raise InputError(
            "This family's head has no bias that could hold the mean of the scores. Train with task.score_mean=0."
        )
    return folded


def _score_scale(config: ModelConfig) -> float:
    return config.score_scale or config.key_width**-0.5


def _last_of_queries(attention: Attention, config: ModelConfig) -> nn.Module:
    if config.qk_norm:
        return attention.query_norm
    return attention.get_submodule("qkv" if hasattr(attention, "qkv") else "query")


def _last_norm(model: Transformer) -> nn.Module:
    """The one whose output the logits are made of."""
    if model.config.head_transform:
        return model.token_head.get_submodule("transform.2")
    stack = model.last_stack
    return stack.output_norm if model.config.norm == "pre" else stack.blocks[-1].get_submodule("feed_forward_norm")
