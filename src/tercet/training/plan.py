"""What a config comes to once its data is read: the batches, the number of steps, the starting weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from typing import Self

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tercet.config.schema import Config, FinetuneConfig
from tercet.data.batching import Batches, Mixture, micro_batch, moved
from tercet.data.checks import check_corpus, unknown_words
from tercet.data.dataset import Dataset, Split
from tercet.data.examples import Batch, Example, Examples, joined
from tercet.distributed import World
from tercet.errors import InputError
from tercet.files import digest
from tercet.models.folder import PREDICTIONS
from tercet.models.spec import ModelSpec
from tercet.nn.architectures import Transformer
from tercet.nn.initialisation import initialise
from tercet.tasks.base import Settings, Task, prior_nats
from tercet.text.tokenizer import Tokenizer
from tercet.training.finetuning import restrict
from tercet.training.init import InitModel
from tercet.training.optimiser import Schedule
from tercet.training.settings import check_training

DEFAULT_EPOCHS, FEWEST_DEFAULT_STEPS = 3, 500
_VALIDATIONS, _MOST_STEPS_BETWEEN = 10, 2000
_CPU_BF16_WIDTH = 96  # Below this width a CPU spends longer casting than its bf16 units save.
_SAMPLED_BATCHES, _TRACED_BATCHES, _TRACED_EXAMPLES = 500, 12, 4
_COUNTED_BATCHES = 50
_COMPILING_PAYS = 1e17  # FLOPs on each device: minutes on the quickest GPU, against a minute of compiling.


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
        if init and init.model.task.tokenizer.size and dataset.traits.texts:
            tokenizer = tokenizer or init.model.task.tokenizer
        task = spec.build_task(tokenizer or dataset.tokenizer(config.tokenizer))
        splits = dataset.splits(task.tokenizer, ["train", "val", "test"])
        examples = task.examples(splits["train"])
        if steps_before is None:
            steps_before = init.steps_on(spec, dataset.digest_of("train")) if init else 0
        seed = (
            int(np.random.SeedSequence([config.seed, steps_before]).generate_state(1)[0])
            if steps_before
            else config.seed
        )
        batches = Batches(examples, config.data.batch_tokens, seed)
        if not batches.n_kept:
            raise InputError(
                f"Nothing is left to train on: all {len(examples):,} examples {examples.left_out_because}."
            )
        if parts := [(task.examples(part), weight) for part, weight in dataset.weighted_parts(task.tokenizer)]:
            batches = Mixture(examples, parts, config.data.batch_tokens, batches.seed)
        held_out = {name: task.examples(split) for name, split in sorted(splits.items()) if name != "train"}
        positions = spec.position_limits()
        positions.require(task.span(task.widest), f"An example of task={config.task['name']} for arch={config.arch}")
        for name, own in held_out.items():
            widths = own.widths(np.arange(len(own)))
            positions.require(task.span(int(widths.max())), f"Example {widths.argmax() + 1:,} of the {name} split")
        plan = cls(config, spec, dataset, task, splits, batches, held_out, init, steps_before)
        if config.finetune != FinetuneConfig():
            plan.meta_learner  # noqa: B018 (it refuses a name that the model lacks)
        return plan

    @cached_property
    def steps(self) -> int:
        """Whichever budget runs out first."""
        trainer, per_epoch = self.config.trainer, self.batches.steps_per_epoch
        limits = [trainer.max_steps, trainer.max_epochs and math.ceil(trainer.max_epochs * per_epoch)]
        limits.append(trainer.max_tokens and max(1, round(trainer.max_tokens * per_epoch / self.batches.n_tokens)))
        limits.append(trainer.max_flops and max(1, round(trainer.max_flops / self.flops_per_step)))
        return int(min(filter(None, limits), default=max(DEFAULT_EPOCHS * per_epoch, FEWEST_DEFAULT_STEPS)))

    @cached_property
    def flops_per_step(self) -> float:
        """Of the matrix products of a mean step's forward and backward passes. It is the same for every seed.

        A few batches are traced on tensors that hold no data. The others are taken to cost as those of their shape do.
        """
        batches = Batches(self.batches.examples, self.config.data.batch_tokens, seed=0)
        parts = [micro_batch(batches.at(step), 0, 1) for step in range(min(batches.steps_per_epoch, _SAMPLED_BATCHES))]
        shapes, flops = np.array([_shape_terms(part.batch) for part in parts], float), []
        distinct = np.unique(shapes, axis=0, return_index=True)[1]
        traced = distinct[np.unique(np.linspace(0, len(distinct) - 1, _TRACED_BATCHES).round().astype(int))]
        model = self.starting_model() if self.spec.users_parts else self.meta_learner
        samples = [micro_batch(self.traceable(batches.at(int(step))), 0, 1) for step in traced]
        for batch, whole, _ in samples:
            # The counter does not know the CPU's fused attention.
            with model.device, sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                self.task.loss(model, moved(batch, model.device), whole).objective.backward()
            flops.append(counter.get_total_flops())
        seen = np.array([_shape_terms(sample.batch) for sample in samples], float)
        return float(shapes.mean(axis=0) @ np.linalg.lstsq(seen, flops, rcond=None)[0])

    def traceable(self, examples: Sequence[Example]) -> Sequence[Example]:
        """A user's part may branch on its data, as a router does, so it is truly run, and on a few examples only."""
        return examples[:: math.ceil(len(examples) / _TRACED_EXAMPLES)] if self.spec.users_parts else examples

    @property
    def val_every(self) -> int:
        return self.config.trainer.val_every_n_steps or min(math.ceil(self.steps / _VALIDATIONS), _MOST_STEPS_BETWEEN)

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.config.optim, self.steps, self.config.model.base_width)

    @cached_property
    def meta_model(self) -> Transformer:
        """The model with no memory behind its weights."""
        with torch.device("meta"):
            return self.spec.build_transformer(self.task)

    @cached_property
    def meta_learner(self) -> Transformer:
        """The same as it trains: with its adapters, and with its frozen parts frozen."""
        with torch.device("meta"):
            return self.restricted(self.spec.build_transformer(self.task))

    @cached_property
    def inherited(self) -> set[str]:
        """The names of the weights that `init` gives."""
        return set(self.init.weights_for(self.spec, self.meta_model) if self.init else ())

    def restricted(self, model: Transformer) -> Transformer:
        return restrict(model, self.config.finetune, self.inherited, self.config.seed)

    def passes(self, n_ranks: int) -> int:
        """How many forward and backward passes each device takes for one step."""
        trainer = self.config.trainer
        per_device = self.config.data.batch_tokens / n_ranks
        return max(trainer.accumulate_grad_batches, math.ceil(per_device / (trainer.device_batch_tokens or math.inf)))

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
            model = self.spec.build_transformer(self.task)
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
            targets = joined(*(one.targets for one in self.batches.at(step)))
            counts += torch.from_numpy(targets).bincount(minlength=len(counts))
        return prior_nats(counts)

    def warnings(self) -> list[str]:
        config, examples = self.config, self.batches.examples
        found = [note for own in (examples, *self.held_out.values()) for note in own.notes]
        found += self.init.notes(self.spec, self.meta_model) if self.init else []
        if config.finetune.freeze and not self.init:
            found.append("finetune.freeze keeps weights as they were drawn at random, since there is no init.")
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
        budgets = {key: getattr(config.trainer, key) for key in ("max_steps", "max_epochs", "max_tokens", "max_flops")}
        given = [f"trainer.{key}={value:g}" for key, value in budgets.items() if value]
        if len(given) > 1 and not (len(given) == 2 and budgets["max_epochs"] and self.steps == budgets["max_steps"]):
            found.append(
                f"Of {' and '.join(given)}, the first to run out ends the run, at step {self.steps:,}. "
                "To go on, set it to null."
            )
        if self.schedule.warmup > max(1, self.steps / 2):
            found.append(
                f"The warm-up takes {self.schedule.warmup:,} steps of a run of {self.steps:,}. "
                "To scale it to the run, pass a share such as optim.warmup=0.1."
            )
        if not self.task.tokenizer.lossless and self.dataset.traits.written:
            found.append("The tokenizer does not give text back as it was, which skews BLEU, chrF and bits per byte.")
        if unlabelled := self.dataset.corpus.unlabelled:
            found.append(
                f"The test split is unlabelled, so is not scored. Its {len(unlabelled):,} examples are predicted, "
                f"into the run's {PREDICTIONS}."
            )
        found += [note for name in self.dataset.held_out_names for note in self.dataset.overlap(name).notes(name)]
        found += unknown_words(self.splits["train"], self.task.tokenizer)
        return found if self.dataset.corpus.synthetic else found + check_corpus(self.splits, self.task.layout)


