"""Scoring a stored model on its own or other data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from tercet.config.schema import DataConfig
from tercet.config.validation import plain, validate
from tercet.console import notice
from tercet.data.prepare import Dataset, Split
from tercet.errors import InputError
from tercet.inference.blueprint import Blueprint
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Task

Changes = Mapping[str, Any] | None


def changed(blueprint: Blueprint, data: Changes, task: Changes) -> Blueprint:
    """Naming a corpus drops the old files, and naming another its columns."""
    kept = plain(blueprint.data)
    if data and "name" in data:
        reading = ("source", "target", "pair", "encoding", "path", "subset") if data["name"] == kept["name"] else ()
        kept = {key: kept[key] for key in ("batch_tokens", "length", "eval_lengths", *reading)}
    result = replace(
        blueprint, data=validate(DataConfig, {**kept, **(data or {})}, "data"), task={**blueprint.task, **(task or {})}
    )
    result.check()
    return result


def require_fit(blueprint: Blueprint, task: Task, trained: Transformer, changes: Changes) -> None:
    """Refuse task settings that would need weights which the model lacks."""
    with torch.device("meta"):
        needed, own = blueprint.build_transformer(task).weights(), trained.weights()
    if any(name not in own or own[name].shape != value.shape for name, value in needed.items()):
        settings = ", ".join(f"task.{key}" for key in changes or ())
        raise InputError(f"The model's weights depend on {settings}. Leave that as it was in training.")


def held_out(trained: Blueprint, config: DataConfig, task: Task, split: str | None) -> Split:
    """The split to score: by default the test split, if there is one."""
    if config.name == "files" and not (config.train or config.val or config.test):
        raise InputError("There is nothing to score this model on. Pass data=files data.test=PATH.")
    dataset = Dataset(config, task.layout)
    if dataset.layout != task.layout:
        raise InputError(f"This model reads texts, and data={config.name} holds images. Choose other data.")
    offered = [name for name in ("test", "val") if name in dataset.corpus.splits]
    name = split or offered[0]
    if name not in offered:
        raise InputError(f"data={config.name} has no {name} split to score. Choose {' or '.join(offered)}.")
    same_corpus = (config.name, config.path) == (trained.data.name, trained.data.path) and not trained.imported
    if name in dataset.corpus.drawn and same_corpus and dataset.digest != trained.data_digest:
        raise InputError(
            f"The {name} split is drawn from the training text, and the data or its settings have changed since "
            f"training, so it would hold examples that the model has seen. Pass data=files data.{name}=PATH."
        )
    if dataset.corpus.synthetic:
        notice("The demo corpus is synthetic: its scores say nothing about real text.")
    return dataset.splits(task.tokenizer, [name])[name]
