"""Reading a model whose weights are sharded, without holding all of them on one device."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from tercet.nn.architectures import Transformer
from tercet.training.optimiser import whole


def copied(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A shard is copied where it is, and anything else to the CPU."""
    return {
        name: value.clone() if isinstance(value, DTensor) else value.to("cpu", copy=True)
        for name, value in weights.items()
    }


def gathered(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Whole and on the CPU, one at a time. Every rank must take part."""
    return {name: whole(value).cpu() for name, value in weights.items()}


def block_by_block(model: Transformer, weights: Mapping[str, Tensor], device: torch.device) -> Transformer:
    """Have a plain model read each block's `weights` just before it runs the block, and drop them after.

    Reading a sharded weight gathers it, so all ranks must make the same number of passes.
    """

    def fetch(block: nn.Module, *_: Any) -> None:
        for parameter in block.parameters():
            parameter.data = weights[names[parameter]]

    def drop(block: nn.Module, *_: Any) -> None:
        for parameter in block.parameters():
            parameter.data = parameter.new_empty(0)

    for block in model.blocks():
        drop(block)
        block.register_forward_pre_hook(fetch)
        block.register_forward_hook(drop)
    names = {parameter: name for name, parameter in model.to(device).named_parameters()}
    for name, value in model.weights().items():
        if value.numel():
            value.copy_(weights[name])
    return model
