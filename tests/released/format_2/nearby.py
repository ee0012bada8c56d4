# nearby.py
import torch

from tercet.nn.positions import PositionEncoding


class Nearby(PositionEncoding):
    """Tokens further away than `reach` count for less."""

    def __init__(self, config, reach: int = 4):
        super().__init__(config)
        self.reach = reach

    def bias(self, queries, keys):
        far = (queries[:, None] - keys).abs() > self.reach  # (T, S)
        return torch.where(far, -4.0, 0.0)[None]  # The same for every head.
