"""`design=fraction`: the part of a grid that still tells each setting's effect from the interactions of any two."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from string import ascii_lowercase

from tercet.console import notice
from tercet.errors import InputError
from tercet.studies.crossing import terms_of
from tercet.studies.variants import RUNG, Settings, baseline_among

FEWEST_SWITCHES = 4


def in_fraction(grid: Sequence[Settings], baseline: str | None) -> list[bool]:
    """Which points of the grid are run. Settings with more than two values stay crossed in full."""
    n_values = {key: len({point[key] for point in grid}) for key in grid[0] if key not in ("seed", RUNG)}
    switches = [key for key, count in n_values.items() if count == 2]
    if len(switches) < FEWEST_SWITCHES:
        raise InputError(
            f"design=fraction needs {FEWEST_SWITCHES} or more settings with two values each, and this sweep has "
            f"{len(switches)}. Leave it out, and the whole grid is run."
        )
    choices = [{key: point[key] for key, count in n_values.items() if count > 1} for point in grid]
    variants = {_name(chosen): chosen for chosen in choices}
    corner = variants[baseline_among(variants, baseline)]
    design = switched_on(len(switches))
    kept = [tuple(point[key] != corner[key] for key in switches) in design for point in grid]

    notice(f"The fraction runs {len(design)} of the {2 ** len(switches):,} combinations of {', '.join(switches)}.")
    cells = [dict(zip(switches, map(str, cell), strict=True)) for cell in sorted(design)]
    if shared := [term.name for term in terms_of(cells) if term.is_aliased]:
        notice("\n  ".join(["It cannot tell apart the interactions that share a line:", *shared]))
    return kept


def switched_on(n_switches: int) -> set[tuple[bool, ...]]:
    """The smallest regular design of resolution IV or more. One of its runs has every switch off."""
    from pydoe import fracfact  # Here, since it is slow to import.

    letters = ascii_lowercase[: math.ceil(math.log2(2 * n_switches))]
    if n_switches == len(letters) + 1:
        products = [letters]  # The longest product confounds the least.
    else:  # No product of two words of odd length is a third.
        products = ["".join(word) for length in range(3, len(letters) + 1, 2) for word in combinations(letters, length)]
    signs = fracfact(" ".join([*letters, *products][:n_switches]))  # (runs, switches)
    return {tuple(run) for run in (signs != signs[0]).tolist()}


def _name(choices: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in choices.items())
