"""A user's own attention, feed-forward layer, norm and optimiser. The project is `examples/ideas`."""

import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

import tercet
import toys
from harness import ROOT, SMALL, curve, only_run, result, rows, same_bits, train, weights
from tercet.decoding.steps import CachedStepper
from tercet.errors import InputError
from tercet.jobs.compose import Composer
from tercet.models.spec import ModelSpec
from tercet.nn.block import FeedForward
from tercet.training.estimate import estimate
from tercet.training.optimiser import check_optimiser
from tercet.training.plan import Plan

EXAMPLES = ["ffn=experts", "attention=sigmoid", "optim=lion", "--config-dir", "conf"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/ideas", tmp_path / "project"))
    monkeypatch.setitem(sys.modules, "own", sys.modules[__name__])
    return tmp_path / "project"


class LooksBack(FeedForward):
    def forward(self, x):
        return super().forward(F.dropout(x, 0.1, self.training) + F.pad(x, (0, 0, 1, -1)))


def spec_of(*overrides):
    return ModelSpec.of(Composer().config([*SMALL, "task=lm", *overrides]))


def test_a_part_that_cannot_use_the_cache_still_decodes_with_beams(project):
    spec = spec_of("arch=enc_dec", "ffn._target_=own.LooksBack")
    model = toys.randomised(spec.build_transformer(spec.build_task(SimpleNamespace(size=17))))
    sources, tokens, kept = torch.randint(17, (2, 5)), torch.randint(17, (4, 3)), torch.tensor([3, 2])
    stepper = CachedStepper(model, model.encode(sources))

    stepper.advance(tokens[:, :2])
    stepper.keep(kept, torch.tensor([1]))

    expected = model(tokens[kept], sources[[1, 1]])[:, -1].log_softmax(dim=-1)
    torch.testing.assert_close(stepper.advance(tokens[kept, 2:]), expected)


def test_the_examples_learn_resume_exactly_log_and_load(project, corpus):
    pytest.importorskip("lion_pytorch")
    settings = [*corpus["lm"], "trainer.max_steps=80", "optim.lr=0.004", *EXAMPLES]
    train("whole", *settings).succeeded()
    train("resumed", *settings, "trainer.max_time=0.000001").succeeded()
    train("resumed", *settings).succeeded()
    run = only_run("whole")

    assert result(run)["metrics"]["test/loss"] < result(run)["baselines"]["test/loss"] - 0.3
    assert same_bits(run, only_run("resumed"))
    assert result(run)["parameters"] == sum(value.numel() for value in weights(run).values())
    assert all(0.25 <= row["parts/busiest_expert"] <= 0.5 and row["parts/extra_loss"] > 0.009 for row in rows(run))
    with pytest.raises(InputError, match="trust"):
        tercet.load(run)
    model = tercet.load(run, trust_code=True)
    assert model.generate("The king", max_tokens=3) != "The king"
    assert len(model.attention("The king")) == 1


@pytest.mark.slow
def test_a_parts_loss_moves_its_weights_and_ranks_agree_without_it(project, corpus):
    settings = [
        *corpus["lm"],
        "ffn=experts",
        "model.dropout=0",
        "trainer.max_steps=6",
        "optim=adafactor",
        "--config-dir",
        "conf",
    ]
    assert "Use trainer=ddp" in train("no", *settings, "trainer.devices=2", "trainer=fsdp").refused()
    settings += ["optim.algorithm._target_=torch.optim.SGD", "+optim.algorithm.momentum=0.9", "optim.lr=0.3"]
    train("balanced", *settings, "ffn.balance=1").succeeded()
    train("one", *settings, "ffn.balance=0").succeeded()
    train("two", *settings, "ffn.balance=0", "trainer.devices=2", "trainer.max_time=0.000001").succeeded()
    train("two", *settings, "ffn.balance=0", "trainer.devices=2", "trainer=fsdp").succeeded()
    losses = {name: [row["val/loss"] for row in curve(only_run(name))] for name in ("balanced", "one", "two")}

    assert losses["two"] == pytest.approx(losses["one"], rel=1e-5)
    assert not same_bits(only_run("balanced"), only_run("one"))


def test_the_cost_of_a_part_that_branches_on_its_data_is_counted(project, corpus):
    def cost(*overrides):
        return estimate(Plan.make(Composer("conf").config([*SMALL, *corpus["lm"], *overrides])), 1, "32-true")

    experts, twice_as_wide = cost("ffn=experts"), cost("model.d_ff=128")

    assert experts.flops == pytest.approx(twice_as_wide.flops, rel=0.01)
    assert experts.activation_bytes > twice_as_wide.activation_bytes


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("optim.momentum=0.5", "optim.momentum is a setting of Tercet's own"),
        ("+optim.algorithm.lr=1", "Set optim.lr instead"),
        ("+optim.algorithm.colour=red", "cannot be built.*colour"),
        ("optim.algorithm._target_=torch.nn.Linear", "must be a subclass"),
        ("optim.algorithm._target_=torch.optim.Rprop optim.weight_decay=0.1", "takes no weight_decay"),
    ],
)
def test_an_optimisers_wrong_setting_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        check_optimiser(Composer().config(["optim=adafactor", *overrides.split()]).optim)
