"""Planning a ladder: each rung's widths and budget, and what the whole will cost."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tercet.config.schema import Config
from tercet.errors import InputError

Changes = dict[str, dict[str, Any]]
"""For each variant, the settings that the study derives."""

BUDGETS = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_tokens", "trainer.max_flops")


class Cost(NamedTuple):
    """Of one run."""

    parameters: int
    tokens: int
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


def describe_costs(found: Mapping[str, Cost], n_seeds: int, tokens_per_parameter: float) -> str:
    lines = [
        f"  {name}: {cost.parameters:,} parameters, {cost.tokens:,} tokens, {cost.flops:.2e} FLOPs"
        for name, cost in found.items()
    ]
    flops = [cost.flops for cost in found.values()]
    lines.insert(
        0,
        f"The ladder takes {n_seeds * len(found):,} runs and {n_seeds * sum(flops):.2e} FLOPs, "
        f"or {n_seeds * sum(flops) / max(flops):.1f} times its largest run. One run of each variant has:",
    )
    name, most = max(((name, cost.epochs) for name, cost in found.items()), key=lambda item: item[1])
    if most > 1:
        lines.append(
            f"Note: {name} would read the data {most:,.2f} times, so the laws will describe repeated data. For fresh "
            f"data, give more of it, or tokens_per_parameter={_round_down(tokens_per_parameter / most):g}."
        )
    return "\n".join(lines)


def _nearest(width: float, unit: int) -> int:
    return unit * max(1, round(width / unit))


def _round_down(value: float) -> float:
    """To two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return unit * math.floor(value / unit)
