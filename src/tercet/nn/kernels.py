"""Quicker ways to the same sums, mostly for a CPU. The equations are in the other files."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

AttentionKernel = Callable[[Tensor, Tensor, Tensor], Tensor]

# For fp32 torch prefers MKL, which is the quicker on Intel's processors alone. The operator is private, so it may go.
_CPU_NAME = torch.cpu.get_capabilities().get("cpu_name", "")
_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise") and "Intel" not in _CPU_NAME
_FEW_ROWS = 32  # For fewer, the smaller overhead of `F.linear` wins.
_ROW_MULTIPLE = 64
_FEW_KEYS = 32

_CPU_LOGITS = 2**20  # At a time: few enough to stay in its cache.
_GPU_LOGITS = 2**27  # Enough to keep it busy.
_FEWEST_TARGETS = 256
_GPU_ALIGNMENT = 64  # A GPU's fast kernels need the vocabulary to be a multiple of this, which 50,257 is not.


def widened(x: Tensor) -> Tensor:
    """In fp32, if it has fewer bits."""
    return x.float() if x.itemsize < 4 else x


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`."""
    n_rows = x.numel() // x.size(-1)
    if x.is_cpu and not torch.compiler.is_compiling() and n_rows >= _FEW_ROWS:
        if torch.is_autocast_enabled("cpu"):
            if n_rows % _ROW_MULTIPLE:
                return F.linear(_rounded(x.flatten(0, -2)), weight, bias)[:n_rows].unflatten(0, x.shape[:-1])
        elif _ONEDNN and x.dtype == torch.float32 and not torch.is_grad_enabled():  # It has no gradient.
            return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def _rounded(rows: Tensor) -> Tensor:
    """Fill (N, C) up with zeros to a round N: a CPU takes longer to compile a new shape's kernel than to run it."""
    missing = -len(rows) % _ROW_MULTIPLE
    return F.pad(rows, (0, 0, 0, missing)) if missing else rows


def dropout(x: Tensor, p: float) -> Tensor:
    """`F.dropout`. On a CPU, where random numbers are dear, it cuts four 16-bit draws from each 64-bit one."""
    if not x.is_cpu or torch.compiler.is_compiling():
        return F.dropout(x, p)
    words = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape)  # Uniform over [-2^15, 2^15).
    keep = draws >= round(p * 2**16) - 2**15
    return x * keep.float().div_(1 - p)


def dot_products(queries: Tensor, keys: Tensor) -> Tensor:
    """QKᵀ, laid out for `softmax`."""
    return (keys @ queries.mT).mT


def softmax(scores: Tensor) -> Tensor:
    """Over the keys, but so that a CPU takes many queries at once: a few keys do not fill its vectors."""
    return scores.mT.softmax(dim=-2).mT


def for_attention(x: Tensor) -> Tensor:
    """A CPU attends several times more slowly in 16 bits than in 32, and is slow to mix the two."""
    return widened(x) if x.is_cpu else x


def attention(
    written_out: AttentionKernel, fused: AttentionKernel, queries: Tensor, keys: Tensor, values: Tensor, drops: bool
) -> Tensor:
    """The quicker of the two. A CPU's fused kernel has no dropout, and is slow to learn from short rows."""
    learns_from_few = keys.size(2) < _FEW_KEYS and queries.requires_grad
    kernel = written_out if queries.is_cpu and (drops or learns_from_few) else fused
    with torch.autocast("cpu", enabled=False):
        return kernel(for_attention(queries), for_attention(keys), for_attention(values))


def remembering_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what every block of a pass asks with the same tensors. A compiler finds the repeats by itself."""
    remembered = lru_cache(maxsize=1)(function)

    def quicker(*arguments: Any) -> Any:
        return function(*arguments) if torch.compiler.is_compiling() else remembered(*arguments)

    return quicker


def chunk_rows(vocab_size: int, cpu: bool) -> int:
    """For how many targets the logits are held at a time."""
    logits = _CPU_LOGITS if cpu else _GPU_LOGITS
    return _FEWEST_TARGETS * max(1, logits // vocab_size // _FEWEST_TARGETS)


class Projection:
    """`states @ weight.T + bias` for one chunk of states after another, which adds up its own gradients."""

    def __init__(self, weight: Tensor, bias: Tensor | None, learns_weight: bool, learns_bias: bool) -> None:
        device = weight.device.type
        mixed = device != "meta" and torch.is_autocast_enabled(device)
        self.vocab_size = len(weight)
        self.dtype = weight.dtype
        self.rounds_rows = mixed and weight.is_cpu
        self.table = weight.to(torch.get_autocast_dtype(device) if mixed else weight.dtype)  # Once, not for each chunk.
        self.bias = bias
        if device not in ("cpu", "meta") and (padding := -self.vocab_size % _GPU_ALIGNMENT):
            self.table = F.pad(self.table, (0, 0, 0, padding))
            self.bias = None if bias is None else F.pad(bias, (0, padding))
        self.d_weight = weight.new_zeros(self.table.shape) if learns_weight else None
        self.d_bias = torch.zeros_like(self.bias) if learns_bias and self.bias is not None else None

    def forward(self, states: Tensor) -> Tensor:
        """Map (N, C) to logits (N, at least V). Those beyond the vocabulary are -inf."""
        self.inputs = self._as_operand(states)
        logits = F.linear(self.inputs, self.table, self.bias)[: len(states)].to(self.dtype)
        logits[:, self.vocab_size :] = -math.inf
        return logits

    def backward(self, d_logits: Tensor) -> Tensor:
        """From the gradient of the latest logits to that of their states (N, C)."""
        operand = self._as_operand(d_logits)
        if self.d_weight is not None:
            self.d_weight += operand.T @ self.inputs
        if self.d_bias is not None:
            self.d_bias += operand.sum(dim=0)
        return (operand @ self.table)[: len(d_logits)]

    def gradients(self) -> list[Tensor | None]:
        """Of the weight and the bias."""
        return [None if total is None else total[: self.vocab_size] for total in (self.d_weight, self.d_bias)]

    def _as_operand(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.table.dtype)
        return _rounded(rows) if self.rounds_rows else rows
