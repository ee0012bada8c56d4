"""The output projection and its cross-entropy as one operation, which never holds all the logits."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tercet.nn.layers import rounded

# Logits at a time: on a CPU few enough to stay in its cache, on a GPU enough to keep it busy.
_CPU_CHUNK, _GPU_CHUNK = 2**20, 2**27
_MIN_ROWS = 256
_GPU_ALIGNMENT = 64  # A GPU's fast kernels need the vocabulary to be a multiple of this, which 50,257 is not.


class TokenLoss(NamedTuple):
    objective: Tensor
    """The label-smoothed loss, summed. It alone carries a gradient."""

    nats: Tensor
    """Each target's negative log-probability, without smoothing (N)."""

    correct: Tensor
    """Whether no token is likelier than the target (N)."""


def token_loss(states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float) -> TokenLoss:
    """Score `targets` (N) under the logits `states @ weight.T + bias`, from (N, C), (V, C) and (V)."""
    return TokenLoss(*_ProjectedCrossEntropy.apply(states, weight, bias, targets, smoothing, torch.is_grad_enabled()))


def chunk_rows(vocab_size: int, cpu: bool) -> int:
    """For how many targets the logits are held at a time."""
    return _MIN_ROWS * max(1, (_CPU_CHUNK if cpu else _GPU_CHUNK) // vocab_size // _MIN_ROWS)


class _ProjectedCrossEntropy(torch.autograd.Function):
    """The gradient of the logits is softmax minus target, so each chunk yields its gradients before it is dropped."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float, learn: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        vocab_size = weight.size(0)
        rows = chunk_rows(vocab_size, states.is_cpu)
        device = states.device.type
        mixed = device != "meta" and torch.is_autocast_enabled(device)
        fast = torch.get_autocast_dtype(device) if mixed else weight.dtype
        inputs, table = states.to(fast), weight.to(fast)  # Cast once, not for each chunk.
        if device not in ("cpu", "meta") and (padding := -vocab_size % _GPU_ALIGNMENT):  # With impossible tokens.
            table = F.pad(table, (0, 0, 0, padding))
            bias = None if bias is None else F.pad(bias, (0, padding))
        nats, least, spread = (weight.new_zeros(len(targets)) for _ in range(3))
        if learn:
            d_states = torch.zeros_like(states)
            d_weight = weight.new_zeros(table.shape) if ctx.needs_input_grad[1] else None  # It may be frozen.
            d_bias = None if bias is None else torch.zeros_like(bias)
            ctx.gradients = d_states, *(None if d is None else d[:vocab_size] for d in (d_weight, d_bias))

        for start in range(0, len(targets), rows):
            chunk = slice(start, start + rows)
            answers = targets[chunk, None]
            given = rounded(inputs[chunk]) if mixed and states.is_cpu else inputs[chunk]
            logits = F.linear(given, table, bias)[: len(answers)].to(weight.dtype)  # (rows, V)
            logits[:, vocab_size:] = -math.inf
            probabilities, top = logits.softmax(dim=-1), logits.amax(dim=-1)
            least[chunk] = -probabilities.amax(dim=-1).log()  # The one probability that cannot underflow.
            nats[chunk] = least[chunk] + (top - logits.gather(1, answers).squeeze(1))
            if smoothing:
                spread[chunk] = least[chunk] + (top - logits[:, :vocab_size].mean(dim=-1))
            if learn:
                d_logits = probabilities.sub_(smoothing / vocab_size) if smoothing else probabilities
                d_logits = d_logits.scatter_(1, answers, d_logits.gather(1, answers) - (1 - smoothing)).to(fast)
                d_logits = rounded(d_logits) if len(given) > len(answers) else d_logits
                d_states[chunk] = (d_logits @ table)[: len(answers)]
                if d_weight is not None:
                    d_weight += d_logits.T @ given
                if d_bias is not None:
                    d_bias += d_logits.sum(dim=0)

        correct = nats <= least
        ctx.mark_non_differentiable(nats, correct)
        return torch.lerp(nats, spread, smoothing).sum(), nats, correct

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if d is None else d * d_outputs[0] for d in ctx.gradients), None, None, None
