"""Checking an assembled model for leaks. One that sees the future gives the best-looking curve of any study.

The plain test changes the tokens from some cut on, and requires that no output before the cut moves. A leak may lie at
one position, so it takes a pass for each. Most models are spared that by a proof: they give the same outputs when they
are fed one token at a time, and so have no future to see.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tercet.data.batching import moved
from tercet.data.examples import Batch, Example, collate
from tercet.errors import InputError, LeakError
from tercet.models.probes import Probe, Side, redrawn, scrambled, shortened
from tercet.nn.architectures import Transformer
from tercet.nn.cache import Cache
from tercet.nn.heads import TokenHead
from tercet.tasks.base import Task

Experiment = Callable[[Example, Sequence[int]], Iterator[Tensor]]
"""For each cut of an example, how far each output moves that must not move."""

_ROUNDING, _ROUNDING_IN_16_BITS = 1e-3, 5e-2  # As a share of an output's norm.
_REPEATS = 3

_FAULTS = {
    "future": "lets a causal model see the future: output {} changes with the tokens after it. An attention must heed "
    "its mask, as mask.apply(scores) does, and nothing else may read a later position.",
    "length": "lets a causal model see where its text ends: output {} changes with the number of tokens after it. "
    "Nothing may depend on the length of a batch, or on which later tokens are padding.",
    "padding": "lets padding change the outputs of real tokens, such as output {}. An attention must heed its mask, as "
    "mask.apply(scores) does, and nothing else may mix positions or depend on the length of a batch.",
    "cache": "gives other outputs with the cache, from output {} on. Keep what it needs of earlier tokens in "
    "cache.state(self), or remove its `cacheable = True`.",
}


@dataclass(frozen=True)
class LeakCheck:
    task: Task
    probes: Sequence[Probe]
    suspects: str
    """What a refusal blames."""
    n_lengths: int
    """At how many shorter lengths a probe is tried as well."""

    @property
    def longest(self) -> int:
        return max(probe.example.width for probe in self.probes)

    @torch.no_grad()
    def __call__(self, model: Transformer) -> None:
        """Refuse a model whose outputs depend on what they must not. The model and torch's seed stay as they were."""
        with torch.random.fork_rng(devices=[]), _true_fp32(), _state_kept(model), _gates_opened(model):
            for module in model.modules():
                if isinstance(module, nn.Dropout):
                    module.p = 0.0
            for probe in self.probes:
                trial = _Trial(self, model.eval(), probe)
                if model.arch != "encoder":
                    trial.check_decoder()
                if model.arch != "decoder" and probe.padded:
                    trial.check_encoder()


