"""Matrix products as a CPU does them soonest. The results are those of `F.linear`."""

import torch
from torch import Tensor
from torch.nn import functional as F

_ROWS = 64
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def rounded(rows: Tensor) -> Tensor:
    """Add rows of zeros up to a round number.

    oneDNN compiles a kernel for each new shape. With batches of sentences, that would take a quarter of every step.
    """
    spare = -len(rows) % _ROWS if rows.is_cpu else 0
    return torch.cat([rows, rows.new_zeros(spare, *rows.shape[1:])]) if spare else rows


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Map (..., in) to (..., out)."""
    if not x.is_cpu or torch.compiler.is_compiling():
        return F.linear(x, weight, bias)
    rows = x.reshape(-1, x.size(-1))
    if torch.is_autocast_enabled("cpu"):
        result = F.linear(rounded(rows.to(torch.get_autocast_dtype("cpu"))), weight, bias)
    elif _HAS_ONEDNN and not torch.is_grad_enabled() and x.dtype == torch.float32 and len(rows) >= _ROWS:
        # In fp32 torch prefers MKL, which is a third slower on AMD's processors. This operator has no gradient.
        result = torch.ops.mkldnn._linear_pointwise(rounded(rows), weight, bias, "none", [], "")
    else:
        return F.linear(x, weight, bias)
    return result[: len(rows)].view(*x.shape[:-1], len(weight))
