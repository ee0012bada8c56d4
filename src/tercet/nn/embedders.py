"""Embedders bring an input into the shape that a stack reads, (B, T, C)."""

from torch import Tensor, nn

from tercet.nn.config import ModelConfig


class TokenEmbedder(nn.Module):
    """A vector for each token, plus one for its segment if there are segments."""

    def __init__(self, config: ModelConfig, vocab_size: int, n_segments: int = 0) -> None:
        super().__init__()
        self.scale = config.embedding_scale
        self.tokens = nn.Embedding(vocab_size, config.d_model)
        if n_segments:
            self.segments = nn.Embedding(n_segments, config.d_model)

    def forward(self, tokens: Tensor, segments: Tensor | None = None) -> Tensor:
        x = self.tokens(tokens)
        return self.scale * (x if segments is None else x + self.segments(segments))
