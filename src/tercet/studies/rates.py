"""`--best-lr`: each variant at the learning rate that suits it best."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from tercet.errors import InputError
from tercet.studies.scores import alike, badness, quantity, split_of
from tercet.studies.variants import RATE, Variant, factors


def rate_families(variants: Sequence[Variant]) -> list[list[Variant]]:
    """The variants in groups that differ only in their learning rate."""
    families: dict[tuple[tuple[str, str], ...], list[Variant]] = defaultdict(list)
    for variant in variants:
        families[tuple((key, value) for key, value in variant.choices.items() if key != RATE)].append(variant)
    return list(families.values())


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

    notes = [f"Each variant is shown at the learning rate with its best mean {criterion}."]
    if split_of(metric) == "val":
        notes.append("The rates were chosen on the split that is reported, which flatters every score a little.")
    kept = []
    for family in rate_families(variants):
        if not alike(family, criterion):
            kept += family
            notes.append(f"The rates of {family[0].name} were scored on different tests, so all of them are shown.")
            continue
        best = _best(family, criterion)
        kept.append(best)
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
        scores = scored[variant]
        return bool(variant.failures(criterion)), badness(criterion, fmean(scores[seed] for seed in shared or scores))

    return min(scored, key=rank)
