"""A pass of training, from the batch to the loss and its gradients, as one compiled program or CUDA graph."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tercet.console import notice
from tercet.data.batching import Counts, MicroBatch, micro_batch, moved
from tercet.distributed import World
from tercet.files import cached
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Loss, Task
from tercet.training.compiling import program_of
from tercet.training.cuda_graphs import CudaGraphs
from tercet.training.losses import loss_and_figures
from tercet.training.plan import Plan
from tercet.training.program import Program, Tensors, compile_program
from tercet.training.run_spec import StepSpec

_SAMPLED_STEPS = 32
_TOLERANCE, _MIXED_TOLERANCE = 0.001, 0.02  # A gradient gets ten times these, since rounding can switch a ReLU.


class CompiledPass:
    """Stands in for `loss_and_figures` of one model, on the batches that it `takes`."""

    def __init__(self, program: Program | CudaGraphs, model: Transformer) -> None:
        self.program, self.model = program, model

    @cached_property
    def weights(self) -> Tensors:
        """Found at the first pass, since a model gets new buffers when it moves to its device."""
        return _weights(self.model)

    def takes(self, part: MicroBatch) -> bool:
        return self.program.takes(_data(part))

    def __call__(self, part: MicroBatch) -> tuple[Loss, Tensors]:
        outputs = self.program(self.weights, _data(part))
        learners = {name: weight for name, weight in self.weights.items() if name in outputs}
        gradients = [outputs.pop(name) for name in learners]
        objective = _KnownGradients.apply(outputs.pop("objective"), gradients, *learners.values())
        return Loss(objective, outputs.pop("nats")), outputs


def compile_pass(plan: Plan, model: Transformer, spec: StepSpec, world: World, source: str | None) -> CompiledPass:
    """`source` is the digest of the user's code."""
    samples = _samples(plan, world.size * spec.passes, world.device)
    spare = copy.deepcopy(model).to(world.device).train()  # Tracing and checking both alter a model.
    function, weights = _Pass(plan.task, spare, world.device_type, spec.precision), _weights(spare)

    def make(folder: Path) -> None:
        notice("Compiling the training step, which takes a minute or so. Later runs of this model will reuse it.")
        compile_program(function.with_gradients, weights, [samples[len(samples) // 2], *samples], folder)

    with torch.random.fork_rng(devices=[]):
        program: Program | CudaGraphs
        if spec.compiled == "cuda_graphs":
            program = CudaGraphs(function.with_gradients, weights, samples)
        else:
            key = {
                "model": [program_of(plan), plan.task.tokenizer.digest, source],
                "weights": [[name, x.shape, str(x.dtype), x.requires_grad] for name, x in weights.items()],
                "batches": [[x.shape for x in data.values()] for data in samples],
                "machine": [torch.get_num_threads(), torch.__version__, dict(torch.cpu.get_capabilities())],
                "kernels": [spec.precision, spec.deterministic],
            }
            program = Program(cached("programs", key, make, code=("nn", "tasks", "training")))
        taken = list(filter(program.takes, samples))
        for data in taken[0], taken[-1]:  # The second also shows up a part that counts its calls.
            _require_agreement(program, function, weights, data)
    return CompiledPass(program, model)


def _samples(plan: Plan, n_parts: int, device: torch.device) -> list[Tensors]:
    """What a pass is given, the narrowest first. They are the same for every seed, and so is the program."""
    batches, samples = plan.sample_batches, []
    for step in range(_SAMPLED_STEPS):
        batch, whole, weight = micro_batch(batches.at(step), step % n_parts, n_parts)
        if sampled := plan.sampled_softmax:
            batch = sampled.with_candidates(batch, step, _SAMPLED_STEPS)
        samples.append(_data(MicroBatch(moved(batch, device), whole, weight)))
    return sorted(samples, key=lambda data: data["tokens"].size(1))


class _Pass(nn.Module):
    def __init__(self, task: Task, model: Transformer, device_type: str, precision: str) -> None:
        super().__init__()
        self.task, self.model = task, model
        self.device_type = device_type
        self.mixed = precision == "bf16-mixed"

    def forward(self, inputs: Tensors) -> tuple[Loss, Tensors]:
        whole = Counts(*(inputs[f"whole.{name}"].size(0) for name in Counts._fields))
        batch = {name: x for name, x in inputs.items() if "." not in name}
        with torch.autocast(self.device_type, torch.bfloat16, self.mixed, cache_enabled=False):
            return loss_and_figures(self.task, self.model, batch, whole)

    def with_gradients(self, inputs: Tensors) -> Tensors:
        """Each gradient has the name of its weight. A weight that the pass does not read has none."""
        weights = {name: x for name, x in inputs.items() if name.startswith("model.")}
        loss, figures = torch.func.functional_call(self, weights, (inputs,))
        learners = {name: x for name, x in weights.items() if x.requires_grad}
        gradients = torch.autograd.grad(loss.objective, list(learners.values()), allow_unused=True)
        outputs = loss._asdict() | figures | dict(zip(learners, gradients, strict=True))
        return {name: torch.as_tensor(x).detach() for name, x in outputs.items() if x is not None}


def _weights(model: Transformer) -> Tensors:
    return dict([*model.named_parameters("model"), *model.named_buffers("model")])


def _data(part: MicroBatch) -> Tensors:
    """One program serves batches with padding and without. A count that varies can reach it only as a size."""
    counts = {f"whole.{name}": part.batch["real"].new_empty(count) for name, count in part.whole._asdict().items()}
    return {name: x for name, x in part.batch.items() if name != "unpadded"} | counts


def _require_agreement(program: Program | CudaGraphs, eager: _Pass, weights: Tensors, data: Tensors) -> None:
    """Each run checks, so that neither the compiler nor a stale cache can change a result unseen."""
    torch.manual_seed(0)
    for weight in weights.values():
        if weight.requires_grad:  # A matrix that starts at zero would hide the gradients before it.
            weight.detach().add_(torch.randn_like(weight), alpha=0.02)
    torch.manual_seed(0)
    expected = eager.with_gradients(weights | data)
    torch.manual_seed(0)
    found = program(weights, data)
    # Some gradients, such as those of the keys' bias, are nothing but rounding.
    floor = 1e-2 * nn.utils.get_total_norm([expected[name] for name in expected if name in weights])
    for name, value in expected.items():
        scale = 10 * (value.norm() + floor) if name in weights else value.float().norm() + 1e-3
        if not torch.dist(found[name].float(), value.float()) <= scale * (
            _MIXED_TOLERANCE if eager.mixed else _TOLERANCE
        ):
            raise ArithmeticError(f"the compiled step and the eager one disagree at {name}")


class _KnownGradients(torch.autograd.Function):
    """Hands autograd the gradients that came with an objective, so that accumulation and DDP work as ever."""

    @staticmethod
    def forward(ctx: Any, objective: Tensor, gradients: list[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return objective.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return None, None, *torch._foreach_mul(gradients, scale)
