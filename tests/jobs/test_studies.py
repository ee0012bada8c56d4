import json
import shlex
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
import yaml
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import tercet
from harness import SMALL, Command, result, runs, train, wait_until
from tercet.data.batching import micro_batch
from tercet.jobs import command
from tercet.jobs.lineup import Lineup
from tercet.jobs.preflight import match_variants
from tercet.jobs.sweep import Sweep
from tercet.studies.plan import StudyPlan


def stored(study, name="report.json"):
    return json.loads((study / name).read_text())


def table(study):
    """The report's rows, but for the times."""
    return [{k: v for k, v in row.items() if "second" not in k} for row in stored(study)["rows"]]


def jobs_of(*overrides):
    return Sweep(command.Command(overrides)).jobs


@pytest.mark.slow
def test_a_sequential_study_killed_twice_ends_with_the_table_of_an_undisturbed_one(tmp_path, corpus):
    settings = [*corpus["lm"], "trainer.max_steps=8", "-m", "optim.lr=0.001,0.0011,0.05", "model.dropout=0.3"]
    settings += ["decide.margin=0.0001", "decide.max_seeds=5"]
    printed = train(tmp_path / "calm", *settings).succeeded().stderr
    for n_runs in (2, 10):
        killed = train(tmp_path / "killed", *settings)
        wait_until(lambda: len(runs(tmp_path / "killed")) >= n_runs)  # noqa: B023
        assert stored(tmp_path / "killed/optim.lr", "study.json")["baseline"] == "optim.lr=0.001"
        killed.kill()

    again = train(tmp_path / "killed", *settings).succeeded()

    found = table(tmp_path / "calm/optim.lr")
    assert table(tmp_path / "killed/optim.lr") == found
    assert "finished before" in again.stderr
    trained = Counter(run.config["optim"]["lr"] for run in tercet.list_runs(tmp_path / "calm"))
    assert [row["seeds"] for row in found] == list(trained.values()) == [5, 5, 3]  # Only the open ones go on.
    assert found[2]["verdict"] == "better"
    assert found[2]["difference_low"] < found[2]["difference_low_on_test_set"]
    assert "After 4 seeds" in printed
    assert "more runs are likely" in printed


@pytest.mark.slow
def test_an_undecided_study_names_the_command_that_goes_on_without_retraining(tmp_path, corpus):
    settings = [*corpus["translation"], "task.beam=1", "trainer.max_steps=2", "-m"]
    printed = train("out", *settings, "model.dropout=0.1,0.11", "seed=1,2", cwd=tmp_path).succeeded().stdout
    _, *command = shlex.split(printed.partition(", run: ")[2].splitlines()[0])

    assert "On loss" in printed
    assert "output_dir=out" in command
    assert (
        "6 jobs: 4 finished before, 2 finished."
        in Command(*command, "decide.max_seeds=3", cwd=tmp_path).succeeded().stderr
    )
    assert "0.5" in stored(tmp_path / "out/model.dropout")["findings"]["test/chrf"][0]
    train("out", *settings, "model.dropout=0.2", "seed=1,2", cwd=tmp_path).succeeded()
    assert [row["variant"][-3:] for row in table(tmp_path / "out/model.dropout")] == ["0.1", ".11", "0.2"]
    Command(*command, "decide.max_seeds=3", "decide.margin=9", cwd=tmp_path).succeeded()
    assert (
        "decide.margin was changed from 0.5 to 9.0 after 8 runs." in stored(tmp_path / "out/model.dropout")["warnings"]
    )


def test_a_seed_that_diverges_is_reported_and_never_replaced(tmp_path, corpus):
    (tmp_path / "unlucky.py").write_text(
        "from pytorch_lightning import Callback\nclass Diverge(Callback):\n"
        "    def on_train_start(self, trainer, module):\n"
        "        if 'pe_rope-seed_2' in str(trainer.default_root_dir):\n"
        "            next(module.parameters()).data.fill_(float('nan'))\n"
    )
    settings = [*corpus["lm"], "trainer.max_steps=1", "callbacks.x._target_=unlucky.Diverge", "decide.margin=0.5"]

    study = train("out", *settings, "tune.lr=false", "-m", "pe=none,rope", cwd=tmp_path).wait()

    assert (study.code, len(runs(tmp_path))) == (1, 6)
    assert "Seed 2 failed in" in study.stdout
    assert table(tmp_path / "out/pe")[1]["verdict"] == "undecided"


def test_a_further_seed_reaches_what_follows_from_it():
    jobs = Lineup(Sweep(command.Command(["pe=rope,none", "decide.margin=1", "data.split_seed=${seed}"]))).jobs

    assert [(job.config.seed, job.config.data.split_seed) for job in jobs[::2]] == [(1, 1), (2, 2), (3, 3)]


