"""The former home of `build_mask`."""

from tercet.nn.attention import Mask, build_mask

__all__ = ["Mask", "build_mask"]
