"""Classification of images, through the embedder of captions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from tercet.data.dataset import Split
from tercet.data.examples import Example, ExampleList, Examples
from tercet.data.layouts import Record
from tercet.data.media.features import FeatureStore, read_features
from tercet.data.media.images import Patches, Picture
from tercet.data.store import Array
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig
from tercet.nn.embedders import VectorEmbedder
from tercet.tasks.classification import Classification


@dataclass(frozen=True)
class ImageClassification(Classification):
    """`task=classification` becomes this when its inputs are images. A blank patch in front serves as [CLS]."""

    layout = "labelled images"
    n_inputs = (1,)

    @property
    def patches(self) -> Patches:
        return Patches.of(self.image_size, self.patch_size)

    @property
    def widest(self) -> int:
        return 1 + self.patches.count

    def embedder(self, config: ModelConfig) -> nn.Module:
        return VectorEmbedder(config, self.patches.width)

    def examples(self, split: Split) -> Examples[Example]:
        images = FeatureStore.of(split, [path for _, path in split.records()], self.patches)
        targets = self._targets(split)
        return ExampleList(
            lambda index: self._labelled(_after_blank(images[index]), targets[index]), images.lengths + 1
        )

    def attention_example(self, model: Transformer, text: str) -> Example:
        return self._read([(text,)])[0]

    def picture(self, text: str) -> Picture:
        return self.patches.picture(text)

    def _read(self, inputs: Sequence[Record]) -> list[Example]:
        return [_after_blank(read_features(path, self.patches)) for (path,) in inputs]


def _after_blank(patches: Array) -> Example:
    return Example(np.concatenate([np.zeros_like(patches[:1]), patches]))
