"""What a run would train on, and what it would cost: `tercet prepare` and `dry_run=true`."""

import numpy as np
import torch

from tercet.cli.printing import print_table
from tercet.config.schema import Config
from tercet.console import notice
from tercet.data.dataset import Split
from tercet.data.examples import collate
from tercet.jobs.placement import count_devices, device_type
from tercet.models.devices import has_cuda
from tercet.text.tokenizer import Tokenizer
from tercet.training.estimate import estimate
from tercet.training.plan import Plan
from tercet.training.run_spec import count_passes, resolve_precision

_N_EXAMPLES, _SHOWN_TOKENS = 4, 40
_N_BATCHES, _N_BINS, _BAR_WIDTH = 50, 10, 40


def print_data(config: Config) -> None:
    plan = Plan.make(config)
    if plan.task.layout == "puzzles":
        _print_puzzles(plan)
    elif plan.task.tokenizer.size:
        _print_tokens(plan)
    else:
        sizes = [[split.name, f"{len(split.store):,}"] for split in plan.splits.values()]
        print_table([["split", plan.task.layout], *sizes])
    if labels := plan.spec.task.get("labels"):
        print(f"\nThe {len(labels):,} labels: {', '.join(labels)}")
    print(f"\nAn epoch is {plan.batches.steps_per_epoch:,} steps, and the run {plan.steps:,}.", end=" ")
    print(f"Padding fills {_padding(plan):.1%} of the first batches.")
    for warning in plan.warnings():
        print(f"Warning: {warning}")


def _print_puzzles(plan: Plan) -> None:
    print("The first training examples, with each answer after the token that asks for it")
    for example in plan.batches.at(0)[:_N_EXAMPLES]:
        words = list(map(str, example.tokens))
        for place, answer in zip(example.places, example.targets, strict=True):
            words[place] += f"→{answer}"
        print(" ", *words)


def _print_tokens(plan: Plan) -> None:
    tokenizer, layout, train = plan.task.tokenizer, plan.task.layout, plan.splits["train"].store
    spelt = "in bytes" if tokenizer.lossless else "unknown"
    texts = "sentences of both sides" if layout == "pairs" else plan.dataset.traits.text_name
    print_table([["split", layout, "tokens", spelt], *(_counts(split, tokenizer) for split in plan.splits.values())])

    print(f"\nTokens in the training {texts}")
    _print_histogram(np.diff(train.text_starts))

    print(f"\nThe first {texts}, in a {plan.config.tokenizer.name} vocabulary of {tokenizer.size:,}")
    for text in range(min(_N_EXAMPLES, len(train.text_starts) - 1)):
        tokens = train.texts(text).tolist()
        shown = "|".join(map(tokenizer.label, tokens[:_SHOWN_TOKENS])).replace("\n", "\\n")
        print(f"  {shown} …" if len(tokens) > _SHOWN_TOKENS else f"  {shown}")


def _counts(split: Split, tokenizer: Tokenizer) -> list[str]:
    counts = split.store.token_counts(tokenizer.size)
    share = counts[tokenizer.fallbacks].sum() / max(1, counts.sum())
    return [split.name, f"{len(split.store):,}", f"{counts.sum():,}", f"{share:.2%}"]


def _print_histogram(lengths: np.ndarray) -> None:
    """Bins of equal width up to nearly the longest, so that one outlier does not squeeze them."""
    width = int(np.quantile(lengths, 0.995)) // _N_BINS + 1
    counts = np.bincount(np.minimum(lengths // width, _N_BINS))
    for number, count in enumerate(counts):
        last = lengths.max() if number == _N_BINS else (number + 1) * width - 1
        bar = "█" * round(_BAR_WIDTH * count / counts.max())
        print(f"  {f'{number * width}-{last}':>11} {count:>11,} {bar}".rstrip())


def _padding(plan: Plan) -> float:
    batches = (collate(plan.batches.at(step)) for step in range(min(_N_BATCHES, plan.batches.steps_per_epoch)))
    masks = [batch[name] for batch in batches for name in ("real", "context_real") if name in batch]
    return 1 - sum(int(real.sum()) for real in masks) / sum(real.numel() for real in masks)


def print_estimate(config: Config) -> None:
    plan, trainer = Plan.make(config), config.trainer
    n_ranks = count_devices(trainer) * trainer.num_nodes
    precision = _precision(config)
    for warning in plan.warnings():
        notice(f"Warning: {warning}")
    cost = estimate(plan, n_ranks, precision)
    print_table(
        [
            ["parameters", f"{cost.parameters:,}"],
            ["steps", f"{plan.steps:,}"],
            ["epochs", f"{plan.steps / plan.batches.steps_per_epoch:,.2f}"],
            ["training tokens", f"{plan.tokens:,}"],
            ["training FLOPs", f"{cost.flops:.2e}"],
            ["devices", f"{n_ranks}"],
            ["passes per step", f"{count_passes(config, n_ranks)}"],
            ["precision", precision],
            ["estimated memory per device", _gigabytes(cost.state_bytes + cost.activation_bytes)],
            ["  weights, gradients, optimiser", _gigabytes(cost.state_bytes)],
            ["  activations", _gigabytes(cost.activation_bytes)],
        ]
    )


def _precision(config: Config) -> str:
    """It may be asked on a login node, which lacks the GPUs of the run."""
    trainer = config.trainer
    if trainer.accelerator == "gpu" and not has_cuda():
        return "bf16-mixed" if trainer.precision == "auto" else trainer.precision
    return resolve_precision(config, torch.device(device_type(trainer)))


def _gigabytes(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.2f} GB"
