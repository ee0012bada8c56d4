"""What a report says of its test set: whether the verdicts count it, and what to do when it is too small."""

from collections.abc import Iterator, Sequence
from typing import Any

from tercet.studies.notes import listed
from tercet.studies.scores import split_of
from tercet.studies.statistics import difference_fields, shortfall
from tercet.studies.verdicts import Row, Rule, Table

HEADING = "On this test set"


def advice(row: Row, table: Table, spec: str) -> str:
    """That more seeds are no cure, and what is. Empty unless the test set is too small for the row."""
    if not (short := shortfall(row.comparison, table.margin)):
        return ""
    cures = [f"about {short.examples:,} examples"] if short.examples else []
    cures.append(f"a margin of {short.margin:g}")
    if row.on_loss and row.on_loss.resolution and not shortfall(row.on_loss, None):
        cures.append("decide.metric=loss")
    outlook = "will not help" if row.limited else "are unlikely to help"
    return (
        f"More seeds {outlook}: with any number, the {short.resolution.examples:,} {split_of(table.metric)} examples "
        f"leave ±{short.resolution.reach:{spec}}. A verdict takes {', or '.join(cures)}."
    )


def fields(row: Row, margin: float | None) -> dict[str, Any]:
    """For a row of `report.csv`."""
    resolution = row.comparison.resolution if row.comparison else None
    short = shortfall(row.comparison, margin)
    over_seeds = difference_fields(row.on_test_set or row.comparison)
    low, high = row.with_examples or (None, None)
    return {
        "difference_low_with_examples": low,
        "difference_high_with_examples": high,
        "difference_low_on_test_set": over_seeds["difference_low"],
        "difference_high_on_test_set": over_seeds["difference_high"],
        "verdict_on_test_set": (row.on_test_set or row).verdict,
        "examples": resolution and resolution.examples,
        "resolution": resolution and resolution.reach,
        "limited_by_test_set": row.limited,
        "examples_needed": short and short.examples,
        "margin_needed": short and short.margin,
    }


def notes(tables: Sequence[Table], rule: Rule) -> Iterator[str]:
    """Where runs stored examples' statistics, and a verdict covers seeds alone all the same."""
    for table in tables:
        names = [row.variant.name for row in table.rows if _leaves_out_examples(row, table.metric)]
        if names and not rule.counts_examples:
            yield "The study keeps the rule of its plan, so its verdicts cover seeds alone, on this test set."
            return
        if names:
            yield (
                f"On {table.metric}, the verdict of {listed(names)} covers seeds alone, on this test set. "
                "To cover examples too, every run needs statistics of the same two or more, in its examples.npz."
            )


def _leaves_out_examples(row: Row, metric: str) -> bool:
    if not (row.difference and row.difference.interval) or row.on_test_set:
        return False
    return any(metric in run.result.metrics and run.folder.examples.exists() for run in row.variant.finished)
