"""Behaviour cloning: a causal stack reads the latest observations, and says what the expert would do."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tercet.bounds import Count
from tercet.data.dataset import Dataset, Split
from tercet.data.examples import Batch, Example, ExampleList, Examples
from tercet.data.layouts import Record
from tercet.data.media.episodes import Episode, describe_episodes, read_episodes
from tercet.data.store import Array
from tercet.distributed import gather
from tercet.errors import InputError, optional
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig
from tercet.nn.embedders import VectorEmbedder
from tercet.nn.heads import StateHead
from tercet.tasks.base import Prediction, Sample, Scores, Settings, in_batches
from tercet.tasks.downstream import Downstream, class_metrics, prior_metrics, read_out

Numbers = tuple[float, ...]

# Of the rollouts. They are far from any seeds that an expert is likely to have had.
_FIRST_SEED = {"val": 1_000_000, "test": 2_000_000}
Policy = Callable[[Sequence[Sequence[Array]]], Sequence[Array]]
"""From the observations so far in each of several episodes to an action for each."""


@dataclass(frozen=True)
class Cloning(Downstream):
    layout = "episodes"
    architectures = ("decoder",)
    n_inputs = (1,)

    history: Count = 8
    env: str | None = None
    episodes: Count = 100

    # Observations are standardised, and continuous actions scaled to [-1, 1], by what training has of them.
    mean: Numbers = ()
    deviation: Numbers = ()
    n_actions: int = 0
    """0 if actions are continuous."""
    low: Numbers = ()
    high: Numbers = ()

    @classmethod
    def adapt(cls, dataset: Dataset, chosen: Settings, inherited: Settings) -> Settings:
        records = dataset.records("train")
        found = describe_episodes(read_episodes(records))
        if _covers(inherited, found):
            found = {key: inherited[key] for key in found}
        if env := chosen.get("env") or records[0][2] or None:
            check_environment(env, len(found["mean"]), found["n_actions"], len(found["low"]))
        elif chosen.get("episodes", cls.episodes) != cls.episodes:
            raise InputError("task.episodes counts rollouts in an environment. Name one, as in task.env=CartPole-v1.")
        return found | {"env": env}

    def embedder(self, config: ModelConfig) -> nn.Module:
        return VectorEmbedder(config, len(self.mean))

    def heads(self, config: ModelConfig) -> dict[str, nn.Module]:
        return {"state_head": StateHead(config, self.n_actions or len(self.low))}

    @property
    def widest(self) -> int:
        return self.history

    def examples(self, split: Split) -> Examples[Example]:
        return ExampleList.of(
            [window for episode in read_episodes(split.records()) for window in self._windows(episode)]
        )

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        outputs = read_out(model, batch)  # (N, actions)
        if self.n_actions:
            return class_metrics(outputs, batch["targets"])
        return {"loss": (outputs - batch["targets"]).square().mean(dim=1)}

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        if self.env is None:
            return Scores()
        check_environment(self.env, len(self.mean), self.n_actions, len(self.low))
        returns = gather(roll_out(self.env, self._seeds(split)[part], lambda histories: self.act(model, histories)))
        return Scores({"return": float(np.mean(returns))}, examples={"return": [(total, 1) for total in returns]})

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The commonest action, or the mean one. In the environment, random actions."""
        trained_on = np.concatenate([self._targets(episode) for episode in read_episodes(train.records())])
        targets = torch.cat([batch["targets"] for batch in batches]).numpy()
        if self.n_actions:
            scores = prior_metrics(trained_on.tolist(), targets.tolist(), self.n_actions)
        else:
            scores = {"loss": float(np.square(targets - trained_on.mean(axis=0)).mean())}
        return scores | ({"return": float(np.mean(roll_out(self.env, self._seeds(split))))} if self.env else {})

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        [(observations, actions)] = read_episodes(split.records()[:1])
        seen = [
            json.dumps(observations[: end + 1].astype(float).round(3).tolist()) for end in range(min(4, len(actions)))
        ]
        return [
            {"input": text, "output": json.dumps(found["action"]), "reference": json.dumps(action.tolist())}
            for text, found, action in zip(seen, self.predict(model, [(text,) for text in seen]), actions, strict=False)
        ]

    def predict(self, model: Transformer, inputs: Sequence[Record]) -> list[Prediction]:
        return [{"action": action.tolist()} for action in self.act(model, [self._parse(text) for (text,) in inputs])]

    def attention_example(self, model: Transformer, text: str) -> Example:
        return self._latest(self._parse(text))

    def act(self, model: Transformer, histories: Sequence[Sequence[Array]]) -> list[Array]:
        """The next action after each history of observations."""

        def actions(batch: Batch) -> Array:
            outputs = read_out(model, batch).cpu().numpy()
            if self.n_actions:
                return outputs.argmax(axis=1)
            return self.low + (outputs.clip(-1, 1) + 1) / 2 * np.subtract(self.high, self.low)

        return in_batches(model, list(map(self._latest, histories)), actions)

    def _seeds(self, split: Split) -> range:
        first = _FIRST_SEED.get(split.name, _FIRST_SEED["test"])
        return range(first, first + self.episodes)

    def _parse(self, text: str) -> list[Array]:
        try:
            observations = np.atleast_2d(np.array(json.loads(text), np.float32))
        except (ValueError, TypeError):
            observations = np.zeros((0, 0), np.float32)
        if observations.shape[1:] != (len(self.mean),) or not np.isfinite(observations).all():
            raise InputError(
                f"{text[:60]!r} is no observation. Give a JSON list of {len(self.mean)} numbers, or a list of such "
                "lists with the latest last."
            )
        return list(observations)

    def _latest(self, history: Sequence[Array]) -> Example:
        seen = self._standardised(np.array(history[-self.history :]))
        return Example(seen, np.array([len(seen) - 1]))

    def _standardised(self, observations: Array) -> Array:
        return ((observations - self.mean) / self.deviation).astype(np.float32)

    def _targets(self, episode: Episode) -> Array:
        if self.n_actions:
            return episode.actions
        return (2 * (episode.actions - self.low) / np.subtract(self.high, self.low).clip(1e-6) - 1).astype(np.float32)

    def _windows(self, episode: Episode) -> Iterable[Example]:
        shape = (len(self.low),) if self.low else ()
        if episode.observations.shape[1] != len(self.mean) or episode.actions.shape[1:] != shape:
            raise InputError("The episodes' observations or actions have another shape than those of training.")
        if self.n_actions and episode.actions.max() >= self.n_actions:
            raise InputError(f"An episode has the action {episode.actions.max()}, which training never had.")
        seen = self._standardised(episode.observations)
        targets = self._targets(episode)
        for start in range(0, len(targets), self.history):
            window = slice(start, start + self.history)
            yield Example(seen[window], np.arange(len(targets[window])), targets[window])


