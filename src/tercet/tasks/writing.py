"""What the tasks share that read a source, of whatever kind, and write a text for it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from annotated_types import Ge, Le

from tercet.bounds import NonNegative, Rate
from tercet.data.examples import pad
from tercet.data.prepare import Split
from tercet.data.store import Array
from tercet.decoding.beam import beam_search
from tercet.decoding.steps import CachedStepper
from tercet.nn.architectures import Transformer
from tercet.tasks.base import N_SAMPLES, Sample, Scores
from tercet.tasks.gathering import gather
from tercet.tasks.tokens import TokenTask

SEARCH_TOKENS = 8192  # Source tokens times beams, searched at a time.


@dataclass(frozen=True)
class Writing(TokenTask):
    """Its records are a source and a reference."""

    label_smoothing: Rate = 0.1
    beam: Annotated[int, Ge(1), Le(1000)] = 4
    length_penalty: NonNegative = 0.6

    @abstractmethod
    def write(self, model: Transformer, sources: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def compare(self, outputs: Sequence[str], references: Sequence[str]) -> Scores: ...

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        pairs = split.records()[part]
        outputs = self.write(model, [source for source, _ in pairs])
        written = gather((output, reference) for output, (_, reference) in zip(outputs, pairs, strict=True))
        return self.compare(*zip(*written, strict=True))

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        pairs = split.records()[:N_SAMPLES]
        outputs = self.write(model, [source for source, _ in pairs])
        return [
            {"input": source, "output": output, "reference": reference}
            for (source, reference), output in zip(pairs, outputs, strict=True)
        ]

    @torch.inference_mode()
    def search(self, model: Transformer, contexts: Sequence[Array], limits: Sequence[int]) -> list[list[int]]:
        """The best continuation of each context, within its limit. A decoder alone needs contexts of one length."""
        tokenizer, (context, real) = self.tokenizer, (part.to(model.device) for part in pad(contexts))
        banned = [token for token in tokenizer.specials if token != tokenizer.end]
        stepper = CachedStepper(model, model.encode(context, real) if self.arch == "enc_dec" else None, banned)
        if self.arch == "decoder":
            stepper.advance(context)
        room = (model.max_length or 2**31) - stepper.cache.length
        most = torch.tensor(limits, device=model.device).clamp(max=room)
        found = beam_search(stepper, most, tokenizer.start, tokenizer.end, self.beam, self.length_penalty)
        return [hypothesis.tokens for hypothesis in found]
