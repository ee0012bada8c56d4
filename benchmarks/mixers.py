"""The recurrent mixers at long range. `python benchmarks/mixers.py` runs it alone, in under a minute."""

import time
from collections.abc import Iterator
from functools import partial

import torch

from tercet.allocator import keep_memory
from tercet.data.batching import MicroBatch, micro_batch
from tercet.decoding.steps import CachedStepper
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Task
from tercet.training.optimiser import build_optimiser
from timing import Row, in_turns, plan_of, speed_up

NEAR, FAR = 64, 4096
MIXERS = ("full", "linear", "deltanet")
SETTINGS = f"task=lm recipe=modern data.length={FAR} data.batch_tokens={FAR}"


def long_range() -> Iterator[Row]:
    """With size=tiny in fp32, by the process's CPU time, which other work on the machine disturbs least."""
    keep_memory()
    steps = {}
    for mixer in MIXERS:
        plan = plan_of(f"{SETTINGS} attention={mixer}")
        model = plan.starting_model().eval()
        tokens = {"near": partial(_decode, _after(model, NEAR)), "far": partial(_decode, _after(model, FAR))}
        seconds = in_turns(tokens, rounds=30, warm_up=2, clock=time.process_time)
        ratio = speed_up(seconds["near"], seconds["far"])
        yield Row(f"`attention={mixer}`: cost of a token at position {FAR:,} against {NEAR}", ratio)
        optimiser = build_optimiser(model, plan.config.optim, torch.float32)
        steps[mixer] = partial(_train, plan.task, model.train(), optimiser, micro_batch(plan.batches.at(0)[:1], 0, 1))

    seconds = in_turns(steps, rounds=5, clock=time.process_time)
    for mixer in MIXERS[1:]:
        ratio = speed_up(seconds[mixer], seconds["full"])
        yield Row(f"`attention={mixer}`: speed of a training step at length {FAR:,} against `full`", ratio)


@torch.no_grad()
def _after(model: Transformer, n_tokens: int) -> CachedStepper:
    stepper = CachedStepper(model)
    stepper.advance(torch.randint(100, (1, n_tokens)))
    return stepper


@torch.no_grad()
def _decode(stepper: CachedStepper, token: int) -> None:
    stepper.advance(torch.tensor([[token]]))


def _train(task: Task, model: Transformer, optimiser: torch.optim.Optimizer, part: MicroBatch, _: int) -> None:
    task.loss(model, part.batch, part.whole).objective.backward()
    optimiser.step()
    optimiser.zero_grad()


if __name__ == "__main__":
    for row in long_range():
        print(*row, sep=" | ")
