"""Showing each variant at its own best learning rate."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from tercet.errors import InputError
from tercet.studies.metrics import badness, quantity
from tercet.studies.variants import Variant, factors

RATE = "optim.lr"


def at_best_rates(variants: Sequence[Variant], metric: str) -> tuple[list[Variant], list[str]]:
    """Keep one rate of each variant, chosen on validation. Also return what a reader should know of the choice."""
    if RATE not in factors(variants):
        raise InputError(
            f"--best-lr needs a study that tried several values of {RATE} for a variant, and this one did not. "
            f"Leave it out, or add {RATE}=0.001,0.003,0.01 to the sweep."
        )
    criterion = f"val/{quantity(metric)}"
    if not any(variant.scores(criterion) for variant in variants):
        criterion = "val/loss"

    families: dict[tuple[tuple[str, str], ...], list[Variant]] = defaultdict(list)
    for variant in variants:
        families[tuple(choice for choice in variant.choices.items() if choice[0] != RATE)].append(variant)

    notes = [f"Each variant is shown at the learning rate with its best mean {criterion}."]
    if metric.startswith("val/"):
        notes.append("The rates were chosen on the split that is reported, which flatters every score a little.")
    kept = []
    for family in families.values():
        kept.append(best := _best(family, criterion))
        if best.counted and best in (family[0], family[-1]):
            notes.append(f"{best.name} is at the edge of the rates tried, so a better one may lie beyond.")
    return kept, notes


def _best(family: Sequence[Variant], criterion: str) -> Variant:
    scored = {variant: scores for variant in family if (scores := variant.scores(criterion))}
    if not scored:
        return family[0]
    shared = set.intersection(*map(set, scored.values()))

    def rank(variant: Variant) -> tuple[bool, float]:
        # A rate at which some seeds diverged would otherwise be judged by its survivors.
        unstable = any(run.result.status == "failed" for run in variant.runs)
        scores = scored[variant]
        return unstable, badness(criterion, fmean(scores[seed] for seed in shared or scores))

    return min(scored, key=rank)
