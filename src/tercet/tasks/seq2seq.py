"""What the tasks share that read a source and generate a text: translation, captions and transcripts."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import numpy as np
import torch
from annotated_types import Ge, Le
from torch import nn

from tercet.bounds import Count, NonNegative, Rate
from tercet.data.batching import by_width
from tercet.data.dataset import Split
from tercet.data.examples import Batch, Example, ExampleList, Examples, joined, pad
from tercet.data.layouts import Record
from tercet.data.media.features import Features, FeatureStore, read_features
from tercet.data.store import Array, Ids
from tercet.data.tally import report_count
from tercet.decoding.beam import beam_search
from tercet.decoding.steps import CachedStepper
from tercet.distributed import gather
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig
from tercet.nn.embedders import VectorEmbedder
from tercet.tasks.base import N_SAMPLES, Prediction, Sample, Scores
from tercet.tasks.objectives import TokenTask

SEARCH_TOKENS = 8192  # Source tokens times beams, searched at a time.
NO_LIMIT = 2**31
_FILES_AT_A_TIME = 256


class Output(NamedTuple):
    tokens: list[int]
    cut: bool
    """Whether its limit ended it."""


class Written(NamedTuple):
    text: str
    cut: bool


@dataclass(frozen=True)
class Seq2Seq(TokenTask):
    """Its records are a source and a reference."""

    label_smoothing: Rate = 0.1
    beam: Annotated[int, Ge(1), Le(1000)] = 4
    length_penalty: NonNegative = 0.6
    max_output: Count | None = field(default=None, kw_only=True)
    """The longest output, in tokens. By default it follows from the source, or from `data.length`."""

    @abstractmethod
    def write(self, model: Transformer, sources: Sequence[str]) -> list[Written]: ...

    @abstractmethod
    def compare(self, outputs: Sequence[str], references: Sequence[str]) -> Scores: ...

    def generate(self, model: Transformer, sources: Sequence[str]) -> list[str]:
        written = self.write(model, sources)
        self._report_cuts(model, written)
        return [output.text for output in written]

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        pairs = split.records()[part]
        written = gather(self.write(model, [source for source, _ in pairs]))
        references = gather(reference for _, reference in pairs)
        self._report_cuts(model, written)
        scores = self.compare([output.text for output in written], references)
        return replace(scores, cut_outputs=sum(output.cut for output in written))

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        pairs = split.records()[:N_SAMPLES]
        outputs = self.write(model, [source for source, _ in pairs])
        return [
            {"input": source, "output": output.text, "reference": reference}
            for (source, reference), output in zip(pairs, outputs, strict=True)
        ]

    @torch.inference_mode()
    def search(self, model: Transformer, contexts: Sequence[Array], limits: Sequence[int]) -> list[Output]:
        """What an encoder-decoder best writes for each context, within its limit."""
        padded, real = (part.to(model.device) for part in pad(contexts))
        return self.search_from(CachedStepper(model, model.encode(padded, real), self.tokenizer.banned), limits)

    def search_from(self, stepper: CachedStepper, limits: Sequence[int]) -> list[Output]:
        """Beam search, on a decoder that has been shown its sources."""
        model = stepper.model
        *before, start = self.tokenizer.lead
        if before:
            stepper.advance(torch.tensor([before] * len(limits), device=model.device))
        if self.max_output:
            limits = [self.max_output + 1] * len(limits)  # With the end token.
        room = (model.max_length or NO_LIMIT) - stepper.cache.length
        most = torch.tensor(limits, device=model.device).clamp(max=room)
        found = beam_search(stepper, most, start, sorted(self.tokenizer.ends), self.beam, self.length_penalty)
        return [
            Output(best.tokens, len(best.tokens) + 1 >= limit) for best, limit in zip(found, most.tolist(), strict=True)
        ]

    def _report_cuts(self, model: Transformer, written: Sequence[Written]) -> None:
        table = f" The model's table of {model.max_length:,} positions limits it too." if model.max_length else ""
        report_count(
            sum(output.cut for output in written),
            len(written),
            "outputs reach the limit on their length, and are cut there. "
            f"To move it, set task.max_output (in `tercet translate`, --max-output).{table}",
        )


@dataclass(frozen=True)
class MediaToText(Seq2Seq):
    architectures = ("enc_dec",)
    n_inputs = (1,)

    @property
    @abstractmethod
    def features(self) -> Features: ...

    @property
    def widest(self) -> int:
        return max(self.length, self.features.count)

    def context_embedder(self, config: ModelConfig) -> nn.Module:
        return VectorEmbedder(config, self.features.width)

    def examples(self, split: Split) -> Examples[Example]:
        """Each counts for its vectors and its text, since the vectors are most of the work."""
        store = FeatureStore.of(split, [path for path, _ in split.records()], self.features)
        texts = np.diff(split.store.text_starts) + 1
        fits = (texts <= self.length) & (store.lengths <= self.features.count) | (split.name != "train")
        return ExampleList(
            lambda index: self._example(store[index], split.store.texts(index)),
            np.where(fits, store.lengths + texts, 0),
            left_out_because=f"have a text of over data.length={self.length} tokens, or too long a file",
            all_widths=np.maximum(store.lengths, texts),
        )

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The commonest text of training, whatever the file."""
        [(commonest, _)] = Counter(text for _, text in train.records()).most_common(1)
        references = [text for _, text in split.records()]
        return self.compare([commonest] * len(references), references).metrics

    def predict(self, model: Transformer, inputs: Sequence[Record]) -> list[Prediction]:
        return [{"text": text} for text in self.generate(model, [path for (path,) in inputs])]

    def attention_example(self, model: Transformer, text: str) -> Example:
        vectors = read_features(text, self.features)
        return self._example(vectors, joined(self.search(model, [vectors], [self.length])[0].tokens))

    def write(self, model: Transformer, sources: Sequence[str]) -> list[Written]:
        written = [Written("", False)] * len(sources)
        n_long = 0
        for start in range(0, len(sources), _FILES_AT_A_TIME):
            read = [read_features(path, self.features) for path in sources[start : start + _FILES_AT_A_TIME]]
            n_long += sum(len(vectors) > self.features.count for vectors in read)
            for rows in by_width(np.array(list(map(len, read))), SEARCH_TOKENS // self.beam):
                found = self.search(model, [read[row] for row in rows], [self.length] * len(rows))
                for row, output in zip(rows, found, strict=True):
                    written[start + row] = Written(self.tokenizer.decode(output.tokens).strip(), output.cut)
        report_count(n_long, len(sources), "files are longer than those of training, and may come out badly.")
        return written

    def _example(self, vectors: Array, text: Ids) -> Example:
        tokens = joined(self.tokenizer.lead, text)
        targets = joined(text, [self.tokenizer.end])
        places = np.arange(len(tokens) - len(targets), len(tokens))
        return Example(tokens, places, targets, vectors, counted=len(vectors) + len(tokens))
