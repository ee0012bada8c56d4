"""One W&B run for each run folder. `metrics.jsonl` is the truth, and W&B is told whatever of it that it lacks."""

import json
import os
import secrets
import shlex
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, Literal, ParamSpec

import numpy as np
import torch
import wandb
from PIL import Image
from pytorch_lightning.loggers import Logger
from torch.nn import functional as F

from tercet.config.schema import COMPONENTS, Config, LoggerConfig
from tercet.config.validation import plain
from tercet.console import notice
from tercet.errors import InputError
from tercet.files import write_json
from tercet.models.attention import AttentionMaps, attention_maps
from tercet.models.folder import TrainedModel
from tercet.runs.environment import under_agent
from tercet.runs.folder import RunFolder
from tercet.runs.identity import run_name
from tercet.runs.wandb_client import client_settings

P = ParamSpec("P")

_OUTAGE_SECONDS = 600  # For so long the other jobs of a study do not wait for W&B again.
_MAP_PIXELS = 96
_MOST_TABLE_ROWS = 10_000  # W&B shows no more.


def _harmless(method: Callable[Concatenate["WandbLogger", P], None]) -> Callable[Concatenate["WandbLogger", P], None]:
    """A fault of W&B ends the tracking, never the training. The client's errors share no base class."""

    @wraps(method)
    def guarded(self: "WandbLogger", /, *args: P.args, **kwargs: P.kwargs) -> None:
        if self.broken:
            return
        try:
            method(self, *args, **kwargs)
        except Exception as error:
            self.broken = True
            notice(f"W&B failed ({error}), and the run goes on without it. {self.folder.path} has every metric.")

    return guarded


class WandbLogger(Logger):
    """Lightning's own adopts any live run, prompts for a login, and ends training when W&B is down."""

    name, version = "wandb", None
    run: wandb.Run

    def __init__(self, config: Config, settings: LoggerConfig, folder: RunFolder) -> None:
        super().__init__()
        self.config, self.settings, self.folder = config, settings, folder
        self.broken = False
        self._told = 0  # The last step that W&B has.
        self._state = folder.path / "wandb" / "run.json"
        self._start()

    @property
    def experiment(self) -> wandb.Run | None:
        return getattr(self, "run", None)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They were given when the run began, which is the only time that a resumed run takes them."""

    @_harmless
    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        if step is None or step > self._told:  # A resumed run takes some steps again, and they come out the same.
            self.run.log({"step": step} | metrics)

    def close(self, exit_code: int) -> None:
        """Not `finalize`, which Lightning calls before the final scores are in."""
        self.broken = self.experiment is None  # A run that began is closed, whatever went wrong since.
        self._finish(exit_code)
        wandb.teardown()

    @_harmless
    def log_result(self, model: TrainedModel | None) -> None:
        """Log the folder's result: its metrics and best values, samples, attention maps and, if asked, the model."""
        result = self.folder.read_result()
        maps = _first_maps(model, [sample["input"] for sample in result.samples]) if model else []
        media: dict[str, Any] = {f"attention/{one.title.lower()}": _image(one) for one in maps}
        if result.samples:
            rows: list[Any] = [list(sample.values()) for sample in result.samples]
            media["samples"] = wandb.Table(columns=list(result.samples[0]), data=rows)
        if result.confusion:
            media["confusion"] = _confusion_matrix(result.confusion)
        if media:
            self.run.log(media)
        summary = {"status": result.status, "parameters": result.parameters, "train_seconds": result.train_seconds}
        if validated := [row for row in self.folder.read_metrics() if "val/loss" in row]:
            best = min(validated, key=lambda row: row["val/loss"])
            summary |= {f"best/{name}": value for name, value in best.items() if name.startswith(("val/", "step"))}
        self.run.summary.update(summary | result.metrics)
        if self.settings.log_model and result.status == "finished":
            self.run.log_artifact(self.folder.model, name=f"model-{self.run.id}", type="model")

    @_harmless
    def _start(self) -> None:
        self.run = self._connect(self._earlier_run() or secrets.token_hex(6))
        # Uploading an offline part replaces the run's history, so that part must hold all of it.
        self._told = 0 if self.run.offline else int(self.run.summary.get("step", 0))
        write_json(self._state, {"id": self.run.id})
        self.run.define_metric("*", step_metric="step")

    def _earlier_run(self) -> str | None:
        """Its id. Offline parts that nobody uploaded are dropped, since all that they hold is logged again."""
        for part in self._state.parent.glob("offline-run-*"):
            if not any(part.glob("*.synced")):
                shutil.rmtree(part, ignore_errors=True)
        return json.loads(self._state.read_text())["id"] if self._state.exists() else None

    def _connect(self, run_id: str) -> wandb.Run:
        outage = self.folder.path.parent / ".wandb-outage"
        wanted = self.settings.mode
        if wanted == "offline" or (wanted == "auto" and os.environ.get("WANDB_MODE") in ("offline", "dryrun")):
            reason = "as asked"
        elif not wandb.login(prompt=False, verify=False):
            reason = "since you are not logged in"
        elif outage.exists() and time.time() - outage.stat().st_mtime < _OUTAGE_SECONDS:
            reason = "since it did not answer an earlier job"
        else:
            deadline = time.monotonic() + self.settings.timeout
            try:
                run = self._init(run_id, "online")
                notice(f"W&B: {run.url}")
                return run
            except Exception as error:
                reason = f"since it refused the run ({' '.join(str(error).split())})"
                if time.monotonic() >= deadline:  # The client retries whatever is no refusal until then.
                    outage.touch()
                    reason = "since it does not answer"
                wandb.teardown()  # Frees the id.
        path = self.folder.path
        place = f"{shlex.quote(str(path.parent))}/*" if self.config.study else shlex.quote(str(path))
        notice(f"W&B is offline, {reason}. To upload later: wandb sync {place}/wandb/offline-run-*")
        return self._init(run_id, "offline")

    def _init(self, run_id: str, mode: Literal["online", "offline"]) -> wandb.Run:
        config, logger = self.config, self.settings
        return wandb.init(
            mode=mode,
            dir=self.folder.path,
            id=None if under_agent() else run_id,
            resume="allow" if mode == "online" else None,
            project=None if under_agent() else logger.project,
            entity=logger.entity,
            tags=logger.tags,
            group=config.study,
            job_type="train",
            name=run_name(config),
            config=_fields(config),
            settings=client_settings(logger.timeout),
        )

    @_harmless
    def _finish(self, exit_code: int) -> None:
        self.run.finish(exit_code)


