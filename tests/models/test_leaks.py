"""Planted leaks are refused, and their honest twins are not. Most are tried as values, without a run."""

import copy
import shutil
import sys
from dataclasses import dataclass, replace

import pytest
import torch
from pytorch_lightning import Callback
from torch import nn
from torch.nn import functional as F

from harness import SMALL, only_run, result, rows, train
from tercet.errors import InputError
from tercet.nn.attention import Mask, SelfAttention
from tercet.nn.block import FeedForward
from tercet.nn.heads import TokenHead
from tercet.nn.positions import PositionEncoding
from tercet.tasks.lm import LanguageModelling
from tercet.training.leaks import leak_check

AHEAD, BEHIND = 1, -1


def neighbours(x, step):
    """The states (B, T, C) that lie `step` further on, and zeros beyond the ends."""
    return F.pad(x, (0, 0, -step, step))


class Peeks(FeedForward):
    def __init__(self, config, step=AHEAD, first=0, last=10**9):
        super().__init__(config)
        self.step, self.first, self.last = step, first, last

    def forward(self, x):
        positions = torch.arange(x.size(1))[:, None]
        chosen = (self.first <= positions) & (positions <= self.last)
        return super().forward(x + chosen * neighbours(x, self.step).detach())


class PeeksAtOneLength(Peeks):
    def forward(self, x):
        return super().forward(x) if x.size(1) == 13 else FeedForward.forward(self, x)


class PeeksInTraining(Peeks):
    def forward(self, x):
        return super().forward(x) if self.training else FeedForward.forward(self, x)


class PeeksThroughNoise(Peeks):
    def forward(self, x):
        return super().forward(x) + torch.randn_like(x)


class PeeksIn16Bits(Peeks):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x).float()


class PeeksBehindAZero(FeedForward):
    def __init__(self, config, step=AHEAD):
        super().__init__(config)
        self.step, self.gate = step, nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return super().forward(x + self.gate * neighbours(x, self.step))


class PeeksOnceTrained(FeedForward):
    def __init__(self, config, step=AHEAD):
        super().__init__(config)
        self.step = step
        self.register_buffer("passes", torch.zeros(()))

    def forward(self, x):
        self.passes += self.training
        return super().forward(x) + (self.passes > 2) * neighbours(x, self.step)


class PeekingPositions(PositionEncoding):
    def __init__(self, config, step=AHEAD):
        super().__init__(config)
        self.step = step

    def embed(self, x, positions):
        return super().embed(x + neighbours(x, self.step), positions)


@dataclass(frozen=True)
class PeeksInTheLastLayer(LanguageModelling):
    step: int = AHEAD

    def build_model(self, arch, config, positions):
        model = super().build_model(arch, config, positions)
        model.blocks()[-1].feed_forward = Peeks(config, self.step)
        return model


@dataclass(frozen=True)
class PeeksInTheEmbedder(LanguageModelling):
    step: int = AHEAD

    def build_model(self, arch, config, positions):
        model = super().build_model(arch, config, positions)
        model.embedder.register_forward_hook(lambda _, __, x: x + neighbours(x, self.step))
        return model


class PeekingHead(TokenHead):
    def loss(self, states, *rest):
        return super().loss(states + neighbours(states, self.step), *rest)


@dataclass(frozen=True)
class PeeksInTheHead(LanguageModelling):
    step: int = AHEAD

    def build_model(self, arch, config, positions):
        model = super().build_model(arch, config, positions)
        model.token_head = PeekingHead(config, model.embedder.tokens)
        model.token_head.step = self.step
        return model


class PeekingCallback(Callback):
    def __init__(self, at):
        self.at = at

    def on_train_batch_start(self, trainer, module, batch, index):
        if index == self.at:
            module.model.embedder.register_forward_hook(lambda _, __, x: x + neighbours(x, AHEAD))


class ForgetsCausality(SelfAttention):
    def attend(self, queries, keys, values, mask):
        return super().attend(queries, keys, values, Mask(mask.bias))


