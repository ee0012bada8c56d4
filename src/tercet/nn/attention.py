"""Multi-head attention, softmax(QKᵀ/√d_k + mask)V, and the masks that say who may attend to whom."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tercet.bounds import Count
from tercet.nn import kernels
from tercet.nn.cache import Cache, KeysValues
from tercet.nn.config import ModelConfig
from tercet.nn.layers import Dropout, FusedLinear, Linear, ResidualLinear, norm


class Mask(NamedTuple):
    """At most one of the two is set. The fastest kernels take the causal flag, or no mask at all."""

    bias: Tensor | None = None
    """Added to the scores, broadcast to (B, H, T, S), and -inf where attending is forbidden."""

    causal: bool = False

    def apply(self, scores: Tensor) -> Tensor:
        """Scores (B, H, T, S) with the bias added, and -inf where attending is forbidden."""
        if self.causal:
            return scores + scores.new_full(scores.shape[-2:], -math.inf).triu(1)
        return scores if self.bias is None else scores + self.bias

    def forbidding(self, forbidden: Tensor) -> "Mask":
        """With the pairs that are True in `forbidden` (T, S) ruled out too. The queries are the latest keys."""
        if self.causal:
            forbidden = forbidden | torch.ones_like(forbidden).triu(1 + forbidden.size(1) - forbidden.size(0))
        return Mask(_forbid(self.bias, forbidden[None, None]))


def build_mask(real: Tensor | None, bias: Tensor | None = None, causal: tuple[Tensor, Tensor] | None = None) -> Mask:
    """Merge padding (B, S), a position bias (H, T, S) and causality, given as the positions of queries and keys."""
    merged = None if bias is None else bias[None]  # The fused CPU kernel wants four dimensions.
    if real is not None:
        merged = _forbid(merged, ~real[:, None, None, :])
    if causal is not None and causal[0].size(0) > 1:  # A lone query is the latest, and sees every key.
        queries, keys = causal
        if merged is None and queries.size(0) == keys.size(0):
            return Mask(causal=True)
        merged = _forbid(merged, queries[None, None, :, None] < keys)
    return Mask(merged)


def _forbid(bias: Tensor | None, forbidden: Tensor) -> Tensor:
    return torch.where(forbidden, -math.inf, 0.0 if bias is None else bias)


@dataclass(frozen=True)
class Memory:
    """What an encoder hands to a decoder."""

    states: Tensor  # (B, S, C)
    mask: Mask


def attention_weights(queries: Tensor, keys: Tensor, mask: Mask, scale: float | None = None) -> Tensor:
    """The written-out softmax(QKᵀ/√d_k), (B, H, T, S), which the fused kernel never holds."""
    scaled = queries * scale if scale else queries / math.sqrt(queries.size(-1))
    scores = kernels.dot_products(scaled, keys)
    if mask.bias is None:
        return kernels.softmax(mask.apply(scores))
    attends = mask.bias.amax(dim=-1, keepdim=True) > -math.inf  # A row that sees nothing is zero, as in the kernel.
    return kernels.softmax(scores + mask.bias.where(attends, 0)) * attends


class Attention(nn.Module):
    """All of attention but where the queries, keys and values come from."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.n_heads = config.n_heads
        self.kv_heads = config.kv_heads
        self.scale = config.score_scale
        self.dropout = Dropout(config.attention_dropout)
        self.query_norm = norm(config, config.key_width) if config.qk_norm else nn.Identity()
        self.key_norm = norm(config, config.key_width) if config.qk_norm else nn.Identity()
        self.output = ResidualLinear(config.n_heads * config.value_width, config.d_model, config.bias)
        self.observer: Callable[[Tensor], None] | None = None  # If set, it is shown the weights.

    def split_heads(self, x: Tensor, n_heads: int | None = None) -> Tensor:
        return x.unflatten(-1, (n_heads or self.n_heads, -1)).transpose(1, 2)  # (B, H, T, K or D)

    def for_each_head(self, x: Tensor) -> Tensor:
        """With grouped queries (Ainslie et al., 2023), neighbouring heads share their keys and values."""
        return x if x.size(1) == self.n_heads else x.repeat_interleave(self.n_heads // x.size(1), dim=1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Mask) -> Tensor:
        """From queries (B, H, T, K), keys (B, H or G, S, K) and values (B, H or G, S, D) to the output (B, T, C)."""
        if self.observer is not None:
            self.observer(attention_weights(queries, self.for_each_head(keys), mask, self.scale))

        def written_out(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return self.dropout(attention_weights(q, self.for_each_head(k), mask, self.scale)) @ self.for_each_head(v)

        mixed = kernels.attention(written_out, queries, keys, values, mask, dropout_p=self.drops, scale=self.scale)
        return self.output(mixed.transpose(1, 2).flatten(2))  # From (B, H, T, D).

    @property
    def drops(self) -> float:
        """The share of the weights that dropout takes now."""
        return self.dropout.p if self.training else 0.0


class SelfAttention(Attention):
    """Queries, keys and values come from one sequence. The mask makes it causal or not."""

    reach: int | None = None
    """How many earlier tokens the cache must keep, if not all."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        widths = [config.n_heads * config.key_width, *_key_value_widths(config)]
        self.qkv = FusedLinear(config.d_model, widths, config.bias or config.qkv_bias)

    def queries_keys_values(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From (B, T, C) to (B, H, T, K), (B, kv_heads, T, K) and (B, kv_heads, T, D)."""
        heads = self.n_heads, self.kv_heads, self.kv_heads
        queries, keys, values = map(self.split_heads, self.qkv(x).split(self.qkv.widths, dim=-1), heads)
        return self.query_norm(queries), self.key_norm(keys), values

    def forward(self, x: Tensor, mask: Mask, rotate: Callable[[Tensor], Tensor], cache: Cache | None) -> Tensor:
        queries, keys, values = self.queries_keys_values(x)
        queries, keys = rotate(queries), rotate(keys)
        if cache is not None:
            keys, values = cache.extend(self, keys, values, self.reach)
        if type(self).attend not in (Attention.attend, WindowAttention.attend):  # Any other is promised H heads.
            keys, values = self.for_each_head(keys), self.for_each_head(values)
        return self.attend(queries, keys, values, mask)


class WindowAttention(SelfAttention):
    """A token sees those less than `window` away, as in Mistral. So its work does not grow with the text."""

    def __init__(self, config: ModelConfig, window: Count = 32) -> None:
        super().__init__(config)
        self.window = self.reach = window

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Mask) -> Tensor:
        n_queries, n_keys = queries.size(2), keys.size(2)
        if n_keys <= self.window:
            return super().attend(queries, keys, values, mask)
        positions = torch.arange(n_keys, device=keys.device)  # The queries are the latest of them.
        bias = None if mask.bias is None else mask.bias[..., -n_keys:].expand(-1, -1, n_queries, -1)
        bands = kernels.bands(queries, keys, behind=self.window - 1, ahead=0 if mask.causal else self.window - 1)
        if self.observer is not None or self.drops:  # The weights are shown, and their noise is drawn, all at once.
            bands = [(slice(None), slice(None))]

        outputs = []
        for rows, near in bands:
            too_far = (positions[-n_queries:][rows, None] - positions[near]).abs() >= self.window
            band = Mask(None if bias is None else bias[:, :, rows, near], mask.causal).forbidding(too_far)
            outputs.append(super().attend(queries[:, :, rows], keys[:, :, near], values[:, :, near], band))
        return torch.cat(outputs, dim=1)


class CrossAttention(Attention):
    """The decoder asks, and the encoder's states answer."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.query = Linear(config.d_model, config.n_heads * config.key_width, config.bias)
        self.key_value = FusedLinear(config.d_model, _key_value_widths(config), config.bias)

    def forward(self, x: Tensor, memory: Memory, cache: Cache | None) -> Tensor:
        def project() -> KeysValues:
            fused = self.key_value(memory.states).split(self.key_value.widths, dim=-1)
            keys, values = (self.split_heads(part, self.kv_heads) for part in fused)
            return self.key_norm(keys), values

        keys, values = project() if cache is None else cache.once(self, project)
        # Beam search has several rows for each source. Laid side by side as queries, they share its keys.
        queries = self.split_heads(self.query(x).view(keys.size(0), -1, self.query.out_features))
        return self.attend(self.query_norm(queries), keys, values, memory.mask).view(x.shape)


def _key_value_widths(config: ModelConfig) -> list[int]:
    return [config.kv_heads * config.key_width, config.kv_heads * config.value_width]
