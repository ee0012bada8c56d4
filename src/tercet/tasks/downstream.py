"""What the tasks share that put a small head on one stack."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tercet.console import notice_once
from tercet.data.dataset import Dataset
from tercet.data.doubt import doubt, setting
from tercet.data.examples import Batch, Example
from tercet.data.template import Template
from tercet.errors import InputError
from tercet.nn.architectures import MakePositions, Transformer
from tercet.nn.config import Architecture, ModelConfig
from tercet.nn.embedders import TokenEmbedder
from tercet.nn.heads import picked
from tercet.tasks.base import Settings, Task


@dataclass(frozen=True)
class Downstream(Task):
    freeze: bool = False
    """Train the head alone."""

    @abstractmethod
    def heads(self, config: ModelConfig) -> dict[str, nn.Module]: ...

    def embedder(self, config: ModelConfig) -> nn.Module:
        return TokenEmbedder(config, self.tokenizer.size, n_segments=2 if self.arch == "encoder" else 0)

    def build_model(self, arch: Architecture, config: ModelConfig, positions: MakePositions) -> Transformer:
        heads = self.heads(config)
        model = Transformer(arch, config, positions, self.embedder(config), None, **heads)
        for name, part in model.named_children():
            part.requires_grad_(name in heads or not self.freeze)
        return model

    @property
    def template(self) -> Template:
        return Template(self.tokenizer, self.length, True, True) if self.arch == "encoder" else super().template

    def attention_example(self, model: Transformer, text: str) -> Example:
        """A tab parts the two texts of a pair."""
        [encoded] = self.template.encode_inputs([tuple(text.split("\t", max(self.n_inputs, default=1) - 1))])
        return Example(encoded.tokens, segments=encoded.segments)


def read_out(model: Transformer, batch: Batch) -> Tensor:
    """The state head's outputs at the batch's places (N, outputs)."""
    return model.state_head(picked(model.read(batch).last, batch["places"]))


def class_metrics(logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """The measures of choosing among classes, from (N, classes) and (N)."""
    return {"loss": F.cross_entropy(logits, targets, reduction="none"), "accuracy": logits.argmax(dim=-1) == targets}


def prior_metrics(trained_on: Iterable[int], targets: Iterable[int], n_classes: int) -> dict[str, float]:
    """The same, for a model that knows only how common each class is."""
    wanted = torch.tensor(list(targets))
    logits = (torch.tensor(list(trained_on)).bincount(minlength=n_classes) + 1.0).log().expand(len(wanted), -1)
    return {name: values.double().mean().item() for name, values in class_metrics(logits, wanted).items()}


def choose_labels(found: Iterable[str], inherited: Settings) -> list[str]:
    """A model that knows them all already keeps its own, and with them its head."""
    labels, known = set(found), list(inherited.get("labels", ()))
    return known if labels <= set(known) else sorted(labels)


def require_taught(dataset: Dataset, found: Mapping[str, Collection[str]], known: Iterable[str]) -> None:
    """Refuse the labels of the user's own validation or test split that neither training nor the model has."""
    taught = set(found["train"]).union(known)
    for split, labels in found.items():
        if not (untaught := sorted(set(labels) - taught)):
            continue
        fault = f"The {split} split has labels that training lacks: {', '.join(untaught[:5])}."
        if split in dataset.corpus.missing or dataset.config.keep_labels:
            notice_once(f"{fault} They count as errors.")
            continue
        readings = {
            setting("data.keep_labels", sorted(found["train"])): "leave them out",
            setting("data.keep_labels", sorted(taught.union(*found.values()))): "count them as errors",
        }
        rows = [[f"{name}:", *sorted(found[name])] for name in found]
        raise doubt(f"{fault} If they are other names for its labels, spell them alike.", rows, readings)


def require_known(found: Iterable[str], known: Iterable[str], split: str) -> None:
    if unknown := sorted(set(found) - set(known)):
        raise InputError(
            f"The {split} split has labels that the model never learnt: {', '.join(unknown[:5])}. "
            f"Spell them as it does ({', '.join(list(known)[:10])}), or leave those examples out."
        )