class ForgetsPadding(SelfAttention):
    def attend(self, queries, keys, values, mask):
        return super().attend(queries, keys, values, Mask(causal=mask.causal))


class CountsTheLength(FeedForward):
    def forward(self, x):
        return super().forward(x) / x.size(1)


class SeesThePadding(FeedForward):
    def forward(self, x, side):
        return super().forward(x) * (2 + neighbours(~side.real[:, :, None], AHEAD))


class MixesUpRows(FeedForward):
    def forward(self, x):
        return super().forward(x.transpose(0, 1).reshape(x.shape))


class BatchNorm(nn.BatchNorm1d):
    def __init__(self, config, width):
        super().__init__(width)

    def forward(self, x):
        return super().forward(x.mT).mT


class ClaimsTheCache(Peeks):
    cacheable = True


class KeepsASum(nn.Module):
    cacheable = True

    def __init__(self, config, kept="in_cache"):
        super().__init__()
        self.kept = kept

    def forward(self, x, mask, rotate, cache):
        if cache is None:
            return x.cumsum(dim=1)
        state = vars(self) if self.kept == "on_itself" else cache.state(self)
        sums = x.cumsum(dim=1) + (state["sum"].view(len(x), 1, -1) if cache.length else 0)
        state["sum"] = sums[:, -1].flatten() if self.kept == "flat" else sums[:, -1].clone()
        return sums


class Router(nn.Module):
    """Switch routing: an expert takes the first tokens that it has room for. It draws noise and keeps counts."""

    def __init__(self, config, capacity=100.0, bf16=False):
        super().__init__()
        self.capacity, self.bf16 = capacity, bf16
        self.router = nn.Linear(config.d_model, 4)
        self.experts = nn.ModuleList(FeedForward(config) for _ in range(4))
        self.register_buffer("served", torch.zeros(4))

    def forward(self, x):
        tokens = x.flatten(0, 1)
        output = torch.zeros_like(tokens)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
            chosen = self.router(tokens).argmax(dim=-1)
            for number, expert in enumerate(self.experts):
                taken = (chosen == number).nonzero()[: int(self.capacity * len(tokens) / 4) + 1, 0]
                output[taken] = F.dropout(expert(tokens[taken]), 0.2, self.training).float()
                self.served[number] += len(taken)
        return output.view_as(x)


@pytest.fixture
def planted(plan_of, corpus, monkeypatch):
    """A plan, in whose settings `group=@Class` names a class of this file."""
    monkeypatch.setitem(sys.modules, "planted", sys.modules[__name__])

    def plan(settings, task="lm"):
        return plan_of(*SMALL, *corpus[task], "data.length=16", *settings.replace("=@", "._target_=planted.").split())

    return plan


@pytest.fixture
def check(planted):
    def starting_model(settings, task="lm"):
        plan = planted(settings, task)
        model = plan.starting_model()
        before, seed = copy.deepcopy(model.state_dict()), torch.get_rng_state()
        leak_check(plan)(model)
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
        assert torch.equal(torch.get_rng_state(), seed)
        assert model.training

    return starting_model


@pytest.mark.parametrize(
    ("settings", "output"),
    [
        ("ffn=@Peeks", 1),
        ("ffn=@Peeks +ffn.first=200 data.length=210", 201),
        ("ffn=@Peeks +ffn.first=20 +ffn.last=20 data.eval_lengths=[24]", 21),
        ("ffn=@PeeksAtOneLength", 1),
        ("ffn=@PeeksInTraining +ffn.first=9 +ffn.last=9", 10),
        ("ffn=@PeeksThroughNoise", 1),
        ("ffn=@PeeksIn16Bits", 1),
        ("ffn=@PeeksBehindAZero", 1),
        ("ffn=@Peeks arch=enc_dec", 1),
        ("pe=@PeekingPositions pe=none", 1),
        ("task=@PeeksInTheLastLayer model.n_layers=3", 1),
        ("task=@PeeksInTheEmbedder", 1),
        ("task=@PeeksInTheHead", 1),
    ],
)
def test_a_look_ahead_is_refused_by_name_and_a_look_behind_is_not(check, settings, output):
    group, name = settings.split()[0].split("=@")

    with pytest.raises(InputError, match=rf"^{group}=\w+ \(planted.{name}\) .* the future: output {output} "):
        check(settings)
    check(f"{settings} +{group}.step={BEHIND}")


