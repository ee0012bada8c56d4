import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from harness import ROOT, Command, train
from tercet.config.validation import flatten
from tercet.console import train_command
from tercet.jobs.compose import Composer
from tercet.jobs.overrides import quoted, spelt
from tercet.models.spec import ModelSpec
from tercet.runs.identity import settings_of

CHOICES = [
    f"{path.parent.name}={path.stem}"
    for path in sorted((ROOT / "conf").glob("*/*.yaml"))
    if path.parent.name != "hydra"
]


def config(overrides=""):
    return Composer().config(overrides.split())


@pytest.mark.parametrize("choice", CHOICES)
def test_every_choice_of_every_group_is_valid(choice):
    composed = config(choice)
    ModelSpec.of(composed).check()

    assert composed.seed == 1


@pytest.mark.parametrize(
    ("overrides", "arch", "task"),
    [
        ("", "enc_dec", "translation"),
        ("task=lm", "decoder", "lm"),
        ("task=mlm_nsp", "encoder", "mlm_nsp"),
        ("arch=encoder", "encoder", "mlm_nsp"),
        ("arch=decoder", "decoder", "lm"),
        ("arch=decoder task=translation", "decoder", "translation"),
        ("experiment=shakespeare_quick", "decoder", "lm"),
    ],
)
def test_an_architecture_and_a_task_pick_each_other(overrides, arch, task):
    composed = config(overrides)

    assert (composed.arch, composed.task["name"]) == (arch, task)


def test_a_recipe_brings_its_choices_and_typed_ones_win():
    bert, changed = config("recipe=bert"), config("recipe=bert pe=rope optim=muon size=big model.n_heads=2")

    assert (bert.pe["name"], bert.tokenizer.name, bert.optim.name) == ("learned", "wordpiece", "bert")
    assert (changed.pe["name"], changed.optim.muon, changed.optim.bias_correction) == ("rope", True, True)
    assert (changed.model.n_heads, changed.model.dropout, changed.model.activation) == (2, 0.3, "gelu")


def test_sizes_and_recipes_set_different_keys():
    def keys(group):
        return {key for path in (ROOT / "conf" / group).iterdir() for key in flatten(yaml.safe_load(path.read_text()))}

    assert not keys("size") & keys("recipe")


@pytest.mark.parametrize(
    ("overrides", "dropout"),
    [("size=big", 0.3), ("recipe=llama", 0.1), ("recipe=modern size=big", 0), ("recipe=modern model.dropout=0.2", 0.2)],
)
def test_the_modern_recipe_turns_off_a_sizes_dropout_but_not_the_users(overrides, dropout):
    assert config(overrides).model.dropout == dropout


@pytest.mark.parametrize(
    ("overrides", "activation"),
    [
        ("task=lm", "relu2"),
        ("task=translation", "relu"),
        ("task=mlm_nsp", "relu"),
        ("task=lm model.activation=gelu", "gelu"),
        ("task=lm sweep=arch row=decoder", "relu"),
    ],
)
def test_the_modern_recipe_squares_the_relu_of_a_decoder_alone(overrides, activation):
    assert config(f"recipe=modern {overrides}").model.activation == activation


def test_a_study_brings_its_task_and_a_row_reaches_what_follows_from_it():
    assert config("sweep=nsp task.mask_rate=0.2").task["mask_rate"] == 0.2
    assert config("sweep=table3 recipe=bert row=D_dropout_0").model.attention_dropout == 0


def test_table3_at_base_size_has_the_papers_rows():
    rows = Composer().compose(["sweep=table3"]).rows
    base = config("sweep=table3 size=base row=base").model
    models = [config(f"sweep=table3 size=base row={row}").model for row in rows if row[0] in "ABC"]
    changes = [("n_heads", [1, 4, 16, 32]), ("d_k", [16, 32]), ("n_layers", [2, 4, 8])]
    changes += [("d_model", [256, 1024]), ("d_ff", [1024, 4096])]
    swept = yaml.safe_load((ROOT / "sweeps/table3.yaml").read_text())["hydra"]["sweeper"]["params"]["row"]

    assert models == [replace(base, **{key: value}) for key, values in changes for value in values]
    assert [row.strip() for row in swept.split(",")] == list(rows)
    assert ModelSpec.of(config("sweep=table3 row=E_learned")).make_positions(base).max_length == 512