def _shape_terms(batch: Batch) -> list[int]:
    """A Transformer's FLOPs are a weighted sum of these: targets, rows, tokens, and pairs that attention compares."""
    (rows, width), context = batch["real"].shape, batch["context_real"].size(1) if "context" in batch else 0
    return [len(batch["targets"]), *(rows * n for n in (1, width, context, width**2, context**2, width * context))]


def resolve_precision(config: Config, device: torch.device) -> str:
    """A rule, not a timing, so that all the runs of a study on one machine get the same. A rung gets its size's."""
    d_model = config.model.d_model / (config.rung or 1)
    if (wanted := config.trainer.precision) != "auto":
        return wanted
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    abilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    native = abilities.get("amx_bf16") or abilities.get("avx512_bf16")
    return "bf16-mixed" if native and d_model >= _CPU_BF16_WIDTH else "32-true"


def resolve_compile(plan: Plan, world: World) -> bool:
    """On a CPU it costs a minute and gains nothing."""
    if (wanted := plan.config.trainer.compile) != "auto":
        return wanted
    tokens = plan.batches.n_tokens * plan.steps / plan.batches.steps_per_epoch / world.size
    pays = 6 * plan.meta_model.count_parameters() * tokens >= _COMPILING_PAYS
    return pays and world.device_type == "cuda" and bool(find_spec("triton"))
