"""Translation by an encoder alone (Ghazvininejad et al., 2019): guess the target's length, then fill in its masks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from tercet.data.batching import moved
from tercet.data.examples import NO_LABEL, Epoch, Examples, Exercise, collate, joined
from tercet.data.posing import Continuation, Posed
from tercet.data.store import Ids
from tercet.decoding.refinement import mask_predict
from tercet.nn.architectures import Transformer
from tercet.text.tokenizer import Tokenizer

_REACH = 64  # The length head scores how much longer than the source the target is, up to this far either way.
N_LENGTHS = 2 * _REACH + 1
_LENGTH_EVERY = 6  # In training. It also sets the weight of the length's loss.


class WithLengths(Posed):
    """Masks would give the target's length away, so asking for it is an exercise of its own, on the source alone."""

    def __init__(self, pairs: Examples[Continuation], tokenizer: Tokenizer, training: bool) -> None:
        super().__init__(pairs, "encoder", tokenizer)
        self.pairs, self.every = pairs, _LENGTH_EVERY if training else 1

    def draw(self, indices: Ids, epoch: Epoch) -> list[Exercise]:
        clozes = [replace(one, label=NO_LABEL) for one in super().draw(indices, epoch)]
        asked = self.pairs.draw(indices[(indices + epoch.number) % self.every == 0], epoch)
        return clozes + [
            _length_question(pair.context, self.tokenizer, pair.n_tokens) for pair in asked if pair.context is not None
        ]


def draft(target: Ids, context: Ids, tokenizer: Tokenizer) -> Exercise:
    """A source and a target as the encoder reads them, with nothing hidden."""
    tokens = joined(context, [tokenizer.start], target, [tokenizer.end])
    return Exercise(tokens, segments=(np.arange(len(tokens)) > len(context)).astype(np.int64), label=NO_LABEL)


@torch.inference_mode()
def translate(model: Transformer, contexts: Sequence[Ids], tokenizer: Tokenizer, n_lengths: int) -> list[list[int]]:
    """Write each target at its likeliest lengths, and keep the most certain."""
    questions = moved(collate([_length_question(context, tokenizer) for context in contexts]), model.device)
    offsets = model.label_head(model.read(questions).last[:, 0]).topk(min(n_lengths, N_LENGTHS)).indices - _REACH
    room = (model.max_length or 2**31) - 2
    drafts = [
        draft(np.full(np.clip(len(context) + offset - 1, 1, room - len(context)), tokenizer.mask), context, tokenizer)
        for context, own in zip(contexts, offsets.tolist(), strict=True)
        for offset in own
    ]
    batch = moved(collate(drafts), model.device)
    tokens, real, segments = batch["tokens"], batch["real"], batch["segments"]
    filled, certainty = mask_predict(model, tokens, real, segments, tokenizer.mask, tokenizer.specials)
    best = certainty.view(offsets.shape).argmax(dim=1).tolist()
    rows = [source * offsets.size(1) + choice for source, choice in enumerate(best)]
    return [filled[row, tokens[row] == tokenizer.mask].tolist() for row in rows]


def _length_question(context: Ids, tokenizer: Tokenizer, length: int = 0) -> Exercise:
    tokens, label = joined([tokenizer.start], context), int(np.clip(length - len(context), -_REACH, _REACH)) + _REACH
    return Exercise(tokens, segments=np.zeros_like(tokens), label=label, counted=0)
