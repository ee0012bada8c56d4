"""A trained model: its folder, and what one can ask of it."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from tercet.config.components import is_ours
from tercet.config.schema import DataConfig
from tercet.config.validation import plain, validate
from tercet.console import notice
from tercet.data.dialogues import turns_of
from tercet.data.prepare import Dataset
from tercet.data.records import Record
from tercet.data.store import Array
from tercet.decoding.sampling import Sampling
from tercet.errors import InputError
from tercet.files import atomic
from tercet.inference.blueprint import Blueprint
from tercet.inference.embedding import Pooling, embed
from tercet.nn.architectures import Transformer
from tercet.runs.folder import RunFolder
from tercet.tasks.base import Prediction, Scores, Task
from tercet.tasks.chat import Chat
from tercet.tasks.lm import LanguageModelling
from tercet.tasks.mlm_nsp import Candidate, MaskedModelling
from tercet.tasks.translation import Translation
from tercet.text.kinds import load_tokenizer
from tercet.text.tokenizer import Tokenizer

AnyTask = TypeVar("AnyTask", bound=Task)

WEIGHTS = "model.safetensors"


@dataclass(frozen=True, repr=False)
class Model:
    blueprint: Blueprint
    task: Task
    transformer: Transformer

    @classmethod
    def build(cls, blueprint: Blueprint, tokenizer: Tokenizer, weights: Mapping[str, Tensor]) -> Self:
        task = blueprint.build_task(tokenizer)
        transformer = blueprint.build_transformer(task)
        transformer.load_weights(weights)
        return cls(blueprint, task, transformer.eval())

    @classmethod
    def load(cls, path: str | PathLike[str], device: str | None = None, trust_code: bool = False) -> Self:
        folder = model_folder(Path(path).expanduser())
        blueprint = Blueprint.read(folder / "config.json")
        for component in (blueprint.task, blueprint.pe):
            if not (trust_code or is_ours(component)):
                raise InputError(
                    f"{folder} needs the class {component.get('_target_')}, and importing it runs its code. "
                    "If you trust it, add --trust-code (in Python, trust_code=True)."
                )
        try:
            model = cls.build(blueprint, load_tokenizer(folder), load_file(folder / WEIGHTS))
        except (OSError, SafetensorError, ValueError) as error:
            raise InputError(f"{folder / WEIGHTS} cannot be loaded ({error}). Restore it from a copy.") from None
        model.transformer.to(_device(device))
        return model

    def save(self, folder: Path) -> None:
        with atomic(folder) as draft:
            draft.mkdir()
            self.blueprint.write(draft / "config.json")
            self.task.tokenizer.save(draft)
            save_weights(self.transformer.weights(), draft / WEIGHTS)

    def translate(self, texts: Iterable[str], *, beam: int | None = None) -> list[str]:
        """One translation for each text, in order."""
        if isinstance(texts, str):
            raise InputError('translate takes a list of texts, as in translate(["I love you"]).')
        model = self if beam is None else self._with(task={"beam": beam})
        return model._task_for(Translation, "translate").write(self.transformer, list(texts))

    def generate(
        self,
        prompt: str,
        *,
        max_tokens: int = 100,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> str:
        """The prompt and its continuation. A temperature of 0 always takes the likeliest token."""
        given = {"max_tokens": max_tokens, "temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        task = self._task_for(LanguageModelling, "generate")
        return task.generate(self.transformer, prompt, validate(Sampling, given))

    def fill_mask(self, text: str, *, top_k: int = 5) -> list[list[Candidate]]:
        """For each [MASK], the likeliest tokens as (text, probability)."""
        if top_k < 1:
            raise InputError(f"top_k={top_k} is not valid: it should be at least 1.")
        return self._task_for(MaskedModelling, "fill masks").fill_mask(self.transformer, text, top_k)

    def predict(self, inputs: Iterable[Any]) -> list[Prediction]:
        """For each input a dict of what the task finds. An input is a text, a pair of texts, a path or observations."""
        if isinstance(inputs, str):
            raise InputError('predict takes a list of inputs, as in predict(["I love you"]).')
        if not (allowed := self.task.n_inputs):
            raise InputError(
                f"This model has no head to predict with: its task is {self.blueprint.task['name']}"
                f"{' without NSP' * isinstance(self.task, MaskedModelling)}. Fine-tune it, as with task=classification."
            )
        records = list(map(_as_record, inputs))
        if wrong := next((record for record in records if len(record) not in allowed), None):
            raise InputError(
                f"This model reads {' or '.join(map(str, allowed))} at a time, and {wrong[0][:40]!r} comes as "
                f"{len(wrong)}. Give a pair as two arguments, or on one line with a tab between."
            )
        return self.task.predict(self.transformer, records)

    def embed(self, texts: Iterable[str], *, pooling: Pooling = "mean", layer: int = -1) -> Array | list[Array]:
        """A vector for each text (N, C) or, with pooling="none", a list with each text's vectors (T, C)."""
        if isinstance(texts, str):
            raise InputError('embed takes a list of texts, as in embed(["I love you"]).')
        vectors = embed(self.task, self.transformer, list(texts), validate(Pooling, pooling, "pooling"), layer)  # type: ignore[arg-type]
        return vectors if pooling == "none" else np.array(vectors, np.float32).reshape(-1, self.blueprint.model.d_model)

    def chat(
        self,
        messages: str | Iterable[Mapping[str, str]],
        *,
        on_text: Callable[[str], object] = lambda text: None,
        temperature: float = 0.7,
        **sampling: Any,
    ) -> str:
        """The assistant's next message. `on_text` is shown each piece as it comes. The rest is as in `generate`."""
        turns = turns_of([{"role": "user", "content": messages}] if isinstance(messages, str) else messages, "messages")
        settings, pieces = validate(Sampling, sampling | {"temperature": temperature}), []
        for piece in self._task_for(Chat, "chat").reply(self.transformer, turns, settings):
            on_text(piece)
            pieces.append(piece)
        return "".join(pieces)

    def evaluate(
        self, split: str | None = None, *, data: Mapping[str, Any] | None = None, task: Mapping[str, Any] | None = None
    ) -> dict[str, float]:
        """The metrics on "test" or "val" (default: test, if there is one), with some settings changed if need be."""
        return self.score(split, data=data, task=task).metrics

    def score(
        self, split: str | None = None, *, data: Mapping[str, Any] | None = None, task: Mapping[str, Any] | None = None
    ) -> Scores:
        from tercet.tasks.evaluation import Evaluation  # Here, so that the other verbs do not wait for torchmetrics.

        model = self._with(data=data, task=task)
        config = model.blueprint.data
        dataset = Dataset(config, model.task.layout)
        if dataset.layout != model.task.layout:
            raise InputError(f"This model reads texts, and data={config.name} holds images. Choose other data.")
        offered = [name for name in ("test", "val") if name in dataset.corpus.splits]
        name = split or offered[0]
        if name not in offered:
            raise InputError(f"data={config.name} has no {name} split to score. Choose {' or '.join(offered)}.")
        trained_on = self.blueprint.data
        same_corpus = (config.name, config.path) == (trained_on.name, trained_on.path) and not self.blueprint.imported
        if name in dataset.corpus.drawn and same_corpus and dataset.digest != self.blueprint.data_digest:
            raise InputError(
                f"The {name} split is drawn from the training text, and the data or its settings have changed since "
                f"training, so it would hold examples that the model has seen. Pass data=files data.{name}=PATH."
            )
        held_out = dataset.splits(model.task.tokenizer, [name])[name]
        if dataset.corpus.synthetic:
            notice("The demo corpus is synthetic: its scores say nothing about real text.")
        return Evaluation(model.task, held_out, config.split_seed).scores(self.transformer, config.eval_lengths)

    def _with(self, data: Mapping[str, Any] | None = None, task: Mapping[str, Any] | None = None) -> Self:
        """The same weights, set otherwise. Naming a corpus drops the old files, and naming another its columns."""
        kept = plain(self.blueprint.data)
        if data and "name" in data:
            reading = ("source", "target", "pair", "encoding", "path", "subset") if data["name"] == kept["name"] else ()
            kept = {key: kept[key] for key in ("batch_tokens", "length", "eval_lengths", *reading)}
        blueprint = replace(
            self.blueprint,
            data=validate(DataConfig, {**kept, **(data or {})}, "data"),
            task={**self.blueprint.task, **(task or {})},
        )
        blueprint.check()
        return replace(self, blueprint=blueprint, task=blueprint.build_task(self.task.tokenizer))

    def _task_for(self, kind: type[AnyTask], verb: str) -> AnyTask:
        if not isinstance(self.task, kind):
            needed = {Translation: "translation", LanguageModelling: "lm", MaskedModelling: "mlm_nsp", Chat: "chat"}[
                kind
            ]
            raise InputError(
                f"This model learnt task={self.blueprint.task['name']}, so it cannot {verb}. "
                f"Use one trained with task={needed}."
            )
        return self.task


