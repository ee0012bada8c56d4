"""The stack of blocks: T vectors in, T vectors out, whatever they stand for."""

from functools import partial

import torch
from torch import Tensor, nn

from tercet.nn.attention import Mask, Memory, build_mask
from tercet.nn.block import Block, SideInputs
from tercet.nn.cache import Cache
from tercet.nn.config import ModelConfig
from tercet.nn.layers import Dropout, norm
from tercet.nn.positions import PositionEncoding


class Stack(nn.Module):
    def __init__(self, config: ModelConfig, positions: PositionEncoding) -> None:
        super().__init__()
        self.causal = positions.causal = config.causal
        self.positions = positions
        self.input_norm = norm(config) if config.embedding_norm else nn.Identity()
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(config.at(layer=layer).build("block", Block) for layer in range(config.depth))
        self.output_norm = norm(config) if config.norm == "pre" else nn.Identity()
        self.output_dropout = Dropout(config.output_dropout)

    def forward(
        self, x: Tensor, real: Tensor | None = None, memory: Memory | None = None, cache: Cache | None = None
    ) -> Tensor:
        """Map (B, T, C) to (B, T, C). With a cache, `x` continues the sequences that it holds.

        Padding goes on the right, and is False in `real` (B, T). A causal stack's attention never reaches it.
        """
        past = 0 if cache is None else cache.length
        self.positions.require(past + x.size(1), "The text")
        positions = torch.arange(past, past + x.size(1), device=x.device)  # (T)
        side = SideInputs(
            real=x.new_ones(x.shape[:2], dtype=torch.bool) if real is None else real,
            mask=self._mask(positions, past, real),
            rotate=partial(self.positions.rotate, positions=positions),
            memory=memory,
            cache=cache,
        )

        x = self.dropout(self.input_norm(self.positions.embed(x, positions)))
        x = self.run_blocks(x, side)
        if cache is not None:
            cache.length += x.size(1)
        return self.output_dropout(self.output_norm(x))

    def run_blocks(self, x: Tensor, side: SideInputs) -> Tensor:
        for block in self.blocks:
            x = block(x, side)
        return x

    def _mask(self, positions: Tensor, past: int, real: Tensor | None) -> Mask:
        if self.causal and positions.size(0) == 1 and not self.positions.has_bias:
            return Mask()  # A decoded token sees every key. Listing them would make a recurrent model slow down.
        key_positions = torch.arange(past + positions.size(0), device=positions.device)  # (S)
        bias = self.positions.bias(positions, key_positions)
        return build_mask(None, bias, (positions, key_positions)) if self.causal else build_mask(real, bias)