class _Trial:
    """The experiments on one probe."""

    def __init__(self, check: LeakCheck, model: Transformer, probe: Probe) -> None:
        self.check, self.model, self.probe = check, model, probe
        self.example = probe.example
        self.neighbour = redrawn(probe.example, seed=_REPEATS + 1)
        with _Dtypes() as dtypes:
            self.scored = self.states(self.example)
        self.rounding = _ROUNDING_IN_16_BITS if dtypes.seen & {torch.bfloat16, torch.float16} else _ROUNDING

    def check_decoder(self) -> None:
        length = len(self.example.tokens)
        everywhere = range(1, length)
        future = partial(self.change_future, self.states)

        cuts = self.spread(length) if self.decodes_alike() else everywhere
        allowed = self.rounding + self.noise()
        for cut, moves in zip(cuts, self.drop_future(self.example, cuts), strict=True):
            if (position := _first_over(moves, self.rounding)) is None:
                continue
            self.require("future", future, [cut], self.rounding)
            if position + 1 < cut:  # It may leak at the shorter length alone.
                self.require("future", future, [position + 1], self.rounding, shortened(self.example, "tokens", cut))
            if self.probe.ragged:
                self.require("length", self.drop_future, [cut], allowed)
        if self.probe.ragged:
            self.require("length", self.pad_future, self.spread(length), allowed)
        if self.model.cacheable:
            self.require("cache", self.use_cache, [length], allowed)
        if self.probe.predicts_next_tokens and not self.scores_each_state_alone():
            self.require("future", partial(self.change_future, self.losses), everywhere, self.rounding)
        if self.probe.trained_on:
            with self.training():  # A batch norm leaks in training alone.
                if _first_over(_moves(self.scored, self.states(self.example)), self.rounding) is not None:
                    self.require("future", future, everywhere, self.rounding + self.noise())

    def check_encoder(self) -> None:
        cuts = self.spread(len(getattr(self.example, self.encoded)))
        self.require("padding", self.drop_padding, cuts, self.rounding + self.noise())
        if self.probe.trained_on:
            with self.training():
                self.require("padding", self.change_padding, cuts, self.rounding + self.noise())

    def require(
        self, fault: str, experiment: Experiment, cuts: Sequence[int], allowed: float, example: Example | None = None
    ) -> None:
        """Rounding can tip a router's choice. So a fault counts only if other tokens show it at the same position."""
        example = example or self.example
        for cut, moves in zip(cuts, experiment(example, cuts), strict=True):
            if (position := _first_over(moves, allowed)) is None:
                continue
            others = (redrawn(example, seed) for seed in range(1, _REPEATS + 1))
            if any(_first_over(next(experiment(other, [cut])), allowed) == position for other in others):
                raise LeakError(f"{self.check.suspects} {_FAULTS[fault].format(f'{position + 1:,}')}")

    def spread(self, length: int) -> list[int]:
        cuts = np.linspace(1, length - 1, min(self.check.n_lengths, length - 1))
        return cuts.round().astype(int).tolist()

    # The proofs.

    def decodes_alike(self) -> bool:
        with suppress(Exception):  # A part that does not know the cache may fail in any way.
            stepwise = self.decoded(self.batch(self.example), range(1, len(self.example.tokens)))
            return _first_over(_moves(self.scored, stepwise), self.rounding) is None
        return False

    def scores_each_state_alone(self) -> bool:
        """Whether the task's losses are what the head gives for the same states in a random order."""
        head = getattr(self.model, "token_head", None)
        if not isinstance(head, TokenHead):
            return False
        order = np.random.default_rng(0).permutation(len(self.example.places))
        places, targets = (self.tensor(values[order]) for values in (self.example.places, self.example.targets))
        nats = head.loss(self.scored[places][None], torch.arange(len(order), device=places.device), targets).nats
        return _first_over(_moves(self.losses(self.example)[places], 1 + nats[:, None]), self.rounding) is None

    # The experiments.

    def change_future(
        self, read: Callable[[Example], Tensor], example: Example, cuts: Sequence[int]
    ) -> Iterator[Tensor]:
        before = read(example)
        for cut in cuts:
            yield _moves(before[:cut], read(scrambled(example, "tokens", cut))[:cut])

    def drop_future(self, example: Example, cuts: Sequence[int]) -> Iterator[Tensor]:
        before = self.states(example)
        for cut in cuts:
            yield _moves(before[:cut], self.read(self.batch(shortened(example, "tokens", cut)))[1])

    def pad_future(self, example: Example, cuts: Sequence[int]) -> Iterator[Tensor]:
        before = self.states(example)
        for cut in cuts:
            batch = self.pair(example)
            batch["real"][-1, cut:] = False
            batch.pop("unpadded", None)
            yield _moves(before[:cut], self.read(batch)[1][:cut])

    def use_cache(self, example: Example, cuts: Sequence[int]) -> Iterator[Tensor]:
        """Decoding feeds a prompt at once, and then single tokens."""
        for cut in cuts:
            starts = sorted({start for start in (2, 3, cut - 1) if 0 < start < cut})
            yield _moves(self.states(example), self.decoded(self.pair(example), starts))

    def change_padding(self, example: Example, cuts: Sequence[int]) -> Iterator[Tensor]:
        for cut in cuts:
            yield _moves(self.padded(example, cut), self.padded(scrambled(example, self.encoded, cut), cut))

    def drop_padding(self, example: Example, cuts: Sequence[int]) -> Iterator[Tensor]:
        for cut in cuts:
            alone = self.real_states(self.batch(shortened(example, self.encoded, cut)), cut)
            yield _moves(alone, self.padded(example, cut))

    def noise(self) -> float:
        """How far outputs may move for no other reason than that the model draws random numbers."""
        batch = self.pair(self.example)
        return 2 * float(_moves(self.read(batch)[1], self.read(batch, seed=1)[1]).max())

    # Ways to read an example. Each gives a row for each position.

    def states(self, example: Example) -> Tensor:
        return self.read(self.pair(example))[1]

    def padded(self, example: Example, cut: int) -> Tensor:
        """With what the encoder reads from `cut` on marked as padding."""
        batch = self.pair(example)
        batch["real" if self.encoded == "tokens" else "context_real"][-1, cut:] = False
        del batch["unpadded"]
        return self.real_states(batch, cut)

    def real_states(self, batch: Batch, cut: int) -> Tensor:
        first, last = self.read(batch)
        return first[:cut] if self.model.arch == "encoder" else torch.cat([first[:cut], last])

    def losses(self, example: Example) -> Tensor:
        """One more than each position's loss (T, 1), since the rounding of a loss near 0 is no small share of it."""
        batch = self.pair(example)
        with self.repeatable():
            measured = self.check.task.measure(self.model, batch)["loss"].flatten()
        losses = torch.ones(len(example.tokens), 1, device=self.model.device)
        if len(measured) == len(batch["places"]):  # Otherwise it is no loss of single targets.
            losses[self.tensor(example.places), 0] += measured[len(example.places) :]
        return losses

    def decoded(self, batch: Batch, starts: Sequence[int]) -> Tensor:
        """The last row through the cache, in pieces that begin at `starts`.

        The rows are hypotheses for its source, and change places after each piece, as they do in beam search.
        """
        model, cache = self.model, Cache()
        segments = batch.get("segments")
        rows = torch.arange(len(batch["tokens"]), device=model.device)
        reversal = rows.flip(0)
        states = []
        with self.repeatable():
            memory = None
            if "context" in batch:
                memory = model.encode(batch["context"][-1:], None, None if segments is None else segments[-1:])
            for start, stop in pairwise([0, *starts, None]):
                piece = batch["tokens"][rows, start:stop]
                if memory is None and segments is not None:  # Nothing else decodes these.
                    output = model.decoder(model.embedder(piece, segments[rows, start:stop]), cache=cache)
                else:
                    output = model.decode(piece, memory, cache)
                states.append(output[rows.argmax()])
                if len(rows) > 1:
                    self.require_rows(cache, len(rows))
                    cache.keep_hypotheses(reversal)
                    rows = rows[reversal]
        return torch.cat(states)

    def require_rows(self, cache: Cache, n_rows: int) -> None:
        for part in self.model.modules():
            for name, value in cache.state(part).items():
                if not isinstance(value, Tensor) or value.shape[:1] != (n_rows,):
                    raise InputError(
                        f"{type(part).__name__} keeps {name!r} in cache.state, and beam search cannot reorder it. "
                        "Make it a tensor with a row for each text of the batch. cache.length counts the tokens."
                    )

    def read(self, batch: Batch, seed: int = 0) -> tuple[Tensor, Tensor]:
        """The last row's states in the first and the last stack."""
        with self.repeatable(seed):
            first, last = self.model.read(batch)
        return first[-1], last[-1]

    def pair(self, example: Example) -> Batch:
        """The example below another, since a wrong reshape mixes nothing up in a batch of one."""
        return self.batch(shortened(self.neighbour, "tokens", len(example.tokens)), example)

    def batch(self, *examples: Example) -> Batch:
        return moved(collate(examples), self.model.device)

    def tensor(self, values: Any) -> Tensor:
        return torch.from_numpy(values).to(self.model.device)

    @property
    def encoded(self) -> Side:
        return "context" if self.model.arch == "enc_dec" else "tokens"

    @contextmanager
    def repeatable(self, seed: int = 0) -> Iterator[None]:
        if self.model.device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # Many times quicker.
        else:
            torch.manual_seed(seed)
        with _state_kept(self.model):
            yield

    @contextmanager
    def training(self) -> Iterator[None]:
        self.model.train()
        yield
        self.model.eval()


