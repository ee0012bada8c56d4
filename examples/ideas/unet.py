"""Skips from the first half of the blocks to the second, as in U-ViT (Bao et al., 2023) and modded-nanogpt."""

import torch
from torch import nn

from tercet.nn.stack import Stack


class UNet(Stack):
    """The last block also reads the output of the first, the last but one that of the second, and so on."""

    cacheable = True
    traceable = True

    def __init__(self, config, positions, start: float = 1.0):
        super().__init__(config, positions)
        self.skip_weights = nn.Parameter(torch.full((config.depth // 2,), start))

    def run_blocks(self, x, side):
        skips = []
        for layer, block in enumerate(self.blocks):
            mirrored = len(self.blocks) - 1 - layer
            if mirrored < layer:
                x = x + self.skip_weights[mirrored] * skips[mirrored]
            x = block(x, side)
            skips.append(x)
        return x
