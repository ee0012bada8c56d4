"""What `trainer.precision` comes to on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pytorch_lightning.plugins.precision import MixedPrecision, Precision

# Below this width a CPU spends longer casting than its bf16 units save.
_CPU_BF16_WIDTH = 96


def resolve_precision(wanted: str, device: torch.device, d_model: int) -> str:
    """A rule, not a timing, so that all the runs of a study on one machine get the same."""
    if wanted != "auto":
        return wanted
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    abilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    native = abilities.get("amx_bf16") or abilities.get("avx512_bf16")
    return "bf16-mixed" if native and d_model >= _CPU_BF16_WIDTH else "32-true"


def precision_plugin(precision: str, device: torch.device) -> Precision:
    """Given as a plugin, fp16 is neither swapped for bf16 on a CPU nor refused under FSDP."""
    if precision == "16-mixed":
        return MixedPrecision("16-mixed", device.type, torch.amp.GradScaler(device.type))
    return MixedPrecision("bf16-mixed", device.type) if precision == "bf16-mixed" else Precision()


@contextmanager
def gpu_kernels(device: torch.device) -> Iterator[None]:
    """Choose a CUDA GPU's kernels for training. The final scores are computed outside, in true fp32."""
    if device.type != "cuda":
        yield
        return
    # Lightning reads TF32's setting through this interface, and torch raises if it was set through the other one.
    precision, cudnn = torch.get_float32_matmul_precision(), torch.backends.cuda.cudnn_sdp_enabled()
    torch.set_float32_matmul_precision("high")
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for each shape, and most batches have a new one.
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)
        torch.backends.cuda.enable_cudnn_sdp(cudnn)
