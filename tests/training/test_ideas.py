"""The places where a class plugs in, tried with the ideas of `examples/ideas`."""

import ast
import copy
import json
import re
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import tercet
import toys
from harness import ROOT, SMALL, curve, only_run, result, rows, runs, same_bits, train, weights
from tercet.data.batching import micro_batch
from tercet.decoding.beam import beam_search
from tercet.decoding.steps import CachedStepper
from tercet.distributed import World
from tercet.errors import InputError
from tercet.interop.exporting import convert
from tercet.jobs.command import Command
from tercet.jobs.overrides import quoted
from tercet.jobs.preflight import match_variants
from tercet.jobs.sweep import Sweep
from tercet.models.folder import TrainedModel
from tercet.models.spec import ModelSpec
from tercet.nn.attention import SelfAttention, WindowAttention
from tercet.nn.block import Block, FeedForward
from tercet.nn.layers import LayerNorm
from tercet.training.leaks import leak_check
from tercet.training.losses import training_loss
from tercet.training.module import TaskModule
from tercet.training.plan import Plan
from tercet.training.run_spec import RunSpec

IDEAS = ROOT / "examples/ideas"
MANUAL = (ROOT / "docs/parts.md").read_text()
EACH = ["block=parallel", "stack=unet", "attention=value_residual", "losses=multi_token", "losses=z_loss"]
EACH += ["attention=min_gru", "ffn=experts"]
ANYWHERE = "model.n_layers=3 block=parallel stack=unet ffn=experts losses=[multi_token,z_loss] attention=value_residual"
IN_A_DECODER = f"{ANYWHERE} arch=decoder attention=hybrid attention.layers=[value_residual,min_gru]"


class KnowsItsPlace(LayerNorm):
    def __init__(self, config, width):
        super().__init__(config, width)
        self.place = config.layer, config.depth, config.causal


class ReadsTheLayerBefore(FeedForward):
    def forward(self, x, side):
        before = side.shared.get("input", x)
        side.shared["input"] = x
        return super().forward(x * before)


class ProbesItsOutput(Block):
    def __init__(self, config):
        super().__init__(config)
        self.probe = nn.Linear(config.d_model, 1)

    def forward(self, x, side):
        x = super().forward(x, side)
        self.extra_loss = self.probe(x).square().mean()
        return x


class Unreduced(nn.Module):
    def __init__(self, config):
        super().__init__()

    def forward(self, states):
        return states.square()


