"""The two objectives on tokens: how each becomes an example for any architecture, and their loss.

An encoder learns clozes, and a model with a decoder learns continuations. Either can be turned into the other.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from tercet.bounds import Rate
from tercet.data.batching import Counts
from tercet.data.dataset import Split
from tercet.data.examples import NO_LABEL, Batch, Epoch, Example, Examples, joined
from tercet.data.store import Ids
from tercet.nn.architectures import MakePositions, Transformer
from tercet.nn.config import Architecture, ModelConfig
from tercet.nn.embedders import TokenEmbedder
from tercet.nn.heads import LabelHead, TokenHead, picked
from tercet.nn.loss import TokenLoss
from tercet.tasks.base import Loss, Task, perplexity
from tercet.text.tokenizer import Tokenizer

Infilling = Literal["rewrite", "list"]
"""How a decoder answers a cloze: within the text, which it goes through again as BART does, or as a bare list."""


@dataclass(frozen=True)
class Continuation:
    """Predict each token of `target` from those before it, and from `context` if there is one."""

    target: Ids  # Its first token is given, not predicted.
    context: Ids | None = None
    segments: Ids | None = None  # Of the context.
    label: int | None = None
    asked: Ids | None = None  # The places in `target` of the tokens to predict, if the others are given too.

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
    infilling: Infilling = "list"

    @property
    def n_tokens(self) -> int:
        return len(self.tokens)


def as_continuation(cloze: Cloze, tokenizer: Tokenizer) -> Continuation:
    """Every hole shows a mask, since nothing else would tell a decoder where they are."""
    context = cloze.tokens.copy()
    context[cloze.holes] = tokenizer.mask
    if cloze.infilling == "list" or not len(cloze.holes):
        return Continuation(joined([tokenizer.start], cloze.answers), context, cloze.segments, cloze.label)
    text = cloze.tokens[: cloze.holes[-1] + 1].copy()
    text[cloze.holes] = cloze.answers
    return Continuation(text, context, cloze.segments, cloze.label, cloze.holes)


def as_cloze(continuation: Continuation, tokenizer: Tokenizer, rng: Generator) -> Cloze:
    """Hide from one to all tokens of the target, each number as likely as the next."""
    target = continuation.target
    context = continuation.context
    given = joined([]) if context is None else joined(context, target[:1])
    tokens = joined(given, target[1:])
    holes = len(given) + np.sort(rng.permutation(len(target) - 1)[: rng.integers(1, len(target))])
    answers = tokens[holes]
    tokens[holes] = tokenizer.mask
    return Cloze(tokens, (np.arange(len(tokens)) >= len(given)).astype(np.int64), holes, answers, continuation.label)


def to_example(example: Continuation | Cloze, arch: Architecture, tokenizer: Tokenizer, seed: list[int]) -> Example:
    """It counts for as many tokens as the example, so that all architectures get the same batches."""
    counted = example.n_tokens
    if arch == "encoder":
        cloze = example if isinstance(example, Cloze) else as_cloze(example, tokenizer, np.random.default_rng(seed))
        return Example(cloze.tokens, cloze.holes, cloze.answers, None, cloze.segments, cloze.label, 0, counted)

    continuation = example if isinstance(example, Continuation) else as_continuation(example, tokenizer)
    tokens, following = continuation.target[:-1], continuation.target[1:]
    places = np.arange(len(tokens)) if continuation.asked is None else continuation.asked - 1
    targets = following if continuation.asked is None else following[places]
    if arch == "enc_dec" or continuation.context is None:
        return Example(
            tokens, places, targets, continuation.context, continuation.segments, continuation.label, 0, counted
        )
    # A decoder alone reads the context first, and knows the most about it at its last token.
    read = len(continuation.context)
    segments = None if continuation.segments is None else joined(continuation.segments, np.zeros_like(tokens))
    return Example(
        joined(continuation.context, tokens),
        read + places,
        targets,
        None,
        segments,
        continuation.label,
        read - 1,
        counted,
    )


class ObjectiveExamples(Examples[Example]):
    def __init__(self, examples: Examples[Continuation | Cloze], arch: Architecture, tokenizer: Tokenizer) -> None:
        self.examples = examples
        self.arch = arch
        self.tokenizer = tokenizer
        self.left_out_because = examples.left_out_because
        self.exact_sizes = examples.exact_sizes and arch != "encoder"  # A cloze asks for some of the tokens.

    def __len__(self) -> int:
        return len(self.examples)

    def sizes(self, indices: Ids) -> Ids:
        return self.examples.sizes(indices)

    def widths(self, indices: Ids) -> Ids:
        return self.examples.widths(indices)

    def sort_keys(self, indices: Ids) -> tuple[Ids, ...]:
        return self.examples.sort_keys(indices)

    def draw(self, indices: Ids, epoch: Epoch) -> list[Example]:
        drawn = zip(self.examples.draw(indices, epoch), indices.tolist(), strict=True)
        # The seed's 2 keeps these random numbers apart from those with which the task drew the example.
        return [to_example(example, self.arch, self.tokenizer, [*epoch, index, 2]) for example, index in drawn]


@dataclass(frozen=True)
class TokenTask(Task):
    """It predicts tokens and, if it has labels, one for each example."""

    label_smoothing: Rate = 0.0

    @property
    def n_segments(self) -> int:
        return 0

    @property
    def n_labels(self) -> int:
        return 0

    def context_embedder(self, config: ModelConfig) -> nn.Module | None:
        return None

    def build_model(self, arch: Architecture, config: ModelConfig, positions: MakePositions) -> Transformer:
        embedder = TokenEmbedder(config, self.tokenizer.size, self.n_segments)
        heads: dict[str, nn.Module] = {"token_head": TokenHead(config, embedder.tokens)}
        if self.n_labels:
            heads["label_head"] = LabelHead(config, self.n_labels, pooled=arch != "decoder")
        return Transformer(arch, config, positions, embedder, self.context_embedder(config), **heads)

    def loss(self, model: Transformer, batch: Batch, whole: Counts) -> Loss:
        scored, logits = self.score(model, batch, self.label_smoothing)
        objective = scored.objective / max(1, whole.targets)
        if logits is not None:
            objective = objective + F.cross_entropy(logits, batch["labels"], reduction="sum") / whole.examples
        return Loss(objective, scored.nats.sum())

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        scored, _ = self.score(model, batch)
        return {"loss": scored.nats, "accuracy": scored.correct}

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        return {"perplexity": perplexity(means["loss"])}

    def score(self, model: Transformer, batch: Batch, smoothing: float = 0.0) -> tuple[TokenLoss, Tensor | None]:
        """The tokens' loss, and the logits of the labels (B, labels) if there are any."""
        states = model.read(batch)
        candidates = batch.get("candidates")  # Of a sampled softmax.
        scored = model.token_head.loss(states.last, batch["places"], batch["targets"], smoothing, candidates)
        return scored, model.label_head(picked(states.first, batch["label_places"])) if self.n_labels else None


def label_measures(name: str, logits: Tensor | None, batch: Batch) -> dict[str, Tensor]:
    if logits is None:
        return {}
    labelled = batch["labels"] != NO_LABEL
    logits = logits[labelled]
    labels = batch["labels"][labelled]
    nats = F.cross_entropy(logits, labels, reduction="none")
    return {f"{name}_loss": nats, f"{name}_accuracy": logits.argmax(dim=-1) == labels}
