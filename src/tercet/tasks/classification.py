"""Classification: one label, several labels or a score, for a text, a pair of texts or an image."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tercet.bounds import Count, Positive
from tercet.console import notice_once
from tercet.data.batching import Counts
from tercet.data.dataset import Dataset, Split
from tercet.data.examples import Batch, Example, ExampleList, Examples
from tercet.data.labels import (
    Problem,
    as_labels,
    as_score,
    has_decimal_comma,
    label_key,
    problem_of,
    require_classes,
    spellings,
)
from tercet.data.layouts import Layout, Record
from tercet.data.media.images import ImageSize, image_settings
from tercet.data.store import Array
from tercet.data.template import Encoded
from tercet.distributed import gather
from tercet.errors import InputError
from tercet.metrics import score_correlation, score_label_sets, score_labels
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig
from tercet.nn.heads import LabelHead, picked
from tercet.tasks.base import N_SAMPLES, Loss, Prediction, Sample, Scores, Settings, in_batches
from tercet.tasks.downstream import Downstream, choose_labels, class_metrics, require_known, require_taught

_OF_SCORES = ("score_mean", "score_scale", "decimal_comma")


@dataclass(frozen=True)
class SingleLabel:
    """How a cell of labels becomes a target, and the head's outputs a loss and an answer. Here, by a softmax."""

    labels: tuple[str, ...]
    answer = "label"

    @staticmethod
    def classes(cell: str) -> list[str]:
        return [cell]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        spelt = {label: number for number, label in enumerate(self.labels)}
        return {label_key(label): number for label, number in spelt.items()} | spelt

    def numbers(self, cells: Iterable[str], split: str) -> dict[str, list[int]]:
        """Of the classes in each different cell."""
        labels = {label for cell in set(cells) for label in self.classes(cell)}
        found = {label: self._numbers.get(label, self._numbers.get(label_key(label), -1)) for label in labels}
        require_known((label for label in labels if found[label] < 0), self.labels, split)
        return {cell: [found[label] for label in self.classes(cell)] for cell in set(cells)}

    def targets(self, cells: Sequence[str], split: str) -> Array:
        numbers = self.numbers(cells, split)
        return np.array([numbers[cell][0] for cell in cells], np.int64)  # (N)

    def measure(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return class_metrics(logits, targets)

    def prior(self, targets: Tensor) -> Tensor:
        """The outputs of a model that knows these targets, and reads no input."""
        return (targets.bincount(minlength=len(self.labels)) + 1.0).log()

    def prediction(self, logits: Tensor) -> Prediction:
        return {"label": self.labels[logits.argmax()], "probability": logits.softmax(dim=-1).max().item()}

    def truth(self, target: Array) -> Any:
        return self.labels[int(target)]

    def score(self, outcomes: Sequence[Any]) -> Scores:
        return score_labels(outcomes)


class MultiLabel(SingleLabel):
    """A yes or no for each label."""

    answer = "labels"
    classes = staticmethod(as_labels)

    def targets(self, cells: Sequence[str], split: str) -> Array:
        numbers = self.numbers(cells, split)
        marked = np.zeros((len(cells), len(self.labels)), np.float32)
        for row, cell in zip(marked, cells, strict=True):
            row[numbers[cell]] = 1
        return marked  # (N, labels)

    def measure(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        nats = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return {"loss": nats.mean(dim=-1), "exact_match": ((logits > 0) == (targets > 0)).all(dim=-1)}

    def prior(self, targets: Tensor) -> Tensor:
        return ((targets.sum(dim=0) + 1) / (len(targets) + 2)).logit()

    def prediction(self, logits: Tensor) -> Prediction:
        chances = dict(zip(self.labels, logits.sigmoid().tolist(), strict=True))
        return {"labels": [label for label, chance in chances.items() if chance > 0.5], "probabilities": chances}

    def truth(self, target: Array) -> Any:
        return [self.labels[number] for number in np.flatnonzero(target)]

    def score(self, outcomes: Sequence[Any]) -> Scores:
        return score_label_sets(outcomes)


@dataclass(frozen=True)
class Regression(SingleLabel):
    """One number, by its squared error. Only the head and its targets are standardised."""

    mean: float = 0.0
    scale: float = 1.0
    decimal_comma: bool = True
    answer = "score"

    def targets(self, cells: Sequence[str], split: str) -> Array:
        return ((_scores(cells, split, self.decimal_comma) - self.mean) / self.scale).astype(np.float32)  # (N)

    def measure(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"loss": (self.scale * (logits[:, 0] - targets)).square()}

    def prior(self, targets: Tensor) -> Tensor:
        return targets.mean()[None]

    def prediction(self, logits: Tensor) -> Prediction:
        return {"score": self.mean + self.scale * logits.item()}

    def truth(self, target: Array) -> Any:
        return self.mean + self.scale * float(target)

    def score(self, outcomes: Sequence[Any]) -> Scores:
        return score_correlation(outcomes)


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
    problem: Problem | None = None
    """By default the training labels decide. In a model's folder, None is one label."""
    score_mean: float | None = None
    score_scale: Positive | None = None
    """A score is the head's output times the scale, plus the mean. By default they are those of the training scores."""
    decimal_comma: bool | None = None
    """Whether the score 1,250 is 1.25."""

    @classmethod
    def adapt(cls, dataset: Dataset, chosen: Settings, inherited: Settings) -> Settings:
        records = {split: dataset.records(split) for split in dataset.names}
        cells = {split: Counter(record[0] for record in records[split]) for split in records}
        given = {
            cell for split in cells if split == "train" or split in dataset.corpus.missing for cell in cells[split]
        }
        problem = _problem(given - {""}, chosen)
        if problem != "multi_label" and (n_empty := sum(counts[""] for counts in cells.values())):
            raise InputError(f"{n_empty:,} examples have no label. Remove them, or pass task.problem=multi_label.")
        if problem == "regression":
            settings = _score_settings(cells, chosen, inherited)
        else:
            settings = _label_settings(dataset, cells, problem, inherited)
        if dataset.layout == "labelled":
            if chosen.get("image_size") or chosen.get("patch_size"):
                raise InputError(
                    "task.image_size and task.patch_size are for images, and these are texts. Remove them."
                )
            return {**settings, "pairs": len(records["train"][0]) > 2}
        images = image_settings([path for _, path in records["train"]], chosen, inherited)
        return {**settings, "_target_": "tercet.tasks.image_classification.ImageClassification", **images}

    @cached_property
    def outputs(self) -> SingleLabel:
        if self.problem == "regression":
            return Regression((), self.score_mean or 0.0, self.score_scale or 1.0, self.decimal_comma is not False)
        return MultiLabel(self.labels) if self.problem == "multi_label" else SingleLabel(self.labels)

    def heads(self, config: ModelConfig) -> dict[str, nn.Module]:
        return {"label_head": LabelHead(config, len(self.labels) or 1, pooled=self.arch == "encoder")}

    @property
    def n_inputs(self) -> tuple[int, ...]:
        return (1, 2) if self.pairs is None else (1 + self.pairs,)

    def examples(self, split: Split) -> Examples[Example]:
        store, template = split.store, self.template
        targets = self._targets(split)
        n_texts = np.diff(store.record_starts)
        if not np.isin(n_texts, self.n_inputs).all():
            wanted, found = ("pairs of texts", "single ones") if self.pairs else ("single texts", "pairs")
            raise InputError(
                f"The model reads {wanted}, and the {split.name} split has {found}. Give all files the same columns."
            )

        def example(index: int) -> Example:
            texts = (store.texts(text).tolist() for text in range(*store.record_starts[index : index + 2]))
            return self._labelled(_unlabelled(template.encode(*texts)), targets[index])

        rooms = np.where(n_texts == 1, template.room(1), template.room(2))
        whole = np.diff(store.text_starts[store.record_starts]) + self.length - rooms
        n_cut = np.count_nonzero(whole > self.length)
        note = f"{n_cut:,} of {len(store):,} {split.name} examples are cut to {self.length:,} tokens."
        return ExampleList(example, whole.clip(1, self.length), [note] if n_cut else [])

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        return self.outputs.measure(_logits(model, batch), batch["targets"])

    def loss(self, model: Transformer, batch: Batch, whole: Counts) -> Loss:
        """The scale of the scores does not reach the gradients, where it would meet clipping and Adam's epsilon."""
        objective, total = super().loss(model, batch, whole)
        return Loss(objective / (self.score_scale or 1.0) ** 2, total)

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        return {"rmse": means["loss"] ** 0.5} if self.problem == "regression" else {}

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        found = self.predict(model, [record[1:] for record in split.records()[part]])
        truths = map(self.outputs.truth, self._targets(split)[part])
        return self.outputs.score(gather(zip(truths, (answers[self.outputs.answer] for answers in found), strict=True)))

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The commonest label of training, those that most of its examples have, or its mean score."""
        outputs = self.outputs
        targets = self._targets(split)
        prior = outputs.prior(torch.from_numpy(self._targets(train)))
        measured = outputs.measure(prior.expand(len(targets), -1), torch.from_numpy(targets))
        answer = outputs.prediction(prior)[outputs.answer]
        scores = outputs.score([(outputs.truth(target), answer) for target in targets])
        means = {name: values.double().mean().item() for name, values in measured.items()}
        return means | self.derive(means, split) | scores.metrics

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        records = split.records()
        spacing = max(1, len(records) // N_SAMPLES)  # Files are often sorted by label.
        shown = records[::spacing][:N_SAMPLES]
        return [
            {"input": "\t".join(record[1:]), "output": str(found[self.outputs.answer]), "reference": record[0]}
            for record, found in zip(shown, self.predict(model, [record[1:] for record in shown]), strict=True)
        ]

    def predict(self, model: Transformer, inputs: Sequence[Record]) -> list[Prediction]:
        examples = [self._labelled(example, np.array(0)) for example in self._read(inputs)]
        return list(
            map(self.outputs.prediction, in_batches(model, examples, lambda batch: _logits(model, batch).cpu()))
        )

    def _read(self, inputs: Sequence[Record]) -> list[Example]:
        return list(map(_unlabelled, self.template.encode_inputs(inputs)))

    def _targets(self, split: Split) -> Array:
        return self.outputs.targets([record[0] for record in split.records()], split.name)

    def _labelled(self, example: Example, target: Array) -> Example:
        place = 0 if self.arch == "encoder" else len(example.tokens) - 1
        return replace(example, places=np.array([place]), targets=np.array([target]))


def _problem(cells: set[str], chosen: Settings) -> Problem:
    """From the different labels of the training data."""
    problem: Problem = chosen.get("problem") or problem_of(cells)
    if problem == "multi_label":
        require_classes(cells)
    if problem != "regression" and (key := next((key for key in _OF_SCORES if chosen.get(key) is not None), None)):
        raise InputError(f"task.{key} is for scores. Remove it, or pass task.problem=regression.")
    if not chosen.get("problem") and problem != "single_label":
        example = max(cells, key=lambda cell: (len(cell), cell))[:40]
        meaning = "scores" if problem == "regression" else "several labels each"
        notice_once(
            f"Labels such as {example!r} are read as {meaning}: task.problem={problem}. "
            "If each is one class, pass task.problem=single_label."
        )
    return problem


def _score_settings(cells: dict[str, Counter[str]], chosen: Settings, inherited: Settings) -> Settings:
    if (decimal_comma := chosen.get("decimal_comma")) is None:
        decimal_comma = has_decimal_comma(set().union(*cells.values()))
    scores = _scores(list(cells["train"].elements()), "train", decimal_comma is not False)
    mean, scale = float(scores.mean()), float(scores.std()) or 1.0
    if inherited.get("problem") == "regression":
        known_mean, known_scale = inherited.get("score_mean") or 0.0, inherited.get("score_scale") or 1.0
        if abs(mean - known_mean) < 3 * known_scale and 1 / 3 < scale / known_scale < 3:  # Its head goes on as it was.
            mean, scale = known_mean, known_scale
    settings = {"score_mean": mean, "score_scale": scale, "decimal_comma": decimal_comma}
    given = {key: chosen[key] for key in _OF_SCORES if chosen.get(key) is not None}
    return {"labels": [], "problem": "regression", **settings, **given}


def _scores(cells: Sequence[str], split: str, decimal_comma: bool) -> Array:
    scores = [as_score(cell, decimal_comma) for cell in cells]
    if None in scores:
        raise InputError(
            f"The {split} split has {cells[scores.index(None)][:40]!r} where a score is wanted. "
            "Name the column of scores with data.target, or pass task.problem=single_label."
        )
    return np.array(scores, np.float64)


def _label_settings(
    dataset: Dataset, cells: dict[str, Counter[str]], problem: Problem, inherited: Settings
) -> Settings:
    classes = MultiLabel.classes if problem == "multi_label" else SingleLabel.classes
    counts = {split: Counter(label for cell in cells[split].elements() for label in classes(cell)) for split in cells}
    known = inherited.get("labels", ())
    spelt = spellings([Counter(known), *counts.values()])
    apart = {*known, *(dataset.config.keep_labels or ())}  # The user may insist that case matters.
    names = {label: label if label in apart else spelt[label_key(label)] for label in chain(*counts.values())}
    if respelt := [f"{label!r} as {name!r}" for label, name in names.items() if label != name]:
        notice_once(f"Labels that differ only in case, spaces or a final .0 are one: {', '.join(respelt[:5])}.")
    found = set(names.values())
    labels = choose_labels(found, inherited)
    n_given = sum(split.total() for split in counts.values())
    if len(labels) < 2 or len(found) > max(20, n_given // 2 + len(known)):
        raise InputError(
            f"The {n_given:,} examples have {len(found):,} different labels, such as "
            f"{min(found, default='')[:40]!r}. Name the column of labels with data.target, and that of the texts with "
            "data.source. If they are scores, pass task.problem=regression."
        )
    require_taught(dataset, {split: {names[label] for label in counts[split]} for split in counts}, known)
    return {"labels": labels, "problem": None if problem == "single_label" else problem}


def _unlabelled(encoded: Encoded) -> Example:
    return Example(encoded.tokens, segments=encoded.segments)


def _logits(model: Transformer, batch: Batch) -> Tensor:
    return model.label_head(picked(model.read(batch).last, batch["places"]))  # (B, labels)
