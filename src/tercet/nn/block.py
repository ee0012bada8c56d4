"""One Transformer layer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tercet.nn.attention import CrossAttention, Mask, Memory, SelfAttention
from tercet.nn.cache import Cache
from tercet.nn.config import Activation, ModelConfig
from tercet.nn.layers import ACTIVATIONS, Dropout, FusedLinear, Linear, ResidualLinear, norm


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.expand = Linear(config.d_model, config.d_ff, config.bias)
        self.activation = ACTIVATIONS[config.activation]()
        self.dropout = Dropout(config.activation_dropout)
        self.output = ResidualLinear(config.d_ff, config.d_model, config.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.dropout(self.activation(self.expand(x))))


class GatedFeedForward(nn.Module):
    """Shazeer (2020): one projection opens or shuts another. At one `d_ff` it has half as many weights again."""

    def __init__(self, config: ModelConfig, activation: Activation = "silu") -> None:
        super().__init__()
        self.expand = FusedLinear(config.d_model, [config.d_ff, config.d_ff], config.bias)
        self.activation = ACTIVATIONS[activation]()
        self.dropout = Dropout(config.activation_dropout)
        self.output = ResidualLinear(config.d_ff, config.d_model, config.bias)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.expand(x).chunk(2, dim=-1)
        return self.output(self.dropout(self.activation(gate) * value))


class ShortConvolution(nn.Module):
    """Adds to each channel a learned share of two neighbours', as the Canon layers of Allen-Zhu (2025) do.

    They are the two tokens before in a causal stack, and otherwise one on each side. Attention need not fetch them.
    """

    def __init__(self, config: ModelConfig, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.weight = nn.Parameter(torch.zeros(2, config.d_model))

    def forward(self, x: Tensor, real: Tensor | None, cache: Cache | None) -> Tensor:
        if self.causal:
            padded = F.pad(x, (0, 0, 2, 0)) if cache is None else cache.after_last(self, x, 2)  # (B, T + 2, C)
        else:
            padded = F.pad(x if real is None else x * real[:, :, None], (0, 0, 1, 1))
        first = padded[:, :-2]
        second = padded[:, 1:-1] if self.causal else padded[:, 2:]
        return x.addcmul(first, self.weight[0]).addcmul(second, self.weight[1])


class Block(nn.Module):
    """Self-attention, cross-attention if the block has it, then a feed-forward layer."""

    def __init__(self, config: ModelConfig, cross: bool, causal: bool = False) -> None:
        super().__init__()
        self.pre_norm = config.norm == "pre"
        self.branch_scale = config.branch_scale
        self.attention = config.build("attention", SelfAttention)
        self.attention_norm = norm(config)
        if cross:
            self.cross_attention = CrossAttention(config)
            self.cross_norm = norm(config)
        self.convolution = ShortConvolution(config, causal) if config.short_conv else None
        self.feed_forward = config.build("ffn", FeedForward)
        self.feed_forward_norm = norm(config)
        self.dropout = Dropout(config.dropout)

    def forward(
        self,
        x: Tensor,
        mask: Mask,
        rotate: Callable[[Tensor], Tensor],
        memory: Memory | None,
        cache: Cache | None,
        real: Tensor | None = None,
    ) -> Tensor:
        """Map (B, T, C) to (B, T, C). Padding is False in `real` (B, T)."""

        def feed_forward(x: Tensor) -> Tensor:
            return self.feed_forward(x if self.convolution is None else self.convolution(x, real, cache))

        x = self._residual(x, self.attention_norm, lambda x: self.attention(x, mask, rotate, cache))
        if memory is not None:
            x = self._residual(x, self.cross_norm, lambda x: self.cross_attention(x, memory, cache))
        return self._residual(x, self.feed_forward_norm, feed_forward)

    def _residual(self, x: Tensor, normalise: nn.Module, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        if self.pre_norm:  # As in GPT-2: nothing stands in the residual path.
            return x.add(self.dropout(sublayer(normalise(x))), alpha=self.branch_scale)
        return normalise(x.add(self.dropout(sublayer(x)), alpha=self.branch_scale))  # As in Vaswani et al. and BERT.
