"""Simulate nights of a hundred ideas through the referee's own rule, and through "keep any gain on the record".

Scores are in deviations of one run, and higher is better.
"""

import argparse
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tercet.config.schema import DecideConfig
from tercet.referee.rule import OPENING_SEEDS, decide, pooled_variance, seeds_for

IDEAS = 100


@dataclass(frozen=True)
class World:
    gains: tuple[float, float] | None = None
    """The range of the one idea in ten that works. Three in ten then harm by up to 5. By default, none does either."""
    shared: float = 0.5
    """The share of their variance that runs of one seed have in common."""
    noisy: float = 0.0
    """The share of the ideas whose runs deviate three times as much."""
    margin: float = 2.0

    def draw_idea(self, rng: random.Random) -> tuple[float, float]:
        """Its true gain, and the deviation of the noise that it shares with no other."""
        kind = rng.random()
        gain = 0.0
        if self.gains and kind < 0.4:
            gain = rng.uniform(*self.gains) if kind < 0.1 else -rng.uniform(0, 5)
        return gain, math.sqrt((9 if rng.random() < self.noisy else 1) - self.shared)


WORLDS = {
    "none works": World(),
    "one in ten gains 2 to 5": World(gains=(2, 5)),
    "one in ten gains 3": World(gains=(3, 3)),
    "none works, seeds share nothing": World(shared=0),
    "one in ten, seeds share nothing": World(gains=(2, 5), shared=0),
    "none works, one in five is noisy": World(noisy=0.2),
    "one in ten, one in five is noisy": World(gains=(2, 5), noisy=0.2),
    "none works, noisy, nothing shared": World(shared=0, noisy=0.2),
    "none works, one in two is noisy": World(noisy=0.5),
    "none works, margin 0.5": World(margin=0.5),
}


class Night(NamedTuple):
    false_keeps: float
    real_ideas: float
    real_keeps: float
    runs: float


class Model:
    """One config. It scores the same whenever it gets the same seed."""

    def __init__(self, level: float, deviation: float, luck: Callable[[int], float], rng: random.Random) -> None:
        self.level = level
        self.scores: dict[int, float] = {}
        self._draw = lambda seed: level + luck(seed) + rng.gauss(0, deviation)

    def score(self, seed: int) -> float:
        if seed not in self.scores:
            self.scores[seed] = self._draw(seed)
        return self.scores[seed]


def refereed_night(world: World, rng: random.Random) -> Night:
    luck = cache(lambda seed: rng.gauss(0, math.sqrt(world.shared)))
    champion = Model(0, math.sqrt(1 - world.shared), luck, rng)
    opening_scores = [champion.score(seed) for seed in seeds_for(1, 1, OPENING_SEEDS)]
    title = 1
    models = [champion]
    earlier: list[list[float]] = []
    ideas = []
    for n_entries in range(1, IDEAS + 1):
        gain, deviation = world.draw_idea(rng)
        challenger = Model(champion.level + gain, deviation, luck, rng)
        models.append(challenger)
        seen: list[float] = []
        gains = _gains(challenger, champion, seeds_for(n_entries, title, DecideConfig.max_seeds), seen)
        ruling = decide(gains, pooled_variance(opening_scores, earlier), world.margin)
        if len(seen) > 1:  # The others say nothing of the noise.
            earlier.append(seen)
        if kept := ruling.outcome == "beyond doubt":
            champion = challenger
            title = n_entries + 1
        ideas.append((gain, kept))
    return _night(ideas, sum(len(model.scores) for model in models))


def greedy_night(world: World, rng: random.Random) -> Night:
    """Every run has the same seed."""
    level = 0.0
    record = rng.gauss(0, math.sqrt(1 - world.shared))
    ideas = []
    for _ in range(IDEAS):
        gain, deviation = world.draw_idea(rng)
        score = level + gain + rng.gauss(0, deviation)
        if kept := score > record:
            level += gain
            record = score
        ideas.append((gain, kept))
    return _night(ideas, IDEAS + 1)


def simulate(world: World, nights: int, night: Callable[[World, random.Random], Night] = refereed_night) -> Night:
    """The mean night."""
    rng = random.Random(0)
    counts = zip(*(night(world, rng) for _ in range(nights)), strict=True)
    return Night(*(sum(values) / nights for values in counts))


def _gains(challenger: Model, champion: Model, seeds: range, seen: list[float]) -> Iterator[float]:
    for seed in seeds:
        seen.append(challenger.score(seed) - champion.score(seed))
        yield seen[-1]


def _night(ideas: list[tuple[float, bool]], runs: int) -> Night:
    real = [kept for gain, kept in ideas if gain > 0]
    return Night(sum(kept for gain, kept in ideas if gain <= 0), len(real), sum(real), runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=1000)
    nights = parser.parse_args().nights
    print(f"{'World':36}{'Rule':10}{'False keeps':>12}{'Real found':>12}{'Runs an idea':>14}")
    for name, world in WORLDS.items():
        for rule, night in {"referee": refereed_night, "any gain": greedy_night}.items():
            mean = simulate(world, nights, night)
            found = f"{mean.real_keeps / mean.real_ideas:.1%}" if mean.real_ideas else ""
            print(f"{name:36}{rule:10}{mean.false_keeps:12.3f}{found:>12}{mean.runs / IDEAS:14.2f}", flush=True)


if __name__ == "__main__":
    main()
