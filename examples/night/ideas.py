"""Small changes to a decoder, for `night.py` to try. None says `cacheable`, since an arena decodes nothing."""

import torch
from torch import nn
from torch.nn import functional as F

from tercet.nn.attention import SelfAttention
from tercet.nn.block import Block, ShortConvolution
from tercet.nn.stack import Stack


def earlier(x):
    """Each position of (..., T, width) gets what the one before it has."""
    return F.pad(x, (0, 0, 1, 0))[..., :-1, :]


class SmearedKeys(SelfAttention):
    """A key is mixed with that of the token before, so one layer can find what followed a match."""

    def __init__(self, config):
        super().__init__(config)
        self.share = nn.Parameter(torch.full((config.kv_heads, 1, config.key_width), 0.25))

    def queries_keys_values(self, x):
        queries, keys, values = super().queries_keys_values(x)
        return queries, keys.lerp(earlier(keys), self.share), values


class GatedHeads(SelfAttention):
    """Each token chooses how much it takes from each head."""

    def __init__(self, config):
        super().__init__(config)
        self.gate = nn.Linear(config.d_model, config.n_heads)

    def forward(self, x, mask, rotate, cache):
        queries, keys, values = self.queries_keys_values(x)
        keys, values = self.for_each_head(rotate(keys)), self.for_each_head(values)
        mixed = F.scaled_dot_product_attention(
            rotate(queries), keys, values, mask.bias, 0, mask.causal, scale=self.scale
        )
        gates = 2 * self.gate(x).sigmoid()  # (B, T, H)
        return self.output((mixed.transpose(1, 2) * gates[..., None]).flatten(2))


class HalfRotated(SelfAttention):
    """Half of the heads get no positions."""

    def forward(self, x, mask, rotate, cache):
        def rotate_half(heads):
            turned, plain = heads.chunk(2, dim=1)
            return torch.cat([rotate(turned), plain], dim=1)

        return super().forward(x, mask, rotate_half, cache)


class ConvolvedInput(Block):
    """Attention gets a short convolution too."""

    def __init__(self, config):
        super().__init__(config)
        self.before_attention = ShortConvolution(config)

    def attend(self, x, side):
        return super().attend(self.before_attention(x, side.real, side.cache), side)


class ScaledBranches(Block):
    """Each sublayer's output has a learned gain for each channel."""

    def __init__(self, config):
        super().__init__(config)
        self.attention_gain = nn.Parameter(torch.ones(config.d_model))
        self.feed_forward_gain = nn.Parameter(torch.ones(config.d_model))

    def attend(self, x, side):
        return self.attention_gain * super().attend(x, side)

    def transform(self, x, side):
        return self.feed_forward_gain * super().transform(x, side)


class FeedForwardFirst(Block):
    def forward(self, x, side):
        x = self.residual(x, self.feed_forward_norm, lambda x: self.transform(x, side))
        return self.residual(x, self.attention_norm, lambda x: self.attend(x, side))


class EmbeddingSkips(Stack):
    """Every block reads the embeddings again."""

    def __init__(self, config, positions):
        super().__init__(config, positions)
        self.shares = nn.Parameter(torch.zeros(config.depth))

    def run_blocks(self, x, side):
        embeddings = x
        for share, block in zip(self.shares, self.blocks, strict=True):
            x = block(x, side) + share * embeddings
        return x


class NeighbourProducts(Stack):
    """An embedding is multiplied by the one before it, which gives the first block features of pairs of tokens."""

    def __init__(self, config, positions):
        super().__init__(config, positions)
        self.shares = nn.Parameter(torch.zeros(config.d_model))

    def run_blocks(self, x, side):
        return super().run_blocks(x * (1 + self.shares * earlier(x).roll(1, dims=-1)), side)


class ZLoss(nn.Module):
    def __init__(self, config):
        super().__init__()

    def forward(self, logits):
        return 1e-4 * logits.logsumexp(dim=-1).square().mean()
