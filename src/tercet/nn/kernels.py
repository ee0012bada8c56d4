"""Quicker ways to the same sums, mostly for a CPU. The equations are in the other files."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

if TYPE_CHECKING:
    from tercet.nn.attention import Mask

AttentionKernel = Callable[[Tensor, Tensor, Tensor], Tensor]

# For fp32 torch prefers MKL, which is the quicker on Intel's processors alone. The operator is private, so it may go.
_CPU_NAME = torch.cpu.get_capabilities().get("cpu_name", "")
_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise") and "Intel" not in _CPU_NAME
_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # MKL uses it on Intel's alone.
_SMALL_MATRIX = 96 * 96
_FEW_ROWS = 32  # For fewer, the smaller overhead of `F.linear` wins.
_ROW_MULTIPLE = 64
_WIDEST_FLASH_HEAD = 128  # That every GPU with FlashAttention can train.
_FEW_KEYS, _FEW_COMPILED_KEYS = 32, 256
_CPU_BAND, _GPU_BAND = 128, 1024  # Queries at a time. Fewer would cost more in calls than they save in scores.
_TRACER = torch._C._TorchDispatchModeKey.PROXY

_CPU_LOGITS = 2**20  # At a time: few enough to stay in its cache.
_GPU_LOGITS = 2**27  # Enough to keep it busy.
_FEWEST_TARGETS = 256
_GPU_ALIGNMENT = 64  # A GPU's fast kernels need the vocabulary to be a multiple of this, which 50,257 is not.


def is_traced() -> bool:
    """Whether this pass is being recorded, to be compiled whole."""
    return not torch.compiler.is_compiling() and torch._C._get_dispatch_mode(_TRACER) is not None


def _typical(size: int) -> int:
    """A traced size may be a symbol. Comparing that would leave the batches on the other side uncompiled."""
    return size.node.hint if isinstance(size, torch.SymInt) and is_traced() else size


def widened(x: Tensor) -> Tensor:
    """In fp32, if it has fewer bits."""
    return x.float() if x.itemsize < 4 else x


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`."""
    if weight.itemsize < x.itemsize and not torch.is_autocast_enabled(x.device.type):
        weight = weight.to(x.dtype)  # A matrix that is kept in 16 bits is widened for this product alone.
    n_rows = x.numel() // x.size(-1)
    if not x.is_cpu or torch.compiler.is_compiling() or _typical(n_rows) < _FEW_ROWS:
        return F.linear(x, weight, bias)
    if torch.is_autocast_enabled("cpu"):
        return _by_round_rows(F.linear, x, weight, bias)
    learning = torch.is_grad_enabled()
    if not _suits_onednn(weight, learning):
        return F.linear(x, weight, bias)
    return _by_round_rows(_OneDnnLinear.apply, x, weight, bias) if learning else _onednn(x, weight, bias)


