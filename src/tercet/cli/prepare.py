"""`tercet prepare`: what a run would train on."""

import numpy as np

from tercet.cli.printing import print_table
from tercet.config.schema import Config
from tercet.data.examples import collate
from tercet.data.prepare import Split
from tercet.text.tokenizer import Tokenizer
from tercet.training.plan import Plan

_N_EXAMPLES, _SHOWN_TOKENS = 4, 40
_N_BATCHES, _N_BINS, _BAR_WIDTH = 50, 10, 40


def print_data(config: Config) -> None:
    plan = Plan.make(config)
    if plan.task.tokenizer.size:
        _print_tokens(plan)
    else:
        print_table(
            [["split", plan.task.layout], *([name, f"{len(own.store):,}"] for name, own in plan.splits.items())]
        )
    if labels := plan.blueprint.task.get("labels"):
        print(f"\nThe {len(labels):,} labels: {', '.join(labels)}")
    print(f"\nAn epoch is {plan.batches.steps_per_epoch:,} steps, and the run {plan.steps:,}.", end=" ")
    print(f"Padding fills {_padding(plan):.1%} of the first batches.")
    for warning in plan.warnings():
        print(f"Warning: {warning}")


def _print_tokens(plan: Plan) -> None:
    tokenizer, layout, train = plan.task.tokenizer, plan.task.layout, plan.splits["train"].store
    spelt, texts = (
        "in bytes" if tokenizer.lossless else "unknown",
        "sentences of both sides" if layout == "pairs" else plan.dataset.traits.text_name,
    )
    print_table([["split", layout, "tokens", spelt], *(_counts(split, tokenizer) for split in plan.splits.values())])

    print(f"\nTokens in the training {texts}")
    _print_histogram(np.diff(train.text_starts))

    print(f"\nThe first {texts}, in a {plan.config.tokenizer.name} vocabulary of {tokenizer.size:,}")
    for text in range(min(_N_EXAMPLES, len(train.text_starts) - 1)):
        tokens = train.texts(text).tolist()
        shown = "|".join(map(tokenizer.label, tokens[:_SHOWN_TOKENS])).replace("\n", "\\n")
        print(f"  {shown}{' …' * (len(tokens) > _SHOWN_TOKENS)}")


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
