"""Run the CPU benchmarks, and write their tables and plot into docs/performance.md.

`python benchmarks/run.py [NAME ...]`. By default it runs all, in one to two hours on two cores.
"""

import json
import multiprocessing
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

import chat
import decoding
import host
import mixers
import nanogpt
import races
import release
import startup
import training
from tercet.distributed import World
from tercet.files import write_json, write_text
from tercet.jobs.provenance import hardware
from tercet.studies.plots import LINE_COLOURS, MUTED, Plot, styled
from timing import Point, Row

RESULTS = Path(__file__).with_name("results.json")
DOCS = Path(__file__).parents[1] / "docs"
BENCHMARKS = {
    "bleu": races.to_bleu,
    "joeynmt": races.to_bleu_beside_joeynmt,
    "shakespeare": nanogpt.to_character_loss,
    "mlm": races.to_masked_loss,
    "throughput": training.throughput,
    "compiled": training.compiled_throughput,
    "release": release.steps,
    "release_study": release.study,
    "recipes": training.recipes,
    "utilisation": training.utilisation,
    "framework": training.framework_cost,
    "host": host.one_rank_of_eight,
    "decoding": decoding.beam_search,
    "mixers": mixers.long_range,
    "chat": chat.replies,
    "adapters": chat.adapters,
    "startup": startup.startup,
    "busy": startup.busy_machine,
    "study": startup.study,
    "memory": training.memory,
}


def measure(name: str) -> None:
    found = []
    for entry in BENCHMARKS[name]():
        print(*(f"{field:.4g}" if isinstance(field, float) else field for field in entry), sep=" | ", flush=True)
        found.append(entry)
    if not found:
        return
    machine, instructions = hardware(World()), torch.backends.cpu.get_cpu_capability()
    own = {
        "machine": f"{machine['device']} with {instructions}, {machine['threads']} threads, torch {torch.__version__}",
        "rows": [entry._asdict() for entry in found if isinstance(entry, Row)],
        "points": [entry._asdict() for entry in found if isinstance(entry, Point)],
    }
    results = read_results() | {name: own}
    write_json(RESULTS, {name: results[name] for name in BENCHMARKS if name in results})


def read_results() -> dict[str, Any]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def tables(results: dict[str, Any]) -> str:
    """One for each machine."""
    by_machine: dict[str, list[str]] = {}
    for name, result in results.items():
        rows = by_machine.setdefault(result["machine"], [])
        rows += [f"| `{name}` | {' | '.join(row.values())} |" for row in result["rows"]]
    header = ["| Name | Measure | Result |", "|---|---|---|"]
    return "\n\n".join("\n".join([*header, *rows, "", f"On {machine}."]) for machine, rows in by_machine.items())


def plot(points: Iterable[Point]) -> Plot:
    """A line joins each contender's runs at its chosen settings. The trials of its search are hollow."""
    by_race: dict[str, dict[str, list[Point]]] = {}
    for point in points:
        by_race.setdefault(point.race, {}).setdefault(point.contender, []).append(point)
    figure = Figure(figsize=(3.8 * max(1, len(by_race)), 3.4))
    for number, (race, contenders) in enumerate(by_race.items(), start=1):
        axes = figure.add_subplot(1, len(by_race), number, xscale="log", xlabel="Seconds of training", title=race)
        ours_first = sorted(contenders.items(), key=lambda item: item[0] != races.US)  # One colour in every panel.
        for colour, (name, own) in zip(LINE_COLOURS[1:], ours_first, strict=False):
            chosen = sorted((point.seconds, point.score) for point in own if not point.pilot)
            axes.plot(*zip(*chosen, strict=True), "o" if name == races.US else "o-", color=colour, label=name)
            axes.scatter([point.seconds for point in own], [point.score for point in own], c="none", edgecolors=colour)
        axes.axhline(own[0].goal, color=MUTED, linestyle="--", linewidth=1)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=ScalarFormatter())
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.legend()
    return Plot("Quality against time", "", figure)


def publish() -> None:
    results, page = read_results(), DOCS / "performance.md"
    between_marks = r"(?s)(?<=<!-- results -->\n).*(?=\n<!-- end -->)"
    write_text(page, re.sub(between_marks, lambda _: tables(results), page.read_text()))
    with styled():
        drawn = plot(Point(**point) for own in results.values() for point in own["points"])
        write_text(DOCS / "images/quality.svg", drawn.svg())


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose among {', '.join(BENCHMARKS)}.")
    for wanted in sys.argv[1:] or BENCHMARKS:
        # A process for each, so that none inherits another's memory, kernels or threads.
        process = multiprocessing.get_context("fork").Process(target=measure, args=(wanted,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"The benchmark {wanted} failed.")
    publish()
