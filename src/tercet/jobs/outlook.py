"""What a study's report will be able to compare, found before any of its runs is trained."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tercet.config.components import is_ours
from tercet.config.schema import PARTS, Config
from tercet.config.validation import flatten, plain
from tercet.data.batching import held_out_batches
from tercet.data.examples import Epoch, collate
from tercet.errors import InputError
from tercet.models.spec import ModelSpec
from tercet.nn.initialisation import initialise
from tercet.runs.folder import Result, RunFolder
from tercet.studies.scores import Outlook, choose_metric, incomparable, quantity
from tercet.studies.variants import StudyRun, Variant
from tercet.tasks.base import BATCH_TOKENS
from tercet.training.plan import Plan


def foresee(variants: Mapping[str, Config], metric: str | None, baseline: str) -> Outlook:
    """Apply the report's rule to a config of each variant. Refuses a metric that none of them would have."""
    tests = {name: _test_of(config) for name, config in variants.items()}
    if len(set(tests.values())) == 1 and metric in (None, "loss"):  # Every task has a loss.
        return Outlook(metric)

    configs = {test: variants[name] for name, test in tests.items()}
    rehearsals = {test: _rehearse(config) for test, config in configs.items()}
    runs = {name: rehearsals[test] for name, test in tests.items()}
    pairs = {name: (Variant({}, {}, [run]), Variant({}, {}, [runs[baseline]])) for name, run in runs.items()}
    del pairs[baseline]
    try:
        chosen = choose_metric(list(runs.values()), metric, list(pairs.values()))
    except InputError as error:
        if metric and any(_may_log(config, metric) for config in variants.values()):
            return Outlook(metric, [f"No task scores {metric}, so a part or a callback must log it."])
        raise InputError(f"decide.metric={metric} is not valid. {error} No job was started.") from None

    notices = []
    if metric is None and chosen != (usual := choose_metric([runs[baseline]], None)):
        notices.append(f"The variants do not compare on {usual}, so the study compares {chosen}.")
        metric = quantity(chosen)
    faults = {name: fault for name, pair in pairs.items() if (fault := incomparable(*pair, chosen))}
    notices += [f"On {chosen}, {fault.explain(name, baseline)}" for name, fault in faults.items()]
    return Outlook(metric, notices, list(faults))


def _may_log(config: Config, metric: str) -> bool:
    """What the user's code logs shows only once it trains."""
    if config.callbacks or config.observers:
        return True
    return metric.startswith("parts/") and bool(ModelSpec.of(config).users_parts)


def _test_of(config: Config) -> str:
    """The settings that decide which scores a run has, and what they measure."""
    return repr([config.task, config.arch, config.data, config.tokenizer, config.init])


@torch.no_grad()
def _rehearse(config: Config) -> StudyRun:
    """The run as a report would read it, but for the values of its scores. An untrained model gives their names."""
    plan = Plan.make(config)
    task, spec, split = plan.task, plan.spec, plan.splits["val"]
    part = slice(None)
    if is_ours(config.task):  # The names of a user's metrics may depend on the depth, or on the examples.
        plain_parts: dict[str, Any] = PARTS  # A hybrid or the user's stack may need its depth.
        spec = replace(spec, model=replace(spec.model, n_layers=1, n_decoder_layers=None), **plain_parts)
        part = slice(1)
    model = spec.build_transformer(task).eval()
    initialise(model, config.seed)

    examples = task.examples(split)
    batch = collate(examples.draw(next(held_out_batches(examples, BATCH_TOKENS)), Epoch(0, 0)))
    means = {name: values.double().mean().item() for name, values in task.measure(model, batch).items()}
    means |= task.derive(means, split)
    outputs = task.score_outputs(model, split, part)
    names = [*means, *outputs.metrics, *(f"{name}@{length}" for name in means for length in config.data.eval_lengths)]
    result = Result(
        status="finished",
        train_seconds=1.0,  # So that it has a speed.
        metrics={f"{held_out}/{name}": 0.0 for held_out in plan.dataset.held_out_names for name in names},
        logged={"train/loss": 0.0, "train/grad_norm": 0.0},
        signatures=outputs.signatures,
        confusion=outputs.confusion,
        fingerprints=plan.fingerprints(),
        overlap={name: plan.dataset.overlap(name) for name in plan.dataset.held_out_names},
        resolved={"loss": task.loss_name},
    )
    return StudyRun("", RunFolder(Path()), flatten(plain(config)), result)
