"""An expert's episodes, in .npz files."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tercet.data.layouts import Record
from tercet.data.store import Array
from tercet.errors import InputError

_NAMES = [("obs", "observations"), ("acts", "actions")]
_END_MARKS = ("dones", "terminals", "timeouts", "terminations", "truncations")


class Episode(NamedTuple):
    observations: Array  # (T, width), each before its action.
    actions: Array  # (T) integers, or (T, width) floats.


def list_episodes(path: Path, env: str) -> Iterator[Record]:
    """Of a file, or of each in a folder."""
    files = sorted(path.glob("[!.]*.npz")) if path.is_dir() else [path]
    return ((str(file.absolute()), str(number), env) for file in files for number in range(len(_read(file))))


def read_episodes(records: Sequence[Record]) -> list[Episode]:
    read = lru_cache(1)(_read)
    episodes: list[Episode] = []
    for path, number, _ in records:
        episodes.append(read(Path(path))[int(number)])
        if [part.shape[1:] for part in episodes[-1]] != [part.shape[1:] for part in episodes[0]]:
            raise InputError(f"{path} has observations or actions of another shape than {records[0][0]}. Remove one.")
    return episodes


def describe_episodes(episodes: Sequence[Episode]) -> dict[str, Any]:
    """The observations' means and deviations, and the number or the range of the actions."""
    observations, actions = (np.concatenate(part) for part in zip(*episodes, strict=True))
    deviation = observations.std(axis=0, dtype=np.float64)
    discrete = actions.ndim == 1
    return {
        "mean": observations.mean(axis=0, dtype=np.float64).tolist(),
        "deviation": np.where(deviation > 1e-6, deviation, 1).tolist(),
        "n_actions": int(actions.max()) + 1 if discrete else 0,
        "low": [] if discrete else actions.min(axis=0).tolist(),
        "high": [] if discrete else actions.max(axis=0).tolist(),
    }


def _read(path: Path) -> list[Episode]:
    try:
        with np.load(path) as stored:
            observations, actions = (
                stored[next((name for name in names if name in stored), names[0])] for names in _NAMES
            )
            return _episodes(observations, actions, _starts(stored))
    except KeyError as error:
        fault = str(error).strip("'\"")
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        fault = str(error).partition(". ")[0]
    raise InputError(
        f"{path} cannot be read as episodes ({fault}). Save the arrays obs and acts with numpy.savez, and for several "
        "episodes also indices."
    )


def _starts(stored: Mapping[str, Array]) -> Array:
    """Where each episode after the first begins among the actions. The file lists that, or marks its steps."""
    if "indices" in stored:
        return stored["indices"].astype(np.int64)
    if "episode_starts" in stored:
        return np.flatnonzero(stored["episode_starts"][1:]) + 1
    ends = [stored[name].ravel()[:-1] for name in _END_MARKS if name in stored]
    return np.flatnonzero(np.any(ends, axis=0)) + 1


def _episodes(observations: Array, actions: Array, starts: Array) -> list[Episode]:
    if starts.ndim != 1 or (np.diff([0, *starts, len(actions)]) <= 0).any():
        raise ValueError("an episode is empty, or the indices do not rise")
    extra, rest = divmod(len(observations) - len(actions), len(starts) + 1)  # The last observation may be there too.
    if rest or extra not in (0, 1):
        raise ValueError(f"it has {len(observations):,} observations for {len(actions):,} actions")
    observations, actions = (part.reshape(len(part), -1) for part in (observations.astype(np.float32), actions))
    discrete = actions.dtype.kind in "iub" and actions.shape[1] == 1
    actions = actions[:, 0].astype(np.int64) if discrete else actions.astype(np.float32)
    seen = np.split(observations, starts + extra * np.arange(1, len(starts) + 1))
    episodes = [Episode(saw[: len(did)], did) for saw, did in zip(seen, np.split(actions, starts), strict=True)]
    for number, episode in enumerate(episodes, start=1):
        if not all(np.isfinite(part).all() for part in episode) or (discrete and episode.actions.min() < 0):
            raise ValueError(f"episode {number} holds NaN, infinity or a negative discrete action")
    return episodes
