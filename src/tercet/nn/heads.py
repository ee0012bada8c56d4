"""Heads read an answer out of a stack's states."""

import torch
from torch import Tensor, nn

from tercet.nn.config import ModelConfig
from tercet.nn.kernels import linear
from tercet.nn.layers import ACTIVATIONS, Linear, norm
from tercet.nn.loss import TokenLoss, among, logits_loss, token_loss


class TokenHead(nn.Module):
    """Scores the vocabulary. With `head_transform` it is BERT's: dense, activation and norm first, and a bias after."""

    holds_logits = False
    """Whether `loss` goes through `forward`, which takes more memory, so that a further loss can read the logits."""

    def __init__(self, config: ModelConfig, embedding: nn.Embedding) -> None:
        super().__init__()
        self.scale = config.logit_scale
        self.transform: nn.Module = nn.Identity()
        self.bias: nn.Parameter | None = None
        if config.head_transform:
            dense = Linear(config.d_model, config.d_model, config.bias)
            self.transform = nn.Sequential(dense, ACTIVATIONS[config.activation](), norm(config))
        if config.head_transform or config.logit_bias:
            self.bias = nn.Parameter(torch.zeros(embedding.num_embeddings))
        self.table = embedding if config.tie_embeddings else nn.Embedding(embedding.num_embeddings, config.d_model)

    def forward(self, states: Tensor) -> Tensor:
        """Map (..., C) to logits (..., V)."""
        return linear(self._features(states), self.table.weight, self.bias)

    def loss(
        self, states: Tensor, places: Tensor, targets: Tensor, smoothing: float = 0.0, candidates: Tensor | None = None
    ) -> TokenLoss:
        """Score `targets` (N) at the `places` (N) of the flattened `states` (B, T, C), and project no others.

        With `candidates` (K), only those tokens compete.
        """
        if self.holds_logits:
            return logits_loss(self(picked(states, places)).float(), targets, smoothing)
        weight: Tensor = self.table.weight
        bias: Tensor | None = self.bias
        if candidates is not None:
            weight, bias, targets = among(candidates, weight, bias, targets)
        return token_loss(self._features(picked(states, places)), weight, bias, targets, smoothing)

    def _features(self, states: Tensor) -> Tensor:
        features = self.transform(states)
        return features if self.scale == 1 else self.scale * features


class LabelHead(nn.Module):
    """Labels a sequence from one of its states: through BERT's pooler, or else directly, as GPT-2 does."""

    def __init__(self, config: ModelConfig, n_labels: int, pooled: bool = True) -> None:
        super().__init__()
        self.pooler = Linear(config.d_model, config.d_model, config.bias) if pooled else None
        self.activation = {"tanh": nn.Tanh, "relu": nn.ReLU}[config.pooler_activation]()
        self.output = Linear(config.d_model, n_labels, bias=pooled)

    def forward(self, state: Tensor) -> Tensor:
        """Map (B, C) to fp32 logits (B, labels)."""
        return self.output(state if self.pooler is None else self.activation(self.pooler(state))).float()


class StateHead(nn.Module):
    """Reads a few numbers out of any state: the scores of tags, of a span's two ends or of actions, or an action."""

    def __init__(self, config: ModelConfig, n_outputs: int) -> None:
        super().__init__()
        self.output = Linear(config.d_model, n_outputs)

    def forward(self, states: Tensor) -> Tensor:
        """Map (..., C) to fp32 (..., outputs)."""
        return self.output(states).float()


def picked(states: Tensor, places: Tensor) -> Tensor:
    """The states (N, C) at `places` (N) of the flattened `states` (B, T, C)."""
    return states.flatten(0, 1).index_select(0, places)
