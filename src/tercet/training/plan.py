"""What a config comes to once its data is read: the batches, the number of steps, the starting weights."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch

from tercet.config.components import essentials
from tercet.config.schema import Config
from tercet.config.validation import plain
from tercet.data.batching import Batches
from tercet.data.prepare import Dataset, Split
from tercet.data.survey import survey
from tercet.errors import InputError
from tercet.files import digest, file_digest
from tercet.inference.blueprint import Blueprint
from tercet.inference.model import WEIGHTS, Model, find_model
from tercet.nn.architectures import Transformer
from tercet.nn.initialisation import initialise
from tercet.runs.identity import run_hash
from tercet.tasks.base import Task
from tercet.text.tokenizer import Tokenizer
from tercet.training.schedule import Schedule

DEFAULT_EPOCHS, FEWEST_DEFAULT_STEPS = 3, 500
_VALIDATIONS, _MOST_STEPS_BETWEEN = 10, 2000


@dataclass(frozen=True)
class Plan:
    config: Config
    blueprint: Blueprint
    dataset: Dataset
    task: Task
    splits: dict[str, Split]
    batches: Batches
    start: Model | None
    """The model that `init` names."""

    @classmethod
    def make(cls, config: Config, tokenizer: Tokenizer | None = None) -> Self:
        """Download and tokenise what is not cached yet, and refuse whatever would stop the run later."""
        blueprint = Blueprint.of(config)
        blueprint.check()
        dataset = Dataset(config.data, blueprint.task_class.layout)
        blueprint = replace(blueprint, data_digest=dataset.digest)
        start = None if config.init is None else _load_start(config.init, blueprint)
        task = blueprint.build_task(
            tokenizer or (start.task.tokenizer if start else dataset.tokenizer(config.tokenizer))
        )
        splits = dataset.splits(task.tokenizer, ["train", "val", "test"])
        if "train" not in splits:
            raise InputError("There is nothing to train on. Pass data.train=PATH.")

        examples = task.examples(splits["train"])
        batches = Batches(examples, config.data.batch_tokens, config.seed)
        if not batches.n_kept:
            raise InputError(
                f"Nothing is left to train on: all {len(examples):,} examples {examples.left_out_because}."
            )
        positions = blueprint.position_limits()
        for name in splits.keys() - {"train"}:
            held_out = task.examples(splits[name])
            widths = held_out.widths(np.arange(len(held_out)))
            positions.require(int(widths.max()), f"Example {widths.argmax() + 1:,} of the {name} split")
        return cls(config, blueprint, dataset, task, splits, batches, start)

    @property
    def steps(self) -> int:
        """Whichever of `max_steps` and `max_epochs` comes first."""
        trainer, per_epoch = self.config.trainer, self.batches.steps_per_epoch
        limits = [trainer.max_steps, trainer.max_epochs and math.ceil(trainer.max_epochs * per_epoch)]
        return int(min(filter(None, limits), default=max(DEFAULT_EPOCHS * per_epoch, FEWEST_DEFAULT_STEPS)))

    @property
    def val_every(self) -> int:
        return self.config.trainer.val_every_n_steps or min(math.ceil(self.steps / _VALIDATIONS), _MOST_STEPS_BETWEEN)

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.config.optim, self.steps, self.config.model.d_model)

    @cached_property
    def outline(self) -> Transformer:
        """The model with no memory behind its weights."""
        with torch.device("meta"):
            return self.blueprint.build_transformer(self.task)

    def passes(self, n_ranks: int) -> int:
        """How many forward and backward passes each device takes for one step."""
        trainer = self.config.trainer
        per_device = self.config.data.batch_tokens / n_ranks
        return max(trainer.accumulate_grad_batches, math.ceil(per_device / (trainer.device_batch_tokens or math.inf)))

    def fingerprints(self) -> dict[str, str]:
        found = {"data": self.dataset.digest, "tokenizer": self.task.tokenizer.digest}
        if self.config.init is not None:
            weights = file_digest(find_model(Path(self.config.init)) / WEIGHTS)
            found["init"] = digest([weights, found["tokenizer"]])
        return found

    def identity(self) -> str:
        """A trained tokenizer follows from the data and the settings, so it need not count."""
        contents = {name: value for name, value in self.fingerprints().items() if name != "tokenizer"}
        components = {"task": essentials(self.blueprint.make_task), "pe": essentials(self.blueprint.make_positions)}
        return run_hash(self.config, contents | components)

    def starting_model(self) -> Transformer:
        model = self.blueprint.build_transformer(self.task)
        initialise(model, self.config.seed)
        if self.start is not None:  # A head that it lacks stays as drawn.
            given = self.start.transformer.weights()
            model.load_weights({name: given.get(name, drawn) for name, drawn in model.weights().items()})
        return model

    def warnings(self) -> list[str]:
        config, examples, found = self.config, self.batches.examples, []
        if left_out := len(examples) - self.batches.n_kept:
            found.append(f"{left_out:,} of {len(examples):,} training examples {examples.left_out_because}: left out.")
        for name in sorted(self.splits.keys() - {"train"}):
            held_out = self.task.examples(self.splits[name])
            if unscored := np.count_nonzero(held_out.sizes(np.arange(len(held_out))) == 0):
                found.append(
                    f"{unscored:,} of {len(held_out):,} {name} examples {held_out.left_out_because}: left out."
                )
            widths = held_out.widths(np.arange(len(held_out)))
            if overlong := np.count_nonzero(widths > config.data.length):
                found.append(
                    f"{overlong:,} of {len(held_out):,} {name} examples are over data.length={config.data.length} "
                    f"tokens, and are scored all the same. Number {widths.argmax() + 1:,} has {widths.max():,}."
                )
        if config.trainer.max_steps and config.trainer.max_epochs and self.steps < config.trainer.max_steps:
            found.append(
                f"trainer.max_epochs={config.trainer.max_epochs:g} ends the run at step {self.steps:,}, before "
                "trainer.max_steps. To go on, pass trainer.max_epochs=null."
            )
        if self.schedule.warmup > max(1, self.steps / 2):
            found.append(
                f"The warm-up takes {self.schedule.warmup:,} steps of a run of {self.steps:,}. "
                "To scale it to the run, pass a share such as optim.warmup=0.1."
            )
        if not self.task.tokenizer.lossless and self.task.layout != "documents":
            found.append("WordPiece does not give text back as it was, which skews BLEU, chrF and bits per byte.")
        return found if self.dataset.corpus.synthetic else found + survey(self.splits, self.task.layout)


def _load_start(path: str, blueprint: Blueprint) -> Model:
    stored = Blueprint.read(find_model(Path(path)) / "config.json")

    def shape(of: Blueprint) -> dict[str, object]:
        free = ("dropout", "attention_dropout", "initialisation")
        settings = {f"model.{key}": value for key, value in plain(of.model).items() if key not in free}
        return {"arch": of.arch, "pe": of.pe["name"]} | settings

    if wanted := [f"{key}={value}" for key, value in shape(stored).items() if value != shape(blueprint)[key]]:
        overrides = " ".join(wanted).replace("=None", "=null")
        raise InputError(f"init={path} has another shape than this config. Pass {overrides}.")
    # Classes that this config names too are the user's own choice.
    own = all(getattr(stored, key)["_target_"] == getattr(blueprint, key)["_target_"] for key in ("task", "pe"))
    return Model.load(path, "cpu", trust_code=own)
