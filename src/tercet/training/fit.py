"""Setting Lightning up for one rank, and running it."""

import logging
import warnings
from collections.abc import Callable

from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy, ModelParallelStrategy, Strategy

from tercet.allocator import keep_memory
from tercet.runs.folder import RunFolder
from tercet.signals import StopRequest
from tercet.training.checkpoints import AtomicCheckpointIO, Checkpoint
from tercet.training.module import TaskData, TaskModule
from tercet.training.overseer import Overseer, Row
from tercet.training.plan import Plan
from tercet.training.precision import gpu_kernels, precision_plugin
from tercet.training.world import World

# Lightning's advice on matters that are settled here: resuming, and who starts the ranks.
_BESIDE_THE_POINT = (
    "resuming from a checkpoint that ended",
    "LeafSpec",
    "GPU available",
    "`srun` command",
)


def fit(
    plan: Plan, world: World, folder: RunFolder, precision: str, resume: Checkpoint | None, log: Callable[[Row], None]
) -> Overseer:
    """Train to the last step, or until asked to stop. The overseer then holds the counts and the chosen weights."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    keep_memory()
    stop, module = StopRequest(), TaskModule(plan, world)
    overseer = Overseer(module, folder, log, stop)
    with stop.listening(), gpu_kernels(world.device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*({'|'.join(_BESIDE_THE_POINT)})")
        trainer = Trainer(
            accelerator=world.device.type,
            devices=[world.device_index] if world.gpu else 1,
            num_nodes=world.size,
            strategy=_strategy(world, module.sharded, plan.config.trainer.deterministic),
            plugins=[_Started(world), AtomicCheckpointIO(), precision_plugin(precision, world.device)],
            callbacks=[overseer],
            max_steps=plan.steps,
            max_epochs=-1,
            accumulate_grad_batches=module.passes,
            gradient_clip_val=plan.config.optim.clip_norm,
            deterministic=plan.config.trainer.deterministic,
            default_root_dir=folder.path,
            use_distributed_sampler=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        data = TaskData(plan, world, resume.step if resume else 0)
        trainer.fit(module, datamodule=data, ckpt_path=resume.path if resume else None, weights_only=True)
    return overseer


def _strategy(world: World, sharded: bool, deterministic: bool) -> Strategy | str:
    if sharded:
        return ModelParallelStrategy(world.size, tensor_parallel_size=1, save_distributed_checkpoint=False)
    if world.size > 1:
        # DDP regroups its gradients after its first step, unless it looks for unused ones. From three ranks on, the
        # grouping decides the order of the sums, so a resumed run would round one step differently.
        fixed_order = world.size > 2 and (deterministic or not world.gpu)
        return DDPStrategy(gradient_as_bucket_view=True, broadcast_buffers=False, find_unused_parameters=fixed_order)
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
