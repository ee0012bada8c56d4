"""How an encoder writes: it starts from masks, and fills them in over several passes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tercet.decoding.sampling import Sampling
from tercet.nn.architectures import Transformer

PASSES = 10  # As in Ghazvininejad et al. (2019).


def mask_predict(
    model: Transformer, tokens: Tensor, real: Tensor, segments: Tensor, mask: int, banned: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Fill every mask of `tokens` (B, T), and guess the least certain ones again, fewer in each pass.

    Return the tokens, and each row's mean log-probability (B).
    """
    written = hidden = (tokens == mask) & real
    counts = written.sum(dim=1, keepdim=True)
    certainty = torch.zeros(tokens.shape, device=tokens.device)
    for left in reversed(range(PASSES)):
        tokens = tokens.masked_fill(hidden, mask)
        states = model.encode(tokens, real, segments).states[hidden]  # (N, C)
        certainty[hidden], tokens[hidden] = _logits(model, states, banned).log_softmax(dim=-1).max(dim=-1)
        ranks = certainty.masked_fill(~written, math.inf).argsort(dim=1, stable=True).argsort(dim=1)
        hidden = ranks < counts * left // PASSES
    return tokens, certainty.sum(dim=1) / counts[:, 0].clamp(min=1)


def diffuse(
    model: Transformer, prompt: list[int], window: int, mask: int, banned: Sequence[int], settings: Sampling
) -> list[int]:
    """Continue `prompt`, a window at a time, drawing its masked tokens one by one in a random order."""
    generator = settings.generator()
    tokens = list(prompt)
    while (wanted := settings.max_tokens - len(tokens) + len(prompt)) > 0:
        given = tokens[-max(window - wanted, window // 2) :]
        row = torch.tensor([given + [mask] * (window - len(given))], device=model.device)
        count = min(wanted, window - len(given))
        for place in (len(given) + torch.randperm(count, generator=generator)).tolist():
            logits = _logits(model, model.encode(row).states[0, place], banned)
            row[0, place] = settings.draw(logits, generator, tokens + row[0].tolist())
        tokens += row[0, len(given) : len(given) + count].tolist()
    return tokens[len(prompt) :]


def _logits(model: Transformer, states: Tensor, banned: Sequence[int]) -> Tensor:
    logits = model.token_head(states).float()
    logits[..., list(banned)] = -math.inf
    return logits
