"""What a user should hear of before training, though the result is right."""

from collections.abc import Iterator, Mapping

import numpy as np

from tercet.config.schema import TrainerConfig
from tercet.data.batching import Batches
from tercet.data.checks import check_corpus, unknown_words
from tercet.data.dataset import Dataset, Split
from tercet.data.examples import Example, Examples
from tercet.models.folder import PREDICTIONS
from tercet.tasks.base import Task
from tercet.training.optimiser import Schedule


def example_notes(task: Task, batches: Batches, held_out: Mapping[str, Examples[Example]]) -> Iterator[str]:
    training = batches.examples
    for examples in (training, *held_out.values()):
        yield from examples.notes
    if left_out := len(training) - batches.n_kept:
        yield f"{left_out:,} of {len(training):,} training examples {training.left_out_because}: left out."
    limit = f"data.length={task.widest} tokens" if task.widest == task.length else f"the {task.widest} of training"
    for name, examples in held_out.items():
        indices = np.arange(len(examples))
        if unscored := np.count_nonzero(examples.sizes(indices) == 0):
            yield f"{unscored:,} of {len(examples):,} {name} examples {examples.left_out_because}: left out."
        widths = examples.widths(indices)
        if overlong := np.count_nonzero(widths > task.widest):
            yield (
                f"{overlong:,} of {len(examples):,} {name} examples are over {limit}, "
                f"and are scored all the same. Number {widths.argmax() + 1:,} has {widths.max():,}."
            )


def budget_notes(trainer: TrainerConfig, schedule: Schedule) -> Iterator[str]:
    budgets = {key: getattr(trainer, key) for key in ("max_steps", "max_epochs", "max_tokens", "max_flops")}
    given = {key: value for key, value in budgets.items() if value}
    steps_replace_epochs = given.keys() == {"max_steps", "max_epochs"} and schedule.steps == trainer.max_steps
    if len(given) > 1 and not steps_replace_epochs:
        settings = " and ".join(f"trainer.{key}={value:g}" for key, value in given.items())
        yield f"Of {settings}, the first to run out ends the run, at step {schedule.steps:,}. To go on, set it to null."
    if schedule.warmup > max(1, schedule.steps / 2):
        yield (
            f"The warm-up takes {schedule.warmup:,} steps of a run of {schedule.steps:,}. "
            "To scale it to the run, pass a share such as optim.warmup=0.1."
        )


def corpus_notes(task: Task, dataset: Dataset, splits: dict[str, Split]) -> Iterator[str]:
    if not task.tokenizer.lossless and dataset.traits.written:
        yield (
            "The tokenizer does not give text back as it was. So there are no bits per byte, "
            "and BLEU and chrF count what it loses as errors."
        )
    if unlabelled := dataset.corpus.unlabelled:
        yield (
            f"The test split is unlabelled, so is not scored. Its {len(unlabelled):,} examples are predicted, "
            f"into the run's {PREDICTIONS}."
        )
    for name in dataset.held_out_names:
        yield from dataset.overlap(name).notes(name)
    yield from unknown_words(splits["train"], task.tokenizer)
    if not dataset.corpus.synthetic:
        yield from check_corpus(splits, task.layout, task.tokenizer)
