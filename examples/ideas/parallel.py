"""Attention and the feed-forward layer side by side, as in GPT-J and PaLM (Chowdhery et al., 2022)."""

from tercet.nn.block import Block


class ParallelBlock(Block):
    """Every sublayer reads the same input, so one norm serves them all."""

    cacheable = True
    traceable = True

    def __init__(self, config):
        super().__init__(config)
        del self.feed_forward_norm
        if config.cross:
            del self.cross_norm

    def forward(self, x, side):
        def sublayers(x):
            total = self.attend(x, side) + self.transform(x, side)
            if side.memory is not None:
                total = total + self.cross_attention(x, side.memory, side.cache)
            return total

        return self.residual(x, self.attention_norm, sublayers)
