"""What makes a comparison unfair, or easy to misread."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tercet.studies.plan import StudyPlan
from tercet.studies.runs import StudyRun
from tercet.studies.scores import badness, length_of, quantity
from tercet.studies.variants import PRESETS, RATE, Variant, factors, matches, rate_families, varying_keys

BUDGET_TOLERANCE = 0.02
"""Batches hold whole examples, so that equal budgets come out a little unequal."""


def find_warnings(variants: Sequence[Variant], metrics: Sequence[str], plan: StudyPlan) -> list[str]:
    """Reasons to distrust the comparison of `metrics`, of which the first is the main one."""
    scored = [variant for variant in variants if variant.counted]
    return [
        *(() if _equal_in_flops(scored, plan) else _unequal_budgets(scored)),
        *_unequal_fingerprints(scored, metrics[0]),
        *_unequal_arithmetic(scored),
        *_unlike_losses(scored, metrics[0]),
        *_unequal_seeds(scored, metrics[0], sequential=bool(plan.margin)),
        *_unequal_code(scored),
        *_repeated_seeds(scored),
        *_trivial_scores(scored, metrics[0]),
        *_untrained_positions(scored, metrics),
    ]


def unequal_conditions(variants: Sequence[Variant]) -> list[str]:
    """What must be alike even across a ladder's rungs."""
    return [*_unequal_arithmetic(variants), *_unequal_code(variants)]


def departures(
    plan: StudyPlan, other_metric: str | None, baselines: Sequence[Variant], margin: float | None, regrouped: bool
) -> list[str]:
    """A warning if a report asks another question than the one that a sequential study added its seeds for."""
    other_baseline = not all(matches(variant, plan.baseline or "") for variant in baselines if variant.counted)
    changed = {
        "metric": other_metric,
        "baseline": other_baseline,
        "margin": margin != plan.margin,
        "choice of variants": regrouped,
    }
    if not plan.margin or not (names := [name for name, differs in changed.items() if differs]):
        return []
    return [
        f"This report departs from the study's plan in its {_some(names)}. The plan compares "
        f"{plan.metric or 'the usual metric'} with {plan.baseline}, at a margin of {plan.margin:g}. A question that is "
        "chosen after seeing the runs is more likely to get a false verdict."
    ]


def losses_compare(variants: Sequence[Variant], loss: str) -> bool:
    """Whether all have this loss, on the same targets."""
    runs = [run for variant in variants for run in variant.counted.values()]
    read = {(run.result.fingerprints.get("data"), run.result.fingerprints.get("tokenizer")) for run in runs}
    return len(read) == 1 and all(loss in run.scores for run in runs) and not any(_unlike_losses(variants, loss))


def find_notes(variants: Sequence[Variant], plan: StudyPlan) -> list[str]:
    """What a reader should know, though it does not make the comparison unfair."""
    runs = [run for variant in variants for run in variant.counted.values()]
    notes = []
    if any(run.result.synthetic for run in runs):
        notes.append("This study is only a demonstration on synthetic data. It says nothing about real text.")
    if apart := sorted({run.loss_name for run in runs} - {"loss"}):
        notes.append(f"Some losses measure another thing. They are named {_some(apart)} here, and have no curves.")
    if unnamed := _unnamed_differences([variant for variant in variants if variant.counted]):
        notes.append(f"The variants also differ in {_some(unnamed)}.")
    if RATE in factors(variants) and len(rate_families(variants)) < len(variants):
        notes.append("The study tried several learning rates. To show each variant at its best one, pass --best-lr.")
    for name, tried in plan.rates.items():
        scored = [(badness(plan.rate_metric or "loss", score), rate) for rate, score in tried if score is not None]
        if scored and min(scored)[1] in (tried[0][0], tried[-1][0]):
            notes.append(
                f"The best learning rate of {name} is at the limit of the search, so a better one may lie beyond."
            )
    if any(run.result.hardware != runs[0].result.hardware for run in runs):
        notes.append("The runs used different hardware, so their throughput and time do not compare.")
    return notes


def _unequal_budgets(variants: Sequence[Variant]) -> Iterator[str]:
    budgets = sorted((variant.mean("train_tokens") or 0, variant.name) for variant in variants)
    if budgets and budgets[-1][0] > budgets[0][0] * (1 + BUDGET_TOLERANCE):
        (least, poorest), (most, richest) = budgets[0], budgets[-1]
        yield f"The token budgets differ, from {least:,.0f} ({poorest}) to {most:,.0f} ({richest})."


def _unequal_fingerprints(variants: Sequence[Variant], metric: str) -> Iterator[str]:
    per_token = "Losses per token are not comparable across tokenizers: use bits_per_byte, bleu or chrf as --metric."
    consequences = {
        "data": "Their scores may not be comparable.",
        "tokenizer": per_token
        if _is_per_token(metric, variants)
        else "Equal numbers of tokens are unequal amounts of text.",
    }
    for kind, consequence in consequences.items():
        examples: dict[str, StudyRun] = {}
        for run in (run for variant in variants for run in variant.counted.values()):
            if kind in run.result.fingerprints:
                examples.setdefault(run.result.fingerprints[kind], run)
        if len(examples) > 1:
            first, second, *_ = examples.values()
            yield f"The runs differ in their {kind}, as {first.name} and {second.name} do. {consequence}"


