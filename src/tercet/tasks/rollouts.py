"""Running a policy in a Gymnasium environment."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tercet.data.store import Array
from tercet.errors import InputError, optional

Policy = Callable[[Sequence[Sequence[Array]]], Sequence[Array]]
"""From the observations so far in each of several episodes to an action for each."""


def check_environment(name: str, n_observed: int, n_actions: int, action_width: int) -> None:
    """Refuse, before training, an environment that the episodes cannot be from."""
    with _make(name) as env:
        seen, actions = env.observation_space, env.action_space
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
    returns, going = [0.0] * len(envs), list(range(len(envs)))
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
