"""Files of weights, read and written without a second copy of them in memory."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tercet.nn.layers import Linear


class LazyWeights(Mapping[str, Tensor]):
    """Gets each tensor when it is asked for, and keeps none."""

    def __init__(self, getters: Mapping[str, Callable[[], Tensor]]) -> None:
        self.getters = getters

    def __getitem__(self, name: str) -> Tensor:
        return self.getters[name]()

    def __contains__(self, name: object) -> bool:
        return name in self.getters

    def __iter__(self) -> Iterator[str]:
        return iter(self.getters)

    def __len__(self) -> int:
        return len(self.getters)


class Undrawn(TorchFunctionMode):
    """Under it, new layers leave their weights unset. Drawing them takes longer than loading what replaces them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.kaiming_uniform_, nn.init.normal_) and isinstance(kwargs["tensor"], nn.Parameter):
            return kwargs["tensor"]
        return func(*args, **kwargs or {})


def narrow(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Before loading `weights`, give 16 bits to each of the blocks' matrices that loses nothing by it.

    Most models are published so. Each product widens its matrix again, so the results stay the same to the bit.
    """
    for name, layer in model.named_modules():
        if isinstance(layer, Linear) and ".blocks." in name and (matrix := weights.get(f"{name}.weight")) is not None:
            lossless = (dtype for dtype in (torch.bfloat16, torch.float16) if matrix.to(dtype).float().equal(matrix))
            layer.weight.data = torch.empty_like(layer.weight, dtype=next(lossless, torch.float32))


def open_weights(path: Path) -> LazyWeights:
    def read(name: str) -> Tensor:
        with safe_open(path, "pt") as file:  # Anew for each, since an open file keeps all that was read in memory.
            return file.get_tensor(name)

    with safe_open(path, "pt") as file:
        return LazyWeights({name: partial(read, name) for name in file.keys()})  # noqa: SIM118 (it is no dict)


def save_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    separate = {}
    places = set()
    for name, value in weights.items():  # The format has no strides, and no two tensors that begin at one place.
        fits = value.is_cpu and value.is_contiguous() and value.data_ptr() not in places
        separate[name] = value if fits else value.to("cpu", memory_format=torch.contiguous_format, copy=True)
        places.add(separate[name].data_ptr())
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(separate, path, {"format": "pt"})
    except SafetensorError as error:
        raise OSError(f"{path} cannot be written ({error})") from None
    path.chmod(mode)  # safetensors keeps it to its owner.
