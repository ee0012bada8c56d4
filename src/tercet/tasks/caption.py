"""Captions: the encoder reads an image's patches, and the decoder says what it shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from tercet.bounds import Count
from tercet.data.dataset import Dataset
from tercet.data.media.images import ImageSize, Patches, Picture, image_settings
from tercet.metrics import score_means, score_overlap
from tercet.tasks.base import Scores, Settings
from tercet.tasks.seq2seq import MediaToText


@dataclass(frozen=True)
class Captioning(MediaToText):
    layout = "captions"

    image_size: ImageSize | None = None
    patch_size: Count | None = None

    @classmethod
    def adapt(cls, dataset: Dataset, chosen: Settings, inherited: Settings) -> Settings:
        return image_settings([path for path, _ in dataset.records("train")], chosen, inherited)

    @property
    def features(self) -> Patches:
        return Patches.of(self.image_size, self.patch_size)

    def compare(self, outputs: Sequence[str], references: Sequence[str]) -> Scores:
        scores = score_overlap(outputs, references)
        exact = score_means({"exact_match": list(map(str.__eq__, outputs, references))})
        scores.metrics |= exact.metrics
        scores.examples |= exact.examples
        return scores

    def picture(self, text: str) -> Picture:
        return self.features.picture(text)