def test_a_sweep_on_other_data_does_not_join_a_study_and_says_so_first(tmp_path, corpus):
    text = shutil.copy(corpus["lm"][2].partition("=")[2], tmp_path / "text.txt")
    settings = ["task=lm", "data=files", f"data.train={text}", "trainer.max_steps=1", "-m"]
    train(tmp_path, *settings, "pe=sinusoidal,learned").succeeded()

    joined = train(tmp_path, *settings, "pe=none").succeeded().stderr
    text.write_text(text.read_text() + "".join(f"Line {number} is a new one.\n" for number in range(2000)))
    apart = train(tmp_path, *settings, "pe=rope").succeeded().stderr

    assert joined.index("joins the study") < joined.index("Job 1 of")
    assert apart.index("sat another test") < apart.index("Job 1 of")
    assert [row["variant"] for row in table(tmp_path / "pe")] == ["pe=sinusoidal", "pe=learned", "pe=none"]
    assert len(runs(tmp_path / "pe-2")) == 1


@pytest.mark.slow
def test_matched_parameters_agree_within_a_hundredth(tmp_path, corpus):
    settings = [
        *corpus["lm"],
        "model.d_ff=512",
        "trainer.max_steps=1",
        "match=parameters",
        "-m",
        "model.n_layers=1,2,3",
    ]
    train(tmp_path, *settings).succeeded()
    counts = [result(run)["parameters"] for run in runs(tmp_path)]

    assert counts == pytest.approx([counts[0]] * 3, rel=0.01)
    assert tercet.list_runs(tmp_path)[0].config["model"]["d_ff"] == 512
    assert "even at its smallest" in train(tmp_path, *settings, "model.d_ff=8").refused()


def counted_flops(plan):
    model = plan.starting_model()
    with (
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):  # It cannot see into the fused kernel.
        for step in range(plan.steps):
            batch, whole, _ = micro_batch(plan.batches.at(step), 0, 1)
            plan.task.loss(model, batch, whole).objective.backward()
    return counter.get_total_flops()


@pytest.mark.slow
def test_matched_flops_and_a_budget_of_flops_agree_with_torchs_counter(plan_of, corpus):
    settings = [*SMALL, *corpus["translation"], "data.batch_tokens=150", "trainer.max_epochs=2"]
    base, other = plan_of(*settings), plan_of(*settings, "arch=decoder")

    [changes] = match_variants("flops", "base", {"base": base.config, "other": other.config}).values()

    matched = plan_of(*settings, "arch=decoder", *(f"{key}={value or 'null'}" for key, value in changes.items()))
    spent = counted_flops(base)
    assert matched.steps != base.steps
    assert counted_flops(matched) == pytest.approx(spent, rel=0.01)
    assert base.flops_per_step * base.steps == pytest.approx(spent, rel=0.001)
    assert plan_of(*settings, f"trainer.max_flops={spent // 2}").steps == base.steps // 2
    assert plan_of(*settings, f"trainer.max_tokens={base.batches.n_tokens}").steps == base.steps // 2


def test_the_command_line_beats_a_row_unless_that_makes_two_alike():
    jobs = jobs_of(
        "sweep=table3", "seed=1", "row=D_dropout_0,C_d_ff_half,E_learned", "model.d_ff=100", "model.dropout=0.3"
    )

    assert [(job.config.model.dropout, job.config.model.d_ff, job.config.pe["name"]) for job in jobs] == [
        (0.3, 100, "sinusoidal"),
        (0.3, 50, "sinusoidal"),
        (0.3, 100, "learned"),
    ]
    with pytest.raises(tercet.InputError, match="Setting pe makes row=base and row=E_learned alike"):
        jobs_of("sweep=table3", "seed=1", "row=base,E_learned", "pe=rope")


@pytest.mark.parametrize(("task", "study"), [("lm", "pe"), ("mlm_nsp", "seed")])
def test_more_seeds_of_one_variant_join_its_study_only_if_all_else_is_the_same(tmp_path, task, study):
    (tmp_path / "pe").mkdir()
    StudyPlan(command=["-m", "task=lm", "pe=rope,alibi", "seed=1,2"], varied=["pe"]).write(tmp_path / "pe")

    jobs = jobs_of(f"task={task}", "pe=rope", "seed=3,4", f"output_dir={tmp_path}")

    assert [job.config.study for job in jobs] == [study, study]


def test_two_rows_that_come_to_the_same_settings_are_one_run_under_both_names(tmp_path, corpus):
    rows = "row=base,C_layers_two_thirds,C_d_ff_half"
    train(tmp_path, "sweep=table3", rows, "seed=1", "tune.lr=false", *corpus["lm"], "trainer.max_steps=1").succeeded()

    assert len(runs(tmp_path)) == 2
    assert [row["variant"] for row in table(tmp_path / "table3")] == [
        "row=base (also row=C_layers_two_thirds)",
        "row=C_d_ff_half",
    ]


