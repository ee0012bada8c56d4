"""Starting from another model's weights."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from tercet.data.history import History
from tercet.errors import InputError
from tercet.interop.importing import find_model
from tercet.models.folder import TrainedModel
from tercet.models.lineage import history_of, weights_digest
from tercet.models.spec import ModelSpec
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Settings

_MEANINGS = ("labels", "problem", "low", "high")  # The task settings that say what a head's outputs stand for.


@dataclass(frozen=True)
class InitModel:
    name: str
    folder: Path
    model: TrainedModel
    history: History

    @classmethod
    def load(cls, name: str, spec: ModelSpec) -> Self:
        folder = find_model(name)
        stored = ModelSpec.read(folder / "config.json")
        if stored.arch not in (fitting := spec.task_class.architectures):
            raise InputError(
                f"init={name} has arch={stored.arch}, which cannot learn task={spec.task['name']}. "
                f"Start from a model with arch={' or arch='.join(fitting)}."
            )
        if wanted := [f"{key}={value}" for key, value in stored.shape().items() if value != spec.shape().get(key)]:
            overrides = " ".join(wanted).replace("=None", "=null")
            raise InputError(
                f"init={name} has another shape than this config. It needs {overrides}: pass that, or leave out what "
                "says otherwise, such as a size or recipe."
            )
        chosen = [part["_target_"] for part in spec.components.values()]
        model = TrainedModel.load(folder, "cpu", chosen=chosen, compact=True)
        return cls(name, folder, model, history_of(model, spec.data))

    @property
    def digest(self) -> str:
        return weights_digest(self.folder, self.model)

    def steps_on(self, spec: ModelSpec, training_digest: str) -> int:
        """How many steps it has taken on this task and data. A model folder on its own says only that it took some."""
        if not self.settings_for(spec) or training_digest not in self.history.keys:
            return 0
        if self.model.run is None:
            return 1
        result = self.model.run.read_result()
        return result.steps + int(result.resolved.get("steps_before", 0))

    def settings_for(self, spec: ModelSpec) -> Settings:
        """Those of its task, if that is the one to be learnt."""
        learnt = self.model.spec.task
        return learnt if learnt["name"] == spec.task["name"] else {}

    def weights_for(self, spec: ModelSpec, model: Transformer) -> dict[str, Tensor]:
        """Those that fit. A head's last layer fits only if its outputs mean the same."""
        known = self.settings_for(spec)
        same_outputs = bool(known) and all(known.get(key) == spec.task.get(key) for key in _MEANINGS)
        given, wanted = self.model.module.weights(), model.weights()
        return {
            name: value
            for name, value in given.items()
            if name in wanted and value.shape == wanted[name].shape and (same_outputs or "_head.output." not in name)
        }

    def notes(self, spec: ModelSpec, model: Transformer) -> list[str]:
        """On what is not taken over or not known. That its own heads are left behind goes without saying."""

        def parts(names: Iterable[str]) -> str:
            return ", ".join(sorted({name.rpartition(".")[0] for name in names}))

        kept = self.weights_for(spec, model).keys()
        found = self.history.notes()
        if new := parts(model.weights().keys() - kept):
            found.append(f"init={self.name} has no weights for {new}, which start at random.")
        if unused := parts(name for name in self.model.module.weights().keys() - kept if "_head." not in name):
            found.append(f"init={self.name} has weights for {unused}, which this task does not use.")
        for group, settings in self.model.spec.components.items():
            if group != "task" and settings != spec.components[group]:
                found.append(f"init={self.name} learnt with other {group} settings: {settings}.")
        return found
