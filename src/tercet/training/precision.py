"""What `trainer.precision` comes to on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pytorch_lightning.plugins.precision import MixedPrecision, Precision

# Below this width a CPU spends longer casting than its bf16 units save.
_CPU_BF16_WIDTH = 96


def resolve_precision(wanted: str, gpu: bool, d_model: int) -> str:
    """A rule, not a timing, so that all the runs of a study on one machine get the same."""
    if wanted != "auto":
        return wanted
    if gpu:
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    native = torch.cpu._is_amx_tile_supported() or torch.cpu._is_avx512_bf16_supported()
    return "bf16-mixed" if native and d_model >= _CPU_BF16_WIDTH else "32-true"


def precision_plugin(precision: str, device: torch.device) -> Precision:
    """Given as a plugin, fp16 is neither swapped for bf16 on a CPU nor refused under FSDP."""
    if precision == "16-mixed":
        return MixedPrecision("16-mixed", device.type, torch.amp.GradScaler(device.type))
    return MixedPrecision("bf16-mixed", device.type) if precision == "bf16-mixed" else Precision()


@contextmanager
def tensor_cores(gpu: bool) -> Iterator[None]:
    """Let a GPU do fp32 products in TF32. The final scores are computed outside, in true fp32."""
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32" if gpu else before
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
