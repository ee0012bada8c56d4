"""`tercet report` on an arena: the ledger as a table, and the champion's progress."""

import html
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from tercet.console import notice
from tercet.errors import InputError
from tercet.files import write_text
from tercet.referee.arena import Arena, Entry, champion_in
from tercet.referee.progress import OUTCOME_COLOURS, champions_scores, draw_progress
from tercet.studies import report as studies
from tercet.studies.formats.files import render
from tercet.studies.formats.text import Section, duration, one_line, text_table
from tercet.studies.plots import Plot


@dataclass(frozen=True, repr=False)
class ArenaReport:
    """It prints as a table and, in a notebook, shows as its page."""

    arena: Arena
    ledger: list[Entry]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The lines of `ledger.jsonl`."""
        return [asdict(entry) for entry in self.ledger]

    @property
    def facts(self) -> dict[str, str]:
        rules = self.arena.rules
        scores = champions_scores(self.ledger)
        champion = champion_in(self.ledger).number
        attempts = [entry for entry in self.ledger[1:] if entry.outcome != "final"]
        outcomes = Counter(entry.outcome for entry in attempts)
        defences = {(entry.champion, seed) for entry in attempts for seed in entry.seeds}
        champions_runs = len(defences | {(1, seed) for seed in self.ledger[0].seeds})
        budgets = {
            "steps": f"{rules.steps:,} steps, at most {rules.flops:.3g} FLOPs",
            "flops": f"{rules.flops:.3g} FLOPs",
            "seconds": duration(self.arena.contender(self.ledger[0]).config.trainer.max_time or 0),
        }
        return {
            "metric": self.ledger[0].metric,
            "margin": f"{rules.margin:g}",
            "budget": budgets[rules.budget],
            "champion": f"entry {champion}, at {scores[champion]:.5g} from {scores[1]:.5g}",
            "attempts": ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items()) or "none",
            "runs": f"{sum(entry.runs for entry in attempts):,} of challengers, {champions_runs:,} of champions",
            "looks at the test split": str(self.ledger[-1].test_looks),
        }

    def plot(self) -> Plot:
        return draw_progress(self.ledger, self.arena.rules.margin)

    def page(self, plot: Plot) -> str:
        return render("arena.html.jinja", report=self, plot=plot, verdict_colours=OUTCOME_COLOURS)

    def __repr__(self) -> str:
        rows = [
            [
                str(entry.number),
                entry.outcome,
                entry.shown_difference,
                str(entry.runs),
                entry.note or " ".join(entry.overrides),
            ]
            for entry in self.ledger
        ]
        table = text_table(Section("", ["Entry", "Outcome", "Difference", "Runs", "Idea"], rows, [], (1, 4)))
        explained = (entry for entry in self.ledger if entry.outcome in ("refused", "failed", "final"))
        reasons = [one_line(f"Entry {entry.number}, {entry}") for entry in explained]
        summary = "; ".join(f"{name}: {value}" for name, value in self.facts.items())
        return "\n".join([one_line(f"Arena {self.arena.path.name}"), summary, "", *table, "", *reasons]).rstrip()

    def _repr_html_(self) -> str:
        page = html.escape(self.page(self.plot()))  # In a frame, so that its style stays its own.
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 45em; border: 0"></iframe>'


def make_report(
    *directories: Path, out: Path | None = None, wandb: bool = False, **options: Any
) -> ArenaReport | studies.Report:
    """That of an arena if the folder is one, and otherwise that of a study."""
    arenas = [arena for path in directories if (arena := Arena(path.expanduser().resolve())).exists()]
    if not arenas:
        return studies.make_report(*directories, out=out, wandb=wandb, **options)
    arena = arenas[0]
    if len(directories) > 1:
        raise InputError(f"{arena.path} is an arena, which has a report of its own. Give it alone.")
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} is for a study, and {arena.path} is an arena. Leave it out.")

    report = ArenaReport(arena, arena.ledger())
    directory = (out or directories[0]).expanduser()
    plot = report.plot()
    with FileLock(directory / ".locks" / "report"):
        write_text(directory / "report.html", report.page(plot))
        write_text(directory / "progress.svg", plot.svg())
    notice(f"Report: {directory / 'report.html'}, and beside it progress.svg")
    if wandb:
        from tercet.referee.dashboard import publish  # Here, since W&B is slow to import.

        publish(arena, report.ledger, plot, directory)
    return report
