"""Value residuals (Zhou et al., 2024): each layer mixes the first layer's values into its own."""

import torch
from torch import nn

from tercet.nn.attention import SelfAttention


class ValueResidual(SelfAttention):
    cacheable = True  # The values are mixed before they go into the cache.
    traceable = True

    def __init__(self, config, share: float = 0.5):
        super().__init__(config)
        self.share = nn.Parameter(torch.full((config.kv_heads, 1, 1), share))  # Of the first layer, for each head.

    def forward(self, x, mask, rotate, cache, side):
        queries, keys, values = self.queries_keys_values(x)
        queries, keys = rotate(queries), rotate(keys)

        first = side.shared.setdefault("first_values", values)  # (B, kv_heads, T, D)
        values = values + self.share * (first - values)

        if cache is not None:
            keys, values = cache.extend(self, keys, values)
        return self.attend(queries, self.for_each_head(keys), self.for_each_head(values), mask)
