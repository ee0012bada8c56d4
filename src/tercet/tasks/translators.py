"""How each architecture translates: what it learns from a pair, and how it writes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tercet.data.batching import moved
from tercet.data.examples import NO_LABEL, Batch, Epoch, Example, Examples, collate, joined
from tercet.data.store import Ids
from tercet.decoding.refinement import mask_predict
from tercet.decoding.steps import CachedStepper
from tercet.nn.architectures import Transformer
from tercet.nn.config import Architecture
from tercet.tasks.base import perplexity
from tercet.tasks.objectives import Continuation, ObjectiveExamples, label_measures, to_example
from tercet.tasks.seq2seq import NO_LIMIT, Output, Seq2Seq
from tercet.text.tokenizer import Tokenizer

_EXTRA_TOKENS = 50  # How much longer than its source a translation may grow (Vaswani et al.).
_REACH = 64  # The length head scores how much longer than the source the target is, up to this far either way.
_LENGTH_EVERY = 6  # In training. It also sets the weight of the length's loss.


@dataclass(frozen=True)
class Translator:
    """An encoder reads the source, and a decoder writes the target from left to right (Vaswani et al., 2017)."""

    task: Seq2Seq

    loss_name = "loss"
    n_segments = 0
    n_labels = 0
    sides_in_a_stack = 1
    pads_sources = True
    """Whether sources of different lengths can be translated together."""

    def span(self, width: int) -> int:
        return self.sides_in_a_stack * width

    def examples(self, pairs: Examples[Continuation], training: bool) -> Examples[Example]:
        return ObjectiveExamples(pairs, self.task.arch, self.task.tokenizer)

    def whole_example(self, pair: Continuation) -> Example:
        """The pair with nothing hidden, and each token of its target asked for."""
        return to_example(pair, self.task.arch, self.task.tokenizer, seed=[])

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        scored, _ = self.task.score(model, batch)
        return {"loss": scored.nats, "accuracy": scored.correct}

    def derive(self, means: dict[str, float]) -> dict[str, float]:
        return {"perplexity": perplexity(means["loss"])}

    def translate(self, model: Transformer, sources: Sequence[Ids]) -> list[Output]:
        return self.task.search(model, sources, [len(source) + _EXTRA_TOKENS for source in sources])


class DecoderTranslator(Translator):
    """A decoder alone reads the source, and goes on with the target."""

    sides_in_a_stack = 2
    pads_sources = False  # Its cache has no place for padding.

    @torch.inference_mode()
    def translate(self, model: Transformer, sources: Sequence[Ids]) -> list[Output]:
        stepper = CachedStepper(model, banned=self.task.tokenizer.banned)
        stepper.advance(torch.from_numpy(np.stack(sources)).to(model.device))
        return self.task.search_from(stepper, [len(source) + _EXTRA_TOKENS for source in sources])


class MaskPredictTranslator(Translator):
    """An encoder alone guesses the target's length, and then fills in that many masks (Ghazvininejad et al., 2019)."""

    loss_name = "cloze_loss"
    n_segments = 2
    n_labels = 2 * _REACH + 1
    sides_in_a_stack = 2

    def span(self, width: int) -> int:
        return 2 * width + 1  # It also reads the target's end token.

    def examples(self, pairs: Examples[Continuation], training: bool) -> Examples[Example]:
        return _WithLengths(pairs, self.task.tokenizer, _LENGTH_EVERY if training else 1)

    def whole_example(self, pair: Continuation) -> Example:
        assert pair.context is not None
        draft = self._draft(pair.context, pair.target[1:-1])
        return replace(draft, places=np.arange(len(pair.context) + 1, len(draft.tokens)), targets=pair.target[1:])

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        scored, length_logits = self.task.score(model, batch)
        return {"loss": scored.nats, "cloze_accuracy": scored.correct} | label_measures("length", length_logits, batch)

    def derive(self, means: dict[str, float]) -> dict[str, float]:
        return {}  # A loss at some holes makes no perplexity.

    @torch.inference_mode()
    def translate(self, model: Transformer, sources: Sequence[Ids]) -> list[Output]:
        """Write each target at its `beam` likeliest lengths, and keep the most certain."""
        tokenizer = self.task.tokenizer
        questions = moved(collate([_length_question(source, tokenizer) for source in sources]), model.device)
        length_logits = model.label_head(model.read(questions).last[:, 0])
        offsets = length_logits.topk(min(self.task.beam, self.n_labels)).indices - _REACH  # (B, lengths)

        room = (model.max_length or NO_LIMIT) - 2
        limits = [min(room - len(source), self.task.max_output or len(source) + _REACH - 1) for source in sources]
        drafts = [
            self._draft(source, np.full(np.clip(len(source) + offset - 1, 1, limit), tokenizer.mask))
            for source, likeliest, limit in zip(sources, offsets.tolist(), limits, strict=True)
            for offset in likeliest
        ]
        batch = moved(collate(drafts), model.device)
        masked = batch["tokens"]
        filled, certainty = mask_predict(
            model, masked, batch["real"], batch["segments"], tokenizer.mask, tokenizer.specials
        )

        best = certainty.view(offsets.shape).argmax(dim=1).tolist()
        rows = [number * offsets.size(1) + choice for number, choice in enumerate(best)]
        targets = [filled[row, masked[row] == tokenizer.mask].tolist() for row in rows]
        return [Output(target, len(target) >= limit) for target, limit in zip(targets, limits, strict=True)]

    def _draft(self, source: Ids, target: Ids) -> Example:
        """A source and a target as the encoder reads them."""
        tokens = joined(source, [self.task.tokenizer.start], target, [self.task.tokenizer.end])
        return Example(tokens, segments=(np.arange(len(tokens)) > len(source)).astype(np.int64), label=NO_LABEL)


TRANSLATORS: dict[Architecture, type[Translator]] = {
    "enc_dec": Translator,
    "decoder": DecoderTranslator,
    "encoder": MaskPredictTranslator,
}


class _WithLengths(ObjectiveExamples):
    """Masks would give the target's length away, so asking for it is an example of its own, on the source alone."""

    def __init__(self, pairs: Examples[Continuation], tokenizer: Tokenizer, every: int) -> None:
        super().__init__(pairs, "encoder", tokenizer)
        self.pairs = pairs
        self.every = every

    def draw(self, indices: Ids, epoch: Epoch) -> list[Example]:
        return self.draw_part(indices, epoch, slice(None))

    def draw_part(self, indices: Ids, epoch: Epoch, part: slice) -> list[Example]:
        rows = joined(indices, indices[(indices + epoch.number) % self.every == 0])  # The questions come last.
        is_cloze = np.arange(len(rows))[part] < len(indices)
        clozes = [replace(cloze, label=NO_LABEL) for cloze in super().draw(rows[part][is_cloze], epoch)]
        asked = self.pairs.draw(rows[part][~is_cloze], epoch)
        return clozes + [
            _length_question(pair.context, self.tokenizer, pair.n_tokens) for pair in asked if pair.context is not None
        ]


def _length_question(source: Ids, tokenizer: Tokenizer, length: int = 0) -> Example:
    tokens = joined([tokenizer.start], source)
    label = int(np.clip(length - len(source), -_REACH, _REACH)) + _REACH
    return Example(tokens, segments=np.zeros_like(tokens), label=label, counted=0)
