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


def build_mask(
    real: Tensor | None, distances: Tensor | None = None, bias: Tensor | None = None, causal: bool = False
) -> Mask:
    """Merge padding (B, S), a position bias (H, T, S) and causality. `distances` (T, S) is query minus key position."""
    merged = None if bias is None else bias[None]  # The fused CPU kernel wants four dimensions.
    if real is not None:
        merged = _forbid(merged, ~real[:, None, None, :])
    if causal and distances is not None and distances.size(0) > 1:  # A lone query is the latest, and sees every key.
        if merged is None and distances.size(0) == distances.size(1):
            return Mask(causal=True)
        merged = _forbid(merged, distances[None, None] < 0)
    return Mask(merged)


def _forbid(bias: Tensor | None, forbidden: Tensor) -> Tensor:
    return torch.where(forbidden, -math.inf, 0.0 if bias is None else bias)
