"""`tercet prepare`: what a run would train on."""

from tercet.cli.printing import print_table
from tercet.config.schema import Config
from tercet.training.plan import Plan


def print_data(config: Config) -> None:
    plan = Plan.make(config)
    rows = [[name, f"{len(split.store):,}", f"{len(split.store.tokens):,}"] for name, split in plan.splits.items()]
    print_table([["split", plan.task.layout, "tokens"], *rows])
    print(f"Vocabulary: {plan.task.tokenizer.size:,}. An epoch takes {plan.batches.steps_per_epoch:,} steps.")
    for warning in plan.warnings():
        print(f"Warning: {warning}")