def _covers(known: Settings, found: Settings) -> bool:
    """Whether an earlier model reads these observations, and can give all of these actions."""
    if not known or any(len(known[key]) != len(found[key]) for key in ("mean", "low")):
        return False
    within = np.less_equal(known["low"], found["low"]).all() and np.less_equal(found["high"], known["high"]).all()
    return bool(within) and found["n_actions"] <= known["n_actions"]


def check_environment(name: str, n_observed: int, n_actions: int, action_width: int) -> None:
    """Refuse, before training, an environment that the episodes cannot be from."""
    with _make(name) as env:
        seen = env.observation_space
        actions = env.action_space
    acts = 0 < n_actions <= actions.n if hasattr(actions, "n") else math.prod(actions.shape or ()) == action_width
    if not acts or math.prod(seen.shape or ()) != n_observed:
        kind = f"{n_actions} discrete actions" if n_actions else f"actions of {action_width} numbers"
        raise InputError(
            f"task.env={name} has observations {seen} and actions {actions}, but the episodes have observations of "
            f"{n_observed} numbers and {kind}. Name their own environment, or none."
        )


def roll_out(name: str, seeds: Sequence[int], policy: Policy | None = None) -> list[float]:
    """The return of an episode for each seed. They run side by side. Without a policy, actions are random."""
    envs = [_make(name) for _ in seeds]
    histories = [[np.ravel(env.reset(seed=seed)[0])] for env, seed in zip(envs, seeds, strict=True)]
    for env, seed in zip(envs, seeds, strict=True):
        env.action_space.seed(seed)
    returns = [0.0] * len(envs)
    going = list(range(len(envs)))
    while going:
        seen = [histories[at] for at in going]
        actions = policy(seen) if policy else [envs[at].action_space.sample() for at in going]
        for at, action in list(zip(going, actions, strict=True)):
            space = envs[at].action_space
            action = np.rint(action) if np.issubdtype(space.dtype, np.integer) else action
            action = np.asarray(action, space.dtype).reshape(space.shape)[()]
            observation, reward, ended, cut_off, _ = envs[at].step(action)
            histories[at].append(np.ravel(observation))
            returns[at] += float(reward)
            if ended or cut_off:
                going.remove(at)
                envs[at].close()
    return returns


def _make(name: str) -> Any:
    """Only a registered name will do: Gymnasium would import whatever module another one names."""
    gymnasium = optional("gymnasium", extra="actions")
    spec = gymnasium.registry.get(name)
    if spec is None or spec.max_episode_steps is None:
        raise InputError(f"task.env={name} is no Gymnasium environment with a time limit. Try one such as CartPole-v1.")
    try:
        return gymnasium.make(spec)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"task.env={name} cannot be made: {error}") from None
