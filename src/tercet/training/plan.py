"""Preparing a run: its data, its task, its budget and its starting weights. None of it depends on the devices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch

from tercet.config.schema import Config, FinetuneConfig, TokenizerConfig
from tercet.data.batching import Batches, Mixture
from tercet.data.dataset import Dataset, Split
from tercet.data.examples import Example, Examples, joined
from tercet.errors import InputError
from tercet.files import digest
from tercet.models.folder import TrainedModel
from tercet.models.spec import ModelSpec
from tercet.nn.architectures import Transformer
from tercet.nn.initialisation import initialise
from tercet.tasks.base import Settings, Task, prior_nats
from tercet.text.tokenizer import Tokenizer
from tercet.training import notes
from tercet.training.finetuning import merged, restrict
from tercet.training.flops import count_flops
from tercet.training.init import InitModel
from tercet.training.losses import add_losses
from tercet.training.optimiser import Schedule
from tercet.training.sampled_softmax import SAMPLED_SHARE, SampledSoftmax
from tercet.training.settings import check_training

_DEFAULT_EPOCHS, _FEWEST_DEFAULT_STEPS = 3, 500
_COUNTED_BATCHES = 50


@dataclass(frozen=True)
class Plan:
    config: Config
    spec: ModelSpec
    dataset: Dataset
    task: Task
    splits: dict[str, Split]
    batches: Batches
    held_out: dict[str, Examples[Example]]
    init: InitModel | None
    """The model that `init` names."""
    steps_before: int
    """How long that model trained on the same task and data. Going on from it takes another order of batches."""

    @classmethod
    def make(
        cls,
        config: Config,
        tokenizer: Tokenizer | None = None,
        steps_before: int | None = None,
        learnt: Settings | None = None,
    ) -> Self:
        """Download and tokenise what is not cached yet, and refuse whatever would stop the run later.

        A run that is resumed gives the tokenizer, the steps before and the task's settings that it began with.
        """
        spec = ModelSpec.of(config)
        spec.check()
        check_training(config)
        init = None if config.init is None else InitModel.load(config.init, spec)
        dataset = Dataset(config.data, spec.task_class.layout, history=init.history if init else None)
        if "train" not in dataset.names:
            raise InputError("There is nothing to train on. Pass data.train=PATH.")
        if config.finetune.lora_rank and config.init is None:
            raise InputError("finetune.lora_rank adapts a model that has learnt already. Name it with init=MODEL.")

        inherited = init.settings_for(spec) if init else {}
        learnt = learnt or spec.task_class.adapt(dataset, spec.make_task.keywords, inherited)
        spec = replace(spec, task={**spec.task, **learnt}, data_digest=dataset.digest, columns=dataset.corpus.columns)
        if init:
            spec = replace(spec, family=init.model.spec.family, pooling=init.model.spec.pooling)
        task = spec.build_task(tokenizer or _tokenizer(config.tokenizer, dataset, init))
        splits = dataset.splits(task.tokenizer, dataset.names)
        if steps_before is None:
            steps_before = init.steps_on(spec, dataset.digest_of("train")) if init else 0
        seed = _batch_seed(config.seed, steps_before)
        batches = _batches(task, dataset, splits["train"], config.data.batch_tokens, seed)
        held_out = {name: task.examples(split) for name, split in sorted(splits.items()) if name != "train"}
        _require_positions(spec, task, held_out)

        plan = cls(config, spec, dataset, task, splits, batches, held_out, init, steps_before)
        if config.finetune != FinetuneConfig():
            plan.meta_learner  # noqa: B018 (it refuses a name that the model lacks)
        return plan

    @cached_property
    def steps(self) -> int:
        """Whichever budget runs out first."""
        trainer, per_epoch = self.config.trainer, self.batches.steps_per_epoch
        limits = []
        if trainer.max_steps:
            limits.append(trainer.max_steps)
        if trainer.max_epochs:
            limits.append(math.ceil(trainer.max_epochs * per_epoch))
        if trainer.max_tokens:
            limits.append(round(trainer.max_tokens * per_epoch / self.batches.n_tokens))
        if trainer.max_flops:
            limits.append(round(trainer.max_flops / self.flops_per_step))
        return max(1, min(limits)) if limits else max(_DEFAULT_EPOCHS * per_epoch, _FEWEST_DEFAULT_STEPS)

    @property
    def tokens(self) -> int:
        """About how many all the steps read."""
        return self.batches.n_tokens * self.steps // self.batches.steps_per_epoch

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.config.optim, self.steps, self.config.model.base_width)

    @property
    def runs_users_code(self) -> bool:
        return bool(self.spec.users_parts or self.config.losses)

    @cached_property
    def flops_per_step(self) -> float:
        """The same for every seed. A user's part may branch on its data, as a router does, so it is truly run."""
        model = self.starting_model() if self.runs_users_code else self.meta_learner
        count = partial(count_flops, self.task, model, self.sample_batches)
        if (sampled := self.sampled_softmax) is None:
            return count()
        return SAMPLED_SHARE * count(partial(sampled.with_candidates, step=0, steps=1)) + (1 - SAMPLED_SHARE) * count()

    @property
    def sample_batches(self) -> Batches:
        """Such as it trains on, but the same for every seed."""
        return Batches(self.batches.examples, self.config.data.batch_tokens, seed=0)

    @property
    def sampled_softmax(self) -> SampledSoftmax | None:
        negatives = self.config.trainer.softmax_negatives
        if negatives is None or not hasattr(self.meta_model, "token_head"):
            return None
        return SampledSoftmax(self.task.tokenizer.size, negatives, self.batches.seed)

    @cached_property
    def meta_model(self) -> Transformer:
        """The model with no memory behind its weights."""
        with torch.device("meta"):
            return self.spec.build_transformer(self.task)

    @cached_property
    def meta_learner(self) -> Transformer:
        """The same as it trains: with its further losses and adapters, and with its frozen parts frozen."""
        with torch.device("meta"):
            return self.restricted(add_losses(self.spec.build_transformer(self.task), self.config.losses))

    @cached_property
    def inherited(self) -> set[str]:
        """The names of the weights that `init` gives."""
        return set(self.init.weights_for(self.spec, self.meta_model) if self.init else ())

    @cached_property
    def constant_weights(self) -> dict[str, torch.Tensor]:
        """Those that stay as `init` gives them, so that no checkpoint needs them. The user's code may change any."""
        if self.init is None or self.runs_users_code or self.config.callbacks:
            return {}
        frozen = {name for name, parameter in self.meta_learner.named_parameters() if not parameter.requires_grad}
        given = self.init.weights_for(self.spec, self.meta_model)
        return {name: value for name, value in given.items() if name in frozen}

    def trained_model(self, learnt: Mapping[str, torch.Tensor], tokenizer: Tokenizer) -> TrainedModel:
        """A plain model from the weights that training keeps, which lack the constant ones and may hold adapters."""
        weights = merged({**self.constant_weights, **learnt}, self.config.finetune.lora_scale)
        return TrainedModel.build(self.spec, tokenizer, weights)

    def restricted(self, model: Transformer) -> Transformer:
        return restrict(model, self.config.finetune, self.inherited, self.config.seed)

    def fingerprints(self) -> dict[str, str]:
        found = {"data": self.dataset.digest, "tokenizer": self.task.tokenizer.digest}
        found |= {name: self.dataset.digest_of(name) for name in self.dataset.held_out_names}
        if self.init:
            found["init"] = self.init.digest
        if template := self.task.tokenizer.conventions.chat_template:
            found["chat_template"] = digest(template)
        return found

    def starting_model(self) -> Transformer:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.config.seed)  # For what a user's class draws by itself.
            model = add_losses(self.spec.build_transformer(self.task), self.config.losses)
            initialise(model, self.config.seed)
            bias = model.weights().get("token_head.bias")
            if self.config.model.initialisation == "modern" and bias is not None:
                bias.copy_(-self._target_nats())
            if self.init is not None:  # What it lacks stays as drawn.
                model.load_weights(model.weights() | self.init.weights_for(self.spec, model))
            return self.restricted(model)

    def _target_nats(self) -> torch.Tensor:
        """Each token's loss (V) by its frequency among the first targets, which a model need then not learn.

        Meister et al. (2023) start the logits' bias this way.
        """
        counts = torch.zeros(self.task.tokenizer.size)
        for step in range(min(self.batches.steps_per_epoch, _COUNTED_BATCHES)):
            targets = joined(*(example.targets for example in self.batches.at(step)))
            counts += torch.from_numpy(targets).bincount(minlength=len(counts))
        return prior_nats(counts)

    def warnings(self) -> list[str]:
        found = list(notes.example_notes(self.task, self.batches, self.held_out))
        if self.init:
            found += self.init.notes(self.spec, self.meta_model)
        elif self.config.finetune.freeze:
            found.append("finetune.freeze keeps weights as they were drawn at random, since there is no init.")
        found += notes.budget_notes(self.config.trainer, self.schedule)
        found += notes.corpus_notes(self.task, self.dataset, self.splits)
        return found


