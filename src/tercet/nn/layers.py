"""Stock layers, each with one change."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tercet.nn.config import Activation, ModelConfig

# The operator is private to torch, so it may go.
_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise") and "Intel" not in torch.cpu.get_capabilities().get(
    "cpu_name", ""
)
_FEW_ROWS = 32  # For fewer, the smaller overhead of `F.linear` wins.
_ROW_MULTIPLE = 64


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`. For fp32 torch prefers MKL, which is the quicker on Intel's processors alone: oneDNN is on AMD's."""
    n_rows = x.numel() // x.size(-1)
    if x.is_cpu and not torch.compiler.is_compiling() and n_rows >= _FEW_ROWS:
        if torch.is_autocast_enabled("cpu"):
            if n_rows % _ROW_MULTIPLE:
                return F.linear(rounded(x.flatten(0, -2)), weight, bias)[:n_rows].unflatten(0, x.shape[:-1])
        elif _ONEDNN and x.dtype == torch.float32 and not torch.is_grad_enabled():  # It has no gradient.
            return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def rounded(rows: Tensor) -> Tensor:
    """Fill (N, C) up with zeros to a round N: a CPU takes longer to compile a new shape's kernel than to run it."""
    missing = -len(rows) % _ROW_MULTIPLE
    return F.pad(rows, (0, 0, 0, missing)) if missing else rows


def widened(x: Tensor) -> Tensor:
    """In fp32, if it has fewer bits."""
    return x.float() if x.itemsize < 4 else x


class Linear(nn.Linear):
    """Takes the quickest way on a CPU."""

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
        weight, bias = widened(self.weight), None if self.bias is None else widened(self.bias)
        return F.layer_norm(widened(input), self.normalized_shape, weight, bias, self.eps)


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
    """On a CPU, where random numbers are dear, cuts four 16-bit draws from each 64-bit one."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        if not input.is_cpu or torch.compiler.is_compiling():
            return F.dropout(input, self.p)
        words = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: input.numel()].view(input.shape)  # Uniform over [-2^15, 2^15).
        keep = draws >= round(self.p * 2**16) - 2**15
        return input * keep.float().div_(1 - self.p)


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
