"""Setting Lightning up for one rank, and running it."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.plugins.precision import MixedPrecision, Precision
from pytorch_lightning.strategies import DDPStrategy, ModelParallelStrategy, Strategy

from tercet.allocator import keep_memory
from tercet.console import notice
from tercet.distributed import World
from tercet.metrics import Scores
from tercet.models.folder import TrainedModel
from tercet.runs.folder import RunFolder
from tercet.signals import StopRequest
from tercet.training import callbacks
from tercet.training.added import added_callbacks
from tercet.training.checkpoints import AtomicCheckpointIO, Checkpoint
from tercet.training.leaks import LeakGuard, leak_check
from tercet.training.module import TaskData, TaskModule
from tercet.training.plan import Plan

# Lightning's advice on matters that are settled here: resuming, and who starts the ranks.
_BESIDE_THE_POINT = (
    "resuming from a checkpoint that ended|LeafSpec|GPU available|`srun` command|WeightAveraging callback with"
)


class Fitted(NamedTuple):
    weights: callbacks.Weights
    """The selected ones or, if training was interrupted, the latest."""
    interrupted: bool
    signal: int
    validated: Scores | None
    """What `weights` scored on validation, if that is known in true fp32."""


def fit(
    plan: Plan,
    world: World,
    folder: RunFolder,
    resume: Checkpoint | None = None,
    show: Callable[[callbacks.Row], None] = lambda row: None,
    loggers: Sequence[Logger] = (),
) -> Fitted:
    """Train in an open run folder to the last step, or until asked to stop."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    keep_memory()
    config, stop, module, meter = plan.config, StopRequest(), TaskModule(plan, world), callbacks.Meter()
    added, check = added_callbacks(config), leak_check(plan)
    may_be_altered = bool(added)
    if config.trainer.patience:
        added.append(EarlyStopping("val/loss", patience=config.trainer.patience))
    in_order = [
        meter,
        *added,  # A callback's place is here, so that those below see what it logs and whether it asks to stop.
        callbacks.WholeSteps(),
        validation := callbacks.Validation(module, meter),
        selection := callbacks.Selection(config.checkpoint, plan.steps, meter, validation),
        callbacks.MetricsLog(module, meter, validation, folder, show),
        interruption := callbacks.Interruption(stop, config.trainer.max_time),
        callbacks.Checkpointing(config.checkpoint.every_n_steps or plan.val_every, meter, folder),
        LeakGuard(check, meter, interruption, may_be_altered),
    ]
    precision = precision_plugin(folder.read_result().resolved["precision"], world.device)
    with stop.listening(), gpu_kernels(world.device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*({_BESIDE_THE_POINT})")
        trainer = Trainer(
            accelerator=world.device.type,
            devices=[world.device_index] if world.gpu else 1,
            num_nodes=world.size,
            strategy=_strategy(module),
            plugins=[_Started(world), AtomicCheckpointIO(), precision],
            callbacks=in_order,
            logger=list(loggers) or False,
            log_every_n_steps=0,  # `MetricsLog` says when.
            max_steps=plan.steps,
            max_epochs=-1,
            check_val_every_n_epoch=None,
            accumulate_grad_batches=module.passes,
            gradient_clip_val=config.optim.clip_norm,
            deterministic=config.trainer.deterministic,
            default_root_dir=folder.path,
            use_distributed_sampler=False,
            enable_checkpointing=any(isinstance(callback, ModelCheckpoint) for callback in added),
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        data = TaskData(plan, world, resume.step if resume else 0)
        trainer.fit(module, datamodule=data, ckpt_path=resume.path if resume else None, weights_only=True)
    if interruption.weights:
        return Fitted(interruption.weights, True, interruption.signal, None)
    check(TrainedModel.build(plan.spec, plan.task.tokenizer, selection.weights).module.to(world.device))
    notice(f"The check for leaks passed before and after training, up to {check.longest:,} tokens.")
    return Fitted(selection.weights, False, 0, None if world.gpu or may_be_altered else selection.means)


def _strategy(module: TaskModule) -> Strategy | str:
    world, plan = module.world, module.plan
    if module.sharded:
        return ModelParallelStrategy(world.size, tensor_parallel_size=1, save_distributed_checkpoint=False)
    if world.size > 1:
        # DDP regroups its gradients after its first step, unless it looks for unused ones. From three ranks on, the
        # grouping decides the order of the sums, so a resumed run would round one step differently.
        fixed_order = world.size > 2 and (plan.config.trainer.deterministic or not world.gpu)
        looks = fixed_order or bool(plan.spec.users_parts)  # A step may pass an expert by.
        return DDPStrategy(gradient_as_bucket_view=True, broadcast_buffers=False, find_unused_parameters=looks)
    return "auto"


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
