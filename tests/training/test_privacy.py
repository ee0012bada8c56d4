"""What reaches W&B of a user's files: searched for in all that the real client sends, and keeps to send later."""

import csv
import getpass
import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import samples
from harness import Command, only_run, result, runs, train
from tercet.config.validation import plain
from tercet.jobs.compose import Composer
from tercet.runs.privacy import Redactor, writes_public_texts
from wandb_server import WandbServer

COLUMNS = ("complaint_body", "진단명")
LABELS = ("urgent_referral", "경과관찰")
FOLDER, FILES = "clinic_records", ("ward_seven", "ward_eight")
REMOTE = "git.clinic.example"
PART = "from tercet.nn.positions import PositionEncoding\n\n\nclass Mine(PositionEncoding):\n    trade_secret = 1\n"


@pytest.fixture
def project(tmp_path):
    """A git repository with two files of labelled texts and a part of the user's own."""
    (folder := tmp_path / FOLDER).mkdir()
    for start, name in enumerate(FILES):
        texts = [text for _, text in samples.records("labelled", "train", 200)[start:]]
        rows = [(f"{text} Zyxwood", LABELS[number % 2]) for number, text in enumerate(texts)]
        with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([COLUMNS, *rows])
    (folder / "mine.py").write_text(PART)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    subprocess.run(["git", "remote", "add", "origin", f"https://{REMOTE}/a.git"], cwd=folder, check=True)
    return folder


def train_on(project, server, *overrides, logged_in=True):
    data = ["task=classification", "data=files", f"data.source={COLUMNS[0]}", f"data.target={COLUMNS[1]}"]
    part = ["pe=none", "pe._target_=mine.Mine"]
    env = server.environment(project.parent, logged_in)
    settings = [*data, *part, "logger=wandb", "trainer.max_steps=2", *overrides]
    return train(project / "out", *settings, env=env, cwd=project).succeeded()


