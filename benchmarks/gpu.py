"""The throughput of real training runs on one GPU, beside `transformers`: `python benchmarks/gpu.py [OVERRIDES]`.

The corpus is random words, so nothing is downloaded. The overrides apply to all three models.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import tokenizers
import torch

from peers import transformers_loss, untrained
from tercet.data.batching import micro_batch, moved
from tercet.distributed import World
from tercet.jobs.compose import Composer
from tercet.jobs.opening import open_run
from tercet.jobs.placement import device_type
from tercet.runs.folder import RunFolder
from tercet.text.huggingface import Pretrained
from tercet.text.tokenizer import Conventions
from tercet.training.fit import fit, gpu_kernels
from tercet.training.plan import Plan
from tercet.training.run_spec import RunSpec
from timing import speed_up

MODELS = {
    "GPT-2 124M": "experiment=gpt2_small data.batch_tokens=16384",
    "BERT-base": "experiment=bert_base",
    "Transformer-base": "experiment=vaswani_base task.label_smoothing=0 data.length=64",
}
SETTINGS = "data=files logger=none checkpoint.select=last optim.warmup=10 trainer.device_batch_tokens=null"
STEPS = "trainer.max_steps=40 trainer.val_every_n_steps=40 trainer.log_every_n_steps=4"
WARM_UP_ROWS = 3
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def random_plan(overrides: list[str], folder: Path) -> Plan:
    """A run on documents of ten sentences, or on pairs, in a vocabulary of exactly the model's size."""
    files = [f"data.{split}={folder / split}.txt" for split in ("train", "val", "test")]
    config, rng = Composer().config([*overrides, *files]), np.random.default_rng(0)
    words = [f"w{number}" for number in range(config.tokenizer.vocab_size - len(SPECIALS))]
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(SPECIALS + words)}, "[UNK]"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()

    def sentence(length: int) -> str:
        return " ".join(words[at] for at in rng.integers(len(words), size=length))

    for split, count in {"train": 100 + config.data.batch_tokens, "val": 30, "test": 30}.items():
        lengths = rng.integers(10, 45, count)
        if config.arch == "enc_dec":
            lines = [f"{sentence(length)}\t{sentence(length + rng.integers(-2, 3))}" for length in lengths]
        else:
            lines = [sentence(length) + "\n" * (number % 10 == 9) for number, length in enumerate(lengths)]
        (folder / f"{split}.txt").write_text("\n".join(lines))
    return Plan.make(config, Pretrained.of(backend, SPECIALS, Conventions()))


def peer_steps(plan: Plan, device: torch.device, precision: str) -> Callable[[range], float]:
    """A function from steps to the seconds that `transformers` takes over their batches, tuned as Tercet is."""
    peer, config = untrained(plan), plan.config
    # Padded here, since Marian's bias ignores `pad_to_multiple_of`.
    peer.resize_token_embeddings(peer.config.vocab_size + -peer.config.vocab_size % 64, mean_resizing=False)
    optimiser = torch.optim.AdamW(peer.to(device).parameters(), lr=1e-5, fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "16-mixed")
    dtype = torch.float16 if scaler.is_enabled() else torch.bfloat16
    if config.trainer.compile is True:
        for layer in (layer for own in peer.modules() if isinstance(own, torch.nn.ModuleList) for layer in own):
            layer.compile(dynamic=True)

    def take(steps: range) -> float:
        start = time.perf_counter()
        for step in steps:
            with torch.autocast(device.type, dtype, enabled=precision != "32-true"):
                loss = transformers_loss(peer, moved(micro_batch(plan.batches.at(step), 0, 1).batch, device))
            scaler.scale(loss).backward()
            if config.optim.clip_norm:
                scaler.unscale_(optimiser)
                torch.nn.utils.clip_grad_norm_(peer.parameters(), config.optim.clip_norm)
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
        loss.item()  # Waits for the device.
        return time.perf_counter() - start

    return take


def measure(plan: Plan, folder: Path) -> str:
    world, rows = World(device_type(plan.config.trainer)), [{"step": 0.0, "seconds": 0.0}]
    opened = open_run(plan, world, RunFolder(folder))
    precision = opened.result.resolved["precision"]
    fit(plan, RunSpec.of(plan, world), world, opened.folder, show=rows.append)
    take, spans = peer_steps(plan, world.device, precision), list(pairwise(rows))
    with gpu_kernels(world.device):
        theirs = [take(range(int(first["step"]), int(last["step"]))) for first, last in spans][WARM_UP_ROWS:]
    ours, timed = [last["seconds"] - first["seconds"] for first, last in spans][WARM_UP_ROWS:], rows[WARM_UP_ROWS + 1 :]
    figures = [f"{statistics.median(row['perf/tokens_per_second'] for row in timed):,.0f} tokens/s in {precision}"]
    if "perf/mfu" in timed[0]:
        figures.append(f"{statistics.median(row['perf/mfu'] for row in timed):.0%} utilisation")
    return ", ".join([*figures, f"{speed_up(ours, theirs)} the speed of transformers"])


def main(overrides: list[str]) -> None:
    for name, model in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            plan = random_plan([*f"{model} {SETTINGS} {STEPS} trainer.compile=false".split(), *overrides], Path(folder))
            # A CPU would compile for minutes, and gain nothing. There the graphs are only traced.
            backend = "eager" if device_type(plan.config.trainer) == "cpu" else None
            torch.compiler.reset()
            torch.compiler.set_stance(force_backend=backend)
            print(f"{name}{', compiled' * plan.config.trainer.compile}: {measure(plan, Path(folder))}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
