import shutil

import pytest
import torch

import tercet
from harness import BRIEFLY, SMALL, Command, only_run, result, rows, runs, same_bits, train, weights
from tercet.data.batching import micro_batch
from tercet.jobs import provenance
from tercet.training.estimate import estimate


@pytest.mark.slow
def test_the_main_job_learns_to_say_i_love_you(tmp_path):
    printed = Command("train", "arch=enc_dec", "task=translation", cwd=tmp_path).succeeded()
    run = only_run(tmp_path / "outputs")

    assert Command("translate", run, "I love you").succeeded().stdout == "나는 너를 사랑한다\n"
    assert result(run)["metrics"]["test/chrf"] > 95
    assert "synthetic" in printed.stdout
    assert "wandb sync" in printed.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["outputs"]


@pytest.mark.parametrize(("task", "metric"), [("lm", "test/loss"), ("mlm_nsp", "test/mask_loss")])
@pytest.mark.slow
def test_the_other_tasks_beat_the_unigram_model_on_the_demo_corpus(tmp_path, task, metric):
    settings = ["pe=rope", "optim.lr=0.03", "data.batch_tokens=1000", "trainer.max_steps=250"]
    train(tmp_path, f"task={task}", *settings, "trainer.val_every_n_steps=250").succeeded()
    found = result(only_run(tmp_path))

    assert found["metrics"][metric] < found["baselines"][metric] - 0.5


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["vaswani", "bert", "gpt2"])
@pytest.mark.parametrize("task", ["translation", "lm", "mlm_nsp"])
def test_every_recipe_trains_every_task(tmp_path, corpus, recipe, task):
    settings = [f"recipe={recipe}", "trainer.max_steps=20", "optim.warmup=0.1", "optim.lr=0.003", "task=" + task]
    train(tmp_path, *corpus[task], *settings).succeeded()
    logged = rows(only_run(tmp_path))

    assert logged[-1]["val/loss"] < logged[0]["val/loss"] - 0.3


