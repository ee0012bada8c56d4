"""Further losses: `losses.NAME`. They train with the model, as `model.losses`, and are not saved with it."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from tercet.config.components import factory
from tercet.config.schema import Component
from tercet.data.batching import Counts
from tercet.data.examples import Batch
from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.nn.heads import TokenHead
from tercet.tasks.base import Loss, Task

_OFFERED = ("batch", "states", "logits", "model")


def loss_factories(components: Mapping[str, Component]) -> dict[str, partial[nn.Module]]:
    factories = {}
    for name, component in components.items():
        if hasattr(nn.ModuleDict(), name):
            raise InputError(f"losses.{name} has the name of an attribute of torch's modules. Choose another name.")
        factories[name] = factory(component, nn.Module, f"losses.{name}")
        _, *asked = inspect.signature(factories[name].func.forward).parameters  # type: ignore[attr-defined]
        if unknown := [argument for argument in asked if argument not in _OFFERED]:
            raise InputError(
                f"The forward of {component['_target_']} takes {unknown[0]}, which a loss is not given. "
                f"Name any of {', '.join(_OFFERED)}."
            )
    return factories


def add_losses(model: Transformer, components: Mapping[str, Component]) -> Transformer:
    model.losses.update({name: make(model.config) for name, make in loss_factories(components).items()})
    return model


def without_losses(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value for name, value in weights.items() if not name.startswith("losses.")}


def loss_and_figures(task: Task, model: Transformer, batch: Batch, whole: Counts) -> tuple[Loss, dict[str, Tensor]]:
    """`training_loss` with the parts' `extra_loss` too, and what to log. Their `figures` are means over the layers."""
    (objective, nats), further = training_loss(task, model, batch, whole)
    modules = list(model.modules())
    heard = defaultdict(list)
    if extra := [loss for module in modules if (loss := getattr(module, "extra_loss", None)) is not None]:
        total = sum(extra)
        heard["extra_loss"].append(total)
        objective = objective + total * batch["real"].size(0) / whole.examples
    for module in modules:
        for name, value in getattr(module, "figures", {}).items():
            heard[name].append(value)
    figures: dict[str, Any] = {f"losses/{name}": value.detach() for name, value in further.items()}
    figures |= {f"parts/{name}": sum(values) / len(values) for name, values in heard.items()}
    return Loss(objective, nats), figures


def training_loss(task: Task, model: Transformer, batch: Batch, whole: Counts) -> tuple[Loss, dict[str, Tensor]]:
    """The task's loss with the further ones in its objective, and each of those by its name."""
    if not model.losses:
        return task.loss(model, batch, whole), {}
    asked = {name: inspect.signature(module.forward).parameters for name, module in model.losses.items()}
    with _outputs_of(model, with_logits=any("logits" in names for names in asked.values())) as outputs:
        objective, nats = task.loss(model, batch, whole)

    offered = {"batch": batch, "model": model, **outputs}
    n_targets = batch["targets"].size(0)
    further = {}
    for name, module in model.losses.items():
        if missing := asked[name].keys() - offered.keys():
            raise InputError(f"losses.{name} takes {missing.pop()}, and this task's model computes none.")
        mean = module(**{argument: offered[argument] for argument in asked[name]})
        if not isinstance(mean, Tensor) or mean.ndim:
            raise InputError(f"losses.{name} must return a tensor of no dimensions, such as a mean over the targets.")
        further[name] = mean if n_targets else mean.nan_to_num()  # A mean over nothing.
    share = n_targets / whole.targets if whole.targets else batch["real"].size(0) / whole.examples
    return Loss(objective + share * sum(further.values()), nats), further


@contextmanager
def _outputs_of(model: Transformer, with_logits: bool) -> Iterator[dict[str, Tensor]]:
    """Keeps the first outputs of the last stack and of a head, however the task comes to call them."""
    outputs: dict[str, Tensor] = {}

    def keep(name: str, module: nn.Module, inputs: Any, output: Tensor) -> None:
        outputs.setdefault(name, output.float())

    with ExitStack() as undo:
        undo.enter_context(model.last_stack.register_forward_hook(partial(keep, "states")))
        for name, head in model.named_children():
            if with_logits and name.endswith("_head"):
                undo.enter_context(head.register_forward_hook(partial(keep, "logits")))
                if isinstance(head, TokenHead):
                    head.holds_logits = True
                    undo.callback(setattr, head, "holds_logits", False)
        yield outputs
