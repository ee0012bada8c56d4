"""Time to a validation loss of 1.88 on Tiny Shakespeare, beside nanoGPT's CPU recipe on the GPT-2 of `transformers`.

`python benchmarks/shakespeare.py`. Both sides count training steps alone, and are scored on the whole split.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from peers import as_transformers, transformers_loss
from tercet.allocator import keep_memory
from tercet.data.batching import collate
from tercet.data.examples import Epoch
from tercet.jobs.rank import run_rank
from tercet.runs.folder import RunFolder
from tercet.training.world import World
from timing import plan_of, spread

GOAL = 1.88
TASK = "task=lm data=tinyshakespeare tokenizer=char model.dropout=0 logger=none"
OURS = "pe=rope model.d_model=96 model.n_layers=2 trainer.max_steps=450 trainer.val_every_n_steps=450"
NANOGPT = (
    "recipe=gpt2 model.n_layers=4 model.d_ff=512 model.max_length=64 data.batch_tokens=768 trainer.max_steps=2000 "
    "optim.lr=1e-3 optim.warmup=100"
)
STEPS_BETWEEN_TURNS, STEPS_BETWEEN_SCORES = 700, 100


def ours(seed: int) -> tuple[float, float]:
    """Seconds, and the loss then."""
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_rank(plan_of(f"{TASK} {OURS} seed={seed} output_dir={folder}").config, World())
        result = RunFolder(Path(str(outcome.folder))).read_result()
    return result.train_seconds, result.metrics["val/loss"]


def theirs() -> Iterator[tuple[int, float, float | None]]:
    """After each step: its number, the seconds so far and, now and then in the last quarter, the loss."""
    plan = plan_of(f"{TASK} {NANOGPT}")
    peer = as_transformers(plan.starting_model(), plan.task.tokenizer)
    groups = [
        {
            "params": [weight for weight in peer.parameters() if (weight.ndim > 1) == decays],
            "weight_decay": 0.1 * decays,
        }
        for decays in (True, False)
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    windows = plan.task.examples(plan.splits["val"])
    held_out = [collate(windows.draw(part, Epoch(0, 0))) for part in np.array_split(np.arange(len(windows)), 40)]
    seconds = 0.0
    for step in range(1, plan.steps + 1):
        start = time.perf_counter()
        for group in optimiser.param_groups:
            group["lr"] = plan.schedule(step)
        transformers_loss(peer, collate(plan.batches.at(step - 1))).backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        seconds += time.perf_counter() - start
        loss = None
        if step % STEPS_BETWEEN_SCORES == 0 and step >= 0.75 * plan.steps:
            with torch.no_grad():
                losses = [transformers_loss(peer, batch).item() for batch in held_out]
            loss = float(np.average(losses, weights=[len(batch["targets"]) for batch in held_out]))
        yield step, seconds, loss


def main() -> None:
    keep_memory()
    runs = []
    for step, their_seconds, their_loss in theirs():  # noqa: B007
        if step % STEPS_BETWEEN_TURNS == 1:  # Ours runs amid theirs, so that both meet the same machine.
            runs.append(ours(seed=len(runs) + 1))
        if their_loss is not None and their_loss <= GOAL:
            break
    times, losses = zip(*runs, strict=True)
    print("| | Validation loss | Seconds |\n|---|---|---|")
    print(f"| nanoGPT's recipe, step {step:,} | {their_loss:.3f} | {their_seconds:.0f} |")
    print(f"| Tercet, {len(runs)} seeds | {min(losses):.3f} to {max(losses):.3f} | {statistics.median(times):.1f} |")
    verdict = "" if max(losses) <= GOAL else f", but a run of ours missed {GOAL}"
    print(f"\nTercet is {spread([their_seconds / own for own in times], '{:.1f}×')} sooner{verdict}.")


if __name__ == "__main__":
    main()
