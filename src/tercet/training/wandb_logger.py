"""One W&B run for each run folder. `metrics.jsonl` is the truth, and W&B is told whatever of it that it lacks."""

import json
import math
import os
import secrets
import shlex
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec

import numpy as np
import torch
import wandb
from PIL import Image
from pytorch_lightning.loggers import Logger
from torch.nn import functional as F
from wandb.sdk.artifacts.exceptions import WaitTimeoutError

from tercet.config.schema import COMPONENTS, Config, LoggerConfig
from tercet.config.validation import plain
from tercet.console import notice
from tercet.errors import InputError
from tercet.files import write_json
from tercet.models.attention import AttentionMaps, attention_maps
from tercet.models.folder import TrainedModel
from tercet.runs.environment import under_agent, wandb_mode
from tercet.runs.folder import Result, RunFolder
from tercet.runs.identity import run_name
from tercet.runs.privacy import Redactor, without_places, writes_public_texts
from tercet.runs.wandb_client import client_settings, is_logged_in, project_or_default

P = ParamSpec("P")

_OUTAGE_SECONDS = 600  # For so long the other jobs of a study do not wait for W&B again.
_SLOWEST_UPLOAD = 250_000  # In bytes a second. A model is waited for as long as it would take at this rate.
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

    name = "wandb"
    version = None
    run: wandb.Run

    def __init__(self, config: Config, settings: LoggerConfig, folder: RunFolder) -> None:
        super().__init__()
        self.config = config
        self.settings = settings
        self.folder = folder
        self.broken = False
        self._model: TrainedModel | None = None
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
        """Log the folder's result: its metrics and best values and, where they may go, texts, source and model."""
        self._model = model
        result = self.folder.read_result()
        summary = {"status": result.status, "parameters": result.parameters, "train_seconds": result.train_seconds}
        if validated := [row for row in self.folder.read_metrics() if "val/loss" in row]:
            best = min(validated, key=lambda row: row["val/loss"])
            summary |= {f"best/{name}": value for name, value in best.items() if name.startswith(("val/", "step"))}
        if self._sends_texts() and (media := _media(result, model)):
            self.run.log(media)
        self.run.summary.update(summary | result.metrics)
        if self.settings.samples is True:
            self._log_source()
        if self.settings.log_model and result.status == "finished":
            self._log_model()

    def _sends_texts(self) -> bool:
        return writes_public_texts(plain(self.config)) if self.settings.samples == "auto" else self.settings.samples

    def _log_source(self) -> None:
        """The modules alone, since config files name the user's data."""
        root = self.folder.source
        if modules := sorted(root.rglob("*.py")):
            artifact = wandb.Artifact(f"code-{self.run.id}", type="code")
            for path in modules:
                artifact.add_file(str(path), path.relative_to(root).as_posix())
            self.run.log_artifact(artifact)

    def _log_model(self) -> None:
        """Without its copy of the source, and with a config that does not say where its data was."""
        artifact = wandb.Artifact(f"model-{self.run.id}", type="model")
        for path in sorted(self.folder.model.iterdir()):
            if path.name != "config.json" and path.is_file():
                artifact.add_file(str(path))
        spec = json.loads((self.folder.model / "config.json").read_bytes())
        with artifact.new_file("config.json", encoding="utf-8") as file:
            json.dump(without_places(spec), file, indent=2, ensure_ascii=False)
        seconds = self.settings.timeout + artifact.size / _SLOWEST_UPLOAD
        self.run.log_artifact(artifact)
        if not self.run.offline:
            with suppress(WaitTimeoutError):  # `_finish` sees to an upload that is still under way.
                artifact.wait(math.ceil(seconds))

    @_harmless
    def _start(self) -> None:
        self._begin(self._connect(self._earlier_run() or secrets.token_hex(6)))

    def _begin(self, run: wandb.Run) -> None:
        self.run = run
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
        if wandb_mode(self.settings.mode) in ("offline", "dryrun"):
            reason = "as asked"
        elif not is_logged_in():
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
        return self._offline(run_id, reason)

    def _offline(self, run_id: str, reason: str) -> wandb.Run:
        path = self.folder.path
        place = f"{shlex.quote(str(path.parent))}/*" if self.config.study else shlex.quote(str(path))
        notice(f"W&B is offline, {reason}. To upload later: wandb sync {place}/wandb/offline-run-*")
        return self._init(run_id, "offline")

    def _init(self, run_id: str, mode: Literal["online", "offline"]) -> wandb.Run:
        """Where it is given None, the client reads its own variables, such as WANDB_TAGS."""
        config = self.config
        logger = self.settings
        redactor = Redactor(self.folder.path.parent)
        varied = redactor.choices(plain(config), config.varied)
        return wandb.init(
            mode=mode,
            dir=self.folder.path,
            id=None if under_agent() else run_id,
            resume="allow" if mode == "online" else None,
            project=None if under_agent() else project_or_default(logger.project),
            entity=logger.entity,
            tags=logger.tags or None,
            group=config.study,
            job_type=os.environ.get("WANDB_JOB_TYPE") or "train",
            name=os.environ.get("WANDB_NAME") or run_name(replace(config, varied=varied)),
            config=_fields(redactor.settings(plain(config)), varied),
            settings=client_settings(logger.timeout),
        )

    @_harmless
    def _finish(self, exit_code: int) -> None:
        try:
            self.run.finish(exit_code)
        except TimeoutError:  # The client drops the artifacts that it has not sent, so the run is logged once more.
            wandb.teardown()
            self._begin(self._offline(self.run.id, "since the upload took too long"))
            for row in self.folder.read_metrics():
                self.log_metrics(row, row["step"])
            self.log_result(self._model)
            self.run.finish(exit_code)


def _fields(settings: dict[str, Any], varied: dict[str, str]) -> dict[str, Any]:
    """The settings, nested as W&B nests dotted keys. A group such as `pe` is a name, so its settings lie apart."""
    fields = dict(settings)
    for group in COMPONENTS:
        fields[group] = settings[group]["name"]
        fields[f"{group}_settings"] = {key: value for key, value in settings[group].items() if key != "name"}
    fields["variant"] = " ".join(f"{key}={value}" for key, value in varied.items() if key != "seed")
    return fields


def _media(result: Result, model: TrainedModel | None) -> dict[str, Any]:
    """All that shows the data's texts or labels."""
    media = dict[str, Any]()
    if result.samples:
        rows: list[Any] = [list(map(_without_folder, sample.values())) for sample in result.samples]
        media["samples"] = wandb.Table(columns=list(result.samples[0]), data=rows)
    if model:
        for maps in _first_maps(model, [sample["input"] for sample in result.samples]):
            media[f"attention/{maps.title.lower()}"] = _image(maps)
    if result.confusion:
        media["confusion"] = _confusion_matrix(result.confusion)
    return media


def _without_folder(cell: str) -> str:
    """A sample of an image or a recording is its path."""
    return Path(cell).name if os.path.isfile(cell) else cell  # noqa: PTH113 (`Path.is_file` raises for a long text)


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
