"""One job from start to end, as each of its ranks goes through it."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from tercet.config.schema import Config
from tercet.console import notice, redirect_notices
from tercet.errors import InputError, describe
from tercet.inference.attention import AttentionMaps, attention_maps
from tercet.inference.model import Model
from tercet.jobs.claim import Claim, claim
from tercet.jobs.outcome import Outcome, Progress
from tercet.runs.environment import under_agent
from tercet.runs.folder import RunFolder
from tercet.runs.identity import locate
from tercet.tasks.evaluation import Evaluation
from tercet.text.kinds import load_tokenizer
from tercet.training.checkpoints import PREVIOUS
from tercet.training.fit import fit
from tercet.training.overseer import OUT_OF_TIME, Row
from tercet.training.plan import Plan
from tercet.training.world import World

if TYPE_CHECKING:
    from tercet.training.tracking import Tracker


def run_rank(config: Config, world: World, show: Callable[[Progress], None]) -> Outcome:
    """Train, resume or report the run. Only the first rank prints, writes files and talks to W&B."""
    if not world.leads:
        redirect_notices(lambda message: None)
    with world.joined(), ExitStack() as held:
        plan = Plan.make(config)  # The cache's lock lets one rank prepare the data while the others wait.

        def lock_and_claim() -> Claim:
            folder = locate(config, plan.identity())
            held.enter_context(folder.locked())
            return claim(plan, world, folder)

        claimed = world.decide(lock_and_claim)
        folder, finished = claimed.folder, claimed.result.status == "finished"
        if finished:
            notice(f"{folder.path} is finished already.")
        else:
            if claimed.result.fingerprints["tokenizer"] != plan.task.tokenizer.digest:
                plan = Plan.make(config, load_tokenizer(folder.tokenizer))  # Other code or libraries train another.
            _announce(plan, world, claimed)
            if world.leads:
                show(Progress(folder.path, claimed.resume.step if claimed.resume else 0, plan.steps, {}))
        tracker = None
        # A search learns only from runs, so an agent's trial logs even a result that was there.
        if world.leads and uses_wandb(config) and (under_agent() or not finished):
            from tercet.training.tracking import Tracker  # Here, so that logger=none does not wait for W&B.

            tracker = held.enter_context(Tracker.tracking(config, folder))
        if finished:
            if tracker:
                tracker.conclude([])
            return Outcome("finished", folder.path)
        try:
            return _train(plan, world, claimed, tracker, show)
        except Exception as error:
            if world.leads:
                with suppress(OSError):  # The disk may be what failed.
                    folder.update_result(status="failed", error=describe(error))
            raise


def uses_wandb(config: Config) -> bool:
    mode = os.environ.get("WANDB_MODE") if config.logger.mode == "auto" else config.logger.mode
    return config.logger.name == "wandb" and mode != "disabled"


def _announce(plan: Plan, world: World, claimed: Claim) -> None:
    config, result = plan.config, claimed.result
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
        f"Resuming {claimed.folder.path} from step {claimed.resume.step:,}."
        if claimed.resume
        else f"Run folder: {claimed.folder.path}"
    )


def _train(
    plan: Plan, world: World, claimed: Claim, tracker: "Tracker | None", show: Callable[[Progress], None]
) -> Outcome:
    folder, resume = claimed.folder, claimed.resume

    def log(row: Row) -> None:
        show(Progress(folder.path, int(row["step"]), plan.steps, row))
        if tracker:
            tracker.log(row)

    overseer = fit(plan, world, folder, claimed.result.resolved["precision"], resume, log)
    model = Model.build(plan.blueprint, plan.task.tokenizer, overseer.weights_at_stop or overseer.selection.weights)
    if world.leads:
        model.save(folder.model)
    if overseer.stopped_by:
        signal = 0 if overseer.stopped_by == OUT_OF_TIME else overseer.stopped_by
        outcome, maps = Outcome("unfinished", folder.path, trained=True, signal=signal), []
    else:
        outcome, maps = Outcome("finished", folder.path, trained=True), _evaluate(plan, world, folder, model)
        if world.leads:
            tally = overseer.tally
            folder.update_result(
                status="finished", steps=tally.step, train_tokens=tally.tokens, train_seconds=tally.seconds
            )
            (folder.checkpoints / PREVIOUS).unlink(missing_ok=True)
    if tracker:
        tracker.conclude(maps)
    return outcome


def _evaluate(plan: Plan, world: World, folder: RunFolder, model: Model) -> list[AttentionMaps]:
    """Score the chosen weights into the result, and return what they attend to in a sample."""
    data, task, transformer = plan.config.data, plan.task, model.transformer.to(world.device)
    metrics: dict[str, float] = {}
    baselines: dict[str, float] = {}
    signatures: dict[str, str] = {}
    for split in [plan.splits[name] for name in ("val", "test") if name in plan.splits]:
        evaluation = Evaluation(task, split, data.split_seed, world.rank, world.size)
        scores = evaluation.scores(transformer, data.eval_lengths)
        metrics |= scores.metrics
        signatures |= scores.signatures
        confusion = scores.confusion
        if world.leads:
            baselines |= evaluation.baselines(plan.splits["train"])
    if not world.leads:
        return []
    samples = task.samples(transformer, plan.splits["val"])
    folder.update_result(
        metrics=metrics, baselines=baselines, signatures=signatures, confusion=confusion, samples=samples
    )
    for sample in samples * uses_wandb(plan.config):
        with suppress(InputError):  # It is too long to draw.
            return attention_maps(task, transformer, sample["input"])
    return []
