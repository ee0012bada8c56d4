"""What a model makes of given text: each token's log-probability, and the logits at each position."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
import torch

from tercet.data.batching import moved
from tercet.data.examples import Batch, Example, collate, joined
from tercet.data.store import Array
from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Task, in_batches
from tercet.tasks.objectives import Continuation, to_example
from tercet.tasks.translation import Translation


def log_probs(task: Task, model: Transformer, texts: Sequence[str], targets: Sequence[str] | None) -> list[Array]:
    """An encoder scores each token with that one masked, which gives a pseudo-likelihood (Salazar et al., 2020)."""

    def at_targets(batch: Batch) -> Iterator[Array]:
        nats = model.token_head.loss(model.read(batch).last, batch["places"], batch["targets"]).nats.cpu()
        rows = batch["places"].cpu() // batch["tokens"].size(1)
        return (-nats[rows == row].numpy() for row in range(len(batch["tokens"])))

    def passes(example: Example) -> list[Example]:
        if task.arch == "encoder":
            return list(_masked_in_turn(example, task.tokenizer.mask))
        return [example] if len(example.targets) else []

    passes_of_texts = list(map(passes, _examples(task, model, texts, targets)))
    found = iter(in_batches(model, list(chain.from_iterable(passes_of_texts)), at_targets))
    return [np.concatenate([np.zeros(0, np.float32), *islice(found, len(text))]) for text in passes_of_texts]


@torch.no_grad()
def logits(task: Task, model: Transformer, text: str, target: str | None) -> Array:
    [example] = _examples(task, model, [text], None if target is None else [target])
    if not len(example.places):
        return np.zeros((0, task.tokenizer.size), np.float32)
    batch = moved(collate([example]), model.device)
    return model.token_head(model.read(batch).last[0, batch["places"]]).cpu().numpy()


def _examples(task: Task, model: Transformer, texts: Sequence[str], targets: Sequence[str] | None) -> list[Example]:
    """Whole, with nothing masked. Their targets are a text's tokens or, for a translator, its target's and the end."""
    tokenizer = task.tokenizer
    if not hasattr(model, "token_head") or model.context_embedder is not None:
        raise InputError("This model does not predict the tokens of a text from text. Use `predict` or `embed`.")
    if targets is None and (isinstance(task, Translation) or task.arch == "enc_dec"):
        raise InputError("This model scores a target, given a source. Pass both, as in log_probs(sources, targets).")
    if targets is not None and len(targets) != len(texts):
        raise InputError(f"There are {len(texts):,} sources and {len(targets):,} targets. Give one for each.")

    if targets is None:
        return [_text_example(task, [], tokens) for tokens in tokenizer.encode(texts)]
    if not isinstance(task, Translation):
        return list(map(partial(_text_example, task), tokenizer.encode(texts), map(tokenizer.encode_rest, targets)))
    texts, targets = ([text.strip() for text in side] for side in (texts, targets))
    return list(map(task.whole_example, tokenizer.encode(texts), tokenizer.encode_targets(targets)))


def _text_example(task: Task, given: list[int], text: list[int]) -> Example:
    if task.arch == "encoder":
        return _unmasked(task, given, text)
    *context, last = task.tokenizer.opening + given or [task.tokenizer.start]  # A decoder goes on from the last token.
    if task.arch == "enc_dec" and not context:
        context = [last]
    return to_example(Continuation(joined([last], text), joined(context)), task.arch, task.tokenizer, seed=[])


def _unmasked(task: Task, given: list[int], scored: list[int]) -> Example:
    """After a `given` text, the scored one is the second segment."""
    tokenizer = task.tokenizer
    before = [tokenizer.start] if task.template.opened else []
    after = [tokenizer.end] if task.template.closed else []
    if given:
        before += given + after * tokenizer.conventions.separators
    tokens = joined(before, scored, after)
    segments = np.where(np.arange(len(tokens)) >= len(before), 1 if given else 0, 0)
    return Example(tokens, len(before) + np.arange(len(scored)), joined(scored), segments=segments)


def _masked_in_turn(example: Example, mask: int) -> Iterator[Example]:
    for number, place in enumerate(example.places):
        tokens = example.tokens.copy()
        tokens[place] = mask
        yield replace(example, tokens=tokens, places=example.places[[number]], targets=example.targets[[number]])
