"""Setting Lightning up for one rank, and running it."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from textwrap import shorten
from typing import NamedTuple

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint as CheckpointCallback
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.plugins.precision import MixedPrecision, Precision
from pytorch_lightning.strategies import DDPStrategy, ModelParallelStrategy, Strategy

from tercet.allocator import keep_memory
from tercet.config.components import instantiate
from tercet.console import notice
from tercet.distributed import World
from tercet.errors import InputError, describe
from tercet.metrics import Scores
from tercet.models.evaluation import Evaluation
from tercet.models.folder import TrainedModel
from tercet.runs.folder import RunFolder
from tercet.signals import StopRequest
from tercet.training import callbacks
from tercet.training.checkpoints import AtomicCheckpointIO, Checkpoint
from tercet.training.compiled_pass import compile_pass
from tercet.training.estimate import peak_tokens_per_second
from tercet.training.leaks import LeakGuard, leak_check
from tercet.training.loading import TaskData
from tercet.training.module import TaskModule
from tercet.training.plan import Plan
from tercet.training.run_spec import RunSpec

# Lightning's advice on matters that are settled here: resuming, who starts the ranks, and what is sharded.
_BESIDE_THE_POINT = (
    "resuming from a checkpoint that ended",
    "Checkpoint directory",
    "`srun` command",
    "GPU available",
    "LeafSpec",
    "WeightAveraging callback with",
)


class Fitted(NamedTuple):
    model: TrainedModel
    """With the selected weights or, if training was interrupted, the latest."""
    interrupted: bool
    signal: int = 0
    validated: Scores | None = None
    """What this very model scored on validation, if that is known in true fp32."""


def fit(
    plan: Plan,
    spec: RunSpec,
    world: World,
    folder: RunFolder,
    resume: Checkpoint | None = None,
    show: Callable[[callbacks.Row], None] = lambda row: None,
    loggers: Sequence[Logger] = (),
) -> Fitted:
    """Train in an open run folder to the last step, or until asked to stop."""
    keep_memory()
    module = TaskModule(plan.starting_model(), plan.spec, plan.task, spec.step, world, plan.constant_weights)
    steps = range(resume.step if resume else 0, spec.steps)
    data = TaskData(plan.batches, steps, spec.step.passes, world, plan.sampled_softmax)
    check_for_leaks = leak_check(plan)
    stop = StopRequest()

    meter = callbacks.Meter()
    evaluation = Evaluation(plan.task, plan.splits["val"], spec.scoring_seed, world.rank, world.size, spec.val_examples)
    validation = callbacks.Validation(evaluation, spec.val_every, meter)
    selection = callbacks.Selection(spec.averaged_steps, meter, validation)
    interruption = callbacks.Interruption(stop, spec.max_time)
    in_order = [
        callbacks.Scheduling(spec.schedule),
        meter,
        *_added_callbacks(spec, folder),  # Here, so that those below see what they log and whether they ask to stop.
        callbacks.WholeSteps(),
        validation,
        selection,
        callbacks.MetricsLog(spec.log_every, peak_tokens_per_second(plan, world), meter, validation, folder, show),
        interruption,
        callbacks.Checkpointing(spec.checkpoint_every, meter, folder),
        LeakGuard(check_for_leaks, meter, interruption, may_be_altered=bool(spec.callbacks)),
    ]
    with gpu_kernels(world.device), _quiet_lightning():
        trainer = _trainer(module, spec, in_order, loggers, folder)
        _compile(module, plan, folder)  # Now that the trainer has said whether kernels must be deterministic.
        with stop.listening():
            trainer.fit(module, datamodule=data, ckpt_path=resume.path if resume else None, weights_only=True)

    model = plan.trained_model(interruption.weights or selection.weights, plan.task.tokenizer)
    if interruption.happened:
        return Fitted(model, interrupted=True, signal=interruption.signal)
    check_for_leaks(model.module.to(world.device))
    notice(f"The check for leaks passed before and after training, up to {check_for_leaks.longest:,} tokens.")
    is_final_score = not (world.gpu or spec.callbacks or spec.val_examples)
    return Fitted(model, interrupted=False, validated=selection.means if is_final_score else None)


def _compile(module: TaskModule, plan: Plan, folder: RunFolder) -> None:
    """Before the clock starts. The result says what came of it."""
    spec, result = module.spec, folder.read_result()
    if spec.compiled in ("passes", "cuda_graphs"):
        module.configure_model()
        try:
            source = result.fingerprints.get("source")
            module.compiled_pass = compile_pass(plan, module.model, spec, module.world, source)
        except Exception as error:  # The compiler has many kinds, and the run does not depend on it.
            cause = shorten(describe(error), 300)
            if spec.compiled == "cuda_graphs":  # After a failed capture, CUDA may not work at all.
                raise InputError(f"trainer.compile=cuda_graphs failed: {cause}. Pass trainer.compile=auto.") from None
            notice(f"Training without compiling, which failed: {cause}")
    compiled = spec.compiled == "blocks" or module.compiled_pass is not None
    if module.world.leads and result.resolved.get("compile") != compiled:
        folder.update_result(resolved=result.resolved | {"compile": compiled})


def _added_callbacks(spec: RunSpec, folder: RunFolder) -> list[Callback]:
    added = [instantiate(component, Callback, key) for key, component in spec.callbacks.items()]
    for callback in added:
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:  # Otherwise the logger would choose.
            callback.dirpath = str(folder.checkpoints)
    if spec.patience:
        added.append(EarlyStopping("val/loss", patience=spec.patience))
    return added


def _trainer(
    module: TaskModule, spec: RunSpec, in_order: list[Callback], loggers: Sequence[Logger], folder: RunFolder
) -> Trainer:
    world = module.world
    trainer = Trainer(
        accelerator=world.device.type,
        devices=[world.device_index] if world.gpu else 1,
        num_nodes=world.size,
        strategy=_strategy(module),
        plugins=[_Started(world), AtomicCheckpointIO(), precision_plugin(spec.step.precision, world.device)],
        callbacks=in_order,
        logger=list(loggers) or False,
        log_every_n_steps=0,  # `MetricsLog` says when.
        max_steps=spec.steps,
        max_epochs=-1,
        check_val_every_n_epoch=None,
        accumulate_grad_batches=spec.step.passes,
        gradient_clip_val=spec.step.optim.clip_norm,
        deterministic=spec.step.deterministic,
        default_root_dir=folder.path,
        use_distributed_sampler=False,
        enable_checkpointing=any(isinstance(callback, CheckpointCallback) for callback in in_order),
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # Before each pass Lightning sends a flag for SIGTERM through the GPUs and waits for it, and no setting stops that
    # (its issue 21487). `Interruption` does the same job on the hosts.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer


def _strategy(module: TaskModule) -> Strategy | str:
    world = module.world
    if module.spec.sharded:
        return ModelParallelStrategy(world.size, tensor_parallel_size=1, save_distributed_checkpoint=False)
    if world.size > 1:
        # DDP regroups its gradients after its first step, unless it looks for unused ones. From three ranks on, the
        # grouping decides the order of the sums, so a resumed run would round one step differently.
        fixed_order = world.size > 2 and (module.spec.deterministic or not world.gpu)
        looks = fixed_order or module.runs_users_code  # A step may pass an expert by.
        return DDPStrategy(gradient_as_bucket_view=True, broadcast_buffers=False, find_unused_parameters=looks)
    return "auto"


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("pytorch_lightning.callbacks").setLevel(logging.INFO)  # Those speak only if the user adds them.
    with warnings.catch_warnings():
        for words in _BESIDE_THE_POINT:
            warnings.filterwarnings("ignore", f".*{words}")
        yield


class _Started(LightningEnvironment):
    """Tells Lightning that the ranks are running and joined, so that it neither starts any nor talks to SLURM.

    Each rank passes for a node of one device, since it may be unable to see the others' GPUs.
    """

    def __init__(self, world: World) -> None:
        super().__init__()
        self.world = world

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.world.rank


def precision_plugin(precision: str, device: torch.device) -> Precision:
    """Given as a plugin, fp16 is neither swapped for bf16 on a CPU nor refused under FSDP."""
    if precision == "16-mixed":
        return MixedPrecision("16-mixed", device.type, torch.amp.GradScaler(device.type))
    return MixedPrecision("bf16-mixed", device.type) if precision == "bf16-mixed" else Precision()


@contextmanager
def gpu_kernels(device: torch.device) -> Iterator[None]:
    """Choose a CUDA GPU's kernels for training. The final scores are computed outside, in true fp32."""
    if device.type != "cuda":
        yield
        return
    # Lightning reads TF32's setting through this interface, and torch raises if it was set through the other one.
    precision, cudnn = torch.get_float32_matmul_precision(), torch.backends.cuda.cudnn_sdp_enabled()
    torch.set_float32_matmul_precision("high")
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for each shape, and most batches have a new one.
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)
        torch.backends.cuda.enable_cudnn_sdp(cudnn)
