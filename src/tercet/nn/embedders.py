"""Embedders bring an input into the shape that a stack reads, (B, T, C)."""

from torch import Tensor, nn

from tercet.nn.config import ModelConfig
from tercet.nn.layers import Linear


class Offsets(nn.Embedding):
    """What a token's vector has at the input alone. It starts at zero, so a tied output parts from it only by need."""


class TokenEmbedder(nn.Module):
    """A vector for each token, plus one for its segment if it has a table of segments."""

    def __init__(self, config: ModelConfig, vocab_size: int, n_segments: int = 0) -> None:
        super().__init__()
        self.scale = config.embedding_scale
        self.tokens = nn.Embedding(vocab_size, config.d_model)
        self.offsets = Offsets(vocab_size, config.d_model) if config.embedding_offsets else None
        if config.max_segments is not None:
            n_segments = min(n_segments, config.max_segments)
        self.segments = nn.Embedding(n_segments, config.d_model) if n_segments else None

    def forward(self, tokens: Tensor, segments: Tensor | None) -> Tensor:
        x = self.tokens(tokens) if self.offsets is None else self.tokens(tokens) + self.offsets(tokens)
        if segments is not None and self.segments is not None:  # Those that it has no row for share the last.
            x = x + self.segments(segments.clamp(max=self.segments.num_embeddings - 1))
        return self.scale * x


class InputLinear(Linear):
    """What it reads is as wide at any size, so `mup` leaves it alone."""


class VectorEmbedder(nn.Module):
    """A projection of anything that is T vectors already: image patches, audio frames, observations."""

    def __init__(self, config: ModelConfig, width: int) -> None:
        super().__init__()
        self.projection = InputLinear(width, config.d_model)

    def forward(self, vectors: Tensor, segments: Tensor | None) -> Tensor:
        return self.projection(vectors).float()  # The residual path stays in fp32, as it does from a table.
