"""What happens between two steps: counting, validation, logging, checkpoints and stopping."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor
from torch.distributed import ReduceOp

from tercet.data.batching import Share
from tercet.errors import InputError
from tercet.runs.folder import RunFolder
from tercet.signals import StopRequest
from tercet.tasks.evaluation import Evaluation, finite
from tercet.training.checkpoints import LAST
from tercet.training.module import TaskModule
from tercet.training.optimiser import whole
from tercet.training.selection import Selection, Weights
from tercet.training.utilisation import peak_tokens_per_second

Row = dict[str, float]

OUT_OF_TIME = 1
"""As a reason to stop, it ranks below the numbers of the signals that we listen for."""


@dataclass
class Tally:
    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    """In training steps. Validation and checkpoints do not count."""


@dataclass
class Pending:
    """Since the last logged row."""

    since: Tally = field(default_factory=Tally)
    nats: float = 0.0
    targets: int = 0


class Overseer(Callback):
    """Runs on every rank, and takes each decision alike on all."""

    def __init__(self, module: TaskModule, folder: RunFolder, log: Callable[[Row], None], stop: StopRequest) -> None:
        self.module, self.folder, self.log_row, self.stop = module, folder, log, stop
        self.plan, self.world = plan, world = module.plan, module.world
        self.steps, self.val_every = plan.steps, plan.val_every
        self.validation = Evaluation(plan.task, plan.splits["val"], plan.config.data.split_seed, world.rank, world.size)
        self.selection = Selection(plan.config.checkpoint, plan.steps)
        self.tally, self.pending = Tally(), Pending()
        self.peak = peak_tokens_per_second(plan, world)
        self.stopped_by = 0
        self.weights_at_stop: Weights = {}
        self._nats: Tensor | float = 0.0  # Stays on the device between rows, so that no step waits for it.

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.stop.listen()  # In place of Lightning's handler, which can hang the ranks.
        self._clock = time.perf_counter()
        self._deadline = self._clock + (self.plan.config.trainer.max_time or math.inf)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, share: Share, index: int) -> None:
        self._nats = self._nats + outputs["nats"].double()
        if trainer.global_step == self.tally.step:  # More passes of this step are to come.
            return
        step = self.tally.step = trainer.global_step
        self.tally.tokens += share.whole.tokens
        self.pending.targets += share.whole.targets

        def due(every: int) -> bool:
            return step % every == 0 or step == self.steps

        config = self.plan.config
        self.stopped_by = 0 if step == self.steps else self._agree_on_stopping()
        validating = due(self.val_every)
        logging = validating or due(config.trainer.log_every_n_steps)
        saving = bool(self.stopped_by) or due(config.checkpoint.every_n_steps or self.val_every)
        if not (logging or saving or step in self.selection.averaged_steps):
            return

        self._settle()
        scores = self._validate() if validating else {}
        self.selection.consider(step, scores.get("val/loss"), self.module.weights)
        if logging:
            self._log(scores)
        if saving:
            self._save(trainer)
        if self.stopped_by:
            self.weights_at_stop = self.module.weights()
            trainer.should_stop = True
        self._clock = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        return {"tally": asdict(self.tally), "pending": asdict(self.pending), "selection": self.selection.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tally = Tally(**state["tally"])
        self.pending = Pending(**state["pending"] | {"since": Tally(**state["pending"]["since"])})
        self.selection.load_state_dict(state["selection"])

    def _agree_on_stopping(self) -> int:
        late = time.perf_counter() > self._deadline
        reason = max(self.stop.received, default=OUT_OF_TIME * late)
        return int(self.world.combine(reason, ReduceOp.MAX))

    def _settle(self) -> None:
        """Wait for the device, and bring the counts up to date."""
        self.pending.nats += self.world.combine(float(self._nats))
        self._nats = 0.0
        self.tally.seconds += time.perf_counter() - self._clock
        self._require_finite(self.pending.nats, "loss")

    def _validate(self) -> Row:
        model = self.module.whole_model()
        with torch.compiler.set_stance("force_eager") if self.module.compiled else nullcontext():  # No second graph.
            scores = self.validation.means(model.eval())
        model.train()
        self._require_finite(scores["val/loss"], "validation loss")
        return finite(scores)

    def _log(self, scores: Row) -> None:
        tally, since = self.tally, self.pending.since
        progress = {
            "train/loss": self.pending.nats / max(1, self.pending.targets),
            "lr": self.module.schedule(tally.step),
            "perf/tokens_per_second": (tally.tokens - since.tokens) / (tally.seconds - since.seconds),
        }
        if self.peak:
            progress["perf/mfu"] = progress["perf/tokens_per_second"] / self.peak
        self.pending = Pending(replace(tally))
        if self.world.leads:
            row = asdict(tally) | progress | scores
            self.folder.append_metrics(row)
            self.log_row(row)

    def _save(self, trainer: Trainer) -> None:
        # The loss was measured before this step's update, so it cannot vouch for the weights.
        self._require_finite(whole(torch.nn.utils.get_total_norm(self.module.parameters())).item(), "weights' norm")
        if self.world.leads:
            self.folder.sync_metrics()
        trainer.save_checkpoint(self.folder.checkpoints / LAST, weights_only=False)
        if self.world.leads:
            counts = {"steps": self.tally.step, "train_tokens": self.tally.tokens, "train_seconds": self.tally.seconds}
            self.folder.update_result(**counts)

    def _require_finite(self, value: float, name: str) -> None:
        if not math.isfinite(value):
            raise InputError(
                f"Training diverged: the {name} is {value} at step {self.tally.step:,}. Any earlier checkpoint is "
                f"kept in {self.folder.checkpoints}. Try a lower optim.lr, a longer optim.warmup or model.norm=pre."
            )
