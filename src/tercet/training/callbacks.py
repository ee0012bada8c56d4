"""What happens between two optimiser steps, as Lightning callbacks. `fit` lists them in the order in which they run.

Each runs on every rank, and takes its decisions alike on all.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor
from torch.distributed import ReduceOp
from torch.nn.utils import get_total_norm

from tercet.errors import DivergedError
from tercet.metrics import Scores
from tercet.models.evaluation import Evaluation, finite
from tercet.runs.folder import RunFolder
from tercet.signals import StopRequest
from tercet.training.checkpoints import LAST
from tercet.training.finetuning import add_to_mean
from tercet.training.module import TaskModule
from tercet.training.optimiser import Schedule, whole
from tercet.training.sharding import gathered

Row = dict[str, float]
Weights = dict[str, Tensor]


class StepCallback(Callback):
    """Acts once for each optimiser step, whereas Lightning calls its hook for each micro-batch."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if _ends_step(trainer, index):
            self.on_step_end(trainer, module)

    def on_step_end(self, trainer: Trainer, module: TaskModule) -> None:
        raise NotImplementedError


class Scheduling(Callback):
    """Sets the rate ahead of each pass, where a later callback can read or change it."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        rate = self.schedule(trainer.global_step + 1)
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = rate


class WholeSteps(Callback):
    """Puts off another callback's request to stop until the gradients that are accumulating have been applied."""

    asked = False

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self.asked |= trainer.should_stop
        trainer.should_stop = self.asked and _ends_step(trainer, index)


@dataclass
class Totals:
    tokens: int = 0
    seconds: float = 0.0
    nats: float = 0.0
    targets: int = 0


class Meter(Callback):
    """Counts the run's tokens and seconds, and its loss since the last logged row."""

    def __init__(self) -> None:
        self.run, self.row = Totals(), Totals()
        self._nats: Tensor | None = None  # Stays on the device between pauses, so that no step waits for it.

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._clock = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        nats = outputs["nats"] if outputs["nats"].is_mps else outputs["nats"].double()  # Apple's GPUs have no fp64.
        self._nats = nats if self._nats is None else self._nats + nats
        if _ends_step(trainer, index):
            self.run.tokens += batch.whole.tokens
            self.row.tokens += batch.whole.tokens
            self.row.targets += batch.whole.targets

    @contextmanager
    def paused(self, module: TaskModule) -> Iterator[None]:
        """Wait for the device, bring the counts up to date, and stop the clock for what is not training."""
        if self._nats is not None:  # Otherwise another callback has paused since the last step.
            self.row.nats += module.world.combine(float(self._nats))
            self._nats = None
            seconds = time.perf_counter() - self._clock
            self.run.seconds += seconds
            self.row.seconds += seconds
            _require_finite(self.row.nats, "loss", module)
        yield
        self._clock = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        return {"run": asdict(self.run), "row": asdict(self.row)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.run, self.row = Totals(**state["run"]), Totals(**state["row"])


class Validation(StepCallback):
    """Scores the validation split into `trainer.callback_metrics`, between every callback's validation hooks.

    Lightning's own loop counts micro-batches, skips the last step, and hangs FSDP if the ranks' shares are uneven.
    """

    def __init__(self, evaluation: Evaluation, every: int, meter: Meter) -> None:
        self.evaluation, self.every, self.meter = evaluation, every, meter
        self.step = 0
        self.scores: Row = {}
        self.means = Scores()
        self.weights: Weights = {}
        """Those that were scored. A callback may have put others in place for the time, such as an average."""

    def on_step_end(self, trainer: Trainer, module: TaskModule) -> None:
        if not _is_due(trainer, self.every):
            return
        with self.meter.paused(module):
            module.eval()
            _call_hooks(trainer, "on_validation_start", "on_validation_epoch_start")
            with module.uncompiled():
                self.means = self.evaluation.means(module.scoring_model().eval())
            self.weights = module.snapshot()
            scores = self.means.metrics
            _require_finite(scores["val/loss"], "validation loss", module)
            self.step = trainer.global_step
            self.scores = finite(scores)
            trainer.callback_metrics.update({name: torch.tensor(value) for name, value in self.scores.items()})
            _call_hooks(trainer, "on_validation_epoch_end", "on_validation_end")
            module.train()

    def take_weights(self) -> Weights:
        """Hand over the copy of what was last scored, so that no second one stays in memory."""
        weights = self.weights
        self.weights = {}
        return weights

    def scores_at(self, step: int) -> Row:
        return self.scores if step == self.step else {}


class Selection(StepCallback):
    """Keeps the weights that the run ends with: the best on validation, the last, or an average. It holds one copy."""

    def __init__(self, averaged_steps: range, meter: Meter, validation: Validation) -> None:
        self.averaged_steps, self.meter, self.validation = averaged_steps, meter, validation
        self.weights: Weights = {}
        self.best_loss = math.inf
        self.means: Scores | None = None
        """Of `weights` on validation, if this process has seen them. They then need not be computed again."""

    def on_step_end(self, trainer: Trainer, module: TaskModule) -> None:
        step = trainer.global_step
        validated = self.validation.take_weights()
        loss = self.validation.scores_at(step).get("val/loss", math.inf)
        if not self.averaged_steps:
            keeps = loss < self.best_loss
        elif trainer.should_stop and step < trainer.max_steps:  # It will not reach the steps to average.
            keeps = True
        else:
            keeps = len(self.averaged_steps) == 1 and step == trainer.max_steps
        if keeps:
            with self.meter.paused(module):
                self.weights = gathered(validated)
            self.best_loss = loss
            self.means = self.validation.means
        elif step in self.averaged_steps:
            with self.meter.paused(module):
                # A mean that a checkpoint of format 2 has begun holds shares of the constant weights too.
                begun = {name: value.float() for name, value in module.constant.items() if name in self.weights}
                add_to_mean(self.weights, begun | module.weights(), len(self.averaged_steps))

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "best_loss": self.best_loss}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights, self.best_loss = state["weights"], state["best_loss"]


