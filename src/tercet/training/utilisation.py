"""A GPU's peak rate, against which a run's utilisation is measured."""

import torch

from tercet.training.estimate import flops_per_token
from tercet.training.plan import Plan
from tercet.training.world import World

# Dense 16-bit teraFLOP/s from NVIDIA's data sheets. The first whose words are all in a device's name counts.
_PEAKS = {
    "B200": 2250,
    "H200 NVL": 835,
    "H200": 989,
    "H100 NVL": 835,
    "H100 PCIe": 756,
    "H100": 989,
    "A100": 312,
    "L40S": 362,
    "L4": 121,
    "A40": 150,
    "A10": 125,
    "V100 PCIE": 112,
    "V100": 125,
    "T4": 65,
    "RTX 4090": 165,
    "RTX 3090": 71,
}


def peak_flops(device_name: str) -> float | None:
    """None for a device that is not listed, and for a slice of one."""
    words = set(device_name.replace("-", " ").split())
    listed = (1e12 * peak for name, peak in _PEAKS.items() if words >= set(name.split()))
    return None if "MIG" in words else next(listed, None)


def peak_tokens_per_second(plan: Plan, world: World) -> float | None:
    """The throughput at which the devices would do nothing but the model's matrix products, at their peak."""
    peak = peak_flops(torch.cuda.get_device_name(world.device)) if world.device_type == "cuda" else None
    return peak and peak * world.size / flops_per_token(plan)
