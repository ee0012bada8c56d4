"""What the tasks share that write a text for a file: its vectors go into the encoder, in place of tokens."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from tercet.console import notice
from tercet.data.batching import by_width
from tercet.data.examples import Batch, Examples, Exercise, Listed, joined
from tercet.data.features import Features, FeatureStore, read_features
from tercet.data.layouts import Record
from tercet.data.prepare import Split
from tercet.data.store import Array, Ids
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig
from tercet.nn.embedders import VectorEmbedder
from tercet.tasks.base import Prediction
from tercet.tasks.writing import SEARCH_TOKENS, Writing

_FILES_AT_A_TIME = 256


@dataclass(frozen=True)
class Describing(Writing):
    architectures = ("enc_dec",)

    @property
    @abstractmethod
    def features(self) -> Features: ...

    @property
    def n_inputs(self) -> tuple[int, ...]:
        return (1,)

    @property
    def widest(self) -> int:
        return max(self.length, self.features.count)

    def context_embedder(self, config: ModelConfig) -> nn.Module:
        return VectorEmbedder(config, self.features.width)

    def examples(self, split: Split) -> Examples[Exercise]:
        """Each counts for its vectors and its text, since the vectors are most of the work."""
        store = FeatureStore.of(split, [path for path, _ in split.records()], self.features)
        texts = np.diff(split.store.text_starts) + 1
        fits = (texts <= self.length) & (store.lengths <= self.features.count) | (split.name != "train")
        return Listed(
            lambda index: self._exercise(store[index], split.store.texts(index)),
            (store.lengths + texts) * fits,
            left_out_because=f"have a text of over data.length={self.length} tokens, or too long a file",
            all_widths=np.maximum(store.lengths, texts),
        )

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The commonest text of training, whatever the file."""
        [(commonest, _)] = Counter(text for _, text in train.records()).most_common(1)
        references = [text for _, text in split.records()]
        return self.compare([commonest] * len(references), references).metrics

    def predict(self, model: Transformer, inputs: Sequence[Record]) -> list[Prediction]:
        return [{"text": text} for text in self.write(model, [path for (path,) in inputs])]

    def illustrate(self, model: Transformer, text: str) -> Exercise:
        vectors = read_features(text, self.features)
        return self._exercise(vectors, joined(self.search(model, [vectors], [self.length])[0]))

    def write(self, model: Transformer, sources: Sequence[str]) -> list[str]:
        outputs, n_long = [""] * len(sources), 0
        for start in range(0, len(sources), _FILES_AT_A_TIME):
            read = [read_features(path, self.features) for path in sources[start : start + _FILES_AT_A_TIME]]
            for rows in by_width(np.array(list(map(len, read))), SEARCH_TOKENS // self.beam):
                found = self.search(model, [read[row] for row in rows], [self.length] * len(rows))
                for row, tokens in zip(rows, found, strict=True):
                    outputs[start + row] = self.tokenizer.decode(tokens).strip()
                    n_long += len(read[row]) > self.features.count or len(tokens) >= self.length - 1
        if n_long:
            notice(f"Files longer than those of training, or whose text is cut at {self.length:,} tokens: {n_long:,}.")
        return outputs

    def _exercise(self, vectors: Array, text: Ids) -> Exercise:
        tokens, targets = joined([self.tokenizer.start], text), joined(text, [self.tokenizer.end])
        return Exercise(tokens, np.arange(len(tokens)), targets, vectors, counted=len(vectors) + len(tokens))