class MetricsLog(StepCallback):
    """Writes the rows of `metrics.jsonl`, and hands each to the loggers. What any callback logs is in them too."""

    def __init__(
        self,
        every: int,
        peak: float | None,
        meter: Meter,
        validation: Validation,
        folder: RunFolder,
        show: Callable[[Row], None],
    ) -> None:
        """`peak` is the most tokens a second that the devices could take."""
        self.intervals = every, validation.every
        self.peak = peak
        self.meter, self.validation = meter, validation
        self.folder, self.show = folder, show
        self._gradient_norm: Tensor | float = math.nan

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Any) -> None:
        """The gradients are unscaled here, and not yet clipped."""
        if any(_is_due(trainer, every, ahead=1) for every in self.intervals):
            gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
            self._gradient_norm = whole(get_total_norm(gradients))

    def on_step_end(self, trainer: Trainer, module: TaskModule) -> None:
        if not any(_is_due(trainer, every) for every in self.intervals):
            return
        step, meter = trainer.global_step, self.meter
        with meter.paused(module):
            row = {"step": step, "tokens": meter.run.tokens, "seconds": meter.run.seconds}
            row["lr"] = float(trainer.optimizers[0].param_groups[0]["lr"])
            row["train/loss"] = meter.row.nats / max(1, meter.row.targets)
            row["train/grad_norm"] = float(self._gradient_norm)
            row["perf/tokens_per_second"] = meter.row.tokens / meter.row.seconds
            row["perf/mfu"] = row["perf/tokens_per_second"] / (self.peak or math.nan)
            others = trainer.callback_metrics.keys() - self.validation.scores
            row |= {name: float(trainer.callback_metrics[name]) for name in sorted(others)}
            row = finite(row | self.validation.scores_at(step))
            meter.row = Totals()
            self._gradient_norm = math.nan
            if module.world.leads:
                self.folder.append_metrics(row)
                self.show(row)
                for logger in trainer.loggers:
                    logger.log_metrics(row, step)


