"""One run from start to end, as each of its ranks goes through it: open its folder, train, and score."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytorch_lightning.loggers import Logger

from tercet.config.schema import Config
from tercet.config.validation import plain
from tercet.console import notice, redirect_notices
from tercet.distributed import World
from tercet.errors import InputError, describe
from tercet.files import atomic
from tercet.jobs import provenance
from tercet.jobs.progress import Outcome, Progress
from tercet.metrics import Scores
from tercet.models.evaluation import Evaluation
from tercet.models.folder import WEIGHTS, TrainedModel
from tercet.nn.architectures import Transformer
from tercet.runs.environment import restarts, under_agent
from tercet.runs.folder import Result, RunFolder
from tercet.runs.identity import locate
from tercet.text.kinds import load_tokenizer
from tercet.training.checkpoints import PREVIOUS, Checkpoint, latest_checkpoint, selected_weights
from tercet.training.estimate import require_memory
from tercet.training.fit import fit
from tercet.training.loggers import log_result, open_loggers
from tercet.training.plan import Plan, resolve_compile, resolve_precision


@dataclass(frozen=True)
class OpenRun:
    folder: RunFolder
    result: Result
    resume: Checkpoint | None = None


def run_rank(config: Config, world: World, show: Callable[[Progress], None]) -> Outcome:
    """Train, resume or report the run. Only the first rank prints, writes files and has loggers."""
    if not world.leads:
        redirect_notices(lambda message: None)
    with world.joined(), ExitStack() as held:
        plan = Plan.make(config)  # The cache's lock lets one rank prepare the data while the others wait.

        def lock_and_open() -> OpenRun:
            folder = locate(config, plan.identity())
            held.enter_context(folder.locked())
            return open_run(plan, world, folder)

        run = world.decide(lock_and_open)
        folder, outcome, model = run.folder, Outcome("finished", run.folder.path), None
        if finished := run.result.status == "finished":
            notice(f"{folder.path} is finished already.")
            if world.leads and not (folder.model / WEIGHTS).exists():
                _restore_model(plan, folder)
        else:
            began = run.result.fingerprints["tokenizer"], run.result.resolved.get("steps_before", 0)
            if began != (plan.task.tokenizer.digest, plan.steps_before):  # Other code or libraries began it.
                plan = Plan.make(config, load_tokenizer(folder.tokenizer), began[1])
            _announce(plan, world, run)
        # A search learns only from runs, so an agent's trial logs even a result that was there.
        logs = world.leads and (under_agent() or not finished)
        loggers = held.enter_context(open_loggers(config, folder)) if logs else []
        if not finished:
            try:
                outcome, model = _train(plan, world, run, show, loggers)
            except Exception as error:
                if world.leads:
                    with suppress(OSError):  # The disk may be what failed.
                        folder.update_result(status="failed", error=describe(error))
                raise
        for logger in loggers:
            log_result(logger, folder, model)
        return outcome


def open_run(plan: Plan, world: World, folder: RunFolder) -> OpenRun:
    """Make the folder ready for this job, which holds its lock."""
    config, code = plan.config, provenance.code_fingerprints(plan.config)
    if config.existing == "rerun" and folder.exists() and not restarts():
        notice(f"The earlier run is set aside in {folder.set_aside()}.")
    earlier = folder.read_result() if folder.exists() else None
    if earlier and earlier.status == "finished":
        _require_same_code(earlier, code, plan, folder)
        return OpenRun(folder, earlier)

    require_memory(plan, world)
    resume = latest_checkpoint(folder.checkpoints)
    if earlier and resume:
        _require_same_code(earlier, code, plan, folder)
        resolved = earlier.resolved | {"accelerator": world.device_type}
        folder.update_result(status="unfinished", error=None, resolved=resolved, hardware=provenance.hardware(world))
    else:
        folder.write_config(plain(config))
        with atomic(folder.tokenizer) as draft:
            draft.mkdir()
            plan.task.tokenizer.save(draft)
        folder.write_result(_first_result(plan, world, code))
    folder.rewind_metrics(resume.step if resume else 0)
    return OpenRun(folder, folder.read_result(), resume)


def _require_same_code(earlier: Result, code: dict[str, str], plan: Plan, folder: RunFolder) -> None:
    if earlier.fingerprints.get("code") == code["code"]:
        return
    if plan.config.existing != "reuse" and not restarts():
        raise InputError(
            f"The code has changed since it made {folder.path}. Pass existing=rerun to train again (the old folder is "
            "set aside, not deleted), or existing=reuse to keep what is there."
        )
    notice(f"Warning: the code has changed since it made {folder.path}.")


def _first_result(plan: Plan, world: World, code: dict[str, str]) -> Result:
    config = plan.config
    return Result(
        status="unfinished",
        planned_steps=plan.steps,
        parameters=plan.meta_model.count_parameters(),
        flops_per_step=plan.flops_per_step if plan.config.rung else None,
        synthetic=plan.dataset.corpus.synthetic,
        fingerprints=plan.fingerprints() | code,
        resolved={
            "precision": resolve_precision(config, world.device),
            "accelerator": world.device_type,
            "compile": resolve_compile(plan, world),
            "loss": plan.task.loss_name,
            "vocab_size": plan.task.tokenizer.size,
            "steps_before": plan.steps_before,
            "val_every_n_steps": plan.val_every,
        },
        versions=provenance.versions(),
        git_commit=provenance.git_commit(),
        hardware=provenance.hardware(world),
    )


def _restore_model(plan: Plan, folder: RunFolder) -> None:
    checkpoint = latest_checkpoint(folder.checkpoints)
    if checkpoint is None or checkpoint.step != folder.read_result().steps:
        raise InputError(
            f"{folder.path} has lost its model and its last checkpoint. Pass existing=rerun to train again."
        )
    TrainedModel.build(plan.spec, load_tokenizer(folder.tokenizer), selected_weights(checkpoint)).save(folder.model)
    notice("Its model was missing, and has been made again from its last checkpoint.")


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
    plan: Plan, world: World, run: OpenRun, show: Callable[[Progress], None], loggers: list[Logger]
) -> tuple[Outcome, TrainedModel]:
    folder, steps = run.folder, plan.steps
    if world.leads:
        show(Progress(folder.path, run.resume.step if run.resume else 0, steps, {}))
    fitted = fit(
        plan, world, folder, run.resume, lambda row: show(Progress(folder.path, int(row["step"]), steps, row)), loggers
    )
    model = TrainedModel.build(plan.spec, plan.task.tokenizer, fitted.weights)
    if world.leads:
        model.save(folder.model)
    if fitted.interrupted:
        return Outcome("unfinished", folder.path, trained=True, signal=fitted.signal), model
    scores = _evaluate(plan, world, model.module.to(world.device), fitted.validated)
    if world.leads:
        folder.write_examples(scores.pop("examples"))
        model.save_predictions(plan.dataset.corpus.unlabelled, folder.path)
        folder.update_result(status="finished", **scores)
        (folder.checkpoints / PREVIOUS).unlink(missing_ok=True)
    return Outcome("finished", folder.path, trained=True), model


def _evaluate(plan: Plan, world: World, model: Transformer, validated: Scores | None) -> dict[str, Any]:
    """The result's fields that score the selected weights. Only the first rank gets the baselines and samples."""
    data, found = plan.config.data, dict[str, Any](metrics={}, signatures={}, baselines={}, examples={})
    for split in [plan.splits[name] for name in ("val", "test") if name in plan.splits]:
        evaluation = Evaluation(plan.task, split, data.split_seed, world.rank, world.size)
        scores = evaluation.scores(model, data.eval_lengths, validated if split.name == "val" else None)
        found["examples"] |= {name: np.asarray(own, np.float32) for name, own in scores.examples.items()}
        found["metrics"] |= scores.metrics
        found["signatures"] |= scores.signatures
        found["confusion"] = scores.confusion
        found["baselines"] |= evaluation.baselines(plan.splits["train"]) if world.leads else {}
    return found | {"samples": plan.task.samples(model, plan.splits["val"]) if world.leads else []}
