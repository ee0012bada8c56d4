"""The plots of a report. Each function gives None where the study has nothing for it to show."""

import io
import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.ticker import LogLocator, NullFormatter

from tercet.studies.formats import effects
from tercet.studies.formats.text import CONFIDENCE, direction, number_format, one_line
from tercet.studies.probes import DIFFICULTIES, SOLVED, counts_solved
from tercet.studies.scope import chosen_rate
from tercet.studies.scores import alike, leading, length_of, lower_is_better, stem_of
from tercet.studies.search import score_at
from tercet.studies.statistics import Comparison, paired_differences
from tercet.studies.variants import Variant, factors, natural_order
from tercet.studies.verdicts import Findings, Row, Table

INK = "#1c2430"
MUTED = "#667085"
RULE = "#e4e7ec"
VERDICT_COLOURS = {
    "better": "#12805c",
    "worse": "#c4372c",
    "equivalent": "#2563c9",
    "undecided": MUTED,
    "incomparable": "#9a6700",
}
LINE_COLOURS = (
    *("#475467", "#0072b2", "#e69f00", "#009e73", "#cc79a7"),  # Grey for the baseline, then Okabe and Ito's colours.
    *("#d55e00", "#56b4e9", "#7a4fc9", "#8c564b", "#a3a519"),
)

_LATIN_FONTS = ("Helvetica", "Arial", "Liberation Sans", "DejaVu Sans")
_KOREAN_FONTS = ("Noto Sans CJK KR", "Noto Sans CJK JP", "Apple SD Gothic Neo", "Malgun Gothic", "NanumGothic")

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A user's $ is no formula.
    "text.usetex": False,
    "svg.fonttype": "none",  # Text stays text, which the browser draws in any script.
    "font.size": 10,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.05,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c3c9d4",
    "axes.labelcolor": MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "legend.frameon": False,
    "text.color": INK,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.major.pad": 6,
}
WIDTH = 10.0
"""In inches. At this width the text of a plot matches that of the page."""

