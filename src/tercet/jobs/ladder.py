"""Planning a ladder: each rung's widths and budget, and what the whole will cost."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tercet.config.schema import Config
from tercet.errors import InputError

Changes = dict[str, dict[str, Any]]
"""For each variant, the settings that the study derives."""

BUDGETS = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_tokens", "trainer.max_flops")
MOST_TOKENS_PER_PARAMETER = 20  # The best use of compute, in Hoffmann et al. (2022).
FEWEST_STEPS = 200
"""A shorter run is held back by its number of steps more than by its compute, and lies above the law."""


class Cost(NamedTuple):
    """Of one run."""

    parameters: int
    tokens: int
    steps: int
    epochs: float
    """Of the corpus that it reads most often."""
    flops: float


def narrowed(rungs: Mapping[float, Mapping[str, Config]]) -> Changes:
    """Every width of each variant, times its rung. Depth and heads stay, so that the loss falls on a smooth curve."""
    changes: Changes = {}
    taken: dict[tuple[int, ...], float] = {}
    for rung, variants in rungs.items():
        models = {name: config.model for name, config in variants.items()}
        unit = 2 * math.lcm(*(model.n_heads for model in models.values()))  # RoPE turns a head's channels in pairs.
        for name, model in models.items():
            d_model = model.d_model if rung == 1 else _nearest(rung * model.d_model, unit)
            share = d_model / model.d_model
            heads = {"d_k": model.d_k, "d_v": model.d_v}
            widths = {"d_model": d_model, "d_ff": _nearest(share * model.d_ff, 1)}
            widths |= {key: _nearest(share * width, 2) for key, width in heads.items() if width and share != 1}
            changes[name] = {f"model.{key}": width for key, width in widths.items()}
        d_models = tuple(changes[name]["model.d_model"] for name in models)
        if (twin := taken.setdefault(d_models, rung)) != rung:
            raise InputError(
                f"rung={twin:g} and rung={rung:g} both come to a width of {d_models[0]}, since the heads need a "
                f"multiple of {unit}. Choose a wider size, fewer heads, or rungs further apart."
            )
    return changes


def only_budget(key: str, value: int) -> dict[str, int | None]:
    return dict.fromkeys(BUDGETS) | {key: value}


def fresh_tokens_per_parameter(top_rung: Iterable[Cost], parameters: int) -> float:
    """As many as can be had without reading any text twice. Repeated text would bend the top of the curve."""
    tokens = min(cost.tokens / cost.epochs for cost in top_rung)
    return min(MOST_TOKENS_PER_PARAMETER, _round_down(tokens / parameters))


def count_halvings(lowest_rung: Iterable[Config], tokens: float) -> int:
    """Of the batch, until that rung has enough steps. All rungs get the same batch, so that one rate serves them."""
    steps = tokens / max(config.data.batch_tokens for config in lowest_rung)
    return max(0, math.ceil(math.log2(FEWEST_STEPS / steps)))


def halved_batch(config: Config, halvings: int) -> int:
    """It still holds an example of full length."""
    batch = config.data.batch_tokens
    return min(batch, max(config.data.length, batch // 2**halvings))


def describe_costs(found: Mapping[str, Cost], n_seeds: int, tokens_per_parameter: float) -> str:
    flops = [cost.flops for cost in found.values()]
    lines = [
        f"The ladder takes {n_seeds * len(found):,} runs and {n_seeds * sum(flops):.2e} FLOPs, "
        f"or {n_seeds * sum(flops) / max(flops):.1f} times its largest run. One run of each variant has:"
    ]
    for name, cost in found.items():
        counts = f"{cost.parameters:,} parameters, {cost.tokens:,} tokens, {cost.steps:,} steps"
        lines.append(f"  {name}: {counts}, {cost.flops:.2e} FLOPs")
    name, most = max(((name, cost.epochs) for name, cost in found.items()), key=lambda item: item[1])
    if most > 1:
        lines.append(
            f"Note: {name} would read the data {most:,.2f} times, so the laws will describe repeated data. For fresh "
            f"data, give more of it, or tokens_per_parameter={_round_down(tokens_per_parameter / most):g}."
        )
    name, fewest = min(((name, cost.steps) for name, cost in found.items()), key=lambda item: item[1])
    if fewest < FEWEST_STEPS:
        lines.append(
            f"Note: {name} takes only {fewest} steps, so a law may not fit. For {FEWEST_STEPS} or more, give more "
            "data, or a smaller data.batch_tokens and data.length."
        )
    return "\n".join(lines)


def _nearest(width: float, unit: int) -> int:
    return unit * max(1, round(width / unit))


def _round_down(value: float) -> float:
    """To two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return unit * math.floor(value / unit)
