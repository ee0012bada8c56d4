"""`--best-lr`: each variant at the learning rate, and the weight decay, that suit it best."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from tercet.errors import InputError
from tercet.studies.scores import alike, badness, quantity, split_of
from tercet.studies.variants import BUDGET, DECAY, RATE, RUNG, Variant, factors, natural_order


def rate_families(variants: Sequence[Variant], keys: Sequence[str] = (RATE,)) -> list[list[Variant]]:
    """The variants in groups that differ only in their learning rate, or in other `keys`."""
    families: dict[tuple[tuple[str, str], ...], list[Variant]] = defaultdict(list)
    for variant in variants:
        families[tuple((key, value) for key, value in variant.choices.items() if key not in keys)].append(variant)
    return list(families.values())


def at_best_rates(variants: Sequence[Variant], metric: str, by: Sequence[str] = ()) -> tuple[list[Variant], list[str]]:
    """Keep one rate of each variant, chosen on validation. Also return what a reader should know of the choice."""
    varied = factors(variants)
    if RATE not in varied:
        if any(variant.tuned for variant in variants):
            return [_named_with_tuned(variant) for variant in variants], []
        raise InputError(
            f"--best-lr needs a study that tried several values of {RATE} for a variant, and this one did not. "
            f"Leave it out, or add {RATE}=0.001,0.003,0.01 to the sweep."
        )
    # Where nothing else is compared, the weight decay is the study's question.
    compared = set(varied) - {RATE, DECAY, RUNG, BUDGET, *by}
    keys = [RATE, DECAY] if DECAY in varied and DECAY not in by and compared else [RATE]
    criterion = f"val/{quantity(metric)}"
    if not any(variant.scores(criterion) for variant in variants):
        criterion = "val/loss"

    what = "learning rate and weight decay" if DECAY in keys else "learning rate"
    notes = [f"Each variant is shown at the {what} with its best mean {criterion}."]
    if split_of(metric) == "val":
        notes.append("The rates were chosen on the split that is reported, which flatters every score a little.")
    kept = []
    for family in rate_families(variants, keys):
        if len(family) == 1:
            kept.append(_as_it_ran(family[0], keys))
            continue
        if not alike(family, criterion):
            kept += family
            notes.append(f"The rates of {family[0].name} were scored on different tests, so all of them are shown.")
            continue
        best = _best(family, criterion)
        kept.append(replace(best, chosen=tuple(keys)))
        for key in keys:
            tried = sorted({variant.settings[key] for variant in family}, key=natural_order)
            if best.counted and best.settings[key] in (tried[0], tried[-1]) and best.settings[key] != "0":
                values = "rates" if key == RATE else "weight decays"
                notes.append(f"{best.name} is at the edge of the {values} tried, so a better one may lie beyond.")
    return kept, notes


def _named_with_tuned(variant: Variant) -> Variant:
    return replace(variant, choices=variant.choices | {key: variant.settings[key] for key in variant.tuned})


def _as_it_ran(variant: Variant, keys: Sequence[str]) -> Variant:
    """There was nothing to choose from, so it must not pass for tuned. Nor is its rate a setting under study."""
    untuned = set(keys) - set(variant.tuned)
    return replace(variant, choices={key: value for key, value in variant.choices.items() if key not in untuned})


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
