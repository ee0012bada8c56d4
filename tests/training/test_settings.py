"""A setting of training acts, or is refused before any data is read."""

from dataclasses import replace

import pytest

from tercet.config.unread import unread_settings
from tercet.errors import InputError
from tercet.jobs.compose import Composer
from tercet.training.settings import check_training

LIGHTNING = "pytorch_lightning.callbacks"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+callbacks.mine._target_=pathlib.Path", "must be a subclass"),
        (f"+callbacks.mine._target_={LIGHTNING}.EarlyStopping", "cannot be built"),
        ("+callbacks.mine._target_=__main__.A", "module of its own"),
        (f"+observers.mine._target_={LIGHTNING}.WeightAveraging", "Name it under callbacks"),
        (f"+callbacks.mine._target_={LIGHTNING}.WeightAveraging checkpoint.select=average", "checkpoint.select=last"),
        ("optim=adafactor model.mup=true model.d_model=256", "Set model.mup=false"),
    ],
)
def test_what_cannot_act_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        check_training(Composer().config(overrides.split()))


def test_another_optimiser_needs_no_scaling_at_the_base_width():
    config = Composer().config(["optim=adafactor", "model.mup=true"])

    check_training(config)
    assert config.model.width_ratio == 1


@pytest.mark.parametrize(
    ("key", "section", "reads", "does_not"),
    [
        ("optim.momentum", "optim", {"muon": True}, {"muon": False}),
        ("optim.decay_share", "optim", {"schedule": "cosine"}, {"schedule": "inverse_sqrt"}),
        ("optim.final_lr_share", "optim", {"decay_share": 0.5}, {"decay_share": 0}),
        ("checkpoint.average_last", "checkpoint", {"select": "average"}, {"select": "best"}),
        ("checkpoint.average_every_n_steps", "checkpoint", {"select": "average"}, {"select": "last"}),
        ("finetune.lora_alpha", "finetune", {"lora_rank": 2}, {"lora_rank": None}),
        ("finetune.lora_modules", "finetune", {"lora_rank": 2}, {"lora_rank": None}),
        ("model.n_layers", "model", {"n_decoder_layers": None}, {"n_decoder_layers": 5}),
        ("data.path", "data", {"name": "wmt14"}, {"name": "demo"}),
        ("data.subset", "data", {"name": "datasets"}, {"name": "files"}),
    ],
)
def test_a_setting_is_known_as_unread_where_nothing_reads_it(key, section, reads, does_not):
    config = Composer().config(["task=lm"])

    def unread_with(changes):
        return unread_settings(replace(config, **{section: replace(getattr(config, section), **changes)}))

    assert key not in unread_with(reads)
    assert unread_with(does_not)[key].startswith(f"{key} would do nothing")
