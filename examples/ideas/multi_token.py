"""Multi-token prediction (Gloeckle et al., 2024): in training, each state also predicts the tokens after its own."""

from torch import nn
from torch.nn import functional as F

from tercet.nn.block import FeedForward


class MultiToken(nn.Module):
    """Each of the `ahead` further tokens has a small head. All share the model's table of tokens."""

    def __init__(self, config, ahead: int = 1, weight: float = 0.3):
        super().__init__()
        self.weight = weight
        self.heads = nn.ModuleList(FeedForward(config) for _ in range(ahead))

    def forward(self, batch, states, model):
        places, targets = batch["places"], batch["targets"]  # (N), (N)
        rows = places // states.size(1)
        predicting = states.flatten(0, 1)[places]  # (N, C)

        total = 0
        for distance, head in enumerate(self.heads, start=1):
            # A later target counts if it lies just that much further on in the same text.
            follows = (places[distance:] == places[:-distance] + distance) & (rows[distance:] == rows[:-distance])
            x = predicting[:-distance][follows]
            logits = model.token_head(x + head(x))  # (pairs, V)
            total = total + F.cross_entropy(logits.float(), targets[distance:][follows], reduction="sum")
        return self.weight * total / len(targets)