def save_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    own = {name: value.clone(memory_format=torch.contiguous_format) for name, value in weights.items()}  # No views.
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(own, path, {"format": "pt"})
    except SafetensorError as error:
        raise OSError(f"{path} cannot be written ({error})") from None
    path.chmod(mode)  # safetensors keeps it to its owner.


def model_folder(path: Path) -> Path:
    """The model folder that `path` is or holds."""
    run = RunFolder(path)
    if run.exists():
        result = run.read_result()
        if not run.model.is_dir():
            raise InputError(f"The run in {path} is {result.status}, and has no model yet. Repeat its command.")
        if result.status != "finished":
            notice(f"The run in {path} is {result.status}: its model is not the final one.")
        return run.model
    for folder in (path, run.model):
        if (folder / "config.json").is_file():
            return folder
    if len(path.parts) > 1 and any(path.glob("*/result.json")):
        raise InputError(f"{path} is not a run folder, but holds several. Choose one or, to start from each, add -m.")
    fault = "is not a run folder" if path.exists() else "does not exist"
    raise InputError(f"{path} {fault}. Give the folder that training printed, such as outputs/NAME-1a2b3c4d5e.")


def _as_record(given: Any) -> Record:
    if isinstance(given, str | PathLike):
        return (fspath(given),)
    if len(given) and all(isinstance(text, str) for text in given):
        return tuple(given)
    return (json.dumps(np.asarray(given).tolist()),)


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name} cannot be used ({str(error).splitlines()[0]}). Try cpu.") from None
