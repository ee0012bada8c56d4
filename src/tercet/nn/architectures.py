"""The three architectures: a stack that sees both ways, a causal stack, and one of each joined by cross-attention."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tercet.nn.attention import Memory, build_mask
from tercet.nn.block import Block
from tercet.nn.cache import Cache
from tercet.nn.config import Architecture, ModelConfig
from tercet.nn.heads import LabelHead, StateHead, TokenHead
from tercet.nn.positions import PositionEncoding
from tercet.nn.stack import Stack

MakePositions = Callable[[ModelConfig], PositionEncoding]


class States(NamedTuple):
    """Of a model's first and last stack. They differ only in an encoder-decoder."""

    first: Tensor  # (B, S, C)
    last: Tensor  # (B, T, C)


class Transformer(nn.Module):
    """An embedder, the architecture's stacks and the heads. It has only the parts that its task gives it."""

    encoder: Stack
    decoder: Stack
    token_head: TokenHead
    label_head: LabelHead
    state_head: StateHead
    cacheable = True
    """Whether decoding may read each token once. Otherwise it reads the whole text again for each."""

    def __init__(
        self,
        arch: Architecture,
        config: ModelConfig,
        positions: MakePositions,
        embedder: nn.Module,
        context_embedder: nn.Module | None = None,
        **heads: nn.Module,
    ) -> None:
        """`context_embedder` serves an encoder whose input is of another kind than the decoder's."""
        super().__init__()
        self.arch = arch
        self.config = config
        self.embedder = embedder
        self.context_embedder = context_embedder
        if arch != "decoder":
            both_ways = config.at(depth=config.n_layers, causal=False)
            self.encoder = both_ways.build("stack", Stack, positions(both_ways))
        if arch != "encoder":
            causal = config.at(depth=config.decoder_layers, causal=True, cross=arch == "enc_dec")
            self.decoder = causal.build("stack", Stack, positions(causal))
        for name, head in heads.items():
            self.add_module(name, head)
        self.losses = nn.ModuleDict()  # Only a model in training has any.

    def forward(self, inputs: Tensor, context: Tensor | None = None) -> Tensor:
        """Map unpadded inputs (B, T) to logits (B, T, V) or, without a token head, to the last states (B, T, C).

        The encoder of an encoder-decoder reads `context` (B, S).
        """
        if (context is None) == (self.arch == "enc_dec"):
            raise ValueError("An encoder-decoder needs a context, and a single stack takes none.")
        if self.arch == "encoder":
            states = self.encode(inputs, segments=inputs.new_zeros(inputs.shape[:2], dtype=torch.int64)).states
        else:
            states = self.decode(inputs, None if context is None else self.encode(context))
        return self.token_head(states) if hasattr(self, "token_head") else states

    def encode(self, inputs: Tensor, real: Tensor | None = None, segments: Tensor | None = None) -> Memory:
        """Read inputs (B, S, ...) both ways. `real` (B, S) is False at padding."""
        return Memory(self.encoder((self.context_embedder or self.embedder)(inputs, segments), real), build_mask(real))

    def decode(
        self, inputs: Tensor, memory: Memory | None = None, cache: Cache | None = None, real: Tensor | None = None
    ) -> Tensor:
        """Read inputs (B, T, ...) left to right, into the states (B, T, C) that predict what comes next."""
        return self.decoder(self.embedder(inputs, None), real, memory, cache)

    def read(self, batch: Mapping[str, Tensor]) -> States:
        """Run a batch of examples through whichever stacks there are."""
        tokens = batch["tokens"]
        segments = batch.get("segments")
        masked = "unpadded" not in batch  # Any mask rules out the fastest kernel.
        if self.arch == "enc_dec":
            memory = self.encode(batch["context"], batch["context_real"] if masked else None, segments)
            return States(memory.states, self.decode(tokens, memory, real=batch["real"]))
        states = self.first_stack(self.embedder(tokens, segments), batch["real"] if masked else None)
        return States(states, states)

    @property
    def first_stack(self) -> Stack:
        return self.decoder if self.arch == "decoder" else self.encoder

    @property
    def last_stack(self) -> Stack:
        return self.encoder if self.arch == "encoder" else self.decoder

    @property
    def max_length(self) -> int | None:
        """The longest sequence that it can read, if the position encoding sets a limit."""
        return self.first_stack.positions.max_length

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def blocks(self) -> list[Block]:
        return [module for module in self.modules() if isinstance(module, Block)]

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def weights(self) -> dict[str, Tensor]:
        """Each parameter and persistent buffer once: a tied matrix goes by the embedding's name."""
        persistent = self.state_dict().keys()
        buffers = [(name, buffer) for name, buffer in self.named_buffers() if name in persistent]
        return {name: value.detach() for name, value in [*self.named_parameters(), *buffers]}

    @torch.no_grad()
    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Every parameter must be given. A buffer that is not keeps its value, since some stored models have none."""
        present = self.weights()
        for name in sorted(dict(self.named_parameters()).keys() | weights.keys()):
            given = weights.get(name)  # Once, since this may read it from a file.
            if name not in present or given is None or present[name].shape != given.shape:
                raise ValueError(f"{name} does not fit the model's config")
            present[name].copy_(given)
