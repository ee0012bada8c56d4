"""Rivals of softmax attention. In place of past keys and values, a head keeps a matrix S (K, D), and reads Sᵀq.

Each rule has two forms with one result. A step takes one token, for decoding. The chunked form takes N chunks of L
tokens: within a chunk they attend to each other through matrix products, and only S goes from chunk to chunk.
Decays α are kept as logarithms, since their products underflow.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tercet.bounds import Natural
from tercet.errors import InputError
from tercet.nn.attention import Mask
from tercet.nn.cache import Cache
from tercet.nn.config import ModelConfig
from tercet.nn.kernels import widened
from tercet.nn.layers import FusedLinear, Linear, ResidualLinear, RMSNorm

_LONGEST_CHUNK = 64
_GATE_RANK = 16
_GATE_TEMPERATURE = 16
_LEAST_LOG_DECAY = -1.0  # A chunk divides by its decay, and e^64 fits in fp32. It takes a logit of -16 to get here.


def gated_step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor) -> tuple[Tensor, Tensor]:
    """Sₜ = diag(αₜ)Sₜ₋₁ + kₜvₜᵀ. The state is (B, H, K, D), v (B, H, 1, D) and the others (B, H, 1, K)."""
    state = log_decay.exp().mT * state + k.mT * v
    return q @ state, state


def gated_chunks(state: Tensor, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor) -> tuple[Tensor, Tensor]:
    """`gated_step` for T tokens: their outputs (B, H, T, D), and the last state."""
    length = q.size(2)
    q, k, v, log_decay = map(_in_chunks, (q, k, v, log_decay))
    decay = log_decay.cumsum(dim=-2)  # From the chunk's start: (B, H, N, L, K)
    whole = decay[..., -1:, :]
    writes = (k * (whole - decay).exp()).mT @ v  # (B, H, N, K, D)

    starts = []
    for kept, written in zip(whole.exp().mT.unbind(2), writes.unbind(2), strict=True):
        starts.append(state)
        state = kept * state + written

    q = q * decay.exp()
    scores = (q @ (k * (-decay).exp()).mT).tril()  # (B, H, N, L, L)
    outputs = q @ torch.stack(starts, dim=2) + scores @ v
    return outputs.flatten(2, 3)[:, :, :length], state


def delta_step(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    """Sₜ = αₜ(I − βₜkₜkₜᵀ)Sₜ₋₁ + βₜkₜvₜᵀ: move what S holds for k towards v. α and β are (B, H, 1, 1)."""
    state = log_decay.exp() * state
    state = state + k.mT * (beta * (v - k @ state))
    return q @ state, state


def delta_chunks(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    """`delta_step` for T tokens: their outputs (B, H, T, D), and the last state (Yang et al., 2024)."""
    length = q.size(2)
    q, k, v, log_decay, beta = map(_in_chunks, (q, k, v, log_decay, beta))
    decay = log_decay.cumsum(dim=-2)  # From the chunk's start: (B, H, N, L, 1)
    whole = decay[..., -1:, :]
    between = (decay - decay.mT).tril().exp().tril()  # From each token to each later one: (B, H, N, L, L)

    # A token's correction β(v − Sᵀk) depends on those before it. Solved for all at once, they are `values - keys @ S`.
    overlaps = (beta * k) @ k.mT * between  # Only what lies below the diagonal is read.
    wanted = beta * torch.cat([k * decay.exp(), v], dim=-1)
    solved = torch.linalg.solve_triangular(overlaps, wanted, upper=False, unitriangular=True)
    keys, values = solved.split([k.size(-1), v.size(-1)], dim=-1)

    starts = []
    corrections = []
    chunks = [part.unbind(2) for part in (keys, values, whole.exp(), k * (whole - decay).exp())]
    for chunk_keys, chunk_values, kept, decayed_keys in zip(*chunks, strict=True):
        starts.append(state)
        corrections.append(chunk_values - chunk_keys @ state)
        state = kept * state + decayed_keys.mT @ corrections[-1]

    outputs = (q * decay.exp()) @ torch.stack(starts, dim=2) + (q @ k.mT * between) @ torch.stack(corrections, dim=2)
    return outputs.flatten(2, 3)[:, :, :length], state


def _in_chunks(x: Tensor) -> Tensor:
    """From (B, H, T, ·) to (B, H, N, L, ·). The zeros that fill the last chunk neither write nor decay."""
    n_chunks = math.ceil(x.size(2) / _LONGEST_CHUNK)
    return F.pad(x, (0, 0, 0, -x.size(2) % n_chunks)).unflatten(2, (n_chunks, -1))


class CausalConvolution(nn.Module):
    """Each channel becomes a weighted sum of its last `width` values."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width, channels))

    def forward(self, x: Tensor, cache: Cache | None) -> Tensor:
        length = x.size(1)
        n_before = len(self.weight) - 1
        padded = F.pad(x, (0, 0, n_before, 0)) if cache is None else cache.after_last(self, x, n_before)
        total = x * self.weight[-1]
        for start, weight in enumerate(self.weight[:-1]):
            total = total.addcmul(padded[:, start : start + length], weight)
        return total


