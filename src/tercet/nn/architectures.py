"""The three architectures: a stack that sees both ways, a causal stack, and one of each joined by cross-attention."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from tercet.nn.attention import Memory
from tercet.nn.block import Block
from tercet.nn.cache import Cache
from tercet.nn.config import Architecture, ModelConfig
from tercet.nn.embedders import TokenEmbedder
from tercet.nn.heads import LabelHead, TokenHead
from tercet.nn.masks import build_mask
from tercet.nn.positions import PositionEncoding
from tercet.nn.stack import Stack

MakePositions = Callable[[ModelConfig], PositionEncoding]


class Transformer(nn.Module):
    """An embedder, the architecture's stacks and the heads. It has only the parts that its task uses."""

    encoder: Stack
    decoder: Stack
    label_head: LabelHead

    def __init__(
        self,
        arch: Architecture,
        config: ModelConfig,
        positions: MakePositions,
        vocab_size: int,
        n_segments: int = 0,
        n_labels: int = 0,
    ) -> None:
        super().__init__()
        self.config = config
        self.embedder = TokenEmbedder(config, vocab_size, n_segments)
        if arch != "decoder":
            self.encoder = Stack(config, positions(config), config.n_layers, causal=False)
        if arch != "encoder":
            self.decoder = Stack(config, positions(config), config.decoder_layers, causal=True, cross=arch == "enc_dec")
        self.token_head = TokenHead(config, self.embedder.tokens)
        if n_labels:
            self.label_head = LabelHead(config, n_labels)

    def encode(self, tokens: Tensor, real: Tensor | None = None, segments: Tensor | None = None) -> Memory:
        """Read tokens (B, S) both ways. `real` (B, S) is False at padding."""
        return Memory(self.encoder(self.embedder(tokens, segments), real), build_mask(real))

    def decode(self, tokens: Tensor, memory: Memory | None = None, cache: Cache | None = None) -> Tensor:
        """Read tokens (B, T) left to right, into the states (B, T, C) that predict each next token."""
        return self.decoder(self.embedder(tokens), memory=memory, cache=cache)

    @property
    def max_length(self) -> int | None:
        """The longest sequence that it can read, if the position encoding sets a limit."""
        return next(stack for stack in self.children() if isinstance(stack, Stack)).positions.max_length

    @property
    def device(self) -> torch.device:
        return self.embedder.tokens.weight.device

    def blocks(self) -> list[Block]:
        return [module for module in self.modules() if isinstance(module, Block)]

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def weights(self) -> dict[str, Tensor]:
        """Each parameter once: a tied matrix goes by the embedding's name."""
        return {name: parameter.detach() for name, parameter in self.named_parameters()}

    @torch.no_grad()
    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        own = self.weights()
        for name in sorted(own.keys() | weights.keys()):
            if name not in own or name not in weights or own[name].shape != weights[name].shape:
                raise ValueError(f"{name} does not fit the model's config")
            own[name].copy_(weights[name])
