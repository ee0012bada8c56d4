"""The whole pass, compiled by the real compiler, against the eager one."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import toys
from harness import ROOT, SMALL, curve, only_run, result, rows, runs, same_bits, train
from tercet.distributed import World
from tercet.errors import InputError
from tercet.jobs.command import Command
from tercet.jobs.overrides import quoted
from tercet.nn import kernels
from tercet.training import compiling
from tercet.training.compiled_pass import compile_pass
from tercet.training.compiling import choose_compiling, pays_on_a_cpu
from tercet.training.loading import TaskData
from tercet.training.losses import loss_and_figures
from tercet.training.plan import Plan
from tercet.training.run_spec import RunSpec

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")

IDEAS = ROOT / "examples/ideas"
OWN_PARTS = """
from tercet.nn.block import FeedForward

FACTOR = float(open("factor.txt").read())

class Scaled(FeedForward):
    traceable = True

    def forward(self, x):
        self.extra_loss = 0.1 * x.square().mean()
        self.figures = {"largest": x.amax(), "factor": FACTOR}
        return FACTOR * super().forward(x)

class Counting(FeedForward):
    traceable = True
    calls = 0

    def forward(self, x):
        self.calls += 1
        return min(1, self.calls / 10) * super().forward(x)

class Branching(FeedForward):
    traceable = True

    def forward(self, x):
        return super().forward(x if x.isfinite().all() else x.nan_to_num())