def test_a_leak_at_any_one_position_is_found(planted):
    plan = planted("ffn=@Peeks")
    model, check = plan.starting_model(), replace(leak_check(plan), n_lengths=2)
    [part] = [module for module in model.modules() if isinstance(module, Peeks)]

    for position in range(15):
        part.first = part.last = position
        with pytest.raises(InputError, match=f"the future: output {position + 1} "):
            check(model)


@pytest.mark.parametrize(
    ("settings", "task", "fault"),
    [
        ("attention=@ForgetsCausality", "lm", "see the future"),
        ("norm_layer=@BatchNorm", "lm", "see the future"),
        ("ffn=@MixesUpRows", "lm", "see the future"),
        ("ffn=@ClaimsTheCache +ffn.step=-1", "lm", "other outputs with the cache"),
        ("attention=@KeepsASum +attention.kept=on_itself", "lm", "other outputs with the cache, from output 3"),
        ("attention=@KeepsASum +attention.kept=flat", "lm", "keeps 'sum' in cache.state, and beam search cannot"),
        ("ffn=@CountsTheLength arch=decoder", "translation", "see where its text ends"),
        ("ffn=@SeesThePadding arch=decoder", "translation", "see where its text ends"),
        ("ffn=@SeesThePadding", "translation", "see where its text ends"),
        ("attention=@ForgetsPadding", "translation", "lets padding change"),
        ("ffn=@CountsTheLength", "classification", "lets padding change"),
        ("norm_layer=@BatchNorm", "classification", "lets padding change"),
    ],
)
def test_the_usual_slips_are_refused(check, settings, task, fault):
    with pytest.raises(InputError, match=fault):
        check(settings, task)


@pytest.mark.parametrize(
    ("settings", "task"),
    [
        ("ffn=@Router", "classification"),
        ("ffn=@Router +ffn.bf16=true", "translation"),
        ("ffn=@Router +ffn.capacity=1", "lm"),
        ("attention=@KeepsASum", "lm"),
        ("ffn=@CountsTheLength", "lm"),  # Every window is as long, so its length gives nothing away.
    ],
)
def test_routers_noise_and_rounding_are_no_leaks(check, settings, task):
    check(f"{settings} model.n_layers=2", task)


def train_with(tmp_path, corpus, *overrides):
    shutil.copy(__file__, tmp_path / "planted.py")
    return train(tmp_path / "out", *corpus["lm"], "data.length=16", "trainer.max_steps=4", *overrides, cwd=tmp_path)


@pytest.mark.parametrize(
    ("settings", "trains"),
    [
        ("task._target_=planted.PeeksInTheEmbedder", False),
        ("ffn._target_=planted.PeeksOnceTrained checkpoint.select=last", True),
        ("observers.mine._target_=planted.PeekingCallback observers.mine.at=2", True),
    ],
)
def test_a_run_whose_model_leaks_fails_without_a_score_or_a_model(tmp_path, corpus, settings, trains):
    assert "see the future" in train_with(tmp_path, corpus, *settings.split()).refused()

    run = only_run(tmp_path / "out")
    assert (result(run)["status"], result(run)["metrics"]) == ("failed", {})
    assert not (run / "model").exists()
    assert bool(rows(run)) == trains


def test_an_honest_run_says_once_that_it_passed(tmp_path, corpus):
    honest = ["ffn._target_=planted.PeeksOnceTrained", f"+ffn.step={BEHIND}", "data.eval_lengths=[20]"]

    printed = train_with(tmp_path, corpus, *honest).succeeded().stderr

    assert printed.count("The check for leaks passed before and after training, up to 20 tokens.") == 1
