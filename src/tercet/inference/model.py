"""A trained model, and what one can ask of it."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any, Self, TypeVar

import numpy as np
import torch

from tercet.config.schema import DataConfig
from tercet.config.source import importing_from
from tercet.config.validation import plain, validate
from tercet.console import notice
from tercet.data.checks import unknown_words
from tercet.data.dataset import SPLITS, Split
from tercet.data.layouts import Record
from tercet.data.readers.chats import turns_of
from tercet.data.store import Array
from tercet.decoding.sampling import Sampling
from tercet.errors import InputError
from tercet.inference import likelihood
from tercet.inference.embedding import Pooling, embed
from tercet.models.attention import AttentionMaps, attention_maps
from tercet.models.evaluation import Evaluation
from tercet.models.folder import TrainedModel
from tercet.models.lineage import dataset_to_score
from tercet.models.spec import ModelSpec
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Prediction, Scores, Task
from tercet.tasks.chat import Chat
from tercet.tasks.lm import LanguageModelling
from tercet.tasks.mlm_nsp import Candidate, MaskedModelling
from tercet.tasks.translation import Translation
from tercet.text.tokenizer import Tokenizer

AnyTask = TypeVar("AnyTask", bound=Task)

_NAMES = {Translation: "translation", LanguageModelling: "lm", MaskedModelling: "mlm_nsp", Chat: "chat"}
Changes = Mapping[str, Any] | None


@dataclass(frozen=True)
class TextTokenizer:
    """A model's tokenizer, for one text or many. It adds no special token."""

    tokenizer: Tokenizer

    def encode(self, texts: str | Iterable[str]) -> Any:
        return self.tokenizer.encode([texts])[0] if isinstance(texts, str) else self.tokenizer.encode(list(texts))

    def decode(self, tokens: Iterable[int]) -> str:
        return self.tokenizer.decode(list(map(int, tokens)))

    def __len__(self) -> int:
        return self.tokenizer.size


class Model(TrainedModel):
    """What `tercet.load` returns. `module` is its `nn.Module`."""

    def translate(self, texts: Iterable[str], *, beam: int | None = None, max_output: int | None = None) -> list[str]:
        """One translation for each text, in order."""
        changes = {key: value for key, value in {"beam": beam, "max_output": max_output}.items() if value is not None}
        model = self._with(task=changes) if changes else self
        return model._task_for(Translation, "translate").generate(self.module, _many(texts, "translate"))

    def generate(self, prompt: str, **sampling: Any) -> str:
        """The prompt and its continuation. The options are the fields of `Sampling`, such as `max_tokens`."""
        task = self._task_for(LanguageModelling, "generate")
        return task.generate(self.module, _one_text(prompt, "generate"), validate(Sampling, sampling))

    def fill_mask(self, text: str, *, top_k: int = 5) -> list[list[Candidate]]:
        """For each [MASK], the likeliest tokens as (text, probability)."""
        if top_k < 1:
            raise InputError(f"top_k={top_k} is not valid: it should be at least 1.")
        return self._task_for(MaskedModelling, "fill masks").fill_mask(self.module, _one_text(text, "fill_mask"), top_k)

    def predict(self, inputs: Iterable[Any]) -> list[Prediction]:
        """For each input a dict of what the task finds. An input is a text, a pair of texts, a path or observations."""
        if not (allowed := self.task.n_inputs):
            task = "mlm_nsp without NSP" if isinstance(self.task, MaskedModelling) else self.spec.task["name"]
            raise InputError(
                f"This model has no head to predict with: its task is {task}. "
                "Fine-tune it, as with task=classification."
            )
        records = list(map(_as_record, _many(inputs, "predict")))
        if wrong := next((record for record in records if len(record) not in allowed), None):
            advice = "a pair as two arguments, or on one line with a tab between" if 2 in allowed else "one, in quotes"
            raise InputError(
                f"This model reads {' or '.join(map(str, allowed))} at a time, and {wrong[0][:40]!r} comes as "
                f"{len(wrong)}. Give {advice}."
            )
        return self.task.predict(self.module, records)

    def embed(self, texts: Iterable[str], *, pooling: Pooling = "mean", layer: int = -1) -> Array | list[Array]:
        """A vector for each text (N, C) or, with pooling="none", a list with each text's vectors (T, C)."""
        vectors = embed(self, _many(texts, "embed"), pooling, layer)
        if pooling == "none":
            return vectors
        return np.array(vectors, np.float32) if vectors else np.zeros((0, self.spec.model.d_model), np.float32)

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
        settings = validate(Sampling, sampling | {"temperature": temperature})
        pieces = []
        for piece in self.chat_task().reply(self.module, turns, settings, report=bool(turns)):
            on_text(piece)
            pieces.append(piece)
        return "".join(pieces)

    def chat_task(self) -> Chat:
        """A language model that brings a chat template can chat too."""
        task = self.task
        if isinstance(task, LanguageModelling) and task.arch == "decoder" and task.tokenizer.conventions.chat_template:
            return Chat(task.tokenizer, task.length, arch="decoder")
        return self._task_for(Chat, "chat")

    def log_probs(self, texts: Iterable[str], targets: Iterable[str] | None = None) -> list[Array]:
        """For each text, each token's log-probability (T). With `targets`, of those, given the texts as sources."""
        targets = None if targets is None else _many(targets, "log_probs")
        return likelihood.log_probs(self.task, self.module, _many(texts, "log_probs"), targets)

    def logits(self, text: str, target: str | None = None) -> Array:
        """(T, V). Row t holds the scores from which `log_probs` takes that of token t. An encoder masks nothing."""
        return likelihood.logits(self.task, self.module, _one_text(text, "logits"), target)

    def attention(self, text: str) -> dict[str, AttentionMaps]:
        """The maps that `tercet attention` draws, by kind: "encoder", "decoder" or "cross"."""
        return {maps.kind: maps for maps in attention_maps(self.task, self.module, _one_text(text, "attention"))}

    @property
    def tokenizer(self) -> TextTokenizer:
        return TextTokenizer(self.task.tokenizer)

    def evaluate(self, split: str | None = None, *, data: Changes = None, task: Changes = None) -> dict[str, float]:
        """The metrics on "test" (the default, if there is one), "val" or an extra test, with any settings changed."""
        return self.score(split, data=data, task=task).metrics

    def score(self, split: str | None = None, *, data: Changes = None, task: Changes = None) -> Scores:
        model = self._with(data=data, task=task)
        _require_fit(model.spec, model.task, self.module, task)
        config = model.spec.data
        with importing_from(self.spec.source):
            scored = _held_out(self, model, split)
        evaluation = Evaluation(model.task, scored, config.split_seed)
        for note in [*evaluation.examples.notes, *unknown_words(scored, model.task.tokenizer)]:
            notice(f"Warning: {note}")
        return evaluation.scores(self.module, config.eval_lengths)

    def _with(self, data: Changes = None, task: Changes = None) -> Self:
        """The same weights, set otherwise."""
        spec = _changed(self.spec, data, task)
        return replace(self, spec=spec, task=spec.build_task(self.task.tokenizer))

    def _task_for(self, kind: type[AnyTask], verb: str) -> AnyTask:
        if not isinstance(self.task, kind):
            raise InputError(
                f"This model learnt task={self.spec.task['name']}, so it cannot {verb}. "
                f"Use one trained with task={_NAMES[kind]}."
            )
        return self.task


