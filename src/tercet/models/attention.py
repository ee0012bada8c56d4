"""What each head of a model attends to in a text."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.data.batching import moved
from tercet.data.examples import Batch, collate
from tercet.data.media.images import Picture
from tercet.data.store import Array
from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.nn.attention import Attention, CrossAttention
from tercet.tasks.base import Task

MAX_TOKENS = 256  # The maps grow with the square of the length, and a page of more cannot be read.


@dataclass(frozen=True)
class AttentionMaps:
    kind: str
    """Self-attention in the "encoder" or in the "decoder", or "cross" from the second to the first."""
    queries: list[str]
    keys: list[str]
    weights: Array  # (layers, H, T, S)
    layers: list[int]
    """Their numbers, from 0. A hybrid's recurrent layers are not among them."""
    picture: Picture | None = None
    """The image whose patches are the last keys, if the queries are what reads it."""

    @property
    def title(self) -> str:
        return {"encoder": "Self-attention", "decoder": "Causal attention", "cross": "Cross-attention"}[self.kind]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.weights, dtype, copy=copy)


@torch.no_grad()
def attention_maps(task: Task, model: Transformer, text: str) -> list[AttentionMaps]:
    """One entry for each kind of attention that the model has."""
    batch = moved(collate([task.attention_example(model, text)]), model.device)
    inputs = {"encoder": batch.get("context", batch["tokens"])[0], "decoder": batch["tokens"][0]}
    if (length := max(map(len, inputs.values()))) > MAX_TOKENS:
        raise InputError(f"The text takes {length:,} tokens, and a map shows at most {MAX_TOKENS}. Shorten it.")
    labels = {stack: _labels(task, read) for stack, read in inputs.items()}

    seen = _watch(model, batch)
    if not seen:
        raise InputError("No layer of this model has attention weights to show: a recurrent mixer keeps none.")
    picture = task.picture(text)
    reader = "encoder" if model.arch == "encoder" else "decoder"
    return [
        AttentionMaps(
            queries if queries == keys else "cross",
            labels[queries],
            labels[keys],
            torch.cat(list(weights.values())).cpu().numpy(),
            list(weights),
            picture if (queries, keys) == (reader, "encoder") else None,
        )
        for (queries, keys), weights in seen.items()
    ]


def _watch(model: Transformer, batch: Batch) -> dict[tuple[str, str], dict[int, Tensor]]:
    """The weights of each layer that shows them, by the stacks of the queries and of the keys."""
    seen: dict[tuple[str, str], dict[int, Tensor]] = defaultdict(dict)

    def keep(stacks: tuple[str, str], number: int, weights: Tensor) -> None:
        seen[stacks][number] = weights

    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, Attention)}
    for name, layer in layers.items():
        if place := re.match(r"(\w+)\.blocks\.(\d+)", name):
            keys = "encoder" if isinstance(layer, CrossAttention) else place[1]
            layer.observer = partial(keep, (place[1], keys), int(place[2]))
    try:
        model.read(batch)
    finally:
        for layer in layers.values():
            layer.observer = None
    return seen


def _labels(task: Task, inputs: Tensor) -> list[str]:
    """Tokens are spelt, and vectors numbered."""
    if inputs.ndim == 1:
        return [task.tokenizer.label(token) for token in inputs.tolist()]
    return [str(number) for number in range(1, len(inputs) + 1)]
