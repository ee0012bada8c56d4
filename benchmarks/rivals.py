"""The peers' own training: their models, initialisation and optimisers, on our corpus and tokenizer."""

import json
import os
import site
import subprocess
import tempfile
import time
import venv
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from peers import IGNORED, labels_of, transformers_loss, transformers_translate, untrained
from search import Raced, Settings, Trial, Way
from tercet.data.batching import held_out_batches
from tercet.data.examples import Batch, Epoch, collate
from tercet.files import cache_root
from tercet.metrics import score_overlap
from tercet.training.plan import Plan
from timing import in_turns, plan_of, run_timed

WARM_UP = 0.2  # Of a peer's time. Its rate then falls to zero in a straight line.

BEAM = 4

Loss = Callable[[Any, Batch], Tensor]


@dataclass(frozen=True)
class Shaped:
    """A peer that takes its model's shape and its batches from a plan of ours."""

    train: Callable[[Plan, Trial], Raced]
    overrides: str

    def start(self, lr: float) -> Settings:
        return Settings.like(plan_of(self.overrides).config, lr)

    def __call__(self, trial: Trial) -> Raced:
        settings, model = trial.settings, plan_of(self.overrides).config.model
        shape = f"model.d_model={settings.width} model.d_ff={model.d_ff * settings.width // model.d_model}"
        shape += f" model.n_layers={settings.layers} data.batch_tokens={settings.batch_tokens}"
        return self.train(plan_of(f"{self.overrides} {shape}"), trial)


def marian(plan: Plan, trial: Trial) -> Raced:
    def smoothed(peer: Any, batch: Batch) -> Tensor:
        logits = peer(batch["context"], batch["context_real"], batch["tokens"], use_cache=False).logits
        return F.cross_entropy(logits.flatten(0, 1), labels_of(batch).flatten(), label_smoothing=0.1)

    sources, references = zip(*plan.splits["val"].records(), strict=True)
    peer, way = _trained(plan, smoothed, trial)
    outputs = transformers_translate(peer, plan.task.tokenizer, sources, BEAM if trial.final else 1)
    return Raced(score_overlap(outputs, references).metrics["bleu"], trial.seconds, way)


def bert(plan: Plan, trial: Trial) -> Raced:
    peer, way = _trained(plan, transformers_loss, trial)
    loss = _held_out_loss(plan, lambda batch: peer(batch["tokens"], batch["real"], batch["segments"]).prediction_logits)
    return Raced(loss, trial.seconds, way)


def joeynmt_python() -> Path:
    """JoeyNMT pins an old protobuf, so it gets an environment of its own, which borrows our PyTorch."""
    folder = cache_root() / "peers" / "joeynmt"
    python = folder / "bin/python"
    if not (folder / "installed").exists():
        venv.create(folder, clear=True, with_pip=True)
        [packages] = folder.glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "--no-warn-conflicts", "joeynmt==2.3.0", "importlib_metadata"],
            check=True,
        )
        (folder / "installed").touch()
    return python


def joeynmt(python: Path, plan: Plan, trial: Trial) -> Raced:
    """It reads our tokens as words."""
    tokenizer, model = plan.task.tokenizer, plan.config.model
    settings = {
        "lr": trial.settings.lr,
        "seconds": trial.seconds,
        "beam": BEAM if trial.final else 1,
        "warm_up": WARM_UP,
        "batch_tokens": 2 * plan.config.data.batch_tokens,  # It counts padding, which is half of its batches.
        "width": model.d_model,
        "layers": {"encoder": model.n_layers, "decoder": model.decoder_layers},
        "block": {"num_heads": model.n_heads, "ff_size": model.d_ff, "dropout": model.dropout},
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "vocabulary").write_text("\n".join(map(str, range(tokenizer.size))))
        for name in ("train", "val"):
            store = plan.splits[name].store
            for side, suffix in enumerate(["src", "trg"]):
                lines = (" ".join(map(str, store.texts(2 * pair + side))) for pair in range(len(store)))
                (folder / f"{name}.{suffix}").write_text("\n".join(lines) + "\n")
        command = [python, Path(__file__).with_name("joeynmt_run.py"), json.dumps(settings)]
        threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        run_timed(command, folder, os.environ | threads)
        found = json.loads((folder / "outputs.json").read_text())
    outputs = [tokenizer.decode([int(word) for word in line.split() if word.isdecimal()]) for line in found]
    references = [reference for _, reference in plan.splits["val"].records()]
    return Raced(score_overlap(outputs, references).metrics["bleu"], trial.seconds, Way())


def _trained(plan: Plan, loss: Loss, trial: Trial) -> tuple[Any, Way]:
    """It starts as its paper has it, and trains in whichever way is quickest for it.

    For Marian that is Xavier's initialisation. The default of `transformers`, made for wide models, learns far slower.
    """
    peer = untrained(plan)
    compiled = torch.compile(peer, dynamic=True)

    def forward(step: int, way: Way) -> Tensor:
        with torch.autocast("cpu", enabled=way.bf16):
            return loss(compiled if way.compiled else peer, collate(plan.batches.at(step)))

    def quickest(ways: list[Way], n_steps: int) -> Way:
        """Each takes the steps twice, and the first time pays for whatever it compiles."""
        passes = {way: lambda step, way=way: forward(step % n_steps, way).backward() for way in ways}
        times = in_turns(passes, n_steps, warm_up=n_steps)
        return min(ways, key=lambda way: sum(times[way]))

    way = quickest([Way(bf16=False), Way(bf16=True)], 3)
    if trial.final:
        way = quickest([way, way._replace(compiled=True)], 30)
    peer.zero_grad()
    optimiser, start = _adamw(peer), time.perf_counter()
    for step in count():
        if (spent := (time.perf_counter() - start) / trial.seconds) >= 1:
            break
        height = min(spent / WARM_UP, (1 - spent) / (1 - WARM_UP))
        _descend(peer, optimiser, forward(step, way), trial.settings.lr * height)
    return peer.eval(), way


def _adamw(peer: Any) -> torch.optim.AdamW:
    matrices, vectors = ([one for one in peer.parameters() if (one.ndim > 1) == wanted] for wanted in (True, False))
    groups = [{"params": matrices, "weight_decay": 0.01}, {"params": vectors, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)


def _descend(peer: Any, optimiser: torch.optim.Optimizer, loss: Tensor, lr: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = lr
    loss.backward()
    torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
    optimiser.step()
    optimiser.zero_grad()


@torch.no_grad()
def _held_out_loss(plan: Plan, logits: Callable[[Batch], Tensor]) -> float:
    """On the very windows and masks on which we are scored."""
    examples, losses, counts = plan.task.examples(plan.splits["val"]), [], []
    for indices in held_out_batches(examples, 4096):
        batch = collate(examples.draw(indices, Epoch(plan.config.data.split_seed, 0)))
        losses.append(F.cross_entropy(logits(batch).flatten(0, 1), labels_of(batch).flatten(), ignore_index=IGNORED))
        counts.append(len(batch["targets"]))
    return float(np.average(losses, weights=counts))