def _tokenizer(config: TokenizerConfig, dataset: Dataset, init: InitModel | None) -> Tokenizer:
    if init and init.model.task.tokenizer.size and dataset.traits.texts:
        return init.model.task.tokenizer
    return dataset.tokenizer(config)


def _batch_seed(seed: int, steps_before: int) -> int:
    return int(np.random.SeedSequence([seed, steps_before]).generate_state(1)[0]) if steps_before else seed


def _batches(task: Task, dataset: Dataset, train: Split, batch_tokens: int, seed: int) -> Batches:
    examples = task.examples(train)
    batches = Batches(examples, batch_tokens, seed)
    if not batches.n_kept:
        raise InputError(f"Nothing is left to train on: all {len(examples):,} examples {examples.left_out_because}.")
    parts = [(task.examples(part), weight) for part, weight in dataset.weighted_parts(task.tokenizer)]
    return Mixture(examples, parts, batch_tokens, seed) if parts else batches


def _require_positions(spec: ModelSpec, task: Task, held_out: dict[str, Examples[Example]]) -> None:
    positions = spec.position_limits()
    positions.require(task.span(task.widest), f"An example of task={spec.task['name']} for arch={spec.arch}")
    for name, examples in held_out.items():
        widths = examples.widths(np.arange(len(examples)))
        positions.require(task.span(int(widths.max())), f"Example {widths.argmax() + 1:,} of the {name} split")
