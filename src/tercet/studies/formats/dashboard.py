"""A report on W&B: a run that holds its table and plots, and a dashboard over the study's runs."""

import io
import re
from collections.abc import Mapping
from typing import Any, Literal

import wandb
from PIL import Image

from tercet.config.schema import LoggerConfig
from tercet.console import notice
from tercet.runs.wandb_client import client_settings
from tercet.studies.formats.files import as_records
from tercet.studies.plots import Plot
from tercet.studies.report import Report

TABLE = "report/comparison"


def publish(report: Report, plots: Mapping[str, Plot]) -> None:
    """Log the report beside the study's runs. Without a login or an answer from W&B, log it offline."""
    try:
        if not wandb.login(prompt=False, verify=False):
            _log_offline(report, plots, "The dashboard needs a login, and W&B online: run `wandb login`, then repeat.")
            return
        # The client's errors share no base class, and none of them undoes the report on disk.
        try:
            run = _log(report, plots, "online")
        except Exception as error:
            wandb.teardown()
            _log_offline(report, plots, f"W&B failed ({error}), so there is no dashboard. Repeat this once it answers.")
            return
        notice(f"Table and plots: {run.url}")
        try:
            notice(f"Dashboard: {_save_dashboard(report, plots, run.entity, run.project)}")
        except Exception as error:
            notice(f"W&B did not save the dashboard ({error}). Repeat this command to try again.")
    finally:
        wandb.teardown()


def _log_offline(report: Report, plots: Mapping[str, Plot], reason: str) -> None:
    run = _log(report, plots, "offline")
    notice(f"The report was logged offline. Upload it with `wandb sync {run.settings.sync_dir}`.\n{reason}")


def _log(report: Report, plots: Mapping[str, Plot], mode: Literal["online", "offline"]) -> wandb.Run:
    records = as_records(report)
    table = wandb.Table(columns=list(records[0]) if records else [], data=[list(row.values()) for row in records])
    timeout = _shared(report, "logger.timeout") or LoggerConfig.timeout
    with wandb.init(
        mode=mode,
        dir=report.directory,
        project=_shared(report, "logger.project") or LoggerConfig.project,
        entity=_shared(report, "logger.entity"),
        group=_shared(report, "study"),
        job_type="report",
        name=f"report on {report.study}",
        notes="\n".join([*report.notes, *report.warnings]),
        config={"metric": report.metric, "margin": report.tables[0].margin},
        reinit="create_new",
        settings=client_settings(timeout),
    ) as run:
        images = {
            f"report/{name}": wandb.Image(Image.open(io.BytesIO(plot.png())), caption=f"{plot.title}. {plot.caption}")
            for name, plot in plots.items()
        }
        run.log({TABLE: table, **images})
    return run


def _save_dashboard(report: Report, plots: Mapping[str, Plot], entity: str, project: str) -> str:
    # Here, since the import takes seconds that an offline report need not wait.
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces
    from wandb_workspaces import expr

    by_variant = {"groupby": panels.Config("variant"), "groupby_aggfunc": "mean", "groupby_rangefunc": "minmax"}
    sections = {
        "Comparison": [
            panels.WeavePanelSummaryTable(table_name=TABLE),
            panels.BarPlot(title=report.metric, metrics=[report.metric], **by_variant),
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
        name=re.sub(r"[^\w .,-]", "-", f"Study {report.study}"),  # The library refuses signs such as = and +.
        sections=[workspaces.Section(name=name, panels=shown, is_open=True) for name, shown in sections.items()],
        runset_settings=workspaces.RunsetSettings(filters=in_study if study else ""),
    )
    return workspace.save().url


def _shared(report: Report, key: str) -> Any:
    """The value that most runs give the setting, or None."""
    values = [value for run in report.runs if (value := run.config.get(key)) is not None]
    return max(dict.fromkeys(values), key=values.count, default=None)
