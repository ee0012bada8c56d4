"""One run from start to end, as each of its ranks goes through it: open its folder, train, and score."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from pytorch_lightning.loggers import Logger

from tercet.config.schema import Config
from tercet.console import notice, redirect_notices
from tercet.distributed import World
from tercet.errors import DivergedError, InputError, describe
from tercet.jobs.opening import OpenRun, find_run
from tercet.jobs.progress import Outcome, Progress
from tercet.metrics import Scores
from tercet.models.evaluation import Evaluation, finite
from tercet.models.folder import TrainedModel
from tercet.nn.architectures import Transformer
from tercet.nn.layers import ResidualLinear
from tercet.runs.environment import under_agent
from tercet.training.checkpoints import PREVIOUS
from tercet.training.fit import fit
from tercet.training.loggers import log_result, open_loggers
from tercet.training.plan import Plan
from tercet.training.run_spec import RunSpec

Evaluate = Callable[[Plan, World, Transformer, Scores | None], dict[str, Any]]
"""It scores the selected weights, as `_evaluate` does by default."""


def run_rank(
    config: Config, world: World, show: Callable[[Progress], None], evaluate: Evaluate | None = None
) -> Outcome:
    """Train, resume or report the run. Only the first rank prints, writes files and has loggers."""
    if not world.leads:
        redirect_notices(lambda message: None)
    with world.joined(), ExitStack() as held:
        plan, run = find_run(config, world, held)
        if run.result.status == "finished":
            notice(f"{run.folder.path} is finished already.")
            if world.leads and under_agent():  # A W&B search learns only from runs that log.
                for logger in held.enter_context(open_loggers(config, run.folder)):
                    log_result(logger, run.folder, None)
            return Outcome("finished", run.folder.path)

        _announce(plan, world, run)
        evaluate = evaluate or (_evaluate_trial if config.trial else _evaluate)
        loggers = held.enter_context(open_loggers(config, run.folder)) if world.leads else []
        try:
            outcome, model = _train(plan, world, run, show, loggers, evaluate)
        except Exception as error:
            if world.leads:
                with suppress(OSError):  # The disk may be what failed.
                    diverged = isinstance(error, DivergedError)
                    run.folder.update_result(status="failed", error=describe(error), diverged=diverged)
            raise
        for logger in loggers:
            log_result(logger, run.folder, model)
        return outcome


def _announce(plan: Plan, world: World, run: OpenRun) -> None:
    config, result = plan.config, run.result
    for warning in plan.warnings():
        notice(f"Warning: {warning}")
    kind = "GPU" if world.gpu else "CPU"
    devices = f"{world.size} {kind} ranks" if world.size > 1 else f"the {kind}"
    notice(
        f"Training {config.arch} on {config.task['name']}, data={config.data.name}: {result.parameters:,} parameters, "
        f"{plan.steps:,} steps ({plan.steps / plan.batches.steps_per_epoch:.3g} epochs), "
        f"{result.resolved['precision']} on {devices}."
    )
    notice(
        f"Resuming {run.folder.path} from step {run.resume.step:,}." if run.resume else f"Run folder: {run.folder.path}"
    )


def _train(
    plan: Plan, world: World, run: OpenRun, show: Callable[[Progress], None], loggers: list[Logger], evaluate: Evaluate
) -> tuple[Outcome, TrainedModel]:
    folder = run.folder
    spec = RunSpec.of(plan, world, run.result.resolved["precision"], run.result.resolved.get("compile"))

    def show_row(row: dict[str, float]) -> None:
        show(Progress(folder.path, int(row["step"]), spec.steps, row))

    if world.leads:
        show(Progress(folder.path, run.resume.step if run.resume else 0, spec.steps, {}))
    fitted = fit(plan, spec, world, folder, run.resume, show_row, loggers)
    model = replace(fitted.model, history=plan.dataset.history)
    if world.leads:
        model.save(folder.model)
    if fitted.interrupted:
        return Outcome("unfinished", folder.path, trained=True, signal=fitted.signal), model
    _require_open_gates(plan, model.module)
    scores = evaluate(plan, world, model.module.to(world.device), fitted.validated)
    if world.leads:
        folder.write_examples(scores.pop("examples"))
        model.save_predictions(plan.dataset.corpus.unlabelled, folder.path)
        logged = {name: value for name, value in folder.last_logged().items() if name not in scores["metrics"]}
        folder.update_result(status="finished", logged=logged, **scores)
        (folder.checkpoints / PREVIOUS).unlink(missing_ok=True)
    return Outcome("finished", folder.path, trained=True), model


def _require_open_gates(plan: Plan, model: Transformer) -> None:
    """Two factors that both start at zero give each other no gradient, and the user's idea would seem to be bad."""
    if not plan.spec.users_parts or plan.config.finetune.freeze or plan.config.finetune.lora_rank:
        return
    zeros = [name for name, weight in model.named_parameters() if not weight.any() and not name.endswith("bias")]
    projections = [f"{name}.weight" for name, part in model.named_modules() if isinstance(part, ResidualLinear)]
    dead = [name for name in zeros if name in projections]
    gates = [name for name in zeros if name not in projections]
    if dead and gates:
        raise InputError(
            f"{gates[0]} and {dead[0]} both start at zero, so neither has learnt anything. "
            "Set model.initialisation=modern for every variant, which draws the projections at random."
        )


def _evaluate_trial(plan: Plan, world: World, model: Transformer, validated: Scores | None) -> dict[str, Any]:
    """Only what chooses a rate. After a short run, decoding can take longer than the training did."""
    data = plan.config.data
    evaluation = Evaluation(plan.task, plan.splits["val"], data.split_seed, world.rank, world.size)
    if plan.config.trial == "val/loss":
        return {"metrics": finite((validated or evaluation.means(model)).metrics), "examples": {}}
    scores = evaluation.scores(model, data.eval_lengths, validated)
    found = {"metrics": scores.metrics, "signatures": scores.signatures, "confusion": scores.confusion}
    return found | {"examples": {}}


def _evaluate(plan: Plan, world: World, model: Transformer, validated: Scores | None) -> dict[str, Any]:
    """The result's fields that score the selected weights. Only the first rank gets the baselines and samples."""
    data = plan.config.data
    found = dict[str, Any](metrics={}, signatures={}, baselines={}, examples={}, cut_outputs={})
    for split in [plan.splits[name] for name in plan.dataset.held_out_names]:
        evaluation = Evaluation(plan.task, split, data.split_seed, world.rank, world.size)
        scores = evaluation.scores(model, data.eval_lengths, validated if split.name == "val" else None)
        found["examples"] |= {name: np.asarray(rows, np.float32) for name, rows in scores.examples.items()}
        found["metrics"] |= scores.metrics
        found["signatures"] |= scores.signatures
        if split.name not in data.extra_tests:
            found["confusion"] = scores.confusion
        found["cut_outputs"][split.name] = scores.cut_outputs
        found["baselines"] |= evaluation.baselines(plan.splits["train"]) if world.leads else {}
    return found | {"samples": plan.task.samples(model, plan.splits["val"]) if world.leads else []}
