"""One Transformer layer."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tercet.nn.attention import CrossAttention, Mask, Memory, SelfAttention
from tercet.nn.cache import Cache
from tercet.nn.config import Activation, ModelConfig
from tercet.nn.layers import ACTIVATIONS, Dropout, FusedLinear, Linear, ResidualLinear, norm


class SideInputs:
    """What every block of a stack is given beside its input, for one pass.

    It is no dataclass, since FSDP would hand each block a copy of one, and so lose what the block puts in `shared`.
    """

    def __init__(
        self, real: Tensor, mask: Mask, rotate: Callable[[Tensor], Tensor], memory: Memory | None, cache: Cache | None
    ) -> None:
        self.real = real  # (B, T), and False at padding.
        self.mask = mask
        self.rotate = rotate
        self.memory = memory
        self.cache = cache
        self.shared: dict[str, Any] = {}  # What parts leave for later layers.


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

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.causal = config.causal
        self.weight = nn.Parameter(torch.zeros(2, config.d_model))

    def forward(self, x: Tensor, real: Tensor, cache: Cache | None) -> Tensor:
        if self.causal:
            padded = F.pad(x, (0, 0, 2, 0)) if cache is None else cache.after_last(self, x, 2)  # (B, T + 2, C)
        else:
            padded = F.pad(x * real[:, :, None], (0, 0, 1, 1))
        first = padded[:, :-2]
        second = padded[:, 1:-1] if self.causal else padded[:, 2:]
        return x.addcmul(first, self.weight[0]).addcmul(second, self.weight[1])


class Block(nn.Module):
    """Self-attention, cross-attention if its stack has it, then a feed-forward layer."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.pre_norm = config.norm == "pre"
        self.branch_scale = config.branch_scale
        self.attention = config.build("attention", SelfAttention)
        self.attention_norm = norm(config)
        if config.cross:
            self.cross_attention = CrossAttention(config)
            self.cross_norm = norm(config)
        self.convolution = ShortConvolution(config) if config.short_conv else None
        self.feed_forward = config.build("ffn", FeedForward)
        self.feed_forward_norm = norm(config)
        self.dropout = Dropout(config.dropout)
        self._attention_takes_side = _takes_side(self.attention)
        self._feed_forward_takes_side = _takes_side(self.feed_forward)

    def forward(self, x: Tensor, side: SideInputs) -> Tensor:
        """Map (B, T, C) to (B, T, C)."""
        x = self.residual(x, self.attention_norm, lambda x: self.attend(x, side))
        if (memory := side.memory) is not None:
            x = self.residual(x, self.cross_norm, lambda x: self.cross_attention(x, memory, side.cache))
        return self.residual(x, self.feed_forward_norm, lambda x: self.transform(x, side))

    def residual(self, x: Tensor, normalise: nn.Module, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        if self.pre_norm:  # As in GPT-2: nothing stands in the residual path.
            return x.add(self.dropout(sublayer(normalise(x))), alpha=self.branch_scale)
        return normalise(x.add(self.dropout(sublayer(x)), alpha=self.branch_scale))  # As in Vaswani et al. and BERT.

    def attend(self, x: Tensor, side: SideInputs) -> Tensor:
        asked = {"side": side} if self._attention_takes_side else {}
        return self.attention(x, side.mask, side.rotate, side.cache, **asked)

    def transform(self, x: Tensor, side: SideInputs) -> Tensor:
        if self.convolution is not None:
            x = self.convolution(x, side.real, side.cache)
        asked = {"side": side} if self._feed_forward_takes_side else {}
        return self.feed_forward(x, **asked)


def _takes_side(part: nn.Module) -> bool:
    """A part asks for the side inputs by naming them."""
    return "side" in inspect.signature(part.forward).parameters
