"""The two kinds of example in text, and how each becomes an exercise for any architecture.

An encoder learns clozes, and a model with a decoder learns continuations. Either kind can be turned into the other.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from tercet.data.examples import Epoch, Examples, Exercise, joined
from tercet.data.store import Ids
from tercet.nn.config import Architecture
from tercet.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Continuation:
    """Predict each token of `target` from those before it, and from `context` if there is one."""

    target: Ids  # Its first token is given, not predicted.
    context: Ids | None = None
    segments: Ids | None = None  # Of the context.
    label: int | None = None

    @property
    def n_tokens(self) -> int:
        return len(self.target) - 1


@dataclass(frozen=True)
class Cloze:
    """Predict the `answers` that belong at the `holes` of `tokens`, and perhaps a `label` for the whole."""

    tokens: Ids
    segments: Ids
    holes: Ids
    answers: Ids
    label: int | None = None

    @property
    def n_tokens(self) -> int:
        return len(self.tokens)


def as_continuation(cloze: Cloze, tokenizer: Tokenizer) -> Continuation:
    """List the hidden tokens. Every hole shows a mask, since nothing else would tell a decoder where they are."""
    context = cloze.tokens.copy()
    context[cloze.holes] = tokenizer.mask
    return Continuation(joined([tokenizer.start], cloze.answers), context, cloze.segments, cloze.label)


def as_cloze(continuation: Continuation, tokenizer: Tokenizer, rng: Generator) -> Cloze:
    """Hide from one to all tokens of the target, each number as likely as the next."""
    target, context = continuation.target, continuation.context
    given = joined([]) if context is None else joined(context, target[:1])
    tokens = joined(given, target[1:])
    holes = len(given) + np.sort(rng.permutation(len(target) - 1)[: rng.integers(1, len(target))])
    answers = tokens[holes]
    tokens[holes] = tokenizer.mask
    return Cloze(tokens, (np.arange(len(tokens)) >= len(given)).astype(np.int64), holes, answers, continuation.label)


def pose(example: Continuation | Cloze, arch: Architecture, tokenizer: Tokenizer, seed: list[int]) -> Exercise:
    """It counts for as many tokens as the example, so that all architectures get the same batches."""
    counted = example.n_tokens
    if arch == "encoder":
        cloze = example if isinstance(example, Cloze) else as_cloze(example, tokenizer, np.random.default_rng(seed))
        return Exercise(cloze.tokens, cloze.holes, cloze.answers, None, cloze.segments, cloze.label, 0, counted)

    one = example if isinstance(example, Continuation) else as_continuation(example, tokenizer)
    tokens, places, targets = one.target[:-1], np.arange(len(one.target) - 1), one.target[1:]
    if arch == "enc_dec" or one.context is None:
        return Exercise(tokens, places, targets, one.context, one.segments, one.label, 0, counted)
    # A decoder alone reads the context first, and knows the most about it at its last token.
    read = len(one.context)
    segments = None if one.segments is None else joined(one.segments, np.zeros_like(tokens))
    return Exercise(joined(one.context, tokens), read + places, targets, None, segments, one.label, read - 1, counted)


class Posed(Examples[Exercise]):
    def __init__(self, examples: Examples[Continuation | Cloze], arch: Architecture, tokenizer: Tokenizer) -> None:
        self.examples, self.arch, self.tokenizer = examples, arch, tokenizer
        self.left_out_because = examples.left_out_because

    def __len__(self) -> int:
        return len(self.examples)

    def sizes(self, indices: Ids) -> Ids:
        return self.examples.sizes(indices)

    def widths(self, indices: Ids) -> Ids:
        return self.examples.widths(indices)

    def sort_keys(self, indices: Ids) -> tuple[Ids, ...]:
        return self.examples.sort_keys(indices)

    def draw(self, indices: Ids, epoch: Epoch) -> list[Exercise]:
        drawn = zip(self.examples.draw(indices, epoch), indices.tolist(), strict=True)
        return [pose(example, self.arch, self.tokenizer, [*epoch, index, 2]) for example, index in drawn]
