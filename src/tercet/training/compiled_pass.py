"""A pass of training on a CPU, from the batch to the loss and its gradients, as one program that runs share."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tercet.config.validation import plain
from tercet.console import notice
from tercet.data.batching import Batches, Counts, MicroBatch, micro_batch
from tercet.files import cached
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Loss, Task
from tercet.training.losses import loss_and_figures
from tercet.training.plan import Plan
from tercet.training.program import Program, Tensors, compile_program

_SAMPLED_STEPS = 32
_TOLERANCES = {"32-true": 1e-2, "bf16-mixed": 0.2}  # Rounding can switch a ReLU. A fault is off by far more.


class CompiledPass:
    """Stands in for `loss_and_figures` of one model, on the batches that it `takes`."""

    def __init__(self, program: Program, model: Transformer) -> None:
        self.program = program
        self.weights = _weights(model)
        self.learners = [name for name in self.weights if name in program.outputs]

    def takes(self, part: MicroBatch) -> bool:
        return self.program.takes(_data(part))

    def __call__(self, part: MicroBatch) -> tuple[Loss, Tensors]:
        outputs = self.program(self.weights | _data(part))
        gradients = [outputs.pop(name) for name in self.learners]
        objective = _KnownGradients.apply(outputs.pop("objective"), gradients, *map(self.weights.get, self.learners))
        return Loss(objective, outputs.pop("nats")), outputs


def compile_pass(plan: Plan, model: Transformer, precision: str, n_parts: int, source: str | None) -> CompiledPass:
    """For a step that is split into `n_parts`. `source` is the digest of the user's code."""
    config = plan.config
    batches = Batches(plan.batches.examples, config.data.batch_tokens, seed=0)  # Every seed gets the same program.
    parts = (micro_batch(batches.at(step), step % n_parts, n_parts) for step in range(_SAMPLED_STEPS))
    by_width = sorted(map(_data, parts), key=lambda data: data["tokens"].size(1))
    samples = [by_width[len(by_width) // 2], *by_width]

    function = _Pass(plan.task, copy.deepcopy(model).train(), precision)  # Tracing leaves its marks on a model.
    weights = _weights(function.model)

    def make(folder: Path) -> None:
        notice("Compiling the training step, which takes a minute or so. Later runs of this model will reuse it.")
        compile_program(function.with_gradients, weights, samples, folder)

    key = {
        "model": [plain(plan.spec), config.losses, plain(config.finetune), plan.task.tokenizer.digest, source],
        "weights": [[name, x.shape, str(x.dtype), x.requires_grad] for name, x in weights.items()],
        "batches": [[x.shape for x in data.values()] for data in samples],
        "machine": [precision, torch.get_num_threads(), torch.__version__, dict(torch.cpu.get_capabilities())],
    }
    with torch.random.fork_rng(devices=[]):
        program = Program(cached("programs", key, make, code=("nn", "tasks", "training")))
        widest = next(filter(program.takes, reversed(samples)))
        _require_agreement(program, function.with_gradients, weights, widest, _TOLERANCES[precision])
    return CompiledPass(program, model)


class _Pass(nn.Module):
    def __init__(self, task: Task, model: Transformer, precision: str) -> None:
        super().__init__()
        self.task, self.model = task, model
        self.mixed = precision == "bf16-mixed"

    def forward(self, inputs: Tensors) -> tuple[Loss, Tensors]:
        whole = Counts(*(inputs[f"whole.{name}"].size(0) for name in Counts._fields))
        batch = {name: x for name, x in inputs.items() if "." not in name}
        with torch.autocast("cpu", torch.bfloat16, self.mixed, cache_enabled=False):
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
    counts = {f"whole.{name}": torch.empty(count, dtype=torch.uint8) for name, count in part.whole._asdict().items()}
    return {name: x for name, x in part.batch.items() if name != "unpadded"} | counts


def _require_agreement(
    program: Program, eager: Callable[[Tensors], Tensors], weights: Tensors, data: Tensors, tolerance: float
) -> None:
    """Each run checks, so that neither the compiler nor a stale cache can change a result unseen."""
    torch.default_generator.manual_seed(0)
    for weight in weights.values():
        if weight.requires_grad:  # A matrix that starts at zero would hide the gradients before it.
            weight.detach().add_(torch.randn_like(weight), alpha=0.02)
    results = []
    for function in (eager, program):
        torch.default_generator.manual_seed(0)
        results.append(function(weights | data))
    expected, found = results
    # Some gradients, such as those of the keys' bias, are nothing but rounding.
    floor = 1e-2 * nn.utils.get_total_norm([expected[name] for name in expected if name in weights])
    for name in expected:
        if not torch.dist(found[name].float(), expected[name].float()) <= tolerance * (expected[name].norm() + floor):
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
        return None, None, *(gradients if scale == 1 else torch._foreach_mul(gradients, scale))