def _unequal_code(variants: Sequence[Variant]) -> Iterator[str]:
    """Runs with the same classes must have the same code, and all runs the same Tercet, where they record it."""
    firsts: dict[object, StudyRun] = {}
    for run in (run for variant in variants for run in variant.counted.values()):
        classes = frozenset(
            value
            for key, value in run.config.items()
            if key.endswith("_target_") and not str(value).startswith("tercet.")
        )
        for kind, scope in (("code", classes), ("tercet", None)):
            if kind in run.result.fingerprints:
                first = firsts.setdefault(scope, run)
                if first.result.fingerprints[kind] != run.result.fingerprints[kind]:
                    yield (
                        f"The runs differ in their code, as {first.name} and {run.name} do. A difference may come from "
                        "the change of code: train the older runs again with existing=rerun."
                    )
                    return


def _equal_in_flops(variants: Sequence[Variant], plan: StudyPlan) -> bool:
    budgets = {variant.settings.get("trainer.max_flops", "null") for variant in variants}
    return plan.match == "flops" or (len(budgets) == 1 and budgets != {"null"})


def _unequal_arithmetic(variants: Sequence[Variant]) -> Iterator[str]:
    """A precision that the study varies on purpose is no accident."""
    purposely = "trainer.precision" in factors(variants)
    for kind in ["accelerator"] if purposely else ["accelerator", "precision"]:
        runs = (run for variant in variants for run in variant.counted.values())
        examples = {value: run.name for run in runs if (value := run.result.resolved.get(kind))}
        if len(examples) > 1:
            yield (
                f"The runs differ in their {kind}: {_some(f'{name} has {value}' for value, name in examples.items())}. "
                f"A difference may come from that. Set trainer.{kind}, and train the odd runs again."
            )


def _unlike_losses(variants: Sequence[Variant], metric: str) -> Iterator[str]:
    objective = {"task", "task.eval_mask_rate"}
    differing = [key for key in varying_keys([variant.settings for variant in variants]) if key in objective]
    if differing and (_is_per_token(metric, variants) or quantity(metric) == "bits_per_byte"):
        yield f"What a model has to predict depends on {_some(differing)}, so {metric} may not compare like with like."


def _unequal_seeds(variants: Sequence[Variant], metric: str, sequential: bool) -> Iterator[str]:
    if lacking := [variant.name for variant in variants if len(variant.scores(metric)) < len(variant.counted)]:
        yield f"Finished runs of {_some(lacking)} have no {metric}, and are not counted."
    seeds = {seed for variant in variants for seed in variant.counted}
    if not sequential and (short := [variant.name for variant in variants if len(variant.counted) < len(seeds)]):
        yield (
            f"Some seeds are missing from {_some(short)}. A mean covers the seeds that finished, "
            "and a difference only those that the variant shares with the baseline."
        )


def _repeated_seeds(variants: Sequence[Variant]) -> Iterator[str]:
    for variant in variants:
        for run in variant.runs:
            if run.finished and (counted := variant.counted[run.seed]) is not run:
                yield f"{run.name} repeats seed {run.seed} of {variant.name}. Only {counted.name} is counted."


def _trivial_scores(variants: Sequence[Variant], metric: str) -> Iterator[str]:
    def is_trivial(run: StudyRun) -> bool:
        score, trivial = run.scores.get(metric), run.result.baselines.get(metric)
        return score is not None and trivial is not None and badness(metric, score) >= badness(metric, trivial)

    if names := [variant.name for variant in variants if all(map(is_trivial, variant.counted.values()))]:
        yield f"A trivial model does as well on {metric} as {_some(names)}. Train for longer before comparing."


def _untrained_positions(variants: Sequence[Variant], metrics: Sequence[str]) -> Iterator[str]:
    learned = [variant for variant in variants if variant.settings.get("pe") == "learned"]
    for length in sorted({int(variant.settings.get("data.length", 0)) for variant in learned}):
        if beyond := [metric for metric in metrics if (length_of(metric) or 0) > length]:
            yield (
                f"With pe=learned, the rows of the position table beyond data.length={length} were never trained. "
                f"This affects {_some(beyond)}."
            )


def _unnamed_differences(variants: Sequence[Variant]) -> list[str]:
    """The settings that vary unseen: neither in the names, nor set by a choice that is."""
    named = factors(variants)
    alike = defaultdict(list)
    for variant in variants:
        alike[tuple(map(variant.settings.get, PRESETS))].append(variant.settings)
    keys = dict.fromkeys(key for settings in alike.values() for key in varying_keys(settings))
    return [key for key in keys if key not in named and key.partition(".")[0] not in named]


def _is_per_token(metric: str, variants: Sequence[Variant]) -> bool:
    per_example = all(variant.settings.get("task") in ("classification", "action") for variant in variants)
    words = set(quantity(metric).split("_"))
    return not per_example and "nsp" not in words and bool(words & {"loss", "perplexity", "accuracy"})


def _some(names: Iterable[str], limit: int = 6) -> str:
    *rest, last = names
    if len(rest) >= limit:
        rest, last = rest[: limit - 1], f"{len(rest) - limit + 2} more"
    return f"{', '.join(rest)} and {last}" if rest else last
