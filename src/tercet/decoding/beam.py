"""Batched beam search. A beam of 1 is greedy search."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.decoding.steps import Stepper

_GROUP = 64


class Hypothesis(NamedTuple):
    tokens: list[int]  # Without the start and end tokens.
    score: float


def length_penalty(length: int, alpha: float) -> float:
    """What a log-probability is divided by (Wu et al., 2016). Without it, shorter is nearly always likelier."""
    return ((5 + length) / 6) ** alpha


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k best of each row (B, N), and their places. Only the k groups with the best maxima can hold them.

    On a CPU a maximum is many times quicker than `topk`.
    """
    n_groups = scores.size(1) // _GROUP
    if not scores.is_cpu or n_groups < 2 * k:
        return scores.topk(k)
    grouped = n_groups * _GROUP  # Group g holds the places g, g + n_groups, and so on.
    groups = scores[:, :grouped].unflatten(1, (_GROUP, n_groups)).amax(dim=1).topk(k).indices  # (B, k)
    members = (groups[:, :, None] + torch.arange(0, grouped, n_groups)).flatten(1)
    places = torch.cat([members, torch.arange(grouped, scores.size(1)).expand(len(scores), -1)], dim=1)
    best, chosen = scores.gather(1, places).topk(k)
    return best, places.gather(1, chosen)


def beam_search(stepper: Stepper, limits: Tensor, start: int, end: int, beam: int, alpha: float) -> list[Hypothesis]:
    """Return each source's best hypothesis, of at most `limits` (B) tokens with its end token.

    A source's limit and stopping rule are its own, so its result does not depend on what shares its batch.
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
        ending = scores + log_probs[:, :, end]  # (B, hypotheses)
        log_probs[:, :, end] = -math.inf
        going, choices = top_k(log_probs.add_(scores[:, :, None]).flatten(1), min(beam, width * vocab_size))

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
        parents, chosen = choices[rows] // vocab_size, choices[rows] % vocab_size  # (B, beam)
        tokens = torch.cat([tokens[rows[:, None], parents], chosen[:, :, None]], dim=2)
        sources, scores, finished = sources[rows], going[rows], finished[rows]
        stepper.keep((rows[:, None] * width + parents).flatten(), rows if len(rows) < n_sources else None)
    return best
