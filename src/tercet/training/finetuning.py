"""Training few of a model's weights: frozen parts, and low-rank adapters (Hu et al., 2022)."""

import zlib
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial

import torch
from torch import Tensor, nn

from tercet.config.schema import FinetuneConfig
from tercet.errors import InputError
from tercet.models.weights import LazyWeights
from tercet.nn.architectures import Transformer
from tercet.nn.layers import Linear

_PATH = ".adapter."
_DOWN, _UP = f"{_PATH}down.weight", f"{_PATH}up.weight"


class Adapter(nn.Module):
    """Adds a product of two thin matrices to a layer's own. It starts at zero."""

    def __init__(self, layer: nn.Linear, rank: int, scale: float, generator: torch.Generator) -> None:
        super().__init__()
        self.down, self.up = Linear(layer.in_features, rank, bias=False), Linear(rank, layer.out_features, bias=False)
        self.scale = scale
        bound = layer.in_features**-0.5
        nn.init.uniform_(self.down.weight, -bound, bound, generator)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.up(self.scale * self.down(x))


def restrict(model: Transformer, config: FinetuneConfig, inherited: Collection[str], seed: int) -> Transformer:
    """Leave only what `config` allows to learn. With adapters, that is no `inherited` weight but a task's head."""
    parameters = dict(model.named_parameters())
    frozen = _named(parameters, config.freeze, "finetune.freeze")
    if config.lora_rank:
        linear = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
        layers = {name: layer for name, layer in linear.items() if ".blocks." in name}
        for name in sorted(_named(layers, config.lora_modules, "finetune.lora_modules") or layers):
            if f"{name}.weight" not in frozen and layers[name].weight.requires_grad:
                generator = torch.Generator().manual_seed(zlib.crc32(f"{seed}/{name}{_PATH}".encode()))
                layers[name].adapter = Adapter(layers[name], config.lora_rank, config.lora_scale, generator)
                layers[name].register_forward_hook(_add_adapter)  # So the layer's own weights keep their names.
        frozen |= {
            name for name in parameters if name in inherited and not name.startswith(("label_head", "state_head"))
        }
    for name in frozen:
        parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"finetune.freeze=[{','.join(config.freeze)}] leaves nothing to learn. Freeze less.")
    return model


def merged(weights: Mapping[str, Tensor], scale: float) -> LazyWeights:
    """The weights of a plain model that computes the same. Each is worked out when it is asked for."""

    def plain(name: str) -> Tensor:
        layer = name.removesuffix(".weight")
        if layer + _DOWN not in weights:
            return weights[name]
        return weights[name].float().addmm(weights[layer + _UP], weights[layer + _DOWN], alpha=scale)

    return LazyWeights({name: partial(plain, name) for name in weights if _PATH not in name})


def add_to_mean(mean: dict[str, Tensor], weights: Mapping[str, Tensor], count: int) -> None:
    """Add one of `count` sets of weights. Adapters are laid side by side, so that it is their products that add up."""
    for name, value in weights.items():
        if name.endswith(_DOWN):
            mean[name] = torch.cat([mean.get(name, value[:0]), value])  # (ranks, inputs)
        elif name.endswith(_UP):
            mean[name] = torch.cat([mean.get(name, value[:, :0]), value / count], dim=1)  # (outputs, ranks)
        else:  # A buffer may count or index.
            mean[name] = value / count + mean.get(name, 0) if value.is_floating_point() else value


def _add_adapter(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + layer.get_submodule("adapter")(*inputs)


def _named(names: Iterable[str], patterns: Iterable[str], key: str) -> set[str]:
    """A pattern stands for whole words of a name, anywhere in it: blocks.1 is not blocks.10."""
    found = set[str]()
    for pattern in patterns:
        matches = {name for name in names if fnmatchcase(f".{name}.", f"*.{pattern}.*")}
        if not matches:
            parts = dict.fromkeys(
                name.removesuffix(".weight") for name in names if ".blocks." not in name or ".0." in name
            )
            shown = [part for part in parts if not part.endswith(".bias")]
            raise InputError(
                f"{key} names {pattern}, which matches nothing that it can apply to. Give words of {', '.join(shown)}."
            )
        found |= matches
    return found
