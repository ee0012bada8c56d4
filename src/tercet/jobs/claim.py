"""What to do with a run's folder: start it, resume it, or report it as it is."""

from dataclasses import dataclass

from tercet.config.validation import plain
from tercet.console import notice
from tercet.errors import InputError
from tercet.files import atomic
from tercet.jobs import provenance
from tercet.runs.environment import restarts
from tercet.runs.folder import RunFolder
from tercet.runs.result import Result
from tercet.training.capacity import require_memory
from tercet.training.checkpoints import Checkpoint, latest_checkpoint
from tercet.training.compilation import resolve_compile
from tercet.training.plan import Plan
from tercet.training.precision import resolve_precision
from tercet.training.world import World


@dataclass(frozen=True)
class Claim:
    folder: RunFolder
    result: Result
    resume: Checkpoint | None = None


def claim(plan: Plan, world: World, folder: RunFolder) -> Claim:
    """Make the folder ready for this job, which holds its lock."""
    config, code = plan.config, provenance.code_fingerprint(plan.blueprint)
    if config.existing == "rerun" and folder.exists() and not restarts():
        notice(f"The earlier run is set aside in {folder.set_aside()}.")
    earlier = folder.read_result() if folder.exists() else None
    if earlier and earlier.status == "finished":
        _require_same_code(earlier, code, plan, folder)
        return Claim(folder, earlier)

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
    return Claim(folder, folder.read_result(), resume)


def _require_same_code(earlier: Result, code: str, plan: Plan, folder: RunFolder) -> None:
    if earlier.fingerprints.get("code") == code:
        return
    if plan.config.existing != "reuse" and not restarts():
        raise InputError(
            f"The code has changed since it made {folder.path}. Pass existing=rerun to train again (the old folder is "
            "set aside, not deleted), or existing=reuse to keep what is there."
        )
    notice(f"Warning: the code has changed since it made {folder.path}.")


def _first_result(plan: Plan, world: World, code: str) -> Result:
    config = plan.config
    return Result(
        status="unfinished",
        planned_steps=plan.steps,
        parameters=plan.outline.count_parameters(),
        synthetic=plan.dataset.corpus.synthetic,
        fingerprints=plan.fingerprints() | {"code": code},
        resolved={
            "precision": resolve_precision(config.trainer.precision, world.device, config.model.d_model),
            "accelerator": world.device_type,
            "compile": resolve_compile(plan, world),
            "loss": plan.task.loss_name,
            "vocab_size": plan.task.tokenizer.size,
            "val_every_n_steps": plan.val_every,
        },
        versions=provenance.versions(),
        git_commit=provenance.git_commit(),
        hardware=provenance.hardware(world),
    )
