"""The z-loss of PaLM (Chowdhery et al., 2022): it keeps the softmax's normaliser near 1, so logits do not drift."""

from torch import nn


class ZLoss(nn.Module):
    traceable = True

    def __init__(self, config, weight: float = 1e-4):
        super().__init__()
        self.weight = weight

    def forward(self, logits):
        return self.weight * logits.logsumexp(dim=-1).square().mean()
