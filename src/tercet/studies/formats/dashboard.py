"""A report on W&B: a run that holds its table and plots, and a dashboard over the study's runs."""

import io
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import wandb
from PIL import Image

from tercet.config.schema import LoggerConfig
from tercet.console import notice
from tercet.runs.privacy import Redactor
from tercet.runs.wandb_client import client_settings, is_logged_in, project_or_default
from tercet.studies.formats.files import as_records
from tercet.studies.plots import Plot
from tercet.studies.scores import alike
from tercet.studies.variants import SOURCE, Variant
from tercet.studies.verdicts import Findings

TABLE = "report/comparison"
# The columns whose text is Tercet's own.
_WORDS = ("metric", "verdict", "verdict_on_test_set", "loss_verdict", "reason", "holds", "trend")


@dataclass(frozen=True)
class Public:
    """What may leave the machine of a report. Its sentences stay, since they can quote any path or setting."""

    records: list[dict[str, Any]]
    plots: Mapping[str, Plot]

    @classmethod
    def of(cls, report: Findings, plots: Mapping[str, Plot]) -> Self:
        redactor = Redactor(report.directory)
        variants = [variant for variant in report.variants if variant.runs]
        choices = {variant.name: _public_choices(variant, redactor) for variant in variants}
        names = {variant.name: _name(variant, choices[variant.name]) for variant in variants}
        keys = list(dict.fromkeys(key for chosen in choices.values() for key in chosen))
        rows = [row for row in as_records(report) if row["variant"] in names]
        results = [
            column
            for column in (rows[0] if rows else [])
            if column in _WORDS or not any(isinstance(row[column], str) for row in rows)
        ]
        records = [
            {"variant": names[row["variant"]]}
            | {key: choices[row["variant"]].get(key) for key in keys}
            | {column: row[column] for column in results}
            for row in rows
        ]
        configs = [run.folder.read_config() for run in report.runs]
        typed = [(redactor.choices(config, config.get("varied", {})), config.get("varied", {})) for config in configs]
        if any(name != shown for name, shown in names.items()) or any(shown != varied for shown, varied in typed):
            notice(
                f"The plots are not sent, since they name private settings. {redactor.names_file} explains the table."
            )
            return cls(records, {})
        return cls(records, plots)


def _public_choices(variant: Variant, redactor: Redactor) -> dict[str, str]:
    """The start of a digest, which tells versions of the source or the data apart, gives nothing away."""
    config = variant.runs[0].folder.read_config()
    public: dict[str, str] = {}
    for key, text in variant.choices.items():
        is_digest = key in (SOURCE, "data.content", "init.content") and re.fullmatch("#?[0-9a-f]+", text)
        public |= {key: text} if is_digest else redactor.choices(config, {key: text})
    return public


def _name(variant: Variant, choices: dict[str, str]) -> str:
    return replace(variant, choices=choices, also=variant.also if choices == variant.choices else ()).name


def publish(report: Findings, plots: Mapping[str, Plot]) -> None:
    """Log the report beside the study's runs. Without a login or an answer from W&B, log it offline."""
    public = Public.of(report, plots)
    try:
        if not is_logged_in():
            _log_offline(report, public, "The dashboard needs a login, and W&B online: run `wandb login`, then repeat.")
            return
        # The client's errors share no base class, and none of them undoes the report on disk.
        try:
            run = _log(report, public, "online")
        except Exception as error:
            wandb.teardown()
            _log_offline(
                report, public, f"W&B failed ({error}), so there is no dashboard. Repeat this once it answers."
            )
            return
        notice(f"Table and plots: {run.url}")
        try:
            notice(f"Dashboard: {_save_dashboard(report, public.plots, run.entity, run.project)}")
        except Exception as error:
            notice(f"W&B did not save the dashboard ({error}). Repeat this command to try again.")
    finally:
        wandb.teardown()


def _log_offline(report: Findings, public: Public, reason: str) -> None:
    folder = shlex.quote(_log(report, public, "offline").settings.sync_dir)
    notice(f"The report was logged offline. Upload it with `wandb sync {folder}`.\n{reason}")


def _log(report: Findings, public: Public, mode: Literal["online", "offline"]) -> wandb.Run:
    records = public.records
    table = wandb.Table(columns=list(records[0]) if records else [], data=[list(row.values()) for row in records])
    images = {
        f"report/{name}": wandb.Image(Image.open(io.BytesIO(plot.png())), caption=f"{plot.title}. {plot.caption}")
        for name, plot in public.plots.items()
    }
    run = wandb.init(
        mode=mode,
        dir=report.directory,
        project=project_or_default(_shared(report, "logger.project")),
        entity=_shared(report, "logger.entity"),
        group=_shared(report, "study"),
        job_type="report",
        name=os.environ.get("WANDB_NAME") or f"report on {_title(report)}",
        notes=os.environ.get("WANDB_NOTES") or _notes(report),
        config={"metric": report.metric, "margin": report.tables[0].margin},
        reinit="create_new",
        settings=client_settings(_shared(report, "logger.timeout") or LoggerConfig.timeout),
    )
    run.log({TABLE: table, **images})
    run.finish()
    return run


def _notes(report: Findings) -> str:
    notes = f"report.html has {len(report.notes)} notes and {len(report.warnings)} warnings on this table."
    if any(trend.course == "reverses" for trend in report.trends):
        return f"A verdict reverses as training goes on: see the column trend. {notes}"
    return notes


def _title(report: Findings) -> str:
    """Not the folder's name, which is part of a path."""
    return _shared(report, "study") or "runs"


def _save_dashboard(report: Findings, plots: Mapping[str, Plot], entity: str, project: str) -> str:
    # Here, since the import takes seconds that an offline report need not wait.
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces
    from wandb_workspaces import expr

    by_variant = {"groupby": panels.Config("variant"), "groupby_aggfunc": "mean", "groupby_rangefunc": "minmax"}
    bars = [panels.BarPlot(title=report.metric, metrics=[report.metric], **by_variant)]
    sections = {
        "Comparison": [
            panels.WeavePanelSummaryTable(table_name=TABLE),
            *(bars if alike(report.variants, report.metric) else []),
            *(panels.MediaBrowser(title=plot.title, media_keys=[f"report/{name}"]) for name, plot in plots.items()),
        ],
        "Training": [
            panels.LinePlot(title=metric, x="step", y=[metric], **by_variant)
            for metric in ("val/loss", "train/loss", "lr", "perf/tokens_per_second")
        ],
    }
    study = _shared(report, "study")
    in_study = expr.And(expr.Metric("Group") == study)
    workspace = workspaces.Workspace(
        entity=entity,
        project=project,
        name=re.sub(r"[^\w .,-]", "-", f"Study {_title(report)}"),  # The library refuses signs such as = and +.
        sections=[workspaces.Section(name=name, panels=shown, is_open=True) for name, shown in sections.items()],
        runset_settings=workspaces.RunsetSettings(filters=in_study if study else ""),
    )
    return workspace.save().url


def _shared(report: Findings, key: str) -> Any:
    """The value that most runs give the setting, or None."""
    values = [value for run in report.runs if (value := run.config.get(key)) is not None]
    return max(dict.fromkeys(values), key=values.count, default=None)
