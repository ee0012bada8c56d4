"""What a trained model has seen, and so which examples it can be scored on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tercet.config.schema import DataConfig
from tercet.console import notice
from tercet.data.dataset import Dataset
from tercet.data.history import History, sources_of
from tercet.data.layouts import Layout
from tercet.data.readers.columns import Columns
from tercet.errors import InputError
from tercet.files import digest, file_digest
from tercet.models.folder import WEIGHTS, TrainedModel, model_folder
from tercet.models.own_examples import require_examples_of


def dataset_to_score(model: TrainedModel, config: DataConfig, layout: Layout, columns: Columns | None) -> Dataset:
    """The data that `config` names, without what the model trained on."""
    model.require_trusted(config)
    if config.split_rule == "position":
        try:
            return _own_dataset(model, config)
        except InputError as error:
            if config == model.spec.data and not model.spec.imported:
                raise InputError(
                    f"The model cannot be scored on its own splits. {error} Restore them, or pass data=files "
                    "data.test=PATH with unseen examples."
                ) from None
        config = replace(config, split_rule="content", overlap="drop")  # Its own rules hold for its own data alone.
    dataset = Dataset(config, layout, columns, history_of(model, config))
    if model.run and config == model.spec.data and dataset.digest != model.spec.data_digest:
        notice("The data has changed since training, so the scores may differ from the run's own.")
    return dataset


def history_of(model: TrainedModel, present: DataConfig) -> History:
    """As its folder has it, or else worked out from its data, which may have moved to the files of `present`."""
    trained = model.spec.data
    if model.history is not None:
        return model.history
    if model.spec.imported or trained.name == "demo":
        return History()
    if trained.path not in (None, present.path):
        return _ancestry(model, present) | _untraced(model, "Its corpus is not loaded for this alone.")
    reasons = []
    moved = replace(trained, train=present.train, val=present.val, test=present.test)
    for config in dict.fromkeys([trained, moved]):
        try:
            return _own_dataset(model, config).history
        except InputError as error:
            reasons.append(str(error))
    return _ancestry(model, present) | _untraced(model, reasons[0])


def weights_digest(folder: Path, model: TrainedModel) -> str:
    """By which a run knows the model that it started from."""
    return digest([file_digest(folder / WEIGHTS), model.task.tokenizer.digest])


def _own_dataset(model: TrainedModel, config: DataConfig) -> Dataset:
    model.require_trusted(config)
    dataset = Dataset(config, model.task.layout, model.spec.columns, model.history or _ancestry(model, config))
    require_examples_of(model, dataset)
    return dataset


def _ancestry(model: TrainedModel, present: DataConfig) -> History:
    """The history of the model that its run started from."""
    if model.run is None or (name := model.run.config().init) is None:
        return History()
    with suppress(InputError):
        folder = model_folder(Path(name).expanduser())
        ancestor = TrainedModel.load(folder, "cpu")
        if weights_digest(folder, ancestor) == model.run.read_result().fingerprints["init"]:
            return history_of(ancestor, present)
    if model.spec.family:  # It was a Hugging Face model.
        return History()
    return _untraced(model, f"The model that it started from is no longer at {name}.")


def _untraced(model: TrainedModel, reason: str) -> History:
    return History(untraced=dict.fromkeys(sources_of(model.spec.data, "train"), reason))