def _by_round_rows(function: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = x.flatten(0, -2)
    filled = _rounded(rows)
    outputs = function(filled, weight, bias)
    return (outputs if filled is rows else outputs[: rows.size(0)]).unflatten(0, x.shape[:-1])


def _rounded(rows: Tensor) -> Tensor:
    """Fill (N, C) up with zeros to a round N: a CPU takes longer to compile a new shape's kernel than to run it."""
    missing = -rows.size(0) % _ROW_MULTIPLE
    return F.pad(rows, (0, 0, 0, missing)) if isinstance(missing, torch.SymInt) or missing else rows


def _suits_onednn(weight: Tensor, learning: bool) -> bool:
    """A backward pass needs copies, which only AVX-512 and a matrix of some size make up for."""
    if not _ONEDNN or not weight.is_cpu or weight.dtype != torch.float32 or torch.compiler.is_compiling():
        return False
    if (is_in_torch_dispatch_mode() and not is_traced()) or torch._C._are_functorch_transforms_active():
        return False  # Neither a counter of FLOPs nor `torch.func` knows the operator.
    return not learning or (_AVX512 and weight.numel() >= _SMALL_MATRIX)


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, which is left to do it where a gradient is recorded: the operator has none."""
    if torch.is_grad_enabled():
        return F.linear(x, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


def _onednn_weight_gradient(d_outputs: Tensor, rows: Tensor) -> Tensor:
    """`d_outputs.T @ rows`. The first operand is copied, so that is the narrower."""
    return _onednn(rows.T, d_outputs.T).T if rows.size(1) < d_outputs.size(1) else _onednn(d_outputs.T, rows.T)


class _OneDnnLinear(torch.autograd.Function):
    """`F.linear` of rows (N, C)."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _onednn(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        learns_rows, learns_weight, learns_bias = ctx.needs_input_grad
        return (
            _onednn(d_outputs, weight.T) if learns_rows else None,
            _onednn_weight_gradient(d_outputs, rows) if learns_weight else None,
            d_outputs.sum(dim=0) if learns_bias else None,
        )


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
    return queries @ keys.mT if is_traced() else (keys @ queries.mT).mT


def softmax(scores: Tensor) -> Tensor:
    """Over the keys, but so that a CPU takes many queries at once: a few keys do not fill its vectors."""
    return scores.softmax(dim=-1) if is_traced() else scores.mT.softmax(dim=-2).mT


def for_attention(x: Tensor) -> Tensor:
    """A CPU attends several times more slowly in 16 bits than in 32, and is slow to mix the two."""
    return widened(x) if x.is_cpu else x


def attention(
    written_out: AttentionKernel, queries: Tensor, keys: Tensor, values: Tensor, mask: "Mask", **options: Any
) -> Tensor:
    """The quicker of `written_out` and the fused kernel, which takes the `options`."""
    if is_traced() and torch.is_autocast_enabled("cpu") and _are_few_and_fixed(queries.size(2), keys.size(2)):
        return written_out(queries, keys, values)  # Compiled, its casts cost nothing, and its products stay in 16 bits.
    if queries.is_cpu:  # Its fused kernel has no dropout, and is slow to learn from short rows.
        writes_out = options["dropout_p"] > 0 or (_typical(keys.size(2)) < _FEW_KEYS and queries.requires_grad)
    else:  # CUDA's crashes if only the mask needs a gradient, as in a frozen first block (PyTorch's issue 148476).
        learns = queries.requires_grad or keys.requires_grad or values.requires_grad
        writes_out = mask.bias is not None and mask.bias.requires_grad and not learns
    inputs = for_attention(queries), for_attention(keys), for_attention(values)
    with torch.autocast("cpu", enabled=False):
        return written_out(*inputs) if writes_out else _fused(*inputs, mask, **options)


def _are_few_and_fixed(*lengths: int) -> bool:
    """In 16 bits a CPU builds a kernel for each new shape of a product."""
    return all(isinstance(length, int) and length <= _FEW_COMPILED_KEYS for length in lengths)


def _fused(queries: Tensor, keys: Tensor, values: Tensor, mask: "Mask", **options: Any) -> Tensor:
    """Grouped keys and values (B, G, S, ...) are copied for each head only where no kernel can share them."""
    options |= {"attn_mask": mask.bias, "is_causal": mask.causal}
    fused: AttentionKernel = partial(F.scaled_dot_product_attention, **options)
    batch, n_heads, length, width = queries.shape
    n_groups = keys.size(1)
    if n_groups == n_heads:
        return fused(queries, keys, values)
    if not mask.causal and (mask.bias is None or mask.bias.shape[1:3] == (1, 1)):
        # All queries have one mask, so the heads of a group can pass for further queries of one head.
        return fused(queries.reshape(batch, n_groups, -1, width), keys, values).reshape(batch, n_heads, length, -1)
    if queries.is_cpu or _flash_takes(queries, keys, values, mask):
        return F.scaled_dot_product_attention(queries, keys, values, enable_gqa=True, **options)
    copies = n_heads // n_groups  # Otherwise CUDA would fall back on a kernel that holds all the scores.
    return fused(queries, keys.repeat_interleave(copies, dim=1), values.repeat_interleave(copies, dim=1))


def _flash_takes(queries: Tensor, keys: Tensor, values: Tensor, mask: "Mask") -> bool:
    """Autocast will give the queries and keys the type of the values, which come straight from a product."""
    if not queries.is_cuda or mask.bias is not None:
        return False
    in_16_bits = values.itemsize == 2
    widths_fit = keys.size(-1) == values.size(-1) and keys.size(-1) <= _WIDEST_FLASH_HEAD
    return in_16_bits and widths_fit and torch.cuda.get_device_capability(queries.device) >= (8, 0)


def bands(queries: Tensor, keys: Tensor, behind: int, ahead: int) -> list[tuple[slice, slice]]:
    """Stretches of the queries, each with the keys that are within its reach. The queries are the latest keys."""
    n_queries, n_keys = queries.size(2), keys.size(2)
    size = max(behind, _CPU_BAND if queries.is_cpu else _GPU_BAND)
    past = n_keys - n_queries
    starts = [number * size for number in range((n_queries + size - 1) // size)]
    return [(slice(at, at + size), slice(max(0, past + at - behind), past + at + size + ahead)) for at in starts]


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

    def __init__(self, weight: Tensor, bias: Tensor | None, learns_weight: bool, learns: bool) -> None:
        device = weight.device.type
        mixed = device != "meta" and torch.is_autocast_enabled(device)
        self.vocab_size = len(weight)
        self.dtype = weight.dtype
        self.by_onednn = not mixed and _suits_onednn(weight, learning=learns)
        self.rounds_rows = self.by_onednn or (mixed and weight.is_cpu)
        self.table = weight.to(torch.get_autocast_dtype(device) if mixed else weight.dtype)  # Once, not for each chunk.
        self.bias = bias
        if device not in ("cpu", "meta") and (padding := -self.vocab_size % _GPU_ALIGNMENT):
            self.table = F.pad(self.table, (0, 0, 0, padding))
            self.bias = None if bias is None else F.pad(bias, (0, padding))
        self.d_weight = weight.new_zeros(self.table.shape) if learns_weight else None
        self.d_bias = torch.zeros_like(self.bias) if learns and self.bias is not None else None

    def forward(self, states: Tensor) -> Tensor:
        """Map (N, C) to logits (N, at least V). Those beyond the vocabulary are -inf."""
        self.inputs = self._as_operand(states)
        product = _onednn if self.by_onednn else F.linear
        logits = product(self.inputs, self.table, self.bias)[: len(states)].to(self.dtype)
        logits[:, self.vocab_size :] = -math.inf
        return logits

    def backward(self, d_logits: Tensor) -> Tensor:
        """From the gradient of the latest logits to that of their states (N, C)."""
        operand = self._as_operand(d_logits)
        if self.d_weight is not None:
            self.d_weight += (
                _onednn_weight_gradient(operand, self.inputs) if self.by_onednn else operand.T @ self.inputs
            )
        if self.d_bias is not None:
            self.d_bias += operand.sum(dim=0)
        d_states = _onednn(operand, self.table.T) if self.by_onednn else operand @ self.table
        return d_states[: len(d_logits)]

    def gradients(self) -> list[Tensor | None]:
        """Of the weight and the bias."""
        return [None if total is None else total[: self.vocab_size] for total in (self.d_weight, self.d_bias)]

    def _as_operand(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.table.dtype)
        return _rounded(rows) if self.rounds_rows else rows