class Interruption(StepCallback):
    """Ends training before it is complete, for a signal or `trainer.max_time`, and keeps its latest weights."""

    def __init__(self, stop: StopRequest, max_time: float | None) -> None:
        self.stop = stop
        self.max_time = max_time or math.inf
        self.complete = False
        self.signal = 0
        self.weights: Weights = {}
        self.happened = False
        self._votes = deque[Callable[[], list[float]]]()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.stop.listen()  # In place of Lightning's handler, which can hang the ranks.
        self._deadline = time.perf_counter() + self.max_time
        trainer.should_stop = self.complete

    def on_step_end(self, trainer: Trainer, module: TaskModule) -> None:
        self.complete = trainer.should_stop or trainer.global_step == trainer.max_steps
        self._vote(module, late=time.perf_counter() > self._deadline)
        # The hosts of several GPUs each run ahead of their device. They count a step later, so as not to wait.
        lag = 1 if module.world.gpu and module.world.size > 1 else 0
        if len(self._votes) > lag:
            self._count(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        """A signal may have come during the last checkpoint."""
        self._vote(module, late=False)
        while self._votes:
            self._count(trainer, module)

    def _vote(self, module: TaskModule, late: bool) -> None:
        reason = max(self.stop.received, default=0 if late else -1)  # A signal's number, or 0 for the time.
        self._votes.append(module.world.start_combining([reason], ReduceOp.MAX))

    def _count(self, trainer: Trainer, module: TaskModule) -> None:
        [reason] = self._votes.popleft()()
        if reason > 0 or (reason == 0 and not self.complete):
            self.happened = True
            self.signal = int(reason)
            self.weights = module.weights()
            trainer.should_stop = True

    def state_dict(self) -> dict[str, Any]:
        return {"complete": self.complete}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.complete = state["complete"]


class Checkpointing(StepCallback):
    def __init__(self, every: int, meter: Meter, folder: RunFolder) -> None:
        self.every, self.meter, self.folder = every, meter, folder

    def on_step_end(self, trainer: Trainer, module: TaskModule) -> None:
        if not _is_due(trainer, self.every):
            return
        with self.meter.paused(module):
            # The loss was measured before this step's update, so it cannot vouch for the weights.
            _require_finite(whole(get_total_norm(module.parameters())).item(), "weights' norm", module)
            if module.world.leads:
                self.folder.sync_metrics()
            trainer.save_checkpoint(self.folder.checkpoints / LAST, weights_only=False)
            if module.world.leads:
                run = self.meter.run
                self.folder.update_result(steps=trainer.global_step, train_tokens=run.tokens, train_seconds=run.seconds)


def _ends_step(trainer: Trainer, index: int) -> bool:
    """Whether this micro-batch is the last of its optimiser step."""
    return (index + 1) % trainer.accumulate_grad_batches == 0


def _is_due(trainer: Trainer, every: int, ahead: int = 0) -> bool:
    step = trainer.global_step + ahead
    return step % every == 0 or step == trainer.max_steps or trainer.should_stop


def _call_hooks(trainer: Any, *hooks: str) -> None:
    for hook in hooks:
        for callback in trainer.callbacks:
            getattr(callback, hook)(trainer, trainer.lightning_module)


def _require_finite(value: float, name: str, module: TaskModule) -> None:
    if not math.isfinite(value):
        raise DivergedError(
            f"Training diverged: the {name} is {value} at step {module.global_step:,}. Any earlier checkpoint is kept "
            f"in {module.trainer.default_root_dir}. Try a lower optim.lr, a longer optim.warmup or model.norm=pre."
        )
