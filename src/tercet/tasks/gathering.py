"""Collecting every rank's outputs, for metrics such as BLEU and F1, which are no means over their parts."""

import json
from collections.abc import Iterable
from typing import Any

import torch
from torch import distributed


def gather(items: Iterable[Any]) -> list[Any]:
    """The JSON values of all ranks, on each. Every rank must take part."""
    own = list(items)
    if not distributed.is_initialized():
        return own
    encoded = torch.frombuffer(bytearray(json.dumps(own).encode()), dtype=torch.uint8)
    sizes = [torch.zeros((), dtype=torch.int64) for _ in range(distributed.get_world_size())]
    distributed.all_gather(sizes, torch.tensor(len(encoded)))
    parts = [torch.full((int(max(sizes)),), ord(" "), dtype=torch.uint8) for _ in sizes]  # JSON passes over spaces.
    distributed.all_gather(parts, torch.cat([encoded, parts[0][len(encoded) :]]))
    return [item for part in parts for item in json.loads(part.numpy().tobytes())]
