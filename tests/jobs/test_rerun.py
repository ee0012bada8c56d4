"""`--from RUN` and `init=RUN`, as the configs that they give."""

import shlex
from dataclasses import replace

import pytest

import tercet
from harness import ROOT, SMALL
from marks import slow
from tercet.config.validation import plain
from tercet.jobs.command import Command
from tercet.jobs.overrides import quoted
from tercet.jobs.rerun import command_of
from tercet.runs.folder import RunFolder

FIRST = [
    "task=lm",
    "recipe=modern attention=hybrid attention.layers=[full,window,window] attention.window.window=4",
    "recipe=t5 arch=decoder task=translation",
    "experiment=multi30k_quick optim.lr=0.5",
    "task=mlm_nsp recipe=bert pe=rope pe.base=50 trainer.max_steps=9 data=files data.train=${x}.txt data.source='1e3'",
]


def config_of(overrides, **options):
    typed = [quoted(override.replace("${", "\\${")) for override in overrides.split()]
    return replace(Command(typed, **options).config(), config_files={})


def stored(folder, config):
    RunFolder(folder).write_config(plain(config))
    return folder


@pytest.mark.parametrize("first", FIRST)
@pytest.mark.parametrize(
    "more", ["", slow("recipe=modern"), slow("recipe=fast"), slow("seed=2 model.d_model=64 trainer=ddp")]
)
def test_from_a_run_is_the_same_as_typed_afresh(tmp_path, first, more):
    assert config_of(more, stored=stored(tmp_path, config_of(first))) == config_of(f"{first} {more}")


def test_a_group_replaces_its_part_of_a_stored_config(tmp_path):
    run = stored(tmp_path, config_of("recipe=modern pe.base=50 model.d_model=32 optim.lr=0.5"))

    assert config_of("pe=learned size=small optim=adamw", stored=run) == config_of(
        "recipe=modern pe=learned size=small optim=adamw"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "choices",
    [
        "attention=sigmoid ffn=experts optim=lion",
        "block=parallel stack=unet losses=z_loss attention=hybrid attention.layers=[min_gru,full]",
    ],
)
def test_the_users_own_choices_come_back_without_their_files(tmp_path, choices):
    config = config_of(choices, config_dir=str(ROOT / "examples/parts/conf"))
    config = replace(config, pe={"name": "mine", "_target_": "mine.Positions", "reach": 3})

    assert config_of("", stored=stored(tmp_path, config), trust_code=True) == config


@pytest.mark.parametrize("reader", ["mine.read", "tercet.files.json.load"])
def test_a_stored_reader_needs_trust_whatever_its_name_begins_with(tmp_path, reader):
    run = stored(tmp_path, config_of(f"data=files data.train=a.odd data.reader={reader}"))

    with pytest.raises(tercet.InputError, match=f"needs {reader}, and importing it runs its code"):
        config_of("", stored=run)


def test_a_new_run_from_an_earlier_releases_is_split_by_todays_rule():
    [run] = (ROOT / "tests/released/format_5/runs/stopped").glob("lm-*")

    data = config_of("", stored=run).data

    assert (data.name, data.split_rule, data.overlap) == ("files", "content", "drop")


@pytest.mark.parametrize("first", FIRST[:-1])
def test_the_command_of_a_run_gives_its_config(tmp_path, first):
    _, _, *overrides = shlex.split(command_of(RunFolder(stored(tmp_path, config_of(first)))))

    assert Command(list(map(quoted, overrides))).config() == config_of(first)


@pytest.mark.parametrize("setting", ["tokenizer.vocab_size=1000", "tokenizer=char"])
def test_a_tokenizer_setting_that_init_would_ignore_is_refused(trained, setting):
    with pytest.raises(tercet.InputError, match=f"brings its own tokenizer .* Leave out {setting.partition('=')[0]}="):
        config_of(f"task=lm init={trained('lm')} {setting}")


def test_a_config_has_the_tokenizer_that_init_brings(trained):
    assert "tokenizer.vocab_size=450" in SMALL
    assert config_of(f"task=lm init={trained('lm')}").tokenizer.vocab_size == 450
