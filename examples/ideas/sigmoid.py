"""Attention by a sigmoid in place of the softmax (Ramapuram et al., 2024)."""

import torch
from torch import nn

from tercet.nn.attention import SelfAttention


class SigmoidAttention(SelfAttention):
    """The weights need not add up to 1, so a head can attend to nothing, or to much at once."""

    cacheable = True  # `attend` takes fewer queries than keys, as decoding gives it.
    traceable = True

    def __init__(self, config, offset: float = -3.0):
        super().__init__(config)
        self.offset = nn.Parameter(torch.full((config.n_heads,), offset))  # It keeps the first weights small.

    def attend(self, queries, keys, values, mask):
        scale = self.scale or queries.size(-1) ** -0.5  # `model.attention_scale` and `model.mup` set the first.
        scores = scale * queries @ keys.mT + self.offset[:, None, None]  # (B, H, T, S)
        weights = mask.apply(scores).sigmoid()
        if self.observer is not None:  # For `tercet attention`.
            self.observer(weights)
        mixed = self.dropout(weights) @ values  # (B, H, T, D)
        return self.output(mixed.transpose(1, 2).flatten(2))
