"""The peers' own training: their models, initialisation and optimisers, on our corpus and tokenizer."""

import json
import os
import site
import subprocess
import tempfile
import time
import venv
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from peers import IGNORED, labels_of, transformers_loss, transformers_translate, untrained
from tercet.data.batching import held_out_batches
from tercet.data.examples import Batch, Epoch, collate
from tercet.files import cache_root
from tercet.metrics import score_overlap
from tercet.training.plan import Plan
from timing import in_turns, run_timed

WARM_UP = 0.2  # Of a peer's time. Its rate then falls to zero in a straight line.

Loss = Callable[[Any, Batch], Tensor]


class Trial(NamedTuple):
    lr: float
    seconds: float
    beam: int
    """Of a translator. JoeyNMT's beam search would take longer than a pilot's training."""


def marian(plan: Plan, trial: Trial) -> float:
    def smoothed(peer: Any, batch: Batch) -> Tensor:
        logits = peer(batch["context"], batch["context_real"], batch["tokens"], use_cache=False).logits
        return F.cross_entropy(logits.flatten(0, 1), labels_of(batch).flatten(), label_smoothing=0.1)

    sources, references = zip(*plan.splits["val"].records(), strict=True)
    outputs = transformers_translate(_trained(plan, smoothed, trial), plan.task.tokenizer, sources, trial.beam)
    return score_overlap(outputs, references).metrics["bleu"]


def bert(plan: Plan, trial: Trial) -> float:
    peer = _trained(plan, transformers_loss, trial)
    return _held_out_loss(plan, lambda batch: peer(batch["tokens"], batch["real"], batch["segments"]).prediction_logits)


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


def joeynmt(plan: Plan, python: Path, trial: Trial) -> float:
    """It reads our tokens as words."""
    tokenizer, model = plan.task.tokenizer, plan.config.model
    settings = {
        **trial._asdict(),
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
    return score_overlap(outputs, [reference for _, reference in plan.splits["val"].records()]).metrics["bleu"]


def _trained(plan: Plan, loss: Loss, trial: Trial) -> Any:
    """It starts as its paper has it, and trains in whichever precision is quicker for it.

    For Marian that is Xavier's initialisation. The default of `transformers`, made for wide models, learns far slower.
    """
    peer = untrained(plan)

    def forward(step: int, bf16: bool) -> Tensor:
        with torch.autocast("cpu", enabled=bf16):
            return loss(peer, collate(plan.batches.at(step)))

    times = in_turns({bf16: lambda step, bf16=bf16: forward(0, bf16).backward() for bf16 in (False, True)}, 3)
    bf16 = min(times, key=lambda precision: sum(times[precision]))
    peer.zero_grad()
    optimiser, start = _adamw(peer), time.perf_counter()
    for step in count():
        if (spent := (time.perf_counter() - start) / trial.seconds) >= 1:
            break
        _descend(peer, optimiser, forward(step, bf16), trial.lr * min(spent / WARM_UP, (1 - spent) / (1 - WARM_UP)))
    return peer.eval()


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
