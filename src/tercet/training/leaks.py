"""When a run's model is checked for leaks, and how hard. `models/soundness.py` has the check itself."""

from dataclasses import replace
from typing import Any

from pytorch_lightning import Callback, Trainer

from tercet.config.components import is_ours
from tercet.models.probes import choose_probes
from tercet.models.soundness import LeakCheck
from tercet.training.added import added_components
from tercet.training.callbacks import Interruption, Meter
from tercet.training.plan import Plan

# Each position is always tried at the longest lengths. Tercet's own classes are tested at the shorter ones.
_LENGTHS_FOR_OUR_CODE, _LENGTHS_FOR_OTHER_CODE = 4, 128


def leak_check(plan: Plan) -> LeakCheck:
    config, task = plan.config, plan.task
    scored = list(plan.held_out.values())
    for length in config.data.eval_lengths:
        scored += [replace(task, length=length).examples(plan.splits[name]) for name in plan.held_out]
    probes = choose_probes(task, plan.batches.examples, scored, plan.spec.position_limits().max_length)

    classes = {f"{group}={component.get('name')}": component for group, component in plan.spec.components.items()}
    classes |= added_components(config)
    suspects = [f"{key} ({component['_target_']})" for key, component in classes.items() if not is_ours(component)]
    if not suspects:
        return LeakCheck(task, probes, "The model", _LENGTHS_FOR_OUR_CODE)
    return LeakCheck(task, probes, " or ".join(suspects), _LENGTHS_FOR_OTHER_CODE)


class LeakGuard(Callback):
    """Checks the model as the callbacks before this one have left it."""

    def __init__(self, check: LeakCheck, meter: Meter, interruption: Interruption, may_be_altered: bool) -> None:
        """Unless it `may_be_altered`, the check of the selected weights stands for one at the end of training."""
        self.check = check
        self.meter = meter
        self.interruption = interruption
        self.may_be_altered = may_be_altered

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        with self.meter.paused(module), module.uncompiled():
            self.check(module.whole_model())

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if self.may_be_altered and not self.interruption.happened:
            with module.uncompiled():
                self.check(module.whole_model())
