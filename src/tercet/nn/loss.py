"""The output projection and its cross-entropy as one operation, which never holds all the logits."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tercet.nn.kernels import Projection, chunk_rows, is_traced, linear


class TokenLoss(NamedTuple):
    objective: Tensor
    """The label-smoothed loss, summed. It alone carries a gradient."""

    nats: Tensor
    """Each target's negative log-probability, without smoothing (N)."""

    correct: Tensor
    """Whether the target is likelier than any other token (N). If a tie counted, equal logits would score 100%."""


def token_loss(states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float) -> TokenLoss:
    """Score `targets` (N) under the logits `states @ weight.T + bias`, from (N, C), (V, C) and (V)."""
    if is_traced():  # A compiler fuses the steps that the chunks keep in the cache.
        return logits_loss(linear(states, weight, bias).float(), targets, smoothing)
    return TokenLoss(*_ProjectedCrossEntropy.apply(states, weight, bias, targets, smoothing, torch.is_grad_enabled()))


def logits_loss(logits: Tensor, targets: Tensor, smoothing: float) -> TokenLoss:
    """The same from logits (N, V) that are held anyway."""
    shifted = logits - logits.detach().amax(dim=-1, keepdim=True)
    normaliser = shifted.exp().sum(dim=-1).log()
    of_targets = shifted.gather(1, targets[:, None]).squeeze(1)
    expected = of_targets.lerp(shifted.mean(dim=-1), smoothing) if smoothing else of_targets
    of_rivals = shifted.detach().scatter(1, targets[:, None], -math.inf).amax(dim=-1)
    return TokenLoss((normaliser - expected).sum(), (normaliser - of_targets).detach(), of_targets > of_rivals)


def among(candidates: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weight, bias and targets of a sampled softmax (Jean et al., 2015), whose `candidates` (K) are in order.

    Those that are no target were drawn at random, and each stands for its share of the tokens that are no target.
    """
    places = torch.searchsorted(candidates, targets)
    drawn = torch.ones_like(candidates, dtype=weight.dtype).index_fill(0, places, 0)  # (K)
    left_out = weight.size(0) - candidates.size(0)
    offsets = drawn * (left_out / drawn.sum().clamp(min=1)).log1p()
    bias = offsets if bias is None else offsets + bias.index_select(0, candidates)
    return weight.index_select(0, candidates), bias, places


class _ProjectedCrossEntropy(torch.autograd.Function):
    """The gradient of the logits is softmax minus target, so each chunk yields its gradients before it is dropped."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float, learn: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        vocab_size = len(weight)
        projection = Projection(weight, bias, learns_weight=learn and ctx.needs_input_grad[1], learns=learn)
        d_states = torch.zeros_like(states) if learn else None
        # -log p of the target, and on average over the vocabulary.
        nats, spread = (weight.new_zeros(len(targets)) for _ in range(2))
        correct = weight.new_zeros(len(targets), dtype=torch.bool)

        rows = chunk_rows(vocab_size, states.is_cpu)
        for start in range(0, len(targets), rows):
            chunk = slice(start, start + rows)
            answers = targets[chunk, None]
            logits = projection.forward(states[chunk])  # (rows, V)
            probabilities = logits.softmax(dim=-1)
            average = logits[:, :vocab_size].mean(dim=-1) if smoothing else None
            of_targets = logits.gather(1, answers).squeeze(1)
            of_rivals = logits.scatter_(1, answers, -math.inf).amax(dim=-1)
            top = of_targets.maximum(of_rivals)
            least = -probabilities.amax(dim=-1).log()  # The one probability that cannot underflow.
            nats[chunk] = least + (top - of_targets)
            correct[chunk] = of_targets > of_rivals
            if average is not None:
                spread[chunk] = least + (top - average)
            if d_states is not None:
                d_logits = probabilities.sub_(smoothing / vocab_size) if smoothing else probabilities
                d_logits.scatter_(1, answers, d_logits.gather(1, answers) - (1 - smoothing))
                d_states[chunk] = projection.backward(d_logits)

        ctx.gradients = d_states, *projection.gradients()
        ctx.mark_non_differentiable(nats, correct)
        return torch.lerp(nats, spread, smoothing).sum(), nats, correct

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (None if gradient is None else gradient * d_outputs[0] for gradient in ctx.gradients)
        return *scaled, None, None, None
