"""Finding a run's folder, and making it ready: new, to be resumed, or finished already."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from tercet.config.schema import Config
from tercet.config.source import Source, importing_from
from tercet.config.validation import plain
from tercet.console import notice
from tercet.distributed import World
from tercet.errors import InputError
from tercet.files import atomic
from tercet.jobs import provenance
from tercet.models.folder import WEIGHTS, TrainedModel
from tercet.models.own_examples import require_own_examples
from tercet.models.spec import ModelSpec
from tercet.runs.environment import restarts
from tercet.runs.folder import Result, RunFolder
from tercet.runs.identity import locate, runs_like, users_targets
from tercet.text.kinds import load_tokenizer
from tercet.training.checkpoints import Checkpoint, latest_checkpoint, selected_weights
from tercet.training.estimate import require_memory
from tercet.training.plan import Plan
from tercet.training.run_spec import RunSpec


@dataclass(frozen=True)
class OpenRun:
    folder: RunFolder
    result: Result
    resume: Checkpoint | None = None


def find_run(config: Config, world: World, held: ExitStack) -> tuple[Plan, OpenRun]:
    """Prepare the config's run, and open its folder. `held` keeps that locked."""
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
    return _as_begun(plan, run), run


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
        if not (folder.model / WEIGHTS).exists():
            _restore_model(plan, folder)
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
        flops_per_step=plan.flops_per_step if plan.config.rung or plan.config.match == "flops" else None,
        overlap={name: plan.dataset.overlap(name) for name in plan.dataset.held_out_names},
        left_out=plan.dataset.left_out,
        synthetic=plan.dataset.corpus.synthetic,
        fingerprints=_fingerprints(plan, source),
        resolved={
            "precision": spec.step.precision,
            "accelerator": world.device_type,
            "compile": bool(spec.step.compiled),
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
    model = plan.trained_model(selected_weights(checkpoint), load_tokenizer(folder.tokenizer))
    replace(model, history=plan.dataset.history).save(folder.model)
    notice("Its model was missing, and has been made again from its last checkpoint.")
