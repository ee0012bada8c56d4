import json
import os
import subprocess
import sys
from unittest import mock

import pytest
import wandb

import tercet
from tercet.studies.formats.dashboard import Public
from wandb_server import ENTITY, WandbServer


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # `wandb sync` leaves its logs in the current folder.
    with WandbServer() as server, mock.patch.dict(os.environ, server.environment(tmp_path)):
        yield server
        wandb.teardown()


def table_of(run):
    table = json.loads(run.files[run.summary["report/comparison"]["path"]])
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


@pytest.mark.filterwarnings("ignore:Pydantic V1 style")  # Inside wandb-workspaces.
def test_online_the_report_joins_its_study_and_gets_a_dashboard(two_variants, server, capsys):
    rows = two_variants.report("--wandb")["rows"]

    [run], [view] = server.runs.values(), server.views
    assert (run.fields["project"], run.fields["groupName"], run.fields["jobType"]) == ("ablations", "trial", "report")
    assert table_of(run) == rows
    assert run.files[run.summary["report/differences"]["path"]].startswith(b"\x89PNG")
    assert (view["entityName"], view["projectName"], view["displayName"]) == (ENTITY, "ablations", "Study trial")
    section = view["spec"]["section"]
    curve = section["panelBankConfig"]["sections"][1]["panels"][0]["config"]
    assert (curve["xAxis"], curve["metrics"], curve["groupBy"]) == ("step", ["val/loss"], "variant.value")
    assert '"trial"' in json.dumps(section["runSets"][0]["filters"])
    assert f"Dashboard: {server.url}/{ENTITY}/ablations" in capsys.readouterr().err


def test_without_a_login_the_report_is_logged_offline_for_a_later_upload(two_variants, server, capsys):
    key = os.environ.pop("WANDB_API_KEY")

    rows = two_variants.report("--wandb")["rows"]

    assert server.operations == []
    assert "The dashboard needs a login" in capsys.readouterr().err
    [folder] = (two_variants.path / "wandb").glob("offline-run-*")
    subprocess.run([sys.executable, "-m", "wandb", "sync", folder], env=os.environ | {"WANDB_API_KEY": key}, check=True)
    [run] = server.runs.values()
    assert (run.config["metric"], table_of(run)) == ("test/bleu", rows)


def test_during_an_outage_the_report_is_logged_offline(study, server, capsys):
    study.add({"logger.timeout": 0.5})
    server.down = True

    study.report("--wandb")

    assert "there is no dashboard" in capsys.readouterr().err
    assert len(list((study.path / "wandb").glob("offline-run-*"))) == 1


def test_versions_of_the_source_keep_their_names_and_plots(study):
    for version in ("ab12cd34", "ef56ab78"):
        fingerprints = {"data": "da7a", "tokenizer": "70ce", "source": version}
        study.add({"pe._target_": "mine.Positions"}, [20.0, 21.0], fingerprints=fingerprints)
    report = tercet.report(study.path)

    public = Public.of(report, {"differences": None})

    assert [row["variant"] for row in public.records] == [row["variant"] for row in report.rows]
    assert all("source=" in row["variant"] for row in public.records)
    assert list(public.plots) == ["differences"]
