"""What the referee finds out about a contender before it trains. That runs the user's code, so happens in a worker."""

import ast
import inspect
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tercet.config.schema import Config
from tercet.config.source import Source, importing_from
from tercet.data.dataset import Split
from tercet.files import digest
from tercet.jobs.provenance import tercet_digest
from tercet.referee.arena import Contender, Measures
from tercet.runs.identity import users_targets
from tercet.tasks.base import Task
from tercet.tasks.lm import LanguageModelling
from tercet.text.tokenizer import Tokenizer, composed
from tercet.training.plan import Plan


@contextmanager
def running_source(stored: Path | None) -> Iterator[None]:
    """With the modules that are `stored` in a folder. What they print goes to stderr, since stdout is the answer."""
    os.dup2(2, 1)
    with importing_from(stored):
        yield


def read_source(config: Config, stored: Path | None) -> Source:
    """The user's modules as they are now, but for those that are `stored` in a folder."""
    with running_source(stored):
        return Source.of(users_targets(config))


def measure(contender: Contender) -> Measures:
    with running_source(contender.source):
        plan = Plan.make(contender.config)
        return Measures(
            steps=plan.steps,
            flops_per_step=plan.flops_per_step,
            tercet=tercet_digest(),
            fingerprints=plan.fingerprints() | {"train": plan.dataset.digest_of("train"), "task": _code_of(plan.task)},
            loss_name=plan.task.loss_name,
            is_language_model=isinstance(plan.task, LanguageModelling),
            per_byte_metric=per_byte_metric(plan.task, plan.splits["val"]),
        )


def _code_of(task: Task) -> str:
    """A digest of the user's classes alone, since the module that holds them may hold parts of the model too."""
    classes = [cls for cls in type(task).__mro__ if issubclass(cls, Task) and not cls.__module__.startswith("tercet.")]
    return digest([ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(cls)))) for cls in classes])


def per_byte_metric(task: Task, split: Split) -> str | None:
    if not (isinstance(task, LanguageModelling) and _gives_back(task.tokenizer, split)):
        return None
    return next((name for name in task.derive({"loss": 1.0}, split) if "bits_per_byte" in name), None)


def _gives_back(tokenizer: Tokenizer, split: Split) -> bool:
    """Whether the tokens that are scored spell the whole text. Some tokenizers put a space in front."""
    return all(
        tokenizer.decode(split.store.texts(index).tolist()).lstrip(" ") == composed(passage).lstrip(" ")
        for index, (passage,) in enumerate(split.records())
    )
