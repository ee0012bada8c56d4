"""What a config comes to once its data is read: the batches, the number of steps, the starting weights."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from tercet.config.components import essentials
from tercet.config.schema import Config
from tercet.data.batching import Batches
from tercet.data.examples import Examples, Exercise
from tercet.data.prepare import Dataset, Split
from tercet.data.survey import survey, unknown_words
from tercet.errors import InputError
from tercet.inference.blueprint import Blueprint
from tercet.nn.architectures import Transformer
from tercet.nn.initialisation import initialise
from tercet.runs.identity import run_hash
from tercet.tasks.base import Task
from tercet.text.tokenizer import Tokenizer
from tercet.training.schedule import Schedule
from tercet.training.start import Start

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
    held_out: dict[str, Examples[Exercise]]
    start: Start | None
    """The model that `init` names."""

    @classmethod
    def make(cls, config: Config, tokenizer: Tokenizer | None = None) -> Self:
        """Download and tokenise what is not cached yet, and refuse whatever would stop the run later."""
        blueprint = Blueprint.of(config)
        blueprint.check()
        dataset = Dataset(config.data, blueprint.task_class.layout)
        if "train" not in dataset.corpus.splits:
            raise InputError("There is nothing to train on. Pass data.train=PATH.")
        start = None if config.init is None else Start.load(config.init, blueprint)
        inherited = start.settings_for(blueprint) if start else {}
        learnt = blueprint.task_class.adapt(dataset, blueprint.make_task.keywords, inherited)
        blueprint = replace(blueprint, task={**blueprint.task, **learnt}, data_digest=dataset.digest)
        if start and start.model.task.tokenizer.size and dataset.traits.texts:
            tokenizer = tokenizer or start.model.task.tokenizer
        task = blueprint.build_task(tokenizer or dataset.tokenizer(config.tokenizer))
        splits = dataset.splits(task.tokenizer, ["train", "val", "test"])
        examples = task.examples(splits["train"])
        batches = Batches(examples, config.data.batch_tokens, config.seed)
        if not batches.n_kept:
            raise InputError(
                f"Nothing is left to train on: all {len(examples):,} examples {examples.left_out_because}."
            )
        held_out = {name: task.examples(split) for name, split in sorted(splits.items()) if name != "train"}
        positions = blueprint.position_limits()
        positions.require(task.span(task.widest), f"An example of task={config.task['name']} for arch={config.arch}")
        for name, own in held_out.items():
            widths = own.widths(np.arange(len(own)))
            positions.require(task.span(int(widths.max())), f"Example {widths.argmax() + 1:,} of the {name} split")
        return cls(config, blueprint, dataset, task, splits, batches, held_out, start)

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
        return found | ({"init": self.start.digest} if self.start else {})

    def identity(self) -> str:
        """A trained tokenizer follows from the data and the settings, so it need not count."""
        contents = {name: value for name, value in self.fingerprints().items() if name != "tokenizer"}
        asked = Blueprint.of(self.config)  # Without what the task learnt from the data.
        components = {"task": essentials(asked.make_task), "pe": essentials(asked.make_positions)}
        return run_hash(self.config, contents | components)

    def starting_model(self) -> Transformer:
        model = self.blueprint.build_transformer(self.task)
        initialise(model, self.config.seed)
        if self.start is not None:  # What it lacks stays as drawn.
            model.load_weights(model.weights() | self.start.weights_for(self.blueprint, model))
        return model

    def warnings(self) -> list[str]:
        config, examples = self.config, self.batches.examples
        found = [note for own in (examples, *self.held_out.values()) for note in own.notes]
        found += self.start.notes(self.blueprint, self.outline) if self.start else []
        if left_out := len(examples) - self.batches.n_kept:
            found.append(f"{left_out:,} of {len(examples):,} training examples {examples.left_out_because}: left out.")
        for name, held_out in self.held_out.items():
            if unscored := np.count_nonzero(held_out.sizes(np.arange(len(held_out))) == 0):
                found.append(
                    f"{unscored:,} of {len(held_out):,} {name} examples {held_out.left_out_because}: left out."
                )
            widths = held_out.widths(np.arange(len(held_out)))
            widest = self.task.widest
            limit = f"data.length={widest} tokens" if widest == config.data.length else f"the {widest} of training"
            if overlong := np.count_nonzero(widths > widest):
                found.append(
                    f"{overlong:,} of {len(held_out):,} {name} examples are over {limit}, "
                    f"and are scored all the same. Number {widths.argmax() + 1:,} has {widths.max():,}."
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
        if not self.task.tokenizer.lossless and self.dataset.traits.written:
            found.append("WordPiece does not give text back as it was, which skews BLEU, chrF and bits per byte.")
        found += unknown_words(self.splits["train"], self.task.tokenizer)
        return found if self.dataset.corpus.synthetic else found + survey(self.splits, self.task.layout)
