import copy
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import toys
from tercet.config.schema import CheckpointConfig
from tercet.jobs.compose import Composer
from tercet.training.callbacks import Selection
from tercet.training.optimiser import MuonAdamW, Schedule, orthogonalise
from tercet.training.run_spec import averaged_steps


def optim(*overrides):
    return Composer().config(list(overrides)).optim


def take_steps(model, optimiser, lr, steps=3):
    torch.manual_seed(0)
    for group in optimiser.param_groups:
        group["lr"] = lr
    for _ in range(steps):
        for parameter in model.parameters():
            parameter.grad = torch.randn_like(parameter)
        optimiser.step()


def test_without_muon_it_is_torchs_adamw_with_no_decay_on_norms_and_biases():
    ours, theirs, config = toys.model("enc_dec"), toys.model("enc_dec"), optim("optim=gpt2")
    groups = [
        {"params": [p for p in theirs.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in theirs.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    take_steps(ours, MuonAdamW(ours, config), 0.01)
    take_steps(theirs, torch.optim.AdamW(groups, betas=(0.9, 0.95)), 0.01)

    assert_close(ours.weights(), theirs.weights())


def test_the_modern_optimiser_moves_gains_faster_than_tables_and_does_not_decay_them():
    ours, theirs = (toys.model("decoder", short_conv=True) for _ in range(2))
    gains = [one for name, one in theirs.named_parameters() if one.ndim == 1 or "convolution" in name]
    take_steps(ours, MuonAdamW(ours, optim("optim=modern", "optim.gain_lr_share=3", "optim.adam_lr_share=0.5")), 0.01)
    take_steps(theirs, torch.optim.AdamW(gains, betas=(0.8, 0.95), weight_decay=0), 0.015)

    assert_close(ours.decoder.blocks[0].convolution.weight, theirs.decoder.blocks[0].convolution.weight)
    assert_close(ours.decoder.blocks[0].attention_norm.weight, theirs.decoder.blocks[0].attention_norm.weight)


def test_berts_optimiser_does_not_correct_its_bias():
    model = toys.model("encoder")
    bias = model.encoder.blocks[0].feed_forward.expand.bias
    before = bias.detach().clone()
    take_steps(model, MuonAdamW(model, optim("optim=bert")), 0.01, steps=1)

    assert_close(before - bias, 0.01 * 0.1 * bias.grad / (0.001**0.5 * bias.grad.abs() + 1e-6))


@pytest.mark.parametrize("name", ["expand", "output"])
def test_muon_moves_a_matrix_as_torchs_does(name):
    ours, start = toys.model("decoder"), toys.model("decoder")
    theirs = copy.deepcopy(ours)

    def matrix(model):
        return getattr(model.decoder.blocks[0].feed_forward, name).weight

    take_steps(ours, MuonAdamW(ours, optim("optim.weight_decay=0.1")), 0.02)
    take_steps(theirs, torch.optim.Muon([matrix(theirs)], weight_decay=0.1), 0.02)

    assert (matrix(ours) - matrix(theirs)).norm() < 0.03 * (matrix(theirs) - matrix(start)).norm()  # Theirs is in bf16.


def test_muon_treats_queries_keys_and_values_as_three_matrices():
    model = toys.model("decoder")
    qkv = model.decoder.blocks[0].attention.qkv.weight
    before = qkv.detach().clone()
    take_steps(model, MuonAdamW(model, optim("optim.weight_decay=0")), 1.0, steps=1)

    assert_close(
        (before - qkv).view(3, 24, 24), orthogonalise(qkv.grad.view(3, 24, 24), torch.float32), atol=1e-3, rtol=0
    )


def test_a_zero_gradient_is_orthogonalised_to_zero():
    assert not orthogonalise(torch.zeros(1, 3, 4), torch.float32).any()


@pytest.mark.parametrize("step", [1, 3999, 4000, 100_000])
def test_noam_is_the_papers_formula(step):
    assert Schedule(optim("optim=noam"), 100_000, 512)(step) == pytest.approx(
        512**-0.5 * min(step**-0.5, step * 4000**-1.5)
    )


def test_the_fast_schedule_warms_up_holds_and_decays():
    schedule = Schedule(replace(optim(), lr=1.0, warmup=0.03, decay_share=0.6), 1000, 128)

    assert [schedule(step) for step in (15, 30, 400, 701, 1000)] == pytest.approx([0.5, 1, 1, 0.5, 1 / 600])


def test_the_cosine_schedule_ends_at_its_floor():
    schedule = Schedule(optim("optim=gpt2"), 12_000, 768)

    assert [schedule(step) for step in (2000, 7001, 12_000)] == pytest.approx([6e-4, 3.3e-4, 6e-5], rel=1e-4)


@pytest.mark.parametrize(("select", "expected"), [("best", 4), ("last", 10), ("average", 8)])
def test_the_chosen_weights_are_the_best_the_last_or_the_mean(select, expected):
    def weights():
        return {"w": torch.tensor(float(trainer.global_step))}

    validation = SimpleNamespace(means=None, take_weights=weights, scores_at=lambda step: {"val/loss": abs(step - 4.0)})
    steps = averaged_steps(CheckpointConfig(select=select, average_last=3, average_every_n_steps=2), 10)
    selection = Selection(steps, SimpleNamespace(paused=nullcontext), validation)
    for step in range(1, 11):
        trainer = SimpleNamespace(global_step=step, max_steps=10, should_stop=False)
        selection.on_step_end(trainer, SimpleNamespace(weights=weights, constant={}))

    assert selection.weights["w"] == pytest.approx(expected)