def _fields(config: Config) -> dict[str, Any]:
    """The settings, nested as W&B nests dotted keys. A group such as `pe` is a name, so its settings lie apart."""
    fields = plain(config)
    for group in COMPONENTS:
        fields |= {group: fields[group].pop("name"), f"{group}_settings": fields[group]}
    variant = " ".join(f"{key}={value}" for key, value in fields.pop("varied").items() if key != "seed")
    return fields | {"variant": variant}


def _confusion_matrix(confusion: dict[str, dict[str, int]]) -> Any:
    """Of the cells that are not empty, since all of them would pass W&B's limit from 101 labels on."""
    cells: list[Any] = [[true, name, count] for true, row in confusion.items() for name, count in row.items()]
    if len(cells) > _MOST_TABLE_ROWS:
        notice(f"W&B gets the {_MOST_TABLE_ROWS:,} largest cells of the confusion matrix. result.json has them all.")
        cells = sorted(cells, key=lambda cell: -cell[2])[:_MOST_TABLE_ROWS]
    columns: list[Any] = ["Actual", "Predicted", "nPredictions"]
    table = wandb.Table(columns=columns, data=cells)
    return wandb.plot_table("wandb/confusion_matrix/v1", table, {name: name for name in columns})


def _first_maps(model: TrainedModel, texts: list[str]) -> list[AttentionMaps]:
    for text in texts:
        with suppress(InputError, RuntimeError):  # It is too long to draw, or a user's task reads no text.
            return attention_maps(model.task, model.module, text)
    return []


def _image(maps: AttentionMaps) -> wandb.Image:
    """A row of maps for each layer, and a column for each head."""
    tiles = F.pad(
        F.interpolate(1 - torch.from_numpy(maps.weights), size=(_MAP_PIXELS, _MAP_PIXELS)), (1, 1, 1, 1), value=0.5
    )
    sheet = tiles.transpose(1, 2).flatten(2).flatten(0, 1)  # (layers · pixels, heads · pixels)
    caption = f"Layers down, heads across. Rows: {'|'.join(maps.queries)}. Columns: {'|'.join(maps.keys)}"
    return wandb.Image(Image.fromarray((255 * sheet.numpy()).astype(np.uint8)), caption=caption)