MOST_DIFFERENCES = 30
MOST_CELLS_A_SIDE = 20
MOST_PANELS = 48
_PANELS_A_ROW = 3
_INCOMPARABLE = " Variants that are incomparable with the baseline on this score are left out."


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    figure: Figure

    def svg(self) -> str:
        """An `<svg>` element, which can stand in a page or be a file."""
        # The salt makes ids the same from one report to the next, and different from one plot of a page to the next.
        with matplotlib.rc_context({"svg.hashsalt": self.title}):
            text = self._render("svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))).decode()
        return text[text.index("<svg") :]

    def png(self) -> bytes:
        return self._render("png", dpi=150)

    def _render(self, kind: str, **options: Any) -> bytes:
        buffer = io.BytesIO()
        with styled():
            self.figure.savefig(buffer, format=kind, **options)
        return buffer.getvalue()


@contextmanager
def styled() -> Iterator[None]:
    """Apply the style for a while, leaving the caller's matplotlib as it was."""
    installed = set(get_font_names())
    fonts = [font for font in (*_LATIN_FONTS, *_KOREAN_FONTS) if font in installed]
    with matplotlib.rc_context({**_STYLE, "font.family": [*fonts, "sans-serif"]}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's browser has fonts of its own.
        yield


def draw_plots(report: Findings) -> dict[str, Plot]:
    """Those that apply, by their names."""
    painters = {
        "scaling": _scaling,
        "effects": _effects,
        "differences": _differences,
        "lengths": _lengths,
        "curves": _curves,
        "logged": _logged,
        "rates": _rates,
        "heat_map": _heat_map,
    }
    if counts_solved(report.variants, report.metric):
        painters = {"probes": _probes, "curves": _curves, "logged": _logged, "rates": _rates}
    with styled():
        return {name: plot for name, paint in painters.items() if (plot := paint(report))}


def _scaling(report: Findings) -> Plot | None:
    if not report.ladder:
        return None
    figure = Figure(figsize=(WIDTH, 4.2))
    axes = figure.subplots()
    climbs = [climb for climb in report.ladder.climbs if not climb.mismatch]
    for climb, colour in zip(climbs, LINE_COLOURS, strict=False):
        seeds = [(flops, loss) for flops, losses in zip(climb.flops, climb.losses, strict=True) for loss in losses]
        axes.plot(*zip(*seeds, strict=True), "o", color=colour, markersize=4, label=_label(climb.name))
        if climb.fit:
            flops = np.geomspace(climb.flops[0], climb.flops[-1], 40)
            axes.plot(flops, climb.fit.laws[0].loss(flops), color=colour, linewidth=1.5)
            axes.fill_between(flops, *climb.fit.band(flops), color=colour, alpha=0.16, linewidth=0)
    axes.set(xscale="log", xlabel="training FLOPs", ylabel=_label(report.ladder.metric))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:.0e}", minor_formatter=NullFormatter())
    _add_legend(figure, axes)
    caption = f"A dot is a run, a line its variant's fitted law, and a band that law's {CONFIDENCE} interval."
    if len(climbs) > len(LINE_COLOURS):
        caption += f" The first {len(LINE_COLOURS)} variants are shown."
    if len(climbs) < len(report.ladder.climbs):
        caption += _INCOMPARABLE
    return Plot("Loss against compute", caption, figure)


def _effects(report: Findings) -> Plot | None:
    """A panel for each group, such as each budget."""
    tables = [table for table in report.tables if table.effects]
    if not tables:
        return None
    labels = list(dict.fromkeys(effects.label(effect.term) for table in tables for effect in table.effects))
    lines = ["\n+ ".join(map(_label, label.split(" + "))) for label in labels]
    height = 0.36 + 0.1 * max(text.count("\n") for text in lines)
    figure = Figure(figsize=(WIDTH, 1.0 + height * len(labels)))
    panels = figure.subplots(1, len(tables), sharex=True, sharey=True, squeeze=False)[0]
    for axes, table in zip(panels, tables, strict=True):
        for effect in table.effects:
            _draw_interval(axes, labels.index(effects.label(effect.term)), effect.comparison)
        _draw_scale(axes, table)
        axes.set_title(_label(table.group))
        axes.locator_params(axis="x", nbins=max(8 // len(panels), 3))
    panels[0].set_yticks(range(len(labels)), lines, color=INK)
    panels[0].set_ylim(len(labels) - 0.4, -0.6)
    caption = f"Main effects and two-way interactions, with simultaneous {CONFIDENCE} intervals.{_key(report)}"
    return Plot("Effects", caption, figure)


def _differences(report: Findings) -> Plot | None:
    baselines = [group[0] for group in report.groups if group]
    best = leading(report.groups, report.metric, MOST_DIFFERENCES)
    shown = [variant for variant in best if variant not in baselines]
    if not shown or not report.variants[0].scores(report.metric):
        return None
    figure = Figure(figsize=(WIDTH, 1.0 + 0.36 * len(shown)))
    metrics = list(dict.fromkeys(table.metric for table in report.tables))
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for table in report.tables:
        axes = panels[metrics.index(table.metric)]
        _draw_differences(axes, table, shown)
        axes.locator_params(axis="x", nbins=max(8 // len(panels), 3))
    panels[0].set_yticks(range(len(shown)), [_label(variant.name) for variant in shown], color=INK)
    panels[0].set_ylim(len(shown) - 0.4, -0.6)
    caption = f"Mean paired differences with simultaneous {CONFIDENCE} intervals. Small dots are single seeds."
    caption += _key(report)
    title = f"Differences from {baselines[0].name if len(baselines) == 1 else 'the baseline of each group'}"
    return Plot(title, caption + _selection(len(best), report), figure)


def _key(report: Findings) -> str:
    key = ""
    if any(row.on_test_set for table in report.tables for row in table.rows):
        key += " A whole bar covers seeds and test examples, and its thick part holds on this test set."
    if report.tables[0].margin:
        key += " The blue band is the margin."
    return key


def _draw_differences(axes: Axes, table: Table, shown: Sequence[Variant]) -> None:
    baseline = table.rows[0].variant.scores(table.metric)
    for row in [row for row in table.rows if row.variant in shown]:
        y = shown.index(row.variant)
        colour = VERDICT_COLOURS[row.verdict]
        if remark := _remark(row, table):
            axes.text(0.01, y - 0.25, remark, color=colour, va="center", transform=axes.get_yaxis_transform())
        if row.comparison is None or row.difference is None:
            continue
        seeds = paired_differences(row.variant.scores(table.metric), baseline)
        axes.plot(seeds, [y + 0.24] * len(seeds), "o", color=colour, markersize=3.5, alpha=0.45, markeredgewidth=0)
        _draw_interval(axes, y, row.comparison)
    _draw_scale(axes, table)


def _draw_interval(axes: Axes, y: int, comparison: Comparison) -> None:
    if (difference := comparison.difference) is None:
        return
    colour = VERDICT_COLOURS[comparison.verdict]
    if difference.interval:
        axes.plot(difference.interval, [y, y], color=colour, linewidth=2.2, solid_capstyle="round")
    if comparison.on_test_set and (narrow := comparison.on_test_set.difference) and narrow.interval:
        axes.plot(narrow.interval, [y, y], color=colour, linewidth=4.6, solid_capstyle="butt")
    axes.plot(difference.mean, y, "o", color=colour, markersize=8, markeredgecolor="white")


def _draw_scale(axes: Axes, table: Table) -> None:
    if table.margin and not axes.patches:
        axes.axvspan(-table.margin, table.margin, color=VERDICT_COLOURS["equivalent"], alpha=0.08, linewidth=0)
    axes.axvline(0, color=INK, linewidth=1, zorder=1.5)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    axes.set_xlabel(f"Δ {_label(table.metric)}\n{direction(table.metric)}")


def _remark(row: Row, table: Table) -> str:
    if row.mismatch:
        return "incomparable"
    if table.failures(row):
        return f"{row.verdict}: some seeds failed"
    return "undecided: the test set is the limit" if row.limited else ""


def _lengths(report: Findings) -> Plot | None:
    metrics = {length: table.metric for table in report.tables if (length := length_of(table.metric))}
    if not metrics or not report.featured:
        return None
    stem = stem_of(metrics[min(metrics)])
    figure = Figure(figsize=(WIDTH, 3.4))
    axes = figure.subplots()
    trained = {variant: int(variant.settings.get("data.length", min(metrics))) for variant in report.featured}
    shown = {
        variant: colour for variant, colour in _colours(report).items() if alike([report.featured[0], variant], stem)
    }
    for variant, colour in shown.items():
        at_length = sorted(({trained[variant]: stem} | metrics).items())
        scores = {length: list(seeds.values()) for length, name in at_length if (seeds := variant.scores(name))}
        _draw_band(axes, list(scores), list(scores.values()), variant, colour, marker="o")
    for length in set(trained.values()):
        axes.axvline(length, color=MUTED, linewidth=1, linestyle=":")
    lengths = sorted({*metrics, *trained.values()})
    axes.set_xscale("log", base=2)
    axes.set_xticks(lengths, [f"{length:,}" for length in lengths])
    axes.minorticks_off()
    axes.set(xlabel="length in tokens", ylabel=_label(stem))
    _add_legend(figure, axes)
    caption = "Means over seeds; bands run from the lowest seed to the highest. The dotted line is the training length."
    if len(shown) < len(report.featured):
        caption += _INCOMPARABLE
    return Plot("Against length", caption + _selection(len(report.featured), report), figure)


def _curves(report: Findings) -> Plot | None:
    if not report.curves:
        return None
    figure = Figure(figsize=(WIDTH, 3.4))
    by_step, by_time = figure.subplots(1, 2, sharey=True)
    longest = max(curve.seconds[-1] for curve in report.curves)
    size, unit = _time_unit(longest)
    colours = _colours(report)
    for curve in report.curves:
        for axes, x in ((by_step, curve.steps), (by_time, curve.seconds / size)):
            _draw_band(axes, x.tolist(), curve.values.T.tolist(), curve.variant, colours[curve.variant])
    by_step.set(xlabel="step", ylabel=report.curves[0].metric)
    by_time.set(xlabel=f"training time in {unit}")
    _add_legend(figure, by_step)
    caption = "Means over seeds; bands run from the lowest seed to the highest."
    if not alike(report.featured, report.curves[0].metric):
        caption += _INCOMPARABLE
    return Plot("Learning curves", caption + _selection(len(report.featured), report), figure)


def _logged(report: Findings) -> Plot | None:
    if not report.logged:
        return None
    figure, panels = _panels(min(len(report.logged), MOST_PANELS))
    colours = _colours(report)
    for axes, (name, curves) in zip(panels, report.logged.items(), strict=False):
        for curve in curves:
            marker = "o" if len(curve.steps) == 1 else ""
            _draw_band(
                axes, curve.steps.tolist(), curve.values.T.tolist(), curve.variant, colours[curve.variant], marker
            )
        axes.set(xlabel="step", ylabel=_label(name))
    _add_legend(figure, *panels)
    caption = "Means over seeds; bands run from the lowest seed to the highest."
    if len(report.logged) > MOST_PANELS:
        caption += (
            f" The first {MOST_PANELS} of {len(report.logged):,} are shown. To see another, name it with --metric."
        )
    return Plot("What parts and callbacks logged", caption + _selection(len(report.featured), report), figure)


def _probes(report: Findings) -> Plot | None:
    """A panel for each probe, and in it a line for each choice of the settings that are compared."""
    compared = [key for key in factors(report.variants) if any(_varies(key, group) for group in report.groups)]
    by_probe: dict[str, list[Variant]] = defaultdict(list)
    for variant in report.variants:
        if variant.scores(report.metric):
            by_probe[variant.settings["data"]].append(variant)
    if not by_probe:
        return None

    figure, panels = _panels(len(by_probe))
    colours: dict[str, str] = {}
    for axes, (probe, variants) in zip(panels, by_probe.items(), strict=True):
        axis = next((key for key in DIFFICULTIES if _varies(key, variants)), None)
        lines: dict[str, dict[int, list[float]]] = defaultdict(dict)
        for variant in variants:
            lines[_line_name(variant, variants, compared, axis)] |= _by_difficulty(variant, report, axis)
        for name, points in lines.items():
            colour = colours.setdefault(name, LINE_COLOURS[len(colours) % len(LINE_COLOURS)])
            means = [(x, np.mean(points[x])) for x in sorted(points)]
            axes.plot(*zip(*means, strict=True), "o-", color=colour, linewidth=1.7, markersize=5, label=_label(name))
            seeds = [(x, score) for x, scores in points.items() for score in scores]
            axes.plot(*zip(*seeds, strict=True), "o", color=colour, markersize=3.5, alpha=0.45, markeredgewidth=0)
        if axis is None:
            axes.axvline(int(variants[0].settings["data.length"]), color=MUTED, linewidth=1, linestyle=":")
        ticks = sorted({x for points in lines.values() for x in points})
        axes.set(xscale="log", title=probe, xlabel=axis or "length in tokens", ylim=(-0.03, 1.03))
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.minorticks_off()
    panels[0].set_ylabel(_label(stem_of(report.metric)))
    _add_legend(figure, *panels)
    caption = f"Lines are means, and small dots single seeds. {SOLVED} is solved. A dotted line is the training length."
    return Plot("Accuracy against difficulty", caption, figure)


def _varies(key: str, variants: Sequence[Variant]) -> bool:
    return len({variant.settings.get(key) for variant in variants}) > 1


def _line_name(variant: Variant, variants: Sequence[Variant], compared: Sequence[str], axis: str | None) -> str:
    """By what is compared, and by any other difficulty that differs at one place on the axis."""
    places: dict[str | None, list[Variant]] = defaultdict(list)
    for other in variants:
        places[axis and other.settings[axis]].append(other)
    crossed = [key for key in DIFFICULTIES if any(_varies(key, at_place) for at_place in places.values())]
    keys = [key for key in [*compared, *crossed] if key in variant.choices or key in crossed]
    return " ".join(f"{key}={variant.settings[key]}" for key in keys) or "all runs"


def _by_difficulty(variant: Variant, report: Findings, axis: str | None) -> dict[int, list[float]]:
    """Its seeds' scores at its value of `axis` or, without one, at each length that it was scored at."""
    if axis:
        return {int(variant.settings[axis]): list(variant.scores(report.metric).values())}
    metrics = [stem_of(report.metric), *(table.metric for table in report.tables)]
    at_length = {length_of(metric) or int(variant.settings["data.length"]): metric for metric in metrics}
    return {length: list(seeds.values()) for length, name in at_length.items() if (seeds := variant.scores(name))}


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    n_rows = math.ceil(count / _PANELS_A_ROW)
    figure = Figure(figsize=(WIDTH, 0.6 + 2.4 * n_rows))
    return figure, [figure.add_subplot(n_rows, min(count, _PANELS_A_ROW), index + 1) for index in range(count)]


def _time_unit(longest: float) -> tuple[int, str]:
    if longest > 3 * 3600:
        return 3600, "hours"
    return (60, "minutes") if longest > 300 else (1, "seconds")


def _rates(report: Findings) -> Plot | None:
    if not report.plan.rates:
        return None
    figure = Figure(figsize=(WIDTH, 3.4))
    axes = figure.subplots()
    metric = report.plan.rate_metric or "val/loss"
    for (name, tried), colour in zip(report.plan.rates.items(), cycle(LINE_COLOURS)):
        scored = [(rate, score) for rate, score in tried if score is not None]
        axes.plot(*zip(*scored, strict=True), "o-", color=colour, markersize=4, label=_label(name or "all runs"))
        rate = chosen_rate(name, report.plan)
        if (score := score_at(rate, tried)) is not None:
            axes.plot(rate, score, "o", color=colour, markersize=9, markerfacecolor="none")
    every = [rate for tried in report.plan.rates.values() for rate, _ in tried]
    rates = min(every) * 2.0 ** np.arange(round(np.log2(max(every) / min(every))) + 1)
    axes.set(xscale="log", xlabel="learning rate", ylabel=_label(metric))
    axes.set_xticks(rates, [f"{rate:.3g}" for rate in rates])
    axes.minorticks_off()
    _add_legend(figure, axes)
    caption = "One run at each rate, with a seed that the verdicts do not use. The ring is the chosen rate."
    return Plot("Against the learning rate", f"{caption} A run that failed has no dot.", figure)


def _heat_map(report: Findings) -> Plot | None:
    keys = factors(report.variants)
    cells = {
        tuple(map(variant.choices.get, keys)): variant
        for variant in report.variants
        if len(variant.choices) == 2 == len(keys)
    }
    means = {cell: mean for cell, variant in cells.items() if (mean := variant.mean(report.metric)) is not None}
    if not means or not alike(report.variants, report.metric):
        return None  # One scale of colour would compare every cell with every other.
    rows, columns = (sorted({str(cell[side]) for cell in means}, key=natural_order) for side in (0, 1))
    if len(means) <= max(len(rows), len(columns)) or max(len(rows), len(columns)) > MOST_CELLS_A_SIDE:
        return None  # The two settings were not crossed, or too finely to read.

    grid = np.array([[means.get((row, column), np.nan) for column in columns] for row in rows])
    figure = Figure(figsize=(WIDTH, 0.8 + 0.5 * len(rows)))
    axes = figure.subplots()
    darker_is_better = "Blues_r" if lower_is_better(report.metric) else "Blues"
    mesh = axes.pcolormesh(grid, cmap=darker_is_better, edgecolors="white", linewidth=2)
    spec = number_format(report.tables[0])
    for (y, x), mean in np.ndenumerate(grid):
        if not np.isnan(mean):
            colour = "white" if np.mean(mesh.to_rgba(mean)[:3]) < 0.55 else INK
            n_failed = len(cells[rows[y], columns[x]].failures(report.metric))
            text = f"{mean:{spec}} ({n_failed} failed)" if n_failed else f"{mean:{spec}}"
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=colour)
    axes.set_xticks(np.arange(len(columns)) + 0.5, map(_label, columns), color=INK)
    axes.set_yticks(np.arange(len(rows)) + 0.5, map(_label, rows), color=INK)
    axes.set(ylabel=_label(keys[0]), xlabel=_label(keys[1]), frame_on=False)
    axes.invert_yaxis()
    axes.grid(False)
    return Plot(f"{keys[0]} by {keys[1]}", f"Mean {report.metric} over seeds. Darker is better.", figure)


def _draw_band(
    axes: Axes, x: Sequence[float], seeds: Sequence[Sequence[float]], variant: Variant, colour: str, marker: str = ""
) -> None:
    """Draw the mean and the range of the `seeds` at each x."""
    axes.fill_between(x, list(map(min, seeds)), list(map(max, seeds)), color=colour, alpha=0.16, linewidth=0)
    means = [np.mean(values) for values in seeds]
    axes.plot(x, means, color=colour, linewidth=1.7, marker=marker, markersize=5, label=_label(variant.name))


def _add_legend(figure: Figure, *panels: Axes) -> None:
    handles = {
        label: handle for axes in panels for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles.keys(), loc="outside right upper")


def _colours(report: Findings) -> dict[Variant, str]:
    return dict(zip(report.featured, LINE_COLOURS, strict=False))


def _label(text: str) -> str:
    return textwrap.fill(one_line(text), 44, max_lines=3, placeholder=" …")


def _selection(shown: int, report: Findings) -> str:
    scored = sum(bool(variant.scores(report.metric)) for variant in report.variants)
    if shown == scored:
        return ""
    if len(report.groups) > 1:
        return f" Of {scored:,} variants, {shown} are shown: the baseline and the best of each group."
    return f" Of {scored:,} variants, the baseline and the best {shown - 1} others are shown."
