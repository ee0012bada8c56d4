"""A regression's mean and scale, folded into its weights, since the classes of `transformers` apply neither."""

from torch import Tensor

from tercet.errors import InputError
from tercet.tasks.base import Task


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
