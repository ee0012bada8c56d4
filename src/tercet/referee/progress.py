"""The champion's progress over a ledger, as numbers and as a picture."""

import textwrap
from collections.abc import Sequence
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tercet.referee.arena import Entry
from tercet.studies.formats.text import direction, one_line
from tercet.studies.plots import INK, MUTED, VERDICT_COLOURS, WIDTH, Plot, styled
from tercet.studies.scores import lower_is_better

OUTCOME_COLOURS = {
    "champion": INK,
    "kept": VERDICT_COLOURS["better"],
    "rejected": MUTED,
    "refused": VERDICT_COLOURS["incomparable"],
    "failed": VERDICT_COLOURS["worse"],
    "final": VERDICT_COLOURS["equivalent"],
}
_LABEL_CHARACTERS = 40


def champions_scores(ledger: Sequence[Entry]) -> dict[int, float]:
    """By the number of its entry. A champion is measured by its defences, since the runs that won were chosen."""
    scores = {}
    for title in (entry for entry in ledger if entry.takes_the_title):
        defences = [entry for entry in ledger if entry.champion == title.number and entry.outcome != "final"]
        by_seed = {
            seed: score for entry in defences for seed, score in zip(entry.seeds, entry.champion_scores, strict=True)
        }
        if title.outcome == "champion" or not by_seed:
            by_seed |= zip(title.seeds, title.scores, strict=True)
        scores[title.number] = fmean(by_seed.values())
    return scores


def challengers_scores(ledger: Sequence[Entry]) -> dict[int, float]:
    """Of those that have a difference: that, on top of their champion's score, so that the seeds' luck cancels."""
    champions = champions_scores(ledger)
    judged = (entry for entry in ledger if entry.outcome != "final")
    return {
        entry.number: champions[entry.champion] + entry.difference
        for entry in judged
        if entry.champion is not None and entry.difference is not None
    }


def draw_progress(ledger: Sequence[Entry], margin: float) -> Plot:
    metric = ledger[0].metric
    champions = champions_scores(ledger)
    challengers = challengers_scores(ledger)
    rejected = {
        entry.number: challengers[entry.number]
        for entry in ledger
        if entry.outcome == "rejected" and entry.number in challengers
    }

    # One bad idea would flatten the rest, so the axis ends at some distance behind the first champion.
    sign = 1 if lower_is_better(metric) else -1
    limit = champions[1] + sign * max(abs(champions[1] - champions[max(champions)]) / 2, 5 * margin)
    shown = {number: score for number, score in rejected.items() if sign * score <= sign * limit}
    beyond = [entry.number for entry in ledger if entry.outcome == "rejected" and entry.number not in shown]
    unscored = [entry.number for entry in ledger if entry.outcome in ("refused", "failed")]

    with styled():
        figure = Figure(figsize=(WIDTH, 4.6))
        axes = figure.subplots()
        levels = list(champions.values())
        green = OUTCOME_COLOURS["kept"]
        axes.step([*champions, len(ledger) + 0.5], [*levels, levels[-1]], where="post", color=green, linewidth=2)
        axes.plot(list(champions), levels, "o", color=green, markersize=7, label="champion", zorder=3)
        if shown:
            axes.plot(list(shown), list(shown.values()), "o", color=MUTED, alpha=0.6, markersize=4, label="rejected")
        if beyond:
            marker = "^" if sign > 0 else "v"
            axes.plot(beyond, [limit] * len(beyond), marker, color=MUTED, alpha=0.6, label="far behind")
        if unscored:
            axes.plot(
                unscored, [limit] * len(unscored), "x", color=OUTCOME_COLOURS["failed"], label="refused or failed"
            )
        for number, score in champions.items():
            label = textwrap.shorten(one_line(ledger[number - 1].note), _LABEL_CHARACTERS, placeholder="…")
            axes.annotate(label, (number, score), (5, 6), textcoords="offset points", rotation=25, color=green, size=9)
        axes.set(xlabel="entry of the ledger", ylabel=f"{metric} ({direction(metric)})", xlim=(0.5, len(ledger) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside upper center", ncols=4)
    caption = (
        "A champion's score is its mean in the attempts that it defended. A rejected idea stands at that score plus "
        "its difference."
    )
    return Plot("The champion's progress", caption, figure)
