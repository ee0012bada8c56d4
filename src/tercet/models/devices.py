"""Which device PyTorch can use here, and how much memory it has."""

import os
import re
import resource
from contextlib import suppress
from pathlib import Path

import torch

from tercet.console import notice_once
from tercet.runs import nvidia


def default_device() -> str:
    """A CUDA GPU if PyTorch can use one. One that it cannot use is named."""
    if has_cuda():
        return "cuda"
    if fault := unusable_gpu():
        notice_once(f"Warning: this runs on the CPU. {fault}")
    return "cpu"


def has_cuda() -> bool:
    return torch.cuda.is_available() and all(map(_has_kernels, range(torch.cuda.device_count())))


def _has_kernels(index: int) -> bool:
    """A binary serves the later GPUs of its generation, and PTX all later ones. Builds for AMD list neither."""
    major, minor = torch.cuda.get_device_capability(index)
    listed = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    built = [(kind, (int(first), int(second))) for kind, first, second in listed]
    return not built or any(
        capability <= (major, minor) and (kind == "compute" or capability[0] == major) for kind, capability in built
    )


def unusable_gpu() -> str | None:
    """Where `has_cuda` is false: the GPU that the machine has nonetheless, and the cure."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")  # The last is SLURM's way.
    if hidden or not (gpus := nvidia.installed_gpus()):
        return None
    names = " and ".join(dict.fromkeys(gpu.name for gpu in gpus))
    fault = f"PyTorch {torch.__version__} cannot use the {names} with driver {gpus[0].driver}."
    if f"cu{torch.version.cuda}".replace(".", "") == nvidia.build_for(gpus):
        return f"{fault} The build suits it, so check CUDA_VISIBLE_DEVICES, and that this job was given the GPU."
    return f"{fault} {nvidia.cure(gpus)}"


def device_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    with suppress(OSError, ValueError):  # A container's limit, if it has one.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