def found(words, sent):
    """In UTF-8, or escaped for JSON any number of times."""
    text = re.sub(r"\\+u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), sent.decode(errors="ignore"))
    return [word for word in words if re.search(rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])", text)]


def places(project):
    names = [name for name in (socket.gethostname(), getpass.getuser()) if len(name) > 4]  # Others occur by chance.
    names.append(str(Path.home()))
    return [FOLDER, *FILES, project.parent.name, sys.prefix, REMOTE, "requirements.txt", "sacrebleu==", *names]


def secrets(project):
    return [*places(project), *COLUMNS, *LABELS, "Zyxwood", "trade_secret"]


def test_a_study_over_paths_and_its_report_send_nothing_private(project):
    paths = [str(project / f"{name}.csv") for name in FILES]
    with WandbServer() as server:
        train_on(project, server, "-m", f"data.train={','.join(paths)}")
        study = runs(project / "out")[0].parent
        Command("report", study, "--wandb", env=server.environment(project.parent), cwd=project).succeeded()

    assert found(secrets(project), server.received) == []
    assert not [name for run in server.runs.values() for name in run.files if name.endswith(".png")]
    names = json.loads((study / "wandb" / "private.json").read_text())
    trained = [run for run in server.runs.values() if run.fields["jobType"] == "train"]
    assert sorted(names[run.config["data"]["train"]] for run in trained) == sorted(paths)
    assert all("test/accuracy" in run.summary for run in trained)
    [table] = server.artifacts["run_table"].values()
    assert all(found([run.config["variant"]], table) for run in trained)


def test_an_offline_run_holds_and_later_sends_nothing_private(project):
    with WandbServer() as server:
        train_on(project, server, f"data.train={project / FILES[0]}.csv", logged_in=False)
        [offline] = only_run(project / "out").glob("wandb/offline-run-*")
        kept = b"".join(path.read_bytes() for path in [*offline.glob("*.wandb"), *offline.glob("files/**/*.*")])
        env = {"PATH": "/usr/bin:/bin"} | server.environment(project.parent)
        subprocess.run([sys.executable, "-m", "wandb", "sync", offline], env=env, cwd=project, check=True)

    assert found(["test/accuracy"], kept) == found(["test/accuracy"], server.received) == ["test/accuracy"]
    assert found(secrets(project), kept) == found(secrets(project), server.received) == []


def test_asking_for_samples_and_the_model_sends_them_but_no_path(project):
    with WandbServer() as server:
        train_on(
            project, server, f"data.train={project / FILES[0]}.csv", "logger.samples=true", "logger.log_model=true"
        )

    assert found([*LABELS, "Zyxwood"], server.received) == [*LABELS, "Zyxwood"]
    assert b"trade_secret" in server.artifacts["code"]["mine.py"]
    assert found([*places(project), *COLUMNS], server.received) == []
    [uploaded] = server.runs.values()
    run = only_run(project / "out")
    cells = json.loads(uploaded.files[uploaded.summary["confusion_table"]["path"]])["data"]
    confusion = result(run)["confusion"]
    assert sorted(cells) == sorted([true, name, n] for true, row in confusion.items() for name, n in row.items())
    (copy := project / "downloaded").mkdir()
    for name, content in server.artifacts["model"].items():
        (copy / name).write_bytes(content)
    answers = [Command("predict", model, "A text", "--trust-code", cwd=project) for model in (run, copy)]
    assert answers[0].succeeded().stdout == answers[1].succeeded().stdout


def config_of(*overrides):
    return plain(Composer().config(overrides))


def test_an_unknown_setting_is_private_unless_it_is_a_number(tmp_path):
    config = config_of("arch=decoder", "task=lm", "trainer.precision=bf16")
    config["data"] |= {"sheet": "salaries", "label_names": {"fraud": 1}, "kept": ["fraud"], "depth": 3}
    config["pe"] |= {"table": "/vault/table.pt", "weights": {"fraud": 2.0}}
    config |= {"files": {"/vault/a.yaml": 1}, "watchers": {"save": {"_target_": "a.B", "folder": "/vault"}}}

    public = Redactor(tmp_path).settings(config)

    assert not re.search("salaries|fraud|vault", json.dumps(public))
    assert (public["data"]["depth"], public["watchers"]["save"]["_target_"]) == (3, "a.B")
    assert [public[key] for key in ("arch", "model", "optim", "trainer")] == [
        config[key] for key in ("arch", "model", "optim", "trainer")
    ]


@pytest.mark.parametrize(
    ("key", "text", "is_sent"),
    [
        ("pe", "rope", True),
        ("optim.lr", "1e-3", True),
        ("model.norm", "post", True),
        ("pretraining", "task.nsp=true size=tiny pe=rope", True),
        ("pretraining", "data.train=salaries.txt", False),
        ("pretraining", "data.train=2024", False),
        ("data.source", "salary", False),
        ("data.train", "salaries", False),
        ("init", "runs/salaries", False),
    ],
)
def test_a_name_shows_choices_and_numbers_alone(tmp_path, key, text, is_sent):
    config = (
        config_of("data=files") | {key: text}
        if key in ("init", "pretraining")
        else config_of("data=files", f"{key}={text}")
    )
    [shown] = Redactor(tmp_path).choices(config, {key: text}).values()

    assert shown == text if is_sent else re.fullmatch("private-[0-9a-f]{8}", shown)


@pytest.mark.parametrize(
    ("overrides", "is_public"),
    [
        ("data=demo", True),
        ("data=multi30k", True),
        ("data=wmt14", True),
        ("data=wmt14 data.path=mine/pairs", False),
        ("data=files data.train=a.tsv", False),
        ("data=datasets data.path=wmt/wmt14", False),
    ],
)
def test_only_published_texts_are_public(overrides, is_public):
    assert writes_public_texts(config_of(*overrides.split())) == is_public


def test_a_model_that_began_on_private_texts_writes_none_in_public(trained):
    assert not writes_public_texts(config_of("data=demo") | {"init": str(trained("translation"))})
