"""What a model makes of given text: each token's log-probability, and the logits at each position."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch

from tercet.data.batching import moved
from tercet.data.examples import Batch, Example, collate, joined
from tercet.data.store import Array
from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Task, in_batches
from tercet.tasks.objectives import Continuation, to_example
from tercet.tasks.translation import Translation, sentence_pair


def log_probs(task: Task, model: Transformer, texts: Sequence[str], targets: Sequence[str] | None) -> list[Array]:
    """An encoder scores each token with that one masked, which gives a pseudo-likelihood (Salazar et al., 2020)."""

    def at_targets(batch: Batch) -> Iterator[Array]:
        nats = model.token_head.loss(model.read(batch).last, batch["places"], batch["targets"]).nats.cpu()
        rows = batch["places"].cpu() // batch["tokens"].size(1)
        return (-nats[rows == row].numpy() for row in range(len(batch["tokens"])))

    examples = _examples(task, model, texts, targets)
    parts = [[*_masked_in_turn(one, task.tokenizer.mask)] if task.arch == "encoder" else [one] for one in examples]
    parts = [[one for one in own if len(one.targets)] for own in parts]
    found = iter(in_batches(model, [one for own in parts for one in own], at_targets))
    return [np.concatenate([np.zeros(0, np.float32), *islice(found, len(own))]) for own in parts]


@torch.no_grad()
def logits(task: Task, model: Transformer, text: str, target: str | None) -> Array:
    [example] = _examples(task, model, [text], None if target is None else [target])
    if not len(example.places):
        return np.zeros((0, task.tokenizer.size), np.float32)
    batch = moved(collate([example]), model.device)
    return model.token_head(model.read(batch).last[0, batch["places"]]).cpu().numpy()


def _examples(task: Task, model: Transformer, texts: Sequence[str], targets: Sequence[str] | None) -> list[Example]:
    """Whole, with nothing masked. Their targets are a text's tokens or, for a translator, its target's and the end."""
    tokenizer, translates = task.tokenizer, isinstance(task, Translation)
    if not hasattr(model, "token_head") or model.context_embedder is not None:
        raise InputError("This model does not predict the tokens of a text from text. Use `predict` or `embed`.")
    if targets is None and (translates or task.arch == "enc_dec"):
        raise InputError("This model scores a target, given a source. Pass both, as in log_probs(sources, targets).")
    if targets is not None and len(targets) != len(texts):
        raise InputError(f"There are {len(texts):,} sources and {len(targets):,} targets. Give one for each.")

    if targets is None:
        return [_text_example(task, [], tokens) for tokens in tokenizer.encode(texts)]
    if not translates:
        return list(map(partial(_text_example, task), tokenizer.encode(texts), map(tokenizer.encode_rest, targets)))
    texts, targets = ([text.strip() for text in side] for side in (texts, targets))
    return list(map(partial(_pair_example, task), tokenizer.encode(texts), tokenizer.encode_targets(targets)))


def _pair_example(task: Task, source: list[int], target: list[int]) -> Example:
    start, end = [task.tokenizer.start], [task.tokenizer.end]
    if task.arch == "encoder":
        return _unmasked(source + end + start, target + end, [], second=True)
    return to_example(sentence_pair(source, target, task.tokenizer), task.arch, task.tokenizer, seed=[])


def _text_example(task: Task, given: list[int], text: list[int]) -> Example:
    start, end = [task.tokenizer.start], [task.tokenizer.end] * task.template.closed
    if task.arch == "encoder":
        first = given and given + end * task.tokenizer.conventions.separators
        return _unmasked(start * task.template.opened + first, text, end, second=bool(given))
    *before, last = (
        start * task.tokenizer.conventions.opens + given or start
    )  # A decoder goes on from the last token that it is given.
    context = joined(before or [last] * (task.arch == "enc_dec"))
    return to_example(Continuation(joined([last], text), context), task.arch, task.tokenizer, seed=[])


def _unmasked(before: list[int], scored: list[int], after: list[int], second: bool) -> Example:
    """`second` says whether the scored tokens begin the second segment."""
    tokens = joined(before, scored, after)
    segments = (np.arange(len(tokens)) >= len(before)) * int(second)
    return Example(tokens, len(before) + np.arange(len(scored)), joined(scored), segments=segments)


def _masked_in_turn(example: Example, mask: int) -> Iterator[Example]:
    for number, place in enumerate(example.places):
        tokens = example.tokens.copy()
        tokens[place] = mask
        yield replace(example, tokens=tokens, places=example.places[[number]], targets=example.targets[[number]])
