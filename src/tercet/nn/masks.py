"""Who may attend to whom."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Mask(NamedTuple):
    """At most one of the two is set. The fastest kernels take the causal flag, or no mask at all."""

    bias: Tensor | None = None
    """Added to the scores, broadcast to (B, H, T, S), and -inf where attending is forbidden."""

    causal: bool = False


def build_mask(real: Tensor | None, bias: Tensor | None = None, causal: tuple[Tensor, Tensor] | None = None) -> Mask:
    """Merge padding (B, S), a position bias (H, T, S) and causality, given as the positions of queries and keys."""
    merged = None if bias is None else bias[None]  # The fused CPU kernel wants four dimensions.
    if real is not None:
        merged = _forbid(merged, ~real[:, None, None, :])
    if causal is not None and len(causal[0]) > 1:  # A lone query is the latest, and sees every key.
        queries, keys = causal
        if merged is None and len(queries) == len(keys):
            return Mask(causal=True)
        merged = _forbid(merged, queries[None, None, :, None] < keys)
    return Mask(merged)


def _forbid(bias: Tensor | None, forbidden: Tensor) -> Tensor:
    return torch.where(forbidden, -math.inf, 0.0 if bias is None else bias)