def _many(inputs: Iterable[Any], verb: str) -> list[Any]:
    if isinstance(inputs, str):
        raise InputError(f'{verb} takes lists of texts, as in {verb}(["I love you"]).')
    return list(inputs)


def _one_text(text: Any, verb: str) -> str:
    if not isinstance(text, str | PathLike):
        raise InputError(f"{verb} takes one text, and not a {type(text).__name__}. Call it for each.")
    return fspath(text)


def _as_record(given: Any) -> Record:
    if isinstance(given, str | PathLike):
        return (fspath(given),)
    if len(given) and all(isinstance(text, str) for text in given):
        return tuple(given)
    return (json.dumps(np.asarray(given).tolist()),)


def _changed(spec: ModelSpec, data: Changes, task: Changes) -> ModelSpec:
    """Naming a corpus drops the old files, and naming another also how they were read and split."""
    kept = plain(spec.data)
    if data and data.get("name") == kept["name"]:
        kept |= dict.fromkeys(SPLITS) | {"extra_tests": {}}
    elif data and "name" in data:
        kept = {key: kept[key] for key in ("batch_tokens", "length", "eval_lengths")}
    if (spec.task["name"], (task or {}).get("name")) == ("lm", "chat"):
        spec = replace(spec, task={"_target_": f"{Chat.__module__}.Chat"}, columns=None)
    elif task and task.get("name", spec.task["name"]) != spec.task["name"]:
        raise InputError(f"This model learnt task={spec.task['name']}, so cannot be scored on task={task['name']}.")
    result = replace(
        spec, data=validate(DataConfig, {**kept, **(data or {})}, "data"), task={**spec.task, **(task or {})}
    )
    result.check()
    return result


def _require_fit(spec: ModelSpec, task: Task, trained: Transformer, changes: Changes) -> None:
    """Refuse task settings that would need weights which the model lacks."""
    with torch.device("meta"):
        needed = spec.build_transformer(task).weights()
        learnt = trained.weights()
    if any(name not in learnt or learnt[name].shape != value.shape for name, value in needed.items()):
        settings = ", ".join(f"task.{key}" for key in changes or ())
        raise InputError(f"The model's weights depend on {settings}. Leave that as it was in training.")


def _held_out(model: TrainedModel, changed: TrainedModel, split: str | None) -> Split:
    """The split that the `changed` settings name: by default the test split, if there is one."""
    config = changed.spec.data
    task = changed.task
    trained = model.spec.data
    renamed = any(getattr(config, key) not in (None, getattr(trained, key)) for key in ("source", "target", "pair"))
    dataset = dataset_to_score(model, config, task.layout, None if renamed else changed.spec.columns)
    if dataset.layout != task.layout:
        raise InputError(f"This model reads texts, and data={config.name} holds images. Choose other data.")
    offered = [name for name in ("test", "val", *config.extra_tests) if name in dataset.names]
    if dataset.corpus.unlabelled:
        if split == "test" or not offered:
            raise InputError("The test split has no labels, so cannot be scored. Give its texts to `tercet predict`.")
        notice("The test split has no labels, so the val split is scored.")
    name = split or offered[0]
    if name not in offered:
        raise InputError(f"data={config.name} has no {name} split to score. Choose {' or '.join(offered)}.")
    if config.name == "demo":
        notice("The demo corpus is synthetic: its scores say nothing about real text.")
    for note in replace(dataset.overlap(name), dropped=0).notes(name):  # Nothing is being trained.
        notice(note)
    for note in dataset.history.notes():
        notice(f"Warning: {note}")
    return dataset.splits(task.tokenizer, [name])[name]
