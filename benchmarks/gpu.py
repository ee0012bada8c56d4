"""Utilisation and throughput on one GPU, beside `transformers`: `python benchmarks/gpu.py [OVERRIDES]`.

The tokens are random, so it needs no corpus. The overrides apply to all three models.
"""

import sys
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from peers import transformers_loss, untrained
from tercet.data.batching import Counts, moved
from tercet.data.examples import Batch, Exercise, collate
from tercet.data.posing import Cloze, Continuation, pose
from tercet.training.optimiser import MuonAdamW
from tercet.training.plan import Plan
from tercet.training.utilisation import peak_flops
from timing import in_turns, plan_of, speed_up, spread

MODELS = {  # The overrides, the size of the vocabulary, the length of an example, and the target of utilisation.
    "gpt2": ("task=lm recipe=gpt2 size=gpt2 model.dropout=0 data.batch_tokens=16384", 50304, 1024, "45%"),
    "bert_base": ("task=mlm_nsp recipe=bert size=bert_base data.batch_tokens=32768", 30528, 128, "45%"),
    "base": ("recipe=vaswani size=base task.label_smoothing=0 data.batch_tokens=25000", 37056, 32, "35%"),
}
N_BATCHES, ROUNDS = 4, 8


def random_examples(plan: Plan, length: int, rng: np.random.Generator) -> list[Exercise]:
    def tokens(count: int) -> np.ndarray:
        return rng.integers(5, plan.task.tokenizer.size, count)

    def example() -> Continuation | Cloze:
        if plan.config.arch == "decoder":
            return Continuation(tokens(length + 1))
        own = int(rng.integers(0.9 * length, length + 1))  # As in a batch of like lengths, with some padding.
        if plan.config.arch == "enc_dec":
            return Continuation(tokens(own + 1), tokens(own))
        holes = np.sort(rng.permutation(own)[: max(1, round(0.15 * own))])
        return Cloze(tokens(own), np.zeros(own, np.int64), holes, tokens(len(holes)), 0)

    count = max(2, plan.config.data.batch_tokens // length)
    return [pose(example(), plan.config.arch, plan.task.tokenizer, seed=[]) for _ in range(count)]


def measure(plan: Plan, length: int, device: torch.device) -> tuple[str, str]:
    """Our utilisation, and our speed against the peer's. On a GPU both are compiled."""
    rng = np.random.default_rng(0)
    batches = [random_examples(plan, length - (length // 16) * (number % 2), rng) for number in range(N_BATCHES)]
    shares = [(collate(examples), Counts.of(examples)) for examples in batches]
    model = plan.starting_model()
    peer = untrained(plan).to(device)
    model.to(device)

    def our_loss(batch: Batch, whole: Counts) -> Tensor:
        return plan.task.loss(model, batch, whole).objective

    def passes(loss: Callable[[Batch, Counts], Tensor], optimiser: torch.optim.Optimizer) -> Callable[[int], None]:
        def run(_: int) -> None:
            for batch, whole in shares:
                with torch.autocast(device.type, torch.bfloat16):
                    objective = loss(moved(batch, device), whole)
                objective.backward()
                optimiser.step()
                optimiser.zero_grad()
            objective.item()  # Waits for the device.

        return run

    ours = passes(our_loss, MuonAdamW(model, plan.config.optim, torch.bfloat16))
    theirs = passes(lambda batch, _: transformers_loss(peer, batch), torch.optim.AdamW(peer.parameters(), fused=True))
    with FlopCounterMode(display=False) as counter:
        ours(0)
    peak = None
    if device.type == "cuda":
        peak = peak_flops(torch.cuda.get_device_name(device))
        layers = [layer for module in peer.modules() if isinstance(module, torch.nn.ModuleList) for layer in module]
        for block in [*model.blocks(), *layers]:
            block.compile(dynamic=True)
    seconds = in_turns({"ours": ours, "theirs": theirs}, ROUNDS, warm_up=2)
    used = peak and spread([counter.get_total_flops() / own / peak for own in seconds["ours"]], "{:.0%}")
    return used or "the device's peak is unknown", speed_up(seconds["ours"], seconds["theirs"])


def main(overrides: list[str]) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if device.type == "cpu" and not overrides:
        sys.exit("There is no CUDA GPU. To try the script on a CPU, pass overrides that shrink the models.")
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU", "with PyTorch", torch.__version__)
    print("\n| Model | Utilisation | Target | Tokens/s against `transformers` | Target |\n|---|---|---|---|---|")
    for name, (settings, vocab_size, length, target) in MODELS.items():
        plan = plan_of(" ".join([settings, *overrides]))
        plan.task.tokenizer.size = vocab_size  # The demo's tokenizer lends only its special tokens.
        used, speed = measure(plan, min(length, plan.config.model.max_length), device)
        print(f"| `{name}` | {used} | {target} | {speed} | 1.3× |", flush=True)
        torch.compiler.reset()


if __name__ == "__main__":
    main(sys.argv[1:])