def _moves(before: Tensor, after: Tensor) -> Tensor:
    """How far each row has moved (T), as a share of its norm."""
    return (after.float() - before.float()).norm(dim=-1) / before.float().norm(dim=-1).clamp(min=1e-12)


def _first_over(moves: Tensor, allowed: float) -> int | None:
    over = (moves > allowed).nonzero()
    return int(over[0]) if len(over) else None


class _Dtypes(TorchFunctionMode):
    """Notes the types that are computed in. A part may choose 16 bits by itself, as some kernels require."""

    def __init__(self) -> None:
        super().__init__()
        self.seen = set[torch.dtype]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if isinstance(output, Tensor):
            self.seen.add(output.dtype)
        return output


@contextmanager
def _gates_opened(model: nn.Module) -> Iterator[None]:
    """Draw the weights that start at zero and will learn, since they hide what lies behind them."""
    shut = [parameter for parameter in model.parameters() if parameter.requires_grad and not parameter.any()]
    generator = torch.Generator().manual_seed(0)
    try:
        for parameter in shut:
            fan_in = parameter.size(-1) if parameter.ndim else 1
            parameter.copy_(torch.randn(parameter.shape, generator=generator) * fan_in**-0.5)
        yield
    finally:
        for parameter in shut:
            parameter.zero_()


@contextmanager
def _state_kept(model: nn.Module) -> Iterator[None]:
    """Undo what a pass does to the modules' attributes and buffers, such as running statistics."""
    attributes = {module: vars(module).copy() for module in model.modules()}
    buffers = [(module, *named) for module in attributes for named in module.named_buffers(recurse=False)]
    try:
        for module, name, buffer in buffers:
            setattr(module, name, buffer.clone())
        yield
    finally:
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
        for module, before in attributes.items():
            module.__dict__ = before


@contextmanager
def _true_fp32() -> Iterator[None]:
    """Training lets a GPU round to TF32."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)
