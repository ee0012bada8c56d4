"""What a challenger may not change. These checks catch mistakes. They are no sandbox for hostile code."""

from collections.abc import Sequence
from typing import Any

from tercet.config.schema import Config
from tercet.config.validation import flatten, plain
from tercet.errors import RuleError
from tercet.jobs.ladder import BUDGETS
from tercet.jobs.overrides import key_of
from tercet.referee.arena import Contender, Measures
from tercet.runs.folder import Result, RunFolder
from tercet.studies.scores import mismatch
from tercet.studies.variants import StudyRun

_FIXED = {  # Settings and sections, by what the arena fixes with them.
    "the task": ("task",),
    "the data": ("data",),
    "the starting weights": ("init",),
    "the budget": (*BUDGETS, "trainer.max_time"),
    "the validation": ("trainer.val_every_n_steps", "trainer.val_examples"),
    "the metric and the margin": ("decide",),
}
_FIXED_BY_SECONDS = {"the devices that are timed": ("trainer.accelerator", "trainer.devices", "trainer.num_nodes")}
_OF_TRAINING = ("task.label_smoothing", "task.mask_rate", "data.batch_tokens", "data.length")
_FINGERPRINTS = {
    "train": "The training data",
    "val": "The validation data",
    "test": "The test data",
    "init": "The model that init names",
    "task": "The code of the task",
}
_NOT_IN_AN_ARENA = {
    "the referee chooses the seeds": ("seed",),
    "the arena holds its runs": ("output_dir", "study", "existing"),
    "the champion is the baseline": ("decide.baseline",),
    "only --final scores a test split, and only that one": ("data.extra_tests",),
    "it is for `tercet train`": ("sweep", "tune", "match", "design", "rung", "decide.budgets", "dry_run", "hydra"),
}


def require_acting(overrides: Sequence[str]) -> None:
    for override in overrides:
        key = key_of(override).replace("/", ".")
        for reason, names in _NOT_IN_AN_ARENA.items():
            if _is_among(key, names):
                raise RuleError(f"{override} cannot act in an arena, since {reason}. Leave it out.")


def require_acting_in(config: Config) -> None:
    """The same for what a config file has brought."""
    brought = {"data.extra_tests": config.data.extra_tests, "rung": config.rung, "dry_run": config.dry_run}
    require_acting([*config.asks_of_a_study, *(key for key, value in brought.items() if value)])


def changes_from(champion: Config, challenger: Config) -> dict[str, Any]:
    """The challenger's value of each setting that differs. None for one that it lacks."""
    before = flatten(plain(champion))
    after = flatten(plain(challenger))
    return {key: after.get(key) for key in {**after, **before} if after.get(key) != before.get(key)}


def require_same_rules(changes: dict[str, Any], budget: str) -> None:
    for fixed, names in (_FIXED | _FIXED_BY_SECONDS if budget == "seconds" else _FIXED).items():
        for key in changes:
            if _is_among(key, names) and key not in _OF_TRAINING:
                raise RuleError(f"It changes {key}, and the arena fixes {fixed}. Leave that, or open another arena.")


def require_same_test(first: Contender, challenger: Contender, after: Measures, metric: str) -> None:
    """By what was read, since a file or the user's own reader may have changed under the same settings."""
    before = first.measures
    for name, subject in _FINGERPRINTS.items():
        if before.fingerprints.get(name) != after.fingerprints.get(name):
            raise RuleError(f"{subject} has changed since the first call. Restore it, or open another arena.")
    if metric == before.per_byte_metric and after.per_byte_metric is None:
        raise RuleError(
            "Its tokenizer loses text, and would be paid for bytes that it never predicts. Choose bpe, unigram or char."
        )
    if metric == before.per_byte_metric and metric != after.per_byte_metric:
        raise RuleError(f"Its arch gives {after.per_byte_metric}, which is not {metric}. Keep the champion's arch.")
    if found := mismatch([_as_run(first, before), _as_run(challenger, after)], f"val/{metric}"):
        raise RuleError(f"Its {metric} does not compare with the champion's, since {found.cause}. {found.cure}.")


def _as_run(contender: Contender, measures: Measures) -> StudyRun:
    result = Result(status="unfinished", fingerprints=measures.fingerprints, resolved={"loss": measures.loss_name})
    return StudyRun(contender.name, RunFolder(contender.path), flatten(plain(contender.config)), result)


def _is_among(key: str, names: Sequence[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)