"""
EACH_PART = [
    ("translation", "recipe=modern"),
    ("translation", "pe=relative model.norm=post ffn=geglu model.attention_dropout=0.1 model.n_kv_heads=1"),
    ("translation", "arch=encoder pe=alibi model.activation=gelu"),
    ("translation", "arch=decoder attention=window attention.window=8 pe=stretched_rope"),
    ("lm", "attention=hybrid attention.layers=[linear,deltanet] model.n_layers=2 pe=none norm_layer=rmsnorm"),
    ("lm", "pe=rope model.qk_norm=true ffn=swiglu model.mup=true model.tie_embeddings=false"),
    ("mlm_nsp", "pe=learned model.activation=relu2"),
    ("lm", "trainer.softmax_negatives=16 recipe=modern"),
    ("classification", ""),
    ("ner", ""),
    ("qa", ""),
    ("chat", ""),
    ("caption", ""),
    ("speech", ""),
    ("action", ""),
    (
        "translation",
        "model.n_layers=2 block=parallel stack=unet attention=value_residual losses=z_loss data.batch_tokens=600",
    ),
    ("lm", "attention=hybrid attention.layers=[sigmoid,min_gru] model.n_layers=2"),
]


@pytest.fixture
def plan(corpus, tmp_path, monkeypatch):
    """In a copy of the folder of examples."""
    monkeypatch.chdir(shutil.copytree(IDEAS, tmp_path / "project"))

    def plan_of(task, settings=""):
        overrides = [quoted(word, False) for word in [*SMALL, *corpus[task], *settings.split()]]
        return Plan.make(Command(overrides, config_dir="conf").config())

    yield plan_of
    for path in IDEAS.glob("*.py"):
        sys.modules.pop(path.stem, None)


def compiled_of(made, model, precision):
    return compile_pass(made, model, RunSpec.of(made, World(), precision).step, World(), source=None)


def first_parts(made):
    return list(TaskData(made.batches, range(12), 1, World(), made.sampled_softmax).train_dataloader())


def eager(made, model):
    return lambda part: loss_and_figures(made.task, model, part.batch, part.whole)


def scores(way, part):
    torch.manual_seed(0)
    return way(part)


def gradient(model, way, part):
    objective = 3 * scores(way, part)[0].objective
    return torch.cat(
        [one.flatten() for one in torch.autograd.grad(objective, [*model.parameters()], materialize_grads=True)]
    )


def assert_agrees_with_eager(made):
    model = toys.randomised(made.starting_model()).train()
    compiled = compiled_of(made, model, "32-true")
    taken = list(filter(compiled.takes, first_parts(made)))

    assert len(taken) > 6
    for part in taken:
        exact = gradient(model, eager(made, model), part)
        assert_close(scores(compiled, part), scores(eager(made, model), part), rtol=1e-4, atol=0)
        assert torch.dist(gradient(model, compiled, part), exact) < 1e-3 * exact.norm()


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize(("task", "settings"), EACH_PART)
def test_a_compiled_pass_has_the_eager_loss_and_gradients_under_the_same_dropout(plan, task, settings):
    assert_agrees_with_eager(plan(task, f"model.dropout=0.1 {settings}"))


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("task", ["lm", "translation"])
def test_in_bf16_it_is_about_as_near_to_fp32_as_the_eager_pass(plan, task):
    made = plan(task, "pe=rope")
    model = toys.randomised(made.starting_model()).train()
    for parameter in model.parameters():
        parameter.data *= 0.4 if parameter.ndim > 1 else 1  # Sharper scores would magnify the rounding.
    compiled = compiled_of(made, model, "bf16-mixed")
    errors = []
    for part in filter(compiled.takes, first_parts(made)):
        exact = gradient(model, eager(made, model), part)
        with torch.autocast("cpu", cache_enabled=False):
            errors.append([torch.dist(gradient(model, way, part), exact) for way in (compiled, eager(made, model))])
    of_compiled, of_eager = torch.tensor(errors).mean(dim=0)

    assert 0.5 * of_eager < of_compiled < 1.5 * of_eager


@needs_compiler
@pytest.mark.slow
def test_so_it_has_with_the_products_of_an_amd_processor(plan, monkeypatch):
    monkeypatch.setattr(kernels, "_ONEDNN", True)
    monkeypatch.setattr(kernels, "_AVX512", True)

    assert_agrees_with_eager(plan("translation", "model.d_model=96 model.d_ff=128"))


def losses(run):
    return [row["train/loss"] for row in rows(run)]


@needs_compiler
def test_a_compiled_run_follows_an_eager_one_and_resumes_exactly_from_the_cache(tmp_path, corpus):
    settings = [*corpus["lm"], "model.dropout=0.1", "trainer.max_steps=6", "trainer.log_every_n_steps=1"]
    train(tmp_path / "eager", *settings).succeeded()
    cold = train(tmp_path / "cold", *settings, "trainer.compile=true").succeeded()
    warm = train(tmp_path / "resumed", *settings, "trainer.compile=true", "trainer.max_time=0.000001").succeeded()
    train(tmp_path / "resumed", *settings).succeeded()  # `auto` keeps the stored choice.
    plain, whole, resumed = (only_run(tmp_path / name) for name in ("eager", "cold", "resumed"))

    assert ["Compiling" in command.stderr for command in (cold, warm)] == [True, False]
    assert [result(run)["resolved"]["compile"] for run in (plain, whole, resumed)] == [False, True, True]
    assert losses(whole) == pytest.approx(losses(plain), rel=1e-4)
    assert not same_bits(whole, plain)
    assert same_bits(whole, resumed)


@needs_compiler
@pytest.mark.slow
def test_two_threads_repeat_a_compiled_run_exactly_and_ranks_agree(tmp_path, corpus):
    settings = [*corpus["translation"], "task.beam=1", "model.dropout=0", "trainer.max_steps=10", "optim=adamw"]
    settings += ["trainer.compile=true", "trainer.log_every_n_steps=1", "data.batch_tokens=2000", "pe=relative"]
    threads = "import sys, torch; from tercet.cli.main import main; torch.set_num_threads(2); main(sys.argv[1:])"
    command = [sys.executable, "-c", threads, "train", *SMALL, *settings]
    for name, more in [("whole", []), ("resumed", ["trainer.max_time=0.000001"]), ("resumed", [])]:
        subprocess.run(
            [*command, f"output_dir={tmp_path / name}", *more], env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True
        )
    split = ["trainer.devices=2", "trainer.accumulate_grad_batches=2", "trainer.deterministic=true"]
    train(tmp_path / "ranks", *settings, *split).succeeded()
    whole, resumed, ranks = (only_run(tmp_path / name) for name in ("whole", "resumed", "ranks"))

    assert result(whole)["hardware"]["threads"] == 2
    assert all(result(run)["resolved"]["compile"] for run in (whole, resumed, ranks))
    assert same_bits(whole, resumed)
    assert losses(ranks) == pytest.approx(losses(whole), rel=1e-4)


@pytest.fixture
def train_own(tmp_path, corpus):
    (tmp_path / "own.py").write_text(OWN_PARTS)

    def run(name, part, *more, factor=1):
        (tmp_path / "factor.txt").write_text(str(factor))
        settings = [*corpus["lm"], f"ffn._target_=own.{part}", "trainer.max_steps=3", *more]
        return train(tmp_path / name, *settings, cwd=tmp_path).succeeded().stderr, only_run(tmp_path / name)

    return run


@needs_compiler
@pytest.mark.slow
def test_a_parts_loss_and_figures_are_compiled_and_a_stale_program_is_not_used(train_own):
    _, plain = train_own("eager", "Scaled")
    _, compiled = train_own("compiled", "Scaled", "trainer.compile=true")
    said, stale = train_own("stale", "Scaled", "trainer.compile=true", factor=2)

    assert "parts/extra_loss" in curve(compiled)[-1]
    assert curve(compiled)[-1] == pytest.approx(curve(plain)[-1], rel=1e-4)
    assert [result(run)["resolved"]["compile"] for run in (compiled, stale)] == [True, False]
    assert "the compiled step and the eager one disagree" in said


@needs_compiler
@pytest.mark.slow
def test_a_part_that_counts_its_calls_is_found_out_whether_the_cache_is_cold_or_warm(train_own):
    for name in ("cold", "warm"):
        assert "the compiled step and the eager one disagree" in train_own(name, "Counting", "trainer.compile=true")[0]


@needs_compiler
def test_a_part_that_cannot_be_traced_trains_eagerly_and_says_so(train_own):
    said, run = train_own("out", "Branching", "trainer.compile=true")

    assert "Training without compiling, which failed" in said
    assert "Traceback" not in said
    assert (result(run)["status"], result(run)["resolved"]["compile"]) == ("finished", False)


@needs_compiler
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", None),
        ("trainer.max_steps=100000", "passes"),
        ("trainer.max_steps=100000 block=parallel losses=z_loss", "passes"),
        ("trainer.max_steps=100000 model.d_model=512", None),
        ("trainer.max_steps=100000 ffn=experts", None),
        ("trainer.max_steps=100000 trainer.compile=false", None),
        ("trainer.compile=true", "passes"),
        ("trainer.compile=true losses=multi_token", "blocks"),
        ("trainer.compile=true trainer.precision=16-mixed", "blocks"),
        ("trainer.compile=true trainer.activation_checkpointing=true", "blocks"),
        ("trainer.compile=true +observers.timer._target_=pytorch_lightning.callbacks.ModelSummary", "blocks"),
        ("trainer.compile=true data.batch_tokens=1000000", "blocks"),
    ],
)
def test_what_a_lone_run_compiles(plan, settings, expected):
    assert choose_compiling(plan("lm", settings), World(), "32-true") == expected


def test_variants_that_differ_in_their_optimiser_alone_share_the_cost(plan):
    def variants(*choices):
        return [(plan("lm", f"trainer.max_steps=10000 {choice}"), 5) for choice in choices]

    assert pays_on_a_cpu(variants("optim.lr=0.01", "optim.lr=0.02"))
    assert not pays_on_a_cpu(variants("pe=rope", "pe=alibi"))


def test_without_a_compiler_auto_trains_eagerly_and_says_so(plan, monkeypatch):
    said = []
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(compiling, "notice_once", said.append)

    assert choose_compiling(plan("lm", "trainer.max_steps=100000"), World(), "32-true") is None
    assert "needs a C++ compiler" in said[0]
    with pytest.raises(InputError, match=r"trainer\.compile=true needs a C\+\+ compiler"):
        choose_compiling(plan("lm", "trainer.compile=true"), World(), "32-true")


@needs_compiler
@pytest.mark.slow
def test_a_study_compiles_once_for_all_its_runs_and_keeps_its_choice(tmp_path, corpus):
    def sweep(seeds, **more):
        long = ["trainer.max_steps=20000", "trainer.max_time=0.000001", "tune.lr=false", "study=rates"]
        return train(tmp_path, "-m", *corpus["lm"], *long, "optim.lr=0.01,0.02", f"seed={seeds}", **more).wait().stderr

    first, fewer = sweep("1,2"), sweep("3")  # The second would not pay by itself.

    assert json.loads((tmp_path / "rates/study.json").read_text())["compiles"]
    assert (first.count("Compiling"), fewer.count("Compiling")) == (1, 0)
    assert [result(run)["resolved"]["compile"] for run in runs(tmp_path)] == [True] * 6
    assert "needs a C++ compiler" in sweep("4", env={"CXX": "no-such-compiler"})
