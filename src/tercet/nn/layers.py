"""Stock layers, each with one change."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F

from tercet.nn.config import Activation, ModelConfig
from tercet.nn.kernels import dropout, linear, widened


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class FusedLinear(Linear):
    """Several projections of one input in one matrix product. Initialisation and Muon treat each as its own matrix."""

    def __init__(self, d_in: int, widths: list[int], bias: bool) -> None:
        super().__init__(d_in, sum(widths), bias)
        self.widths = widths


class ResidualLinear(Linear):
    """A projection back onto the residual path. Recipes initialise these apart from the rest."""


class LayerNorm(nn.LayerNorm):
    """Normalises in fp32 under mixed precision, which autocast sees to on a GPU only."""

    def __init__(self, config: ModelConfig, width: int | None = None) -> None:
        super().__init__(width or config.d_model, config.norm_eps, bias=config.bias)

    def forward(self, input: Tensor) -> Tensor:
        bias = None if self.bias is None else widened(self.bias)
        return F.layer_norm(widened(input), self.normalized_shape, widened(self.weight), bias, self.eps)


class RMSNorm(nn.RMSNorm):
    """Zhang and Sennrich (2019): scales without centring, and has no bias. It too works in fp32."""

    def __init__(self, config: ModelConfig, width: int) -> None:
        super().__init__(width, config.norm_eps)

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(widened(input), self.normalized_shape, widened(self.weight), self.eps)


def norm(config: ModelConfig, width: int | None = None) -> nn.Module:
    """The norm that `norm_layer=` chose."""
    return config.build("norm_layer", LayerNorm, width or config.d_model)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training and self.p else input


class SquaredReLU(nn.Module):
    """So et al. (2021)."""

    def forward(self, x: Tensor) -> Tensor:
        positive = x.relu()
        return positive * positive  # Autocast would widen a power.


ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, "tanh"),
    "silu": nn.SiLU,
    "relu2": SquaredReLU,
}


def row_blocks(layer: nn.Linear) -> list[int]:
    """How many of the weight's rows belong to each of the projections that it holds."""
    return layer.widths if isinstance(layer, FusedLinear) else [layer.out_features]
