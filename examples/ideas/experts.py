"""A mixture of experts with the balancing loss of Fedus et al. (2022). Padding is neither routed nor counted."""

import torch
from torch import nn

from tercet.nn.block import FeedForward


class MixtureOfExperts(nn.Module):
    """A router sends each token to `active` of the feed-forward layers."""

    cacheable = True  # It reads one token at a time.

    def __init__(self, config, experts: int = 4, active: int = 2, balance: float = 0.01):
        super().__init__()
        self.active = active
        self.balance = balance
        self.router = nn.Linear(config.d_model, experts, bias=False)
        self.experts = nn.ModuleList(FeedForward(config) for _ in range(experts))

    def forward(self, x, side):
        tokens = x[side.real]  # (N, C)
        probabilities = self.router(tokens).float().softmax(dim=-1)  # (N, experts)
        gates, chosen = probabilities.topk(self.active)  # (N, active)
        gates = gates / gates.sum(dim=-1, keepdim=True).detach()

        mixed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):  # Each runs, even on no token, since FSDP waits for all.
            rows, slots = (chosen == number).nonzero(as_tuple=True)
            mixed = mixed.index_add(0, rows, gates[rows, slots, None] * expert(tokens[rows]))

        # It is least when every expert gets the same share of the tokens.
        shares = chosen.flatten().bincount(minlength=len(self.experts)) / chosen.numel()
        self.extra_loss = self.balance * len(self.experts) * (shares * probabilities.mean(dim=0)).sum()
        self.figures = {"busiest_expert": shares.max()}
        return torch.zeros_like(x).index_put((side.real,), mixed)
