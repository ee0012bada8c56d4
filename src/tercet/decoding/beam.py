"""Batched beam search. A beam of 1 is greedy search."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.decoding.steps import CachedStepper

_GROUPS = 64  # As many numbers as torch compares at once.


class Hypothesis(NamedTuple):
    tokens: list[int]  # Without the start and end tokens.
    score: float


def length_penalty(length: int, alpha: float) -> float:
    """What a log-probability is divided by (Wu et al., 2016). Without it, shorter is nearly always likelier."""
    return ((5 + length) / 6) ** alpha


def best_moves(scores: Tensor, log_probs: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k best sums of a hypothesis's score (B, W) and a token's (B, W, V), and their places among the W·V.

    On a CPU a maximum is many times quicker than `topk`, and only the k groups with the best maxima can hold them.
    """
    n_sources, width, vocab_size = log_probs.shape
    if not log_probs.is_cpu or vocab_size < 4 * _GROUPS or 2 * k > width * _GROUPS:
        return (log_probs + scores[:, :, None]).flatten(1).topk(k)
    grouped = vocab_size - vocab_size % _GROUPS  # A hypothesis's group g holds the tokens g, g + _GROUPS, and so on.
    maxima = log_probs[:, :, :grouped].unflatten(2, (-1, _GROUPS)).amax(dim=2) + scores[:, :, None]
    groups = maxima.flatten(1).topk(k).indices[:, :, None]  # (B, k, 1)
    parents = groups // _GROUPS
    members = parents * vocab_size + groups % _GROUPS + torch.arange(0, grouped, _GROUPS)  # (B, k, size of a group)
    rest = torch.arange(width)[:, None] * vocab_size + torch.arange(grouped, vocab_size)  # (W, ungrouped)
    places = torch.cat([members.flatten(1), rest.flatten().expand(n_sources, -1)], dim=1)
    owners = torch.cat([parents.expand_as(members).flatten(1), (rest.flatten() // vocab_size).expand(n_sources, -1)], 1)
    best, chosen = (log_probs.flatten(1).gather(1, places) + scores.gather(1, owners)).topk(k)
    return best, places.gather(1, chosen)


def beam_search(
    stepper: CachedStepper, limits: Tensor, start: int, end: int | list[int], beam: int, alpha: float
) -> list[Hypothesis]:
    """Return each source's best hypothesis, of at most `limits` (B) tokens with its end token.

    Any token of `end` ends one. A source's limit and stopping rule are its own, so its result does not depend on
    what shares its batch.
    """
    best = [Hypothesis([], -math.inf)] * len(limits)
    sources = torch.arange(len(limits), device=limits.device)  # (B), those still being searched
    tokens = limits.new_full((len(limits), 1, 1), start)  # (B, hypotheses, length)
    scores = torch.zeros(len(limits), 1, device=limits.device)  # (B, hypotheses)
    finished = scores.new_full((len(limits), beam), -math.inf)  # (B, beam), the best penalised scores, falling

    while len(sources):
        n_sources, width, length = tokens.shape
        log_probs = stepper.advance(tokens[:, :, -1].reshape(-1, 1)).view(n_sources, width, -1)  # (B, hypotheses, V)
        vocab_size = log_probs.size(-1)
        ending = scores + log_probs[:, :, end].view(n_sources, width, -1).amax(dim=2)  # (B, hypotheses)
        log_probs[:, :, end] = -math.inf
        going, choices = best_moves(scores, log_probs, min(beam, width * vocab_size))

        # A hypothesis may end if ending is among the `beam` likeliest moves, and must end at the limit.
        at_limit = limits[sources] <= length
        moves = torch.cat([going, ending], dim=1)
        threshold = moves.topk(min(beam, moves.size(1))).values[:, -1:]
        penalty = length_penalty(length, alpha)
        ending = ending.masked_fill((ending < threshold) & ~at_limit[:, None], -math.inf) / penalty
        top, place = ending.max(dim=1)
        rows = (top > finished[:, 0]).nonzero().squeeze(1)
        for source, found, score in zip(
            sources[rows].tolist(), tokens[rows, place[rows], 1:].tolist(), top[rows].tolist(), strict=True
        ):
            best[source] = Hypothesis(found, score)
        finished = torch.cat([finished, ending], dim=1).topk(beam).values

        # A source leaves the batch once `beam` finished hypotheses beat all of its open ones.
        rows = (~at_limit & (going[:, 0] / penalty > finished[:, -1])).nonzero().squeeze(1)
        parents = choices[rows] // vocab_size
        chosen = choices[rows] % vocab_size  # (B, beam)
        tokens = torch.cat([tokens[rows[:, None], parents], chosen[:, :, None]], dim=2)
        sources = sources[rows]
        scores = going[rows]
        finished = finished[rows]
        if beam > 1 or len(rows) < n_sources:
            stepper.keep((rows[:, None] * width + parents).flatten(), rows if len(rows) < n_sources else None)
    return best
