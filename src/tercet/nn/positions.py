"""Position encodings. Each acts in one of three places: on the embeddings, on queries and keys, or on the scores."""

import math

import torch
from torch import Tensor, nn

from tercet.bounds import Count, Positive
from tercet.errors import InputError
from tercet.nn import kernels
from tercet.nn.config import ModelConfig


class PositionEncoding(nn.Module):
    """Encodes nothing, and so is `pe=none`. A subclass overrides the hooks that it needs."""

    max_length: int | None = None
    """The longest sequence that it can encode, if there is a limit."""
    causal = False
    """Whether its stack is. The stack sets it."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()

    @property
    def has_bias(self) -> bool:
        return type(self).bias is not PositionEncoding.bias

    def require(self, length: int, what: str) -> None:
        if self.max_length is not None and length > self.max_length:
            raise InputError(
                f"{what} has {length:,} tokens, but the position table has only model.max_length={self.max_length}. "
                "Shorten it, or train with a larger model.max_length or with pe=sinusoidal."
            )

    def embed(self, x: Tensor, positions: Tensor) -> Tensor:
        """Mark embeddings (B, T, C) with their positions (T)."""
        return x

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        """Mark self-attention's queries or keys (B, H, T, K) with their positions (T)."""
        return x

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor | None:
        """Return what to add to self-attention's scores (H, T, S), given the positions of queries (T) and keys (S)."""
        return None


class Sinusoidal(PositionEncoding):
    """Vaswani et al. (2017): sines at even channels and cosines at odd ones."""

    def __init__(self, config: ModelConfig, base: Positive = 10_000.0) -> None:
        super().__init__(config)
        self.base = base

    def embed(self, x: Tensor, positions: Tensor) -> Tensor:
        width = x.size(-1)
        angles = positions[:, None] * _frequencies(width, self.base, x.device)  # (T, C/2)
        return x + torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)[:, :width]


class Learned(PositionEncoding):
    """A trained vector for each position, as in BERT and GPT-2.

    It is scaled as the token embeddings are. Left √d_model times smaller, it would learn that much more slowly, and
    lose every short comparison for that reason alone.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.max_length = config.max_length
        self.scale = config.embedding_scale
        self.table = nn.Embedding(config.max_length, config.d_model)

    def embed(self, x: Tensor, positions: Tensor) -> Tensor:
        return x + self.scale * self.table(positions)


class Rotary(PositionEncoding):
    """Su et al. (2021): turns pairs of channels by position, so that a score depends on distance alone."""

    def __init__(self, config: ModelConfig, base: Positive = 10_000.0) -> None:
        super().__init__(config)
        if config.key_width % 2:
            raise InputError(
                f"pe=rope turns pairs of channels, but each head has {config.key_width}. "
                "Choose an even model.d_k, or a model.n_heads that leaves one."
            )
        self.base = base

    def frequencies(self, width: int, device: torch.device) -> Tensor:
        return _frequencies(width, self.base, device)

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        cos, sin = _turns(self, positions, x.size(-1))
        x = kernels.for_attention(x)
        partners = x.roll(x.size(-1) // 2, dims=-1)  # Channel i is paired with i + K/2.
        return (x * cos).addcmul(partners, sin).to(x.dtype)


@kernels.remembering_last
def _turns(rotary: Rotary, positions: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """What a channel and its partner are multiplied by, each (T, K)."""
    angles = positions[:, None] * rotary.frequencies(width, positions.device)  # (T, K/2)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)


class StretchedRotary(Rotary):
    """Llama 3's, for a model that learnt on `length` tokens and is to read more.

    A pair of channels that turns under `low` times within that length is slowed by `factor`. One that turns over `high`
    times is left alone, and those between are blended.
    """

    def __init__(
        self,
        config: ModelConfig,
        base: Positive = 500_000.0,
        length: Count = 8192,
        factor: Positive = 8.0,
        low: Positive = 1.0,
        high: Positive = 4.0,
    ) -> None:
        super().__init__(config, base)
        if low >= high:
            raise InputError(f"pe.low={low:g} must be below pe.high={high:g}.")
        self.length = length
        self.factor = factor
        self.low, self.high = low, high

    def frequencies(self, width: int, device: torch.device) -> Tensor:
        usual = super().frequencies(width, device)
        turns = self.length * usual / math.tau
        return torch.lerp(usual / self.factor, usual, ((turns - self.low) / (self.high - self.low)).clamp(0, 1))


class Alibi(PositionEncoding):
    """Press et al. (2022): each head's scores fall with distance at its own rate, in an encoder both ways alike."""

    slopes: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        # A geometric series for a power of two of heads. Further heads take the slopes in between.
        whole = 2 ** (config.n_heads.bit_length() - 1)
        ranks = torch.cat([torch.arange(whole) + 1.0, torch.arange(config.n_heads - whole) + 0.5])
        self.register_buffer("slopes", 2 ** (-8 * ranks / whole), persistent=False)

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        return -self.slopes[:, None, None] * (queries[:, None] - keys).abs()


class BiasTable(nn.Embedding):
    """Its rows hold a score for each head, and no state, so recipes initialise it apart."""


class Relative(PositionEncoding):
    """Raffel et al. (2020): each head learns a score for each bucket of distances, and a stack's layers share them.

    It is scaled as the embeddings are, for the reason that `Learned` gives.
    """

    def __init__(self, config: ModelConfig, buckets: Count = 32, max_distance: Count = 128) -> None:
        super().__init__(config)
        if not 4 <= buckets < 2 * max_distance:
            raise InputError(
                f"pe.buckets={buckets} must be at least 4, and under twice pe.max_distance={max_distance}."
            )
        self.max_distance = max_distance
        self.scale = config.embedding_scale
        self.table = BiasTable(buckets, config.n_heads)

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        behind = queries[:, None] - keys  # (T, S)
        if self.causal:
            buckets = self._buckets(behind.clamp(min=0), self.table.num_embeddings)
        else:  # Half of the buckets are for what lies ahead.
            half = self.table.num_embeddings // 2
            buckets = self._buckets(behind.abs(), half) + torch.where(behind < 0, half, 0)
        return (self.scale * self.table(buckets)).permute(2, 0, 1).contiguous()

    def _buckets(self, distances: Tensor, count: int) -> Tensor:
        """Half of them hold one distance each. The rest widen geometrically, and the last has no end."""
        exact = count // 2
        far = (distances.clamp(min=exact) / exact).log() / math.log(self.max_distance / exact) * (count - exact)
        return torch.where(distances < exact, distances, exact + far.long()).clamp(max=count - 1)


def _frequencies(width: int, base: float, device: torch.device) -> Tensor:
    """Always fp32, since bf16 cannot tell position 256 from 257. Autocast leaves elementwise products alone."""
    return base ** -(torch.arange(0, width, 2, device=device, dtype=torch.float32) / width)
