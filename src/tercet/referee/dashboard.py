"""An arena on W&B: a run that holds the ledger and the champion's progress."""

import io
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import wandb
from PIL import Image

from tercet.config.schema import LoggerConfig
from tercet.console import notice
from tercet.referee.arena import Arena, Entry
from tercet.referee.progress import challengers_scores, champions_scores
from tercet.runs.privacy import is_public
from tercet.runs.wandb_client import client_settings, is_logged_in, project_or_default
from tercet.studies.plots import Plot

# Not the diff, which is source, nor the reason and the overrides, which can quote a path.
_COLUMNS = ("number", "outcome", "note", "metric", "difference", "difference_low", "difference_high", "runs")


def publish(arena: Arena, ledger: Sequence[Entry], plot: Plot, directory: Path) -> None:
    """Without a login or an answer from W&B, log it offline."""
    try:
        if is_logged_in():
            try:
                notice(f"Ledger and progress: {_log(arena, ledger, plot, directory, 'online').url}")
                return
            except Exception as error:  # The client's errors share no base class.
                wandb.teardown()
                notice(f"W&B failed ({error}).")
        folder = shlex.quote(_log(arena, ledger, plot, directory, "offline").settings.sync_dir)
        notice(f"The report was logged offline. Upload it with `wandb sync {folder}`.")
    finally:
        wandb.teardown()


def _log(
    arena: Arena, ledger: Sequence[Entry], plot: Plot, directory: Path, mode: Literal["online", "offline"]
) -> wandb.Run:
    chosen = arena.contender(ledger[0]).config.logger
    logger = chosen if isinstance(chosen, LoggerConfig) else LoggerConfig()
    run = wandb.init(
        mode=mode,
        dir=directory,
        project=project_or_default(logger.project),
        entity=logger.entity,
        job_type="report",
        name="report on an arena",
        config={"metric": ledger[0].metric, "margin": arena.rules.margin, "budget": arena.rules.budget},
        reinit="create_new",
        settings=client_settings(logger.timeout),
    )
    run.define_metric("arena/*", step_metric="entry")
    champions = champions_scores(ledger)
    challengers = challengers_scores(ledger)
    champion = champions[1]
    for entry in ledger:
        champion = champions.get(entry.number, champion)
        challenger = {"arena/challenger": challengers[entry.number]} if entry.number in challengers else {}
        run.log({"entry": entry.number, "arena/champion": champion, **challenger})
    rows = [[*(getattr(entry, column) for column in _COLUMNS), _public_changes(entry)] for entry in ledger]
    image = wandb.Image(Image.open(io.BytesIO(plot.png())), caption=f"{plot.title}. {plot.caption}")
    run.log({"report/ledger": wandb.Table(columns=[*_COLUMNS, "changes"], data=rows), "report/progress": image})
    run.finish()
    return run


def _public_changes(entry: Entry) -> str:
    """A refused challenger's are left out, since they may name the user's data."""
    changes = {} if entry.outcome == "refused" else entry.changes
    return " ".join(f"{key}={value}" for key, value in changes.items() if is_public(key, value))
