"""Classification: one label for a text, a pair of texts or an image."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from tercet.bounds import Count
from tercet.data.dataset import Dataset, Split
from tercet.data.examples import Batch, Example, ExampleList, Examples
from tercet.data.layouts import Layout, Record
from tercet.data.media.images import ImageSize, image_settings
from tercet.data.template import Encoded
from tercet.distributed import gather
from tercet.errors import InputError
from tercet.metrics import score_labels
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig
from tercet.nn.heads import LabelHead, picked
from tercet.tasks.base import N_SAMPLES, Prediction, Sample, Scores, Settings, in_batches
from tercet.tasks.downstream import (
    Downstream,
    announce_untaught,
    choose_labels,
    class_metrics,
    prior_metrics,
    require_known,
)


@dataclass(frozen=True)
class Classification(Downstream):
    """An encoder's answer is read at [CLS], and a decoder's at its last token."""

    layout: ClassVar[Layout] = "labelled"
    architectures = ("encoder", "decoder")

    image_size: ImageSize | None = None
    patch_size: Count | None = None
    labels: tuple[str, ...] = ()
    pairs: bool | None = None
    """Whether an input is two texts. An imported model does not say."""

    @classmethod
    def adapt(cls, dataset: Dataset, chosen: Settings, inherited: Settings) -> Settings:
        records = {split: dataset.records(split) for split in dataset.corpus.splits}
        found = Counter(label for own in records.values() for label, *_ in own)
        labels = choose_labels(found, inherited)
        if len(labels) < 2 or len(found) > max(20, found.total() // 2 + len(inherited.get("labels", ()))):
            raise InputError(
                f"The {found.total():,} examples have {len(found):,} different labels, such as {min(found)[:40]!r}. "
                "Name the column of labels with data.target, and that of the texts with data.source."
            )
        announce_untaught(found, (label for label, *_ in records["train"]))
        if dataset.layout == "labelled":
            if chosen.get("image_size") or chosen.get("patch_size"):
                raise InputError(
                    "task.image_size and task.patch_size are for images, and these are texts. Remove them."
                )
            return {"labels": labels, "pairs": len(records["train"][0]) > 2}
        images = image_settings([path for _, path in records["train"]], chosen, inherited)
        return {"labels": labels, "_target_": "tercet.tasks.image_classification.ImageClassification", **images}

    def heads(self, config: ModelConfig) -> dict[str, nn.Module]:
        return {"label_head": LabelHead(config, len(self.labels), pooled=self.arch == "encoder")}

    @property
    def n_inputs(self) -> tuple[int, ...]:
        return (1, 2) if self.pairs is None else (1 + self.pairs,)

    def examples(self, split: Split) -> Examples[Example]:
        inputs = [record[1:] for record in split.records()]
        if any(len(texts) not in self.n_inputs for texts in inputs):
            wanted, found = ("pairs of texts", "single ones") if self.pairs else ("single texts", "pairs")
            raise InputError(
                f"The model reads {wanted}, and the {split.name} split has {found}. Give all files the same columns."
            )
        encoded = self.template.encode_all(inputs)
        examples = list(map(self._labelled, map(_unlabelled, encoded), self._answers(split)))
        return ExampleList.of(examples, self.template.notes(encoded, f"{split.name} examples"))

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        return class_metrics(_logits(model, batch), batch["targets"])

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        records = split.records()[part]
        found = self.predict(model, [record[1:] for record in records])
        return score_labels(gather((record[0], one["label"]) for record, one in zip(records, found, strict=True)))

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The commonest label of training."""
        trained_on, answers = self._answers(train), self._answers(split)
        commonest = self.labels[np.bincount(trained_on).argmax()]
        scores = score_labels([(self.labels[answer], commonest) for answer in answers])
        return prior_metrics(trained_on, answers, len(self.labels)) | scores.metrics

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        records = split.records()
        spacing = max(1, len(records) // N_SAMPLES)  # Files are often sorted by label.
        shown = records[::spacing][:N_SAMPLES]
        return [
            {"input": "\t".join(record[1:]), "output": one["label"], "reference": record[0]}
            for record, one in zip(shown, self.predict(model, [record[1:] for record in shown]), strict=True)
        ]

    def predict(self, model: Transformer, inputs: Sequence[Record]) -> list[Prediction]:
        examples = [self._labelled(example, 0) for example in self._read(inputs)]
        found = in_batches(model, examples, lambda batch: _logits(model, batch).softmax(dim=-1).cpu())
        return [{"label": self.labels[row.argmax()], "probability": row.max().item()} for row in found]

    def _read(self, inputs: Sequence[Record]) -> list[Example]:
        return list(map(_unlabelled, self.template.encode_inputs(inputs)))

    def _answers(self, split: Split) -> list[int]:
        labels, numbers = [label for label, *_ in split.records()], {name: at for at, name in enumerate(self.labels)}
        require_known(labels, self.labels, split.name)
        return [numbers[label] for label in labels]

    def _labelled(self, example: Example, answer: int) -> Example:
        place = 0 if self.arch == "encoder" else len(example.tokens) - 1
        return replace(example, places=np.array([place]), targets=np.array([answer]))


def _unlabelled(encoded: Encoded) -> Example:
    return Example(encoded.tokens, segments=encoded.segments)


def _logits(model: Transformer, batch: Batch) -> Tensor:
    return model.label_head(picked(model.read(batch).last, batch["places"]))  # (B, labels)