class LinearAttention(nn.Module, ABC):
    """What both layers share: projections, a short convolution, and a gated norm of each head's output.

    The order of the tokens is in the recurrence, so it needs neither `mask` nor `rotate`.
    """

    def __init__(self, config: ModelConfig, convolution: int) -> None:
        super().__init__()
        if not config.causal:
            raise InputError(
                "attention=linear and attention=deltanet read from left to right, so cannot serve an encoder. "
                "Choose arch=decoder."
            )
        self.n_heads = config.n_heads
        keys = config.n_heads * config.key_width
        values = config.n_heads * config.value_width
        self.qkv = FusedLinear(config.d_model, [keys, keys, values], config.bias or config.qkv_bias)
        self.convolution = CausalConvolution(2 * keys + values, convolution) if convolution else None
        self.head_norm = RMSNorm(config, config.value_width)
        self.output_gate = Linear(config.d_model, values, config.bias)
        self.output = ResidualLinear(values, config.d_model, config.bias)

    def forward(self, x: Tensor, mask: Mask, rotate: Callable[[Tensor], Tensor], cache: Cache | None) -> Tensor:
        projected = self.qkv(x)
        if self.convolution is not None:
            projected = F.silu(self.convolution(projected, cache))
        q, k, v = map(self.split_heads, projected.split(self.qkv.widths, dim=-1))
        gates = self.gates(x)

        kept = {} if cache is None else cache.state(self)
        state = kept["state"] if kept else q.new_zeros(x.size(0), self.n_heads, k.size(-1), v.size(-1))
        with torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False):  # Rounding would pile up in S.
            mixed, kept["state"] = self.mix(state, q, k, v, *gates)
        mixed = self.head_norm(mixed * k.size(-1) ** -0.5).transpose(1, 2).flatten(2)
        return self.output(mixed * F.silu(self.output_gate(x)))

    def split_heads(self, x: Tensor) -> Tensor:
        return widened(x).unflatten(-1, (self.n_heads, -1)).transpose(1, 2)  # (B, H, T, ·)

    @abstractmethod
    def gates(self, x: Tensor) -> tuple[Tensor, ...]:
        """What the rule takes after q, k and v, each (B, H, T, ·)."""

    @abstractmethod
    def mix(self, state: Tensor, q: Tensor, k: Tensor, v: Tensor, *gates: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs (B, H, T, D), and the state after them."""


class GatedLinearAttention(LinearAttention):
    """Yang et al. (2023): each token says how much each channel of the keys forgets."""

    def __init__(self, config: ModelConfig, convolution: Natural = 0) -> None:
        super().__init__(config, convolution)
        self.forget_gate = nn.Sequential(
            Linear(config.d_model, _GATE_RANK, bias=False), Linear(_GATE_RANK, config.n_heads * config.key_width)
        )

    def gates(self, x: Tensor) -> tuple[Tensor, ...]:
        log_decay = F.logsigmoid(self.split_heads(self.forget_gate(x))) / _GATE_TEMPERATURE
        return (log_decay.clamp(min=_LEAST_LOG_DECAY),)

    def mix(self, state: Tensor, q: Tensor, k: Tensor, v: Tensor, *gates: Tensor) -> tuple[Tensor, Tensor]:
        rule = gated_step if q.size(2) == 1 else gated_chunks
        return rule(state, q, k, v, *gates)


class GatedDeltaNet(LinearAttention):
    """Yang, Kautz and Hatamizadeh (2024): a token replaces what its key held, and says how much each head forgets.

    With `negative_eigenvalues` β reaches 2, so that a token can flip the state's sign (Grazzi et al., 2024).
    """

    def __init__(self, config: ModelConfig, convolution: Natural = 4, negative_eigenvalues: bool = False) -> None:
        super().__init__(config, convolution)
        self.largest_beta = 2.0 if negative_eigenvalues else 1.0
        self.forget_and_write = FusedLinear(config.d_model, [config.n_heads, config.n_heads], bias=False)
        # As in Mamba-2, log α = -rate × step, with rates from 1 to 16 and steps from 0.001 to 0.1. It draws them. Here
        # the heads are spread over those ranges from the longest memory on, without which recall is slow to be learnt.
        spread = torch.arange(config.n_heads) / config.n_heads
        self.log_rate = nn.Parameter((1 + 15 * spread).log())
        self.step_bias = nn.Parameter((0.001 * 100**spread).expm1().log())  # The inverse of softplus.

    def gates(self, x: Tensor) -> tuple[Tensor, ...]:
        forget, write = widened(self.forget_and_write(x)).chunk(2, dim=-1)
        log_decay = -widened(self.log_rate).exp() * F.softplus(forget + self.step_bias)
        return self.split_heads(log_decay), self.split_heads(self.largest_beta * write.sigmoid())

    def mix(self, state: Tensor, q: Tensor, k: Tensor, v: Tensor, *gates: Tensor) -> tuple[Tensor, Tensor]:
        rule = delta_step if q.size(2) == 1 else delta_chunks
        return rule(state, F.normalize(q, dim=-1), F.normalize(k, dim=-1), v, *gates)
