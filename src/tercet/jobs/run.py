"""One run from start to end, as each of its ranks goes through it: open its folder, train, and score."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning.loggers import Logger

from tercet.config.schema import Config
from tercet.config.source import Source, importing_from
from tercet.config.validation import plain
from tercet.console import notice, redirect_notices
from tercet.distributed import World
from tercet.errors import DivergedError, InputError, describe
from tercet.files import atomic
from tercet.jobs import provenance
from tercet.jobs.progress import Outcome, Progress
from tercet.metrics import Scores
from tercet.models.evaluation import Evaluation
from tercet.models.folder import WEIGHTS, TrainedModel
from tercet.models.own_examples import require_own_examples
from tercet.models.spec import ModelSpec
from tercet.nn.architectures import Transformer
from tercet.runs.environment import restarts, under_agent
from tercet.runs.folder import Result, RunFolder
from tercet.runs.identity import locate, runs_like, users_targets
from tercet.text.kinds import load_tokenizer
from tercet.training.checkpoints import PREVIOUS, Checkpoint, latest_checkpoint, selected_weights
from tercet.training.estimate import require_memory
from tercet.training.fit import fit
from tercet.training.loggers import log_result, open_loggers
from tercet.training.plan import Plan
from tercet.training.run_spec import RunSpec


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
        if restarts():  # The user may have edited the source while the job waited in the queue.
            held.enter_context(importing_from(world.decide(lambda: _source_of_unfinished(config))))
        source = Source.of(users_targets(config))  # First, since reading the data can take long enough for an edit.
        earlier, config = world.decide(lambda: _with_stored_split(config))
        plan = Plan.make(config)  # The cache's lock lets one rank prepare the data while the others wait.

        def lock_and_open() -> OpenRun:
            folder = earlier or locate(config, _fingerprints(plan, source))
            held.enter_context(folder.locked())
            return open_run(plan, world, folder, source)

        run = world.decide(lock_and_open)
        folder, outcome, model = run.folder, Outcome("finished", run.folder.path), None
        if finished := run.result.status == "finished":
            notice(f"{folder.path} is finished already.")
            if world.leads and not (folder.model / WEIGHTS).exists():
                _restore_model(plan, folder)
        else:
            plan = _as_begun(plan, run)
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
                        diverged = isinstance(error, DivergedError)
                        folder.update_result(status="failed", error=describe(error), diverged=diverged)
                raise
        for logger in loggers:
            log_result(logger, folder, model)
        return outcome


def _source_of_unfinished(config: Config) -> Path | None:
    begun = [run for run, _ in runs_like(config) if run.source.is_dir() and run.read_result().status == "unfinished"]
    return max((run.source for run in begun), key=lambda source: source.stat().st_mtime, default=None)


def _with_stored_split(config: Config) -> tuple[RunFolder | None, Config]:
    """A stored run of this config that was split by another rule, and the config with which it goes on.

    It must keep its split: with today's, it would be scored on what it has trained on.
    """
    for folder, stored in runs_like(config):
        if stored.data.split_rule == config.data.split_rule:
            continue
        data = replace(config.data, split_rule=stored.data.split_rule, overlap=stored.data.overlap)
        try:
            plan = Plan.make(replace(config, data=data))
            _require_own_examples(plan, folder)
        except InputError:
            if config.existing == "reuse" and stored.data == data:  # It is this very run that is asked for.
                raise
            continue
        if folder.read_result().fingerprints.get("init") != plan.fingerprints().get("init"):
            continue
        if config.existing == "reuse":
            _add_split_digests(plan, folder)
        if config.existing != "rerun":
            return folder, plan.config
        with folder.locked():
            notice(f"The earlier run is set aside in {folder.set_aside()}.")
    return None, config


def _add_split_digests(plan: Plan, folder: RunFolder) -> None:
    """By these a report can compare the run with others on the same examples."""
    with folder.locked():
        folder.add_fingerprints({name: plan.dataset.digest_of(name) for name in plan.dataset.held_out_names})


def _require_own_examples(plan: Plan, folder: RunFolder) -> None:
    result, model = folder.read_result(), None
    if result.status == "finished" and (folder.model / WEIGHTS).exists():
        model = TrainedModel.load(folder.model, "cpu", chosen=users_targets(plan.config).values())
    else:
        plan = _as_begun(plan, OpenRun(folder, result, latest_checkpoint(folder.checkpoints)))
    try:
        require_own_examples(plan.dataset, folder, model, plan.batches)
    except InputError as error:
        raise InputError(
            f"{folder.path} cannot be reused. {error} Leave out existing=reuse to train a new run."
        ) from None


def _as_begun(plan: Plan, run: OpenRun) -> Plan:
    """Other code or libraries may have begun the run with another tokenizer, or read its task otherwise."""
    if run.resume is None:
        return plan
    stored = run.folder.model / "config.json"
    task = ModelSpec.read(stored).task if stored.exists() else plan.spec.task
    tokenizer = load_tokenizer(run.folder.tokenizer)
    steps_before = run.result.resolved.get("steps_before", 0)
    if (tokenizer.digest, steps_before, task) == (plan.task.tokenizer.digest, plan.steps_before, plan.spec.task):
        return plan
    return Plan.make(plan.config, tokenizer, steps_before, task)


def open_run(plan: Plan, world: World, folder: RunFolder, source: Source | None = None) -> OpenRun:
    """Make the folder ready for this job, which holds its lock."""
    config = plan.config
    source = source or Source.of(users_targets(config))
    if config.existing == "rerun" and folder.exists() and not restarts():
        notice(f"The earlier run is set aside in {folder.set_aside()}.")
    earlier = folder.read_result() if folder.exists() else None
    if earlier and earlier.status == "finished":
        _require_same_code(earlier, config, folder)
        return OpenRun(folder, earlier)

    require_memory(plan, world)
    resume = latest_checkpoint(folder.checkpoints)
    if earlier and resume:
        _require_same_code(earlier, config, folder)
        folder.update_result(
            status="unfinished",
            error=None,
            diverged=False,
            resolved=earlier.resolved | {"accelerator": world.device_type},
            hardware=provenance.hardware(world),
        )
    else:
        folder.write_config(plain(config))
        with atomic(folder.tokenizer) as draft:
            draft.mkdir()
            plan.task.tokenizer.save(draft)
        folder.write_result(_first_result(plan, world, source))
    if not folder.source.exists():
        _keep_source(source, config, folder)
    folder.rewind_metrics(resume.step if resume else 0)
    return OpenRun(folder, folder.read_result(), resume)


def _keep_source(source: Source, config: Config, folder: RunFolder) -> None:
    if not (source.files or config.config_files):
        return
    with atomic(folder.source) as draft:
        source.write(draft)
        for name, path in config.config_files.items():
            (draft / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, draft / "conf" / name)


def _require_same_code(earlier: Result, config: Config, folder: RunFolder) -> None:
    if earlier.fingerprints.get("tercet") == provenance.tercet_digest():
        return
    if config.existing != "reuse" and not restarts():
        raise InputError(
            f"Tercet's code has changed since it made {folder.path}. Pass existing=rerun to train again (the old "
            "folder is set aside, not deleted), or existing=reuse to keep what is there."
        )
    notice(f"Another version of Tercet made {folder.path}.")


def _fingerprints(plan: Plan, source: Source) -> dict[str, str]:
    fingerprints = plan.fingerprints() | {"tercet": provenance.tercet_digest()}
    return fingerprints | {"source": source.digest} if source.digest else fingerprints


def _first_result(plan: Plan, world: World, source: Source) -> Result:
    spec = RunSpec.of(plan, world)
    return Result(
        status="unfinished",
        planned_steps=spec.steps,
        parameters=plan.meta_model.count_parameters(),
        flops_per_step=plan.flops_per_step if plan.config.rung else None,
        overlap={name: plan.dataset.overlap(name) for name in plan.dataset.held_out_names},
        left_out=plan.dataset.left_out,
        synthetic=plan.dataset.corpus.synthetic,
        fingerprints=_fingerprints(plan, source),
        resolved={
            "precision": spec.step.precision,
            "accelerator": world.device_type,
            "compile": spec.step.compiled,
            "loss": plan.task.loss_name,
            "vocab_size": plan.task.tokenizer.size,
            "steps_before": spec.step.steps_before,
            "val_every_n_steps": spec.val_every,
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
    model = TrainedModel.build(plan.spec, load_tokenizer(folder.tokenizer), selected_weights(checkpoint))
    replace(model, history=plan.dataset.history).save(folder.model)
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
    folder = run.folder
    spec = RunSpec.of(plan, world, run.result.resolved["precision"])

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
    scores = _evaluate(plan, world, model.module.to(world.device), fitted.validated)
    if world.leads:
        folder.write_examples(scores.pop("examples"))
        model.save_predictions(plan.dataset.corpus.unlabelled, folder.path)
        folder.update_result(status="finished", **scores)
        (folder.checkpoints / PREVIOUS).unlink(missing_ok=True)
    return Outcome("finished", folder.path, trained=True), model


def _evaluate(plan: Plan, world: World, model: Transformer, validated: Scores | None) -> dict[str, Any]:
    """The result's fields that score the selected weights. Only the first rank gets the baselines and samples."""
    data = plan.config.data
    found = dict[str, Any](metrics={}, signatures={}, baselines={}, examples={}, cut_outputs={})
    for split in [plan.splits[name] for name in ("val", "test") if name in plan.splits]:
        evaluation = Evaluation(plan.task, split, data.split_seed, world.rank, world.size)
        scores = evaluation.scores(model, data.eval_lengths, validated if split.name == "val" else None)
        found["examples"] |= {name: np.asarray(own, np.float32) for name, own in scores.examples.items()}
        found["metrics"] |= scores.metrics
        found["signatures"] |= scores.signatures
        found["confusion"] = scores.confusion
        found["cut_outputs"][split.name] = scores.cut_outputs
        found["baselines"] |= evaluation.baselines(plan.splits["train"]) if world.leads else {}
    return found | {"samples": plan.task.samples(model, plan.splits["val"]) if world.leads else []}