class WantsLabels(Unreduced):
    def forward(self, labels):
        return labels.mean()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The current folder. Its modules are forgotten afterwards, so that each test imports its own copy."""
    monkeypatch.chdir(shutil.copytree(IDEAS, tmp_path / "project"))
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])
    yield tmp_path / "project"
    for path in IDEAS.glob("*.py"):
        sys.modules.pop(path.stem, None)


def command_of(settings, *first, sweeping=False):
    return Command([quoted(word, sweeping) for word in [*SMALL, *first, *settings.split()]], config_dir="conf")


def model_of(settings):
    spec = ModelSpec.of(command_of(settings, "task=lm").config())
    return toys.randomised(spec.build_transformer(spec.build_task(SimpleNamespace(size=17))))


@pytest.fixture
def plan(corpus):
    return lambda settings, task="translation": Plan.make(command_of(settings, *corpus[task]).config())


def gradients(model, objective):
    model.zero_grad()
    objective.backward()
    return {name: value.grad.clone() for name, value in model.named_parameters() if value.grad is not None}


@pytest.mark.parametrize("choice", EACH)
def test_an_idea_is_short_and_uses_only_names_of_the_manual(choice):
    group, name = choice.split("=")
    source, config = (IDEAS / f"{name}.py").read_text(), (IDEAS / f"conf/{group}/{name}.yaml").read_text()
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", MANUAL))))
    nodes = list(ast.walk(ast.parse(source)))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("tercet")]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)]
    used = {word for node in imports for alias in node.names for word in [*node.module.split("."), alias.name]}
    used |= {node.attr for node in attributes if node.value.id in ("self", "config", "side", "cache", "model")}
    used |= set(re.findall(r'batch\["(\w+)"\]', source)) | set(re.findall(r"(?m)^    def ([a-z]\w+)", source))
    its_own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)} - {"extra_loss", "figures"}

    assert len((source + config).splitlines()) <= 60
    assert used - its_own - documented == set()


def test_the_manual_quotes_the_examples():
    files = [path.read_text() for pattern in ("*.py", "conf/*/*.yaml") for path in IDEAS.glob(pattern)]
    quotes = re.findall(r"(?s)```(?:python|yaml)\n(.*?)```", MANUAL)

    assert len(quotes) > 7
    assert [quote for quote in quotes if not any(quote in text for text in files)] == []


def test_a_part_is_told_its_place():
    model = model_of(
        "arch=enc_dec model.n_layers=2 model.n_decoder_layers=3 model.norm=pre norm_layer._target_=mine.KnowsItsPlace"
    )

    assert [block.attention_norm.place for block in model.encoder.blocks] == [(0, 2, False), (1, 2, False)]
    assert [block.cross_norm.place for block in model.decoder.blocks] == [(0, 3, True), (1, 3, True), (2, 3, True)]
    assert model.decoder.output_norm.place == (None, 3, True)


def test_a_hybrid_repeats_its_layers_each_with_its_settings():
    model = model_of(
        "model.n_layers=4 attention=hybrid attention.layers=[window,full,min_gru] attention.window.window=3 "
        "ffn=hybrid ffn.layers=[mlp,experts] ffn.experts.experts=5"
    )
    first, second, third, fourth = model.decoder.blocks

    assert [type(block.attention) for block in (first, second, fourth)] == [
        WindowAttention,
        SelfAttention,
        WindowAttention,
    ]
    assert (first.attention.window, type(third.attention).__name__) == (3, "MinGRU")
    assert (type(third.feed_forward), len(fourth.feed_forward.experts)) == (FeedForward, 5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("attention=hybrid attention.layers=[full,typo]", "There is no attention=typo. Choose one of .*min_gru"),
        ("attention=hybrid attention.layers=[full,window]", "lists 2 layers, and a stack has only 1"),
        ("attention=hybrid attention.layers=[full] attention.window.window=3", "add window to attention.layers"),
        ("attention=hybrid attention.layers=[window] attention.window.size=3", "no setting attention.window.size"),
        ("attention=hybrid attention.layers=[hybrid]", "a hybrid itself"),
        ("attention=min_gru", "an encoder both ways"),
        ("+model.layer=1", "no setting model.layer"),
        ("block._target_=mine.ReadsTheLayerBefore", "must be a subclass of tercet.nn.block.Block"),
        ("losses=z_loss losses.z_loss.size=1", "no setting losses.z_loss.size"),
        ("losses.it._target_=mine.WantsLabels", "takes labels.*Name any of batch, states, logits, model"),
        ("losses.it._target_=mine.Unreduced", "losses.it must return a tensor of no dimensions"),
    ],
)
def test_a_wrong_use_gets_one_message(plan, settings, message):
    with pytest.raises(InputError, match=message):
        plan(settings).flops_per_step  # noqa: B018


def test_the_recurrent_mixer_equals_a_loop_over_tokens():
    mixer, x = model_of("attention=min_gru").decoder.blocks[0].attention, torch.randn(2, 11, 32)
    h, states = 0, []
    for token in x.unbind(1):
        z = mixer.gate(token).sigmoid()
        states.append(h := (1 - z) * h + z * mixer.candidate(token))

    assert_close(mixer(x, None, None, None), mixer.output(torch.stack(states, dim=1)))


@pytest.mark.parametrize("settings", [IN_A_DECODER, f"{ANYWHERE} arch=enc_dec"])
def test_beam_search_with_the_cache_equals_that_without(settings):
    model, sources = model_of(f"{settings} model.short_conv=true"), torch.randint(17, (3, 5))

    @torch.no_grad()
    def search():
        memory = model.encode(sources) if model.arch == "enc_dec" else None
        return beam_search(CachedStepper(model, memory), torch.tensor([7, 4, 6]), start=1, end=2, beam=4, alpha=0.6)

    assert model.cacheable
    cached = search()
    model.cacheable = False

    assert [(tokens, pytest.approx(score, abs=1e-4)) for tokens, score, *_ in cached] == [
        found[:2] for found in search()
    ]


@pytest.mark.parametrize("arch", ["encoder", "enc_dec", "decoder"])
def test_the_experts_ignore_padding(plan, arch):
    made = plan(f"ffn=experts arch={arch}")
    model, batch = (
        made.starting_model().eval(),
        micro_batch([made.batches.at(step)[0] for step in range(6)], 0, 1).batch,
    )
    wider = {name: F.pad(batch[name], (0, 9)) for name in ("tokens", "real")}
    wider |= {"segments": F.pad(batch["segments"], (0, 9))} if "segments" in batch else {}

    def balance(batch):
        model.read(batch)
        return model.last_stack.blocks[0].feed_forward.extra_loss

    assert not batch["real"].all()
    assert_close(balance(batch | wider), balance(batch), rtol=1e-6, atol=0)


def test_further_losses_equal_their_formulas_however_a_batch_is_split(plan):
    made = plan("losses=[multi_token,z_loss] losses.z_loss.weight=0.1 task.label_smoothing=0.1")
    model, examples = toys.randomised(made.starting_model()), made.batches.at(0)
    total = 0
    for example in examples:
        states = model.decode(torch.tensor(example.tokens)[None], model.encode(torch.tensor(example.context)[None]))[0]
        logits, targets = model.token_head(states), torch.tensor(example.targets)
        ahead = model.token_head(states + model.losses["multi_token"].heads[0](states))
        total += F.cross_entropy(logits, targets, reduction="sum", label_smoothing=0.1)
        total += 0.1 * logits.logsumexp(dim=-1).square().sum()
        total += 0.3 * F.cross_entropy(ahead[:-1], targets[1:], reduction="sum")
    expected = total / sum(len(example.targets) for example in examples)

    parts = [micro_batch(examples, number, 3)[:2] for number in range(3)]
    losses = [training_loss(made.task, model, *part)[0] for part in parts]
    objective = sum(loss.objective for loss in losses)

    assert_close(objective, expected)
    assert_close(gradients(model, objective), gradients(model, expected), rtol=1e-4, atol=1e-5)
    assert_close([loss.nats for loss in losses], [made.task.loss(model, *part).nats for part in parts])


def test_a_loss_is_given_the_logits_of_a_classifier(plan):
    made = plan("losses=z_loss losses.z_loss.weight=1", "classification")
    model, (batch, whole, _) = made.starting_model().eval(), micro_batch(made.batches.at(0), 0, 1)
    logits = model.label_head(model.read(batch).last.flatten(0, 1)[batch["places"]])

    assert_close(training_loss(made.task, model, batch, whole)[1], {"z_loss": logits.logsumexp(-1).square().mean()})


def test_computing_a_block_again_finds_what_was_shared_the_first_time(plan):
    made = plan("model.n_layers=3 ffn._target_=mine.ReadsTheLayerBefore trainer.activation_checkpointing=true", "lm")
    model, part = toys.randomised(made.starting_model()), micro_batch(made.batches.at(0), 0, 1)
    module = TaskModule(copy.deepcopy(model), made.spec, made.task, RunSpec.of(made, World()).step, World())
    module.configure_model()

    expected = gradients(model, made.task.loss(model, part.batch, part.whole).objective)

    assert_close(gradients(module.model, module(part).objective), expected)


def test_the_flops_of_a_loss_count_and_its_parameters_do_not(plan):
    plain, z_loss, multi_token = (plan(f"losses={name}", "lm") for name in ("none", "z_loss", "multi_token"))
    n_pairs = plain.batches.n_tokens / plain.batches.steps_per_epoch * 47 / 48  # A window's last target has no next.
    per_pair = 6 * 32 * (2 * 64 + plain.task.tokenizer.size)  # The loss's own head, and the model's table.

    assert z_loss.flops_per_step == pytest.approx(plain.flops_per_step, rel=1e-3)
    assert multi_token.flops_per_step - plain.flops_per_step == pytest.approx(n_pairs * per_pair, rel=0.02)
    assert multi_token.meta_model.count_parameters() == plain.meta_model.count_parameters()


@pytest.mark.parametrize("task", ["classification", "translation"])
def test_the_flops_of_a_users_part_are_right_if_one_batch_holds_all_lengths(plan, task):
    standard, parallel = (plan(f"block={name} data.batch_tokens=1000000", task) for name in ("standard", "parallel"))

    assert standard.batches.steps_per_epoch == 1
    assert parallel.flops_per_step == pytest.approx(standard.flops_per_step, rel=0.1)


@pytest.mark.parametrize("choice", ["block=parallel", "stack=unet", "attention=hybrid attention.layers=[min_gru]"])
def test_an_export_names_the_part_that_no_family_has(plan, choice):
    made = plan(f"recipe=gpt2 {choice}", "lm")

    with pytest.raises(InputError, match=f"cannot express {choice.split()[0]}\\."):
        convert(TrainedModel(made.spec, made.task, made.starting_model()))


def test_a_study_of_blocks_stays_apart_from_the_ready_made_one():
    def study(settings):
        return Sweep(command_of(settings, "task=lm", sweeping=True)).jobs[0].config.study

    assert (study("block=standard,parallel"), study("sweep=block seed=1 row=base")) == ("blocks", "block")


def trained(folder, corpus, settings):
    briefly = ["trainer.max_steps=4", "trainer.val_every_n_steps=2", "model.dropout=0", "task.beam=2"]
    return train(folder, *corpus["translation"], *briefly, *settings.split(), "--config-dir", "conf").succeeded()


def losses(folder):
    return [row["val/loss"] for row in curve(only_run(folder)) if "val/loss" in row]


def decodes_alike_without_the_project(run, project):
    for path in project.glob("*.py"):
        path.unlink()
        sys.modules.pop(path.stem, None)
    model, texts = tercet.load(run, trust_code=True), ["I love you", "The king sees a dog"]
    cached = model.translate(texts, beam=3)
    model.module.cacheable = False
    return cached == model.translate(texts, beam=3)


@pytest.mark.slow
def test_all_the_ideas_together_train_resume_on_two_ranks_load_and_decode(project, corpus, plan):
    settings = f"{IN_A_DECODER} ffn.balance=0 model.mup=true"  # The balance is of each device's tokens.
    trained("one", corpus, settings)
    trained("two", corpus, f"{settings} trainer.devices=2 trainer.max_time=0.000001")
    trained("two", corpus, f"{settings} trainer.devices=2 trainer=fsdp trainer.activation_checkpointing=true")
    run = only_run("two").absolute()

    assert losses("two") == pytest.approx(losses("one"), rel=1e-4)
    assert losses("two")[-1] < losses("two")[0]
    assert {"losses/multi_token", "losses/z_loss", "parts/busiest_expert"} <= rows(run)[-1].keys()
    assert result(run)["parameters"] == sum(value.numel() for value in weights(run).values())
    with pytest.raises(InputError, match=r"needs the class value_residual\.ValueResidual"):
        tercet.load(run)
    with pytest.raises(InputError, match=re.escape("needs attention.layers=[value_residual,min_gru]:")):
        plan(f"{settings} init={run} attention.layers=[min_gru]")
    assert_close(plan(f"{settings} init={run} losses=none").starting_model().weights(), weights(run))
    assert decodes_alike_without_the_project(run, project)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["encoder", "enc_dec", "decoder"])
@pytest.mark.parametrize("choice", EACH)
def test_each_idea_passes_the_check_for_leaks_and_is_matched_under_each_architecture(plan, choice, arch):
    if choice == "attention=min_gru" and arch != "decoder":
        with pytest.raises(InputError, match="Choose arch=decoder"):
            plan(f"arch={arch} {choice}").starting_model()
        return
    settings = f"arch={arch} model.n_layers=2 model.d_ff=256 trainer.max_steps=1000 recipe=modern"
    base, idea = plan(settings), plan(f"{settings} {choice}")
    leak_check(idea)(idea.starting_model())

    def matched(kind):
        changes = match_variants(kind, "base", {"base": base.config, "idea": idea.config}).get("idea", {})
        return plan(" ".join([settings, choice, *(f"{key}={json.dumps(value)}" for key, value in changes.items())]))

    by_flops, by_size = matched("flops"), matched("parameters")
    assert by_flops.steps * by_flops.flops_per_step == pytest.approx(1000 * base.flops_per_step, rel=0.01)
    assert by_size.meta_model.count_parameters() == pytest.approx(base.meta_model.count_parameters(), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [f"{ANYWHERE} arch=encoder", f"{ANYWHERE} arch=enc_dec", IN_A_DECODER])
def test_the_ideas_resume_exactly_and_ranks_agree_under_each_architecture(project, corpus, settings):
    settings += " ffn.balance=0"
    trained("whole", corpus, settings)
    trained("resumed", corpus, f"{settings} trainer.max_time=0.000001")
    trained("resumed", corpus, settings)
    trained("ddp", corpus, f"{settings} trainer.devices=2")
    trained("fsdp", corpus, f"{settings} trainer.devices=2 trainer=fsdp trainer.max_time=0.000001")
    trained("fsdp", corpus, f"{settings} trainer.devices=2 trainer=fsdp")

    assert same_bits(only_run("whole"), only_run("resumed"))
    assert losses("ddp") == pytest.approx(losses("whole"), rel=1e-4)
    assert losses("fsdp") == pytest.approx(losses("whole"), rel=1e-4)
    assert decodes_alike_without_the_project(only_run("fsdp").absolute(), project)


@pytest.mark.slow
def test_the_ideas_compile(corpus):
    trained("eager", corpus, IN_A_DECODER)
    trained("compiled", corpus, f"{IN_A_DECODER} trainer.compile=true")

    assert losses("compiled") == pytest.approx(losses("eager"), rel=1e-3)


@pytest.mark.slow
def test_a_sharded_block_may_go_on_computing_after_its_output(project, corpus):
    shutil.copy(__file__, project / "probing.py")

    trained("out", corpus, "block._target_=probing.ProbesItsOutput trainer.devices=2 trainer=fsdp")

    assert rows(only_run("out"))[-1]["parts/extra_loss"] > 0


@pytest.mark.slow
def test_a_study_of_a_loss_names_its_variants_by_it(corpus):
    briefly = ["trainer.max_steps=2", "tune.lr=false", "-m", "--config-dir", "conf"]
    train("out", *corpus["lm"], "losses=none,z_loss", *briefly).succeeded()
    report = tercet.report("out/losses")

    assert len(runs("out/losses")) == 2
    assert [variant.name for variant in report.variants] == ["losses=none", "losses=z_loss"]
    assert {row["variant"] for row in report.rows if row["verdict"] == "baseline"} == {"losses=none"}
