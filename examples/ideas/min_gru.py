"""minGRU (Feng et al., 2024) in place of attention: a recurrence whose gates read the input alone."""

import torch
from torch import nn

from tercet import InputError
from tercet.nn.layers import ResidualLinear


class MinGRU(nn.Module):
    """h[t] = (1 - z[t]) h[t - 1] + z[t] candidate[t]. It decodes in constant memory."""

    cacheable = True  # It keeps the latest h in the cache.
    traceable = True

    def __init__(self, config, expansion: int = 1):
        super().__init__()
        if not config.causal:
            raise InputError("attention=min_gru reads left to right, and an encoder both ways. Choose arch=decoder.")
        width = expansion * config.d_model
        self.gate = nn.Linear(config.d_model, width)
        self.candidate = nn.Linear(config.d_model, width)
        self.output = ResidualLinear(width, config.d_model, config.bias)

    def forward(self, x, mask, rotate, cache):
        z = self.gate(x).float().sigmoid()
        kept, h = scan(1 - z, z * self.candidate(x))  # (B, T, width)
        if cache is not None:
            state = cache.state(self)
            if "h" in state:
                h = h + kept * state["h"]
            state["h"] = h[:, -1:]  # (B, 1, width)
        return self.output(h)


def scan(kept, h):
    """Solve h[t] += kept[t] h[t - 1] in log T steps. It also returns how much of an earlier state is kept at each t."""
    reach = 1
    while reach < h.size(1):
        h = torch.cat([h[:, :reach], h[:, reach:] + kept[:, reach:] * h[:, :-reach]], dim=1)
        kept = torch.cat([kept[:, :reach], kept[:, reach:] * kept[:, :-reach]], dim=1)
        reach *= 2
    return kept, h
