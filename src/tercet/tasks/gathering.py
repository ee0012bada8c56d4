"""Collecting every rank's outputs, for metrics such as BLEU and F1, which are no means over their parts."""

from collections.abc import Iterable
from typing import Any

from torch import distributed


def gather(items: Iterable[Any]) -> list[Any]:
    """The items of all ranks, on each. Every rank must take part."""
    if not distributed.is_initialized():
        return list(items)
    parts: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(parts, list(items))
    return [item for part in parts for item in part]