def test_a_run_folder_holds_what_the_format_promises(trained):
    run = trained("translation")
    found, logged = result(run), rows(run)

    assert (found["format"], found["status"], found["steps"]) == (2, "finished", 150)
    assert found["parameters"] == sum(value.numel() for value in weights(run).values())
    assert (found["train_tokens"], found["train_seconds"]) == (logged[-1]["tokens"], logged[-1]["seconds"])
    assert found["metrics"]["val/loss"] == pytest.approx(min(row.get("val/loss", 99) for row in logged))
    assert {"step", "seconds", "train/loss", "lr", "perf/tokens_per_second"} <= logged[0].keys()
    assert torch.load(run / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 150
    assert found["versions"]["torch"] == torch.__version__


def test_a_finished_run_is_reported_and_not_trained_again_wherever_its_data_lies(tmp_path, corpus):
    source = corpus["lm"][2].partition("=")[2]
    first = train(tmp_path, *corpus["lm"], "trainer.max_steps=3").succeeded()
    before = (only_run(tmp_path) / "result.json").read_bytes()
    copy = shutil.copy(source, tmp_path / "copy.txt")

    again = train(tmp_path, *corpus["lm"], "trainer.max_steps=3", f"data.train={copy}").succeeded()

    assert again.stdout == first.stdout
    assert (only_run(tmp_path) / "result.json").read_bytes() == before
    copy.write_text(copy.read_text() + "One more line.\n")
    train(tmp_path, *corpus["lm"], "trainer.max_steps=3", f"data.train={copy}").succeeded()
    assert len(runs(tmp_path)) == 2


def test_a_run_that_diverges_fails_and_keeps_its_last_good_checkpoint(tmp_path, corpus):
    (tmp_path / "unstable.py").write_text(
        "from tercet.nn.positions import Sinusoidal\n"
        "class Unstable(Sinusoidal):\n"
        "    calls = 0\n"
        "    def embed(self, x, positions):\n"
        "        self.calls += self.training\n"
        "        return x * float('nan') if self.calls > 7 else x\n"
    )
    settings = ["pe._target_=unstable.Unstable", "trainer.max_steps=30", "checkpoint.every_n_steps=5"]

    assert "Training diverged" in train("out", *corpus["lm"], *settings, cwd=tmp_path).refused()
    kept = torch.load(only_run(tmp_path) / "checkpoints/last.ckpt", weights_only=True)
    assert (result(only_run(tmp_path))["status"], result(only_run(tmp_path))["diverged"]) == ("failed", True)
    assert kept["global_step"] == 5
    assert all(value.isfinite().all() for value in kept["state_dict"].values())


def test_init_starts_from_a_runs_weights_and_tokenizer(tmp_path, corpus, trained):
    start = trained("lm")
    train(tmp_path, *corpus["lm"], f"init={start}", "trainer.max_steps=1", "optim.lr=1e-9").succeeded()

    assert tercet.load(only_run(tmp_path)).evaluate() == pytest.approx(tercet.load(start).evaluate(), rel=1e-4)
    assert "model.d_ff=64" in train(tmp_path, *corpus["lm"], f"init={start}", "model.d_ff=8").refused()


def test_training_on_from_a_run_takes_its_batches_in_a_new_order(plan_of, corpus, trained):
    def first_batch(*more):
        plan = plan_of(*SMALL, *corpus["lm"], *more)
        return plan.steps_before, [one.tokens.tolist() for one in plan.batches.at(0)]

    (none, first), (before, second) = first_batch(), first_batch(f"init={trained('lm')}")

    assert (none, before) == (0, 150)
    assert first != second
    assert first_batch(f"init={trained('lm')}", f"data.train={corpus['lm'][3].partition('=')[2]}")[0] == 0


@pytest.mark.parametrize(
    ("file", "added", "outdates"),
    [
        ("models/evaluation.py", "CHANGED = 1", True),
        ("models/spec.py", "CHANGED = 1", True),
        ("data/readers/lines.py", "CHANGED = 1", True),
        ("nn/block.py", "# A comment.", False),
        ("jobs/progress.py", "CHANGED = 1", False),
    ],
)
def test_the_fingerprint_follows_the_code_that_shapes_a_result(tmp_path, monkeypatch, file, added, outdates):
    before = provenance.tercet_digest()
    copy = shutil.copytree(provenance._PACKAGE, tmp_path / "tercet", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / file).write_text(f"{(copy / file).read_text()}{added}\n")
    monkeypatch.setattr(provenance, "_PACKAGE", copy)

    assert (provenance.tercet_digest() != before) == outdates


@pytest.mark.slow
def test_activation_checkpointing_computes_blocks_twice_and_changes_no_bit(tmp_path, corpus):
    (tmp_path / "counted.py").write_text(
        "from tercet.nn.positions import Sinusoidal\n"
        "class Counted(Sinusoidal):\n"
        "    def rotate(self, x, positions):\n"
        "        print('.' * self.training, end='', flush=True)\n"
        "        return x\n"
    )
    settings, calls = [*corpus["translation"], "trainer.max_steps=9", "pe._target_=counted.Counted"], []
    for again in ("false", "true"):
        printed = train(again, *settings, f"trainer.activation_checkpointing={again}", cwd=tmp_path).succeeded().stdout
        calls.append(len(printed) - len(printed.lstrip(".")))

    assert calls[1] - calls[0] == 36  # For the queries and the keys of two stacks, in nine steps.
    assert same_bits(only_run(tmp_path / "true"), only_run(tmp_path / "false"))


@pytest.mark.slow
def test_a_run_of_compiled_blocks_follows_a_plain_one_and_resumes_as_one(tmp_path, corpus):
    settings = [*corpus["lm"], "model.dropout=0", "trainer.max_steps=4", "trainer.activation_checkpointing=true"]
    train(tmp_path / "plain", *settings).succeeded()
    compiling = ["trainer.compile=true", "trainer.max_time=0.000001"]
    train(tmp_path / "compiled", *settings, *compiling, env={"TORCHINDUCTOR_CACHE_DIR": f"{tmp_path}/code"}).succeeded()
    assert list(tmp_path.glob("code/**/*.so"))
    train(tmp_path / "compiled", *settings, "trainer.compile=false").succeeded()

    plain, compiled = (result(only_run(tmp_path / name))["metrics"] for name in ("plain", "compiled"))
    assert compiled == pytest.approx(plain, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_follows_the_curve_of_fp32(tmp_path, corpus, precision):
    settings = [*corpus["translation"], "trainer.max_steps=10", "optim=adamw", "optim.clip_norm=0.05", "optim.eps=1e-3"]
    for chosen in ("32", precision):
        train(tmp_path / chosen, *settings, f"trainer.precision={chosen}").succeeded()
    exact, mixed = ([row["train/loss"] for row in rows(only_run(tmp_path / chosen))] for chosen in ("32", precision))
    stored = torch.load(only_run(tmp_path / precision) / "checkpoints/last.ckpt", weights_only=True)

    assert mixed != exact
    assert mixed == pytest.approx(exact, abs=0.01)
    assert ("scale" in stored.get("MixedPrecision", {})) == (precision == "16-mixed")


def test_a_dry_run_counts_what_training_then_does(tmp_path, corpus, trained):
    printed = train(tmp_path, *corpus["lm"], *BRIEFLY, "dry_run=true").succeeded().stdout
    figures = {name.strip(): value for name, _, value in (line.rpartition("  ") for line in printed.splitlines())}
    real = result(trained("lm"))
    # Six for each weight and token, and twelve for each channel of each pair of tokens.
    flops = real["train_tokens"] * (6 * real["parameters"] + 12 * 32 * 48)

    assert figures["parameters"] == f"{real['parameters']:,}"
    assert int(figures["training tokens"].replace(",", "")) == pytest.approx(real["train_tokens"], rel=0.03)
    assert float(figures["training FLOPs"]) == pytest.approx(flops, rel=0.05)
    assert not list(tmp_path.iterdir())


def test_the_estimated_memory_is_what_a_real_step_holds(plan_of, corpus):
    plan, kept = plan_of(*SMALL, *corpus["lm"], "optim=adamw"), {}
    model, part = plan.starting_model(), micro_batch(plan.batches.at(0), 0, 1)
    weights = {one.untyped_storage().data_ptr() for one in model.parameters()}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        plan.task.loss(model, part.batch, part.whole)
    cost, logits = estimate(plan, 1, "32-true"), part.whole.targets * plan.task.tokenizer.size

    assert cost.state_bytes == 4 * 4 * model.count_parameters()  # A weight, its gradient and two moments.
    held = sum(storage.nbytes() for place, storage in kept.items() if place not in weights)
    assert cost.activation_bytes - 12 * logits == pytest.approx(held, rel=0.1)