@pytest.mark.slow
def test_two_copies_of_a_sweep_share_its_work(tmp_path, corpus):
    copies = [train(tmp_path, *corpus["lm"], "trainer.max_steps=40", "-m", "seed=1,2,3") for _ in range(2)]

    assert sum(copy.succeeded().stderr.count("Run folder:") for copy in copies) == 3
    assert [result(run)["status"] for run in runs(tmp_path)] == ["finished"] * 3


@pytest.mark.slow
def test_a_study_keeps_the_threads_that_it_began_with(tmp_path, corpus):
    settings = [*corpus["lm"], "trainer.max_steps=1", "-m"]
    train(tmp_path, *settings, "seed=1", env={"OMP_NUM_THREADS": "3"}).succeeded()
    train(tmp_path, *settings, "seed=1,2").succeeded()

    assert [result(run)["hardware"]["threads"] for run in runs(tmp_path)] == [3, 3]


@pytest.mark.slow
def test_optuna_searches_on_the_validation_metric_and_goes_on_from_its_storage(tmp_path, corpus):
    search = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "optim.lr=tag(log,interval(0.001,0.1))"]
    search += [f"hydra.sweeper.storage=sqlite:///{tmp_path}/search.db", "decide.metric=accuracy"]
    for _ in range(2):
        train(tmp_path, *corpus["classification"], "trainer.max_steps=3", *search).succeeded()

    best = yaml.safe_load((tmp_path / "optuna/optimization_results.yaml").read_text())
    assert best["best_value"] == max(run.metrics["val/accuracy"] for run in tercet.list_runs(tmp_path))
    assert len(runs(tmp_path)) == 2
    with closing(sqlite3.connect(tmp_path / "search.db")) as storage:
        assert storage.execute("select study_id, number from trials").fetchall() == [(1, 0), (1, 1)]


@pytest.mark.slow
def test_a_search_does_not_rank_the_losses_of_two_vocabularies(tmp_path, corpus):
    def search(vocab_size, *more):
        one_trial = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", f"tokenizer.vocab_size={vocab_size}"]
        return train(tmp_path, *corpus["lm"], "trainer.max_steps=1", *one_trial, *more)

    search(450).succeeded()

    assert "cannot be ranked by val/loss, since the score counts tokens" in search(400).refused()
    search(400, "decide.metric=bits_per_byte").succeeded()


@pytest.mark.slow
def test_correcting_a_metric_that_no_observer_logged_is_no_change_of_plan(tmp_path, corpus):
    study = [*corpus["lm"], "trainer.max_steps=1", "-m", "pe=none,rope", "decide.margin=9", "tune.lr=false"]
    study.append("observers.idle._target_=pytorch_lightning.Callback")

    assert "There is no metric los" in train(tmp_path, *study, "decide.metric=los").refused()
    assert "was changed" not in train(tmp_path, *study, "decide.metric=loss").succeeded().stdout


def test_the_blocks_of_a_dry_run_are_labelled_and_matched(tmp_path, corpus):
    sweep = ["-m", "model.n_layers=1,2", "model.d_ff=512", "match=parameters", "dry_run=true"]
    lines = train(tmp_path, *corpus["lm"], *sweep).succeeded().stdout.splitlines()

    assert [line for line in lines if line.startswith("==")] == ["== n_layers=1 ==", "== n_layers=2 =="]
    first, second = (int(line.split()[-1].replace(",", "")) for line in lines if line.startswith("parameters"))
    assert second == pytest.approx(first, rel=0.01)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("decide.margin=1", "Add -m"),
        ("decide.margin=1 -m seed=1,2", "this sweep has one"),
        ("decide.margin=1 -m pe=rope,none decide.baseline=alibi", "decide.baseline=alibi matches no variant"),
        ("decide.margin=1 -m pe=rope,none decide.max_seeds=2", "decide.max_seeds=2 is not valid"),
        ("tune.lr=true -m optim.lr=0.1,0.2", "do not sweep it"),
        ("decide.metric=los -m pe=rope,none", "decide.metric=los is not valid"),
        ("decide.metric=loss", "decide.metric is for a study"),
        ("decide.max_seeds=5 -m pe=rope,none", "decide.max_seeds would do nothing"),
        ("tokens_per_parameter=5", "tokens_per_parameter would do nothing"),
        ("sweep=scale trainer.max_steps=5", "trainer.max_steps=5 cannot act on a ladder"),
        ("-m seed=range(10000) data.split_seed=range(10000)", "This grid has 100,000,000 jobs"),
        ("-m seed=range(1000000000000)", "This grid has over 10,000 jobs"),
        ("hydra.run.dir=elsewhere", "hydra.run.dir cannot act"),
        ("hydra.job.chdir=true -m", "hydra.job.chdir cannot act"),
        ("hydra.sweep.dir=elsewhere -m", "hydra.sweep.dir cannot act"),
    ],
)
def test_a_plan_that_cannot_work_is_refused_before_any_run(tmp_path, overrides, message):
    assert message in train(tmp_path, *overrides.split()).refused()
    assert not list(tmp_path.iterdir())
