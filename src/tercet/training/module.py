"""A task and its model as a LightningModule."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import checkpoint

from tercet.data.batching import MicroBatch
from tercet.distributed import World
from tercet.migrations.checkpoints import upgrade_checkpoint
from tercet.models.spec import ModelSpec
from tercet.models.weights import LazyWeights, Undrawn
from tercet.nn.architectures import Transformer
from tercet.nn.block import Block, SideInputs
from tercet.tasks.base import Loss, Task
from tercet.training.compiled_pass import CompiledPass
from tercet.training.finetuning import merged
from tercet.training.losses import loss_and_figures, without_losses
from tercet.training.optimiser import build_optimiser, whole
from tercet.training.run_spec import StepSpec
from tercet.training.sharding import block_by_block, copied, gathered


class TaskModule(LightningModule):
    def __init__(
        self,
        model: Transformer,
        model_spec: ModelSpec,
        task: Task,
        spec: StepSpec,
        world: World,
        constant: Mapping[str, Tensor] | None = None,
    ) -> None:
        """The `constant` weights are in the model already and stay as they are, so they are never copied or saved."""
        super().__init__()
        self.constant = constant or {}
        self.strict_loading = not constant
        self.model, self.model_spec, self.task = model, model_spec, task
        self.spec, self.world = spec, world
        self.runs_users_code = bool(model_spec.users_parts or model.losses)
        self.compiled_pass: CompiledPass | None = None
        self._configured = False

    def configure_model(self) -> None:
        if self._configured:  # Weight averaging calls this ahead of the trainer.
            return
        self._configured = True
        # Blocks are gathered in the precision that they compute in. The embeddings and heads stay in fp32.
        mixed = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(self.spec.precision)
        policy = MixedPrecisionPolicy(mixed, reduce_dtype=torch.float32, cast_forward_inputs=False)
        if mixed and not self.spec.sharded:  # What was published in 16 bits need not be widened, only to be cast again.
            for name, value in self.constant.items():
                self.model.get_parameter(name).data = value
        for block in self.model.blocks():
            forward = torch.compile(block.forward, dynamic=True) if self.spec.compiled == "blocks" else block.forward
            if self.spec.activation_checkpointing:  # Outside: the compiler gives up on what is inside.
                forward = partial(_checkpointed, forward)
            block.forward = forward  # type: ignore[method-assign]  # In place, so the weights keep their names.
            if self.spec.sharded:
                if self.runs_users_code:
                    block.register_forward_hook(_output_last)
                fully_shard(block, mesh=self.device_mesh["data_parallel"], mp_policy=policy)  # type: ignore[index]
        if self.spec.sharded:
            fully_shard(self, mesh=self.device_mesh["data_parallel"])  # type: ignore[index]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        dtype = torch.bfloat16 if self.spec.precision == "bf16-mixed" else torch.float32
        return build_optimiser(self.model, self.spec.optim, dtype)

    def forward(self, part: MicroBatch) -> Loss:
        if self.compiled_pass and self.compiled_pass.takes(part):
            loss, figures = self.compiled_pass(part)
        elif self.runs_users_code:
            loss, figures = loss_and_figures(self.task, self.model, part.batch, part.whole)
        else:
            return self.task.loss(self.model, part.batch, part.whole)
        for name, value in figures.items():
            self.log(name, value, logger=False, batch_size=1)
        return loss

    def training_step(self, part: MicroBatch, index: int) -> dict[str, Tensor]:
        self._reseed(index % self.spec.passes)
        loss = self(part)
        # The parts must add up, but the strategies average over ranks, and Lightning over passes.
        objective = loss.objective * (part.weight * self.world.size * self.spec.passes)
        return {"loss": objective, "nats": loss.nats.detach() * part.weight}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A run resumes at the start of a step, and may split its steps into another number of passes."""
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        for count in ("total", "current"):
            progress[count] = dict.fromkeys(progress[count], 0)
        constant = set(map(self.model.get_parameter, self.constant))
        for name, parameter in self.named_parameters(remove_duplicate=False):  # A tied matrix has two names.
            if parameter in constant:
                checkpoint["state_dict"].pop(name, None)  # Under FSDP only the first rank has them.

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        upgrade_checkpoint(checkpoint)

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of this rank's part of the weights that can change."""
        weights = without_losses(self.model.weights())
        return copied({name: value for name, value in weights.items() if name not in self.constant})

    def weights(self) -> dict[str, Tensor]:
        """The same of all ranks, on the CPU. Every rank must take part."""
        return gathered(self.snapshot())

    def whole_model(self) -> Transformer:
        """The model as one rank can run it alone. A sharded one would wait for the others in every block."""
        if not self.spec.sharded:
            return self.model
        model, weights = self._plain()
        model.load_weights(weights)
        return model.to(self.device)

    def scoring_model(self) -> Transformer:
        """The model in fp32, for as many passes on each rank. Of a sharded one, it holds one block at a time."""
        return block_by_block(*self._plain(), self.device) if self.spec.sharded else self.model

    def _plain(self) -> tuple[Transformer, Mapping[str, Tensor]]:
        """An empty model without shards or adapters, and its weights, each of which is gathered when it is read."""
        shards = without_losses(self.model.weights())
        weights = LazyWeights({name: partial(whole, shard) for name, shard in shards.items()})
        with Undrawn():
            return self.model_spec.build_transformer(self.task), merged(weights, self.spec.lora_scale)

    def uncompiled(self) -> AbstractContextManager[Any]:
        """For passes outside training, each of which would compile another graph."""
        return torch.compiler.set_stance("force_eager") if self.spec.compiled == "blocks" else nullcontext()

    def _reseed(self, pass_number: int) -> None:
        """Dropout's noise follows from where the run is, so a checkpoint needs no random state."""
        place = [self.spec.noise_seed, self.spec.steps_before + self.global_step, self.world.rank, pass_number]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.world.gpu:
            torch.get_device_module(self.world.device).manual_seed(seed)


def _checkpointed(forward: Callable[..., Any], x: Tensor, side: SideInputs, *more: Any, **named: Any) -> Any:
    """Run a block, and again in the backward pass. Both times it must find `side.shared` as it is now."""
    shared = dict(side.shared)

    def run(x: Tensor) -> tuple[Any, dict[str, Any]]:
        as_it_was = copy.copy(side)
        as_it_was.shared = dict(shared)
        return forward(x, as_it_was, *more, **named), as_it_was.shared

    output, side.shared = checkpoint(run, x, use_reentrant=False)
    return output


def _output_last(block: Block, inputs: Any, output: Any) -> Any:
    """FSDP gathers a block's weights when the backward pass reaches its output. So it must get there first."""
    return output.clone() if isinstance(output, Tensor) else output
