"""The vectors that a model's first stack makes of a text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, get_args

import numpy as np
from torch import Tensor

from tercet.data.examples import Batch, Example
from tercet.data.store import Array
from tercet.errors import InputError
from tercet.models.folder import TrainedModel
from tercet.models.spec import SentencePooling
from tercet.nn.embedders import TokenEmbedder
from tercet.tasks.base import in_batches

Pooling = Literal["cls", "mean", "none", "model"]

_POOLS: dict[str, Callable[[Array], Array]] = {  # From (T, C) to (C), by the names of sentence-transformers.
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, axis=0, weights=np.arange(len(states)) + 1),
}


def embed(trained: TrainedModel, texts: Sequence[str], pooling: Pooling, layer: int) -> list[Array]:
    """Layer 0 is the input of the first block, and the last is the stack's output."""
    model = trained.module
    template = trained.task.template
    stack = trained.module.first_stack
    if not isinstance(model.context_embedder or model.embedder, TokenEmbedder):
        raise InputError("This model reads no text, so it cannot embed any.")
    if pooling not in get_args(Pooling):
        raise InputError(f"pooling={pooling} is not valid: choose one of {', '.join(get_args(Pooling))}.")
    if not -len(stack.blocks) - 1 <= layer <= len(stack.blocks):
        raise InputError(f"layer={layer} is not valid: this model has the layers 0 to {len(stack.blocks)}.")
    mode = "lasttoken" if pooling == "cls" and stack.causal else pooling
    rule = _own_rule(trained) if pooling == "model" else SentencePooling(modes=(mode,))

    def pooled(states: Array) -> Array:
        vector = np.concatenate([_POOLS[mode](states) for mode in rule.modes])
        return vector / max(float(np.linalg.norm(vector)), 1e-12) if rule.normalise else vector

    def vectors(batch: Batch) -> Iterator[Array]:
        inputs: list[Tensor] = []
        hooks = [block.register_forward_pre_hook(lambda _, given: inputs.append(given[0])) for block in stack.blocks]
        try:
            output = stack(model.embedder(batch["tokens"], batch["segments"]), batch["real"])
        finally:
            for hook in hooks:
                hook.remove()
        for states, real in zip([*inputs, output][layer].cpu(), batch["real"].cpu(), strict=True):
            of_text = states[real].numpy()  # (T, C)
            yield of_text if pooling == "none" else pooled(of_text)

    template = replace(template, length=min(template.length, rule.length or template.length))
    encoded = template.encode_inputs([(text.lower() if rule.lowercase else text,) for text in texts])
    return in_batches(model, [Example(text.tokens, segments=text.segments) for text in encoded], vectors)


def _own_rule(trained: TrainedModel) -> SentencePooling:
    if (rule := trained.spec.pooling) is None:
        raise InputError("This model is no sentence-transformers folder, so has no pooling of its own. Choose mean.")
    if faults := [*rule.unsupported, *(f"pooling_mode={mode}" for mode in rule.modes if mode not in _POOLS)]:
        raise InputError(f"This model embeds with {faults[0]}, which Tercet lacks. Choose mean for its plain states.")
    return rule