@pytest.mark.parametrize(
    ("override", "same"),
    [
        ("trainer.devices=2 trainer=fsdp logger=none output_dir=a study=b trainer.max_time=5m", True),
        ("trainer.accumulate_grad_batches=4 checkpoint.every_n_steps=3 optim.final_lr_share=0", True),
        ("seed=2", False),
        ("optim.lr=0.02", False),
        ("trainer.max_steps=5", False),
        ("trainer.precision=32", False),
        ("data.split_seed=1", False),
    ],
)
def test_a_run_is_found_by_what_changes_its_result_and_no_more(override, same):
    assert (settings_of(config(override)) == settings_of(config())) == same


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.n_head=2", "There is no setting model.n_head in this config. Did you mean model.n_heads?"),
        ("lr=2", "Did you mean optim.lr or tune.lr?"),
        ("+model.colour=red", "There is no setting model.colour"),
        ("+task.colour=red", "There is no setting task.colour"),
        ("pe=sinusoid", "There is no pe=sinusoid. Choose one of alibi, learned, none, relative, rope, sinusoidal"),
        ("sweep=nothing", "There is no sweep=nothing"),
        ("model.n_heads=5", "model.n_heads=5 does not divide model.d_model=32"),
        ("model.dropout=1.5", "model.dropout=1.5 is not valid"),
        ("task.beam=0", "task.beam=0 is not valid"),
        ("optim.lr=fast", "optim.lr=fast is not valid"),
        ("seed=1,2", "To sweep over the values add -m"),
        ("seed=???", "seed"),
        ("pe", "pe"),
        ("pe=rope model.d_k=5", "pe=rope turns pairs of channels"),
        ("pe=learned model.max_length=16", "data.length has 48 tokens, but the position table has only"),
        ("data=files", "data=files needs your text"),
        ("data.train=a.tsv", "add data=files"),
        ("data=files data.train=missing.tsv", "missing.tsv does not exist"),
        ("data=files data.train=empty.tsv", "empty.tsv"),
        ("data=files data.train=[two.en,one.ko]", "two.en has 2 lines but"),
        ("task=mlm_nsp data=files data.train=two.en data.val=two.en data.test=two.en", "need at least 2"),
        ("task=lm data=multi30k", "data=multi30k is a corpus for another task"),
        ("trainer.num_nodes=2", "needs a process on each node"),
        ("hydra/launcher=slurm", "Add -m"),
        ("sweep=table3 model.n_heads=0", "model.n_heads=0 is not valid"),
        ("init=nowhere", "nowhere does not exist"),
        ("-m seed=1,2 model.n_heads=2,5", "No job was started"),
        ("-m task.beam=1,0", "No job was started"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, overrides, message):
    for name, text in {"empty.tsv": "", "two.en": "A.\nB.\n", "one.ko": "가\n"}.items():
        (tmp_path / name).write_text(text)

    assert message in train("out", *overrides.split(), cwd=tmp_path).refused()
    assert not (tmp_path / "out").exists()


def test_a_test_sentence_longer_than_a_learned_table_is_refused_before_training(tmp_path, corpus):
    (tmp_path / "long.tsv").write_text("short\t짧다\n" + "word " * 99 + "\t길다\n")
    overrides = [*corpus["translation"], "data.test=long.tsv", "pe=learned", "model.max_length=64"]

    assert "Example 2 of the test split has" in train("out", *overrides, cwd=tmp_path).refused()
    assert not (tmp_path / "out").exists()


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), min_size=1, max_size=20))
def test_any_path_reaches_the_config_as_typed(name):
    path = f"/{name}"

    assert OverridesParser.create().parse_override(quoted(f"data.train={path}")).value() == path


@given(
    st.sampled_from(["true", "NULL", "None", "1e3", "inf", ".5", "rope", "a/b-c.d"])
    | st.text("ae1.-_/' \\", max_size=5)
)
def test_a_printed_command_gives_the_same_value(text):
    for value in (text, [text, "name"]):
        _, _, pasted = shlex.split(train_command([f"task.note={spelt(value)}"]))

        assert OverridesParser.create().parse_override(quoted(pasted)).value() == value
    assert train_command(["pe='rope','none'"]) == "tercet train pe=rope,none"


@pytest.mark.parametrize("name", ["영어 (1).tsv", "a,b.tsv", "it's=#é.tsv", "2024", "[x].tsv", "${HOME}.tsv"])
@pytest.mark.parametrize("sweeping", [False, True])
def test_an_awkward_file_name_stays_one_path(tmp_path, monkeypatch, name, sweeping):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).touch()
    overrides = [quoted(f"data.train={name}", sweeping), quoted(f"data.val=[{name},b]", sweeping)]

    data = Composer().config(overrides).data

    assert (data.train, data.val) == ((str(tmp_path / name),), (str(tmp_path / name), str(tmp_path / "b")))


@pytest.mark.slow
def test_hydras_own_options_work(tmp_path):
    (tmp_path / "size").mkdir()
    (tmp_path / "size/mine.yaml").write_text("# @package _global_\ndefaults: [tiny]\nmodel: {d_model: 48}\n")

    shown = Command("train", "size=mine", "--cfg", "job", "seed=7", "--config-dir", tmp_path).succeeded().stdout

    assert (yaml.safe_load(shown)["model"]["d_model"], yaml.safe_load(shown)["seed"]) == (48, 7)
    assert "sweep: arch, block, heads, length" in Command("train", "--help").succeeded().stdout


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tercet", *arguments], capture_output=True, text=True
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("arguments", ["--help", "train --help", "train model.n_heads=5", "train -m model.dropout=0,2"])
def test_help_and_config_errors_come_before_torch(arguments):
    modules = imported_by(*arguments.split())

    assert "tercet.cli.main" in modules
    assert "torch" not in modules


def test_inference_imports_neither_lightning_nor_wandb(trained):
    modules = imported_by("evaluate", trained("translation"))

    assert "sacrebleu" in modules
    assert not {"pytorch_lightning", "wandb"} & modules
