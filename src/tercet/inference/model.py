"""A trained model, and what one can ask of it."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from tercet.config.components import is_ours
from tercet.config.validation import validate
from tercet.console import notice
from tercet.data.dialogues import turns_of
from tercet.data.layouts import Record
from tercet.data.store import Array
from tercet.data.survey import unknown_words
from tercet.decoding.sampling import Sampling
from tercet.errors import InputError
from tercet.files import atomic
from tercet.inference.blueprint import Blueprint
from tercet.inference.embedding import Pooling, embed
from tercet.inference.folder import WEIGHTS, model_folder, save_weights
from tercet.inference.scoring import Changes, changed, held_out, require_fit
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Prediction, Scores, Task
from tercet.tasks.chat import Chat
from tercet.tasks.lm import LanguageModelling
from tercet.tasks.mlm_nsp import Candidate, MaskedModelling
from tercet.tasks.translation import Translation
from tercet.text.kinds import load_tokenizer
from tercet.text.tokenizer import Tokenizer

AnyTask = TypeVar("AnyTask", bound=Task)

_NAMES = {Translation: "translation", LanguageModelling: "lm", MaskedModelling: "mlm_nsp", Chat: "chat"}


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
            advice = "a pair as two arguments, or on one line with a tab between" if 2 in allowed else "one, in quotes"
            raise InputError(
                f"This model reads {' or '.join(map(str, allowed))} at a time, and {wrong[0][:40]!r} comes as "
                f"{len(wrong)}. Give {advice}."
            )
        return self.task.predict(self.transformer, records)

    def embed(self, texts: Iterable[str], *, pooling: Pooling = "mean", layer: int = -1) -> Array | list[Array]:
        """A vector for each text (N, C) or, with pooling="none", a list with each text's vectors (T, C)."""
        if isinstance(texts, str):
            raise InputError('embed takes a list of texts, as in embed(["I love you"]).')
        vectors = embed(self.task, self.transformer, list(texts), pooling, layer)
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

    def evaluate(self, split: str | None = None, *, data: Changes = None, task: Changes = None) -> dict[str, float]:
        """The metrics on "test" or "val" (default: test, if there is one), with some settings changed if need be."""
        return self.score(split, data=data, task=task).metrics

    def score(self, split: str | None = None, *, data: Changes = None, task: Changes = None) -> Scores:
        from tercet.tasks.evaluation import Evaluation  # Here, so that the other verbs do not wait for torchmetrics.

        model = self._with(data=data, task=task)
        require_fit(model.blueprint, model.task, self.transformer, task)
        config = model.blueprint.data
        scored = held_out(self.blueprint, config, model.task, split)
        evaluation = Evaluation(model.task, scored, config.split_seed)
        for note in [*evaluation.examples.notes, *unknown_words(scored, model.task.tokenizer)]:
            notice(f"Warning: {note}")
        return evaluation.scores(self.transformer, config.eval_lengths)

    def _with(self, data: Changes = None, task: Changes = None) -> Self:
        """The same weights, set otherwise."""
        blueprint = changed(self.blueprint, data, task)
        return replace(self, blueprint=blueprint, task=blueprint.build_task(self.task.tokenizer))

    def _task_for(self, kind: type[AnyTask], verb: str) -> AnyTask:
        if not isinstance(self.task, kind):
            raise InputError(
                f"This model learnt task={self.blueprint.task['name']}, so it cannot {verb}. "
                f"Use one trained with task={_NAMES[kind]}."
            )
        return self.task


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
