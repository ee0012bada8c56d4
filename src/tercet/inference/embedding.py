"""The vectors that a model's first stack makes of a text."""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from torch import Tensor

from tercet.data.examples import Batch, Example
from tercet.data.store import Array
from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.nn.embedders import TokenEmbedder
from tercet.tasks.base import Task, in_batches

Pooling = Literal["cls", "mean", "none"]


def embed(task: Task, model: Transformer, texts: Sequence[str], pooling: Pooling, layer: int) -> list[Array]:
    """Layer 0 is the input of the first block, and the last is the stack's output."""
    stack = model.first_stack
    if not isinstance(model.context_embedder or model.embedder, TokenEmbedder):
        raise InputError("This model reads no text, so it cannot embed any.")
    if pooling not in get_args(Pooling):
        raise InputError(f"pooling={pooling} is not valid: choose one of {', '.join(get_args(Pooling))}.")
    if not -len(stack.blocks) - 1 <= layer <= len(stack.blocks):
        raise InputError(f"layer={layer} is not valid: this model has the layers 0 to {len(stack.blocks)}.")

    def vectors(batch: Batch) -> Iterator[Array]:
        inputs: list[Tensor] = []
        hooks = [block.register_forward_pre_hook(lambda _, given: inputs.append(given[0])) for block in stack.blocks]
        try:
            output = stack(model.embedder(batch["tokens"], batch["segments"]), batch["real"])
        finally:
            for hook in hooks:
                hook.remove()
        for states, real in zip([*inputs, output][layer].cpu(), batch["real"].cpu(), strict=True):
            own = states[real].numpy()  # (T, C)
            yield {"cls": own[-1 if stack.causal else 0].copy(), "mean": own.mean(axis=0), "none": own}[pooling]

    encoded = task.template.encode_inputs([(text,) for text in texts])
    return in_batches(model, [Example(one.tokens, segments=one.segments) for one in encoded], vectors)
