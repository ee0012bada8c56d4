import json
import shutil

import pytest

import tercet
from harness import ROOT, Command, result, runs, train
from tercet.config.schema import Config
from tercet.config.validation import validate
from tercet.errors import InputError
from tercet.jobs import command as commands
from tercet.jobs.compose import Composer
from tercet.jobs.ladder import FEWEST_STEPS, narrowed
from tercet.jobs.lineup import Lineup
from tercet.jobs.sweep import Sweep
from tercet.training.plan import Plan

LADDER = ["sweep=scale", "ffn=mlp,swiglu", "rung=0.25,0.5,0.75,1", "tokens_per_parameter=0.4", "optim.lr=0.04"]


@pytest.fixture(scope="module")
def climbed(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("ladder")
    return folder / "scale", train(folder, *corpus["lm"], *LADDER, "seed=1").succeeded()


@pytest.mark.slow
def test_each_rung_reads_tokens_in_proportion_to_its_baselines_parameters(climbed):
    study, command = climbed
    found = {(run.config["rung"], run.config["ffn"]["name"]): run for run in tercet.list_runs(study)}

    for rung in (0.25, 0.5, 0.75, 1):
        base, gated = (result(found[rung, ffn].folder) for ffn in ("mlp", "swiglu"))
        model = found[rung, "swiglu"].config["model"]
        assert (model["d_model"], model["d_ff"], model["mup"]) == (32 * rung, 64 * rung, True)
        assert base["train_tokens"] == gated["train_tokens"] == pytest.approx(0.4 * base["parameters"], abs=200)
    assert command.stderr.index("The ladder takes 8 runs") < command.stderr.index("8 jobs in")


@pytest.mark.slow
def test_the_report_has_a_verdict_for_each_rung_and_a_law_for_each_variant(climbed):
    study, command = climbed
    report = json.loads((study / "report.json").read_text())
    base, gated = report["scaling"]["variants"]
    top = next(run for run in tercet.list_runs(study) if run.folder.name.startswith("rung_1-ffn_mlp"))
    plan = Plan.make(validate(Config, top.config))

    assert [row["verdict"] for row in report["rows"]] == ["baseline", "undecided"] * 4
    assert not [warning for warning in report["warnings"] if "differ" in warning]
    assert base["flops"][-1] == pytest.approx(plan.flops_per_step * plan.steps)
    assert all(f"{variant['prediction_error']:+.1%}" in command.stdout for variant in (base, gated))
    assert 'id="scaling"' in (study / "report.html").read_text()


def test_too_few_rungs_claim_nothing(climbed, tmp_path):
    study = shutil.copytree(climbed[0], tmp_path / "scale")
    shutil.rmtree(next(study.glob("rung_0.5-ffn_swiglu*")))
    printed = Command("report", study).succeeded().stdout

    assert "ffn=swiglu has no law, since a law needs 4 finished rungs, not 3" in printed
    assert "To reach a loss of" not in printed


def test_a_rung_trains_again_as_it_was(climbed):
    run = next(climbed[0].glob("rung_0.5-*"))

    assert "d_model: 16" in Command("train", "--from", run, "--cfg", "job").succeeded().stdout


@pytest.mark.slow
def test_a_ladder_matches_and_adds_seeds_within_each_rung(tmp_path, corpus):
    settings = [*corpus["lm"], "sweep=scale", "ffn=mlp,swiglu", "rung=0.5,1", "tokens_per_parameter=0.02"]
    settings += ["match=parameters", "seed=1", "decide.margin=1e-9", "decide.max_seeds=4", "model.dropout=0.5"]
    train(tmp_path, *settings, "optim.lr=1e-4").succeeded()
    rows = json.loads((tmp_path / "scale/report.json").read_text())["rows"]

    for base, gated in (rows[:2], rows[2:]):
        assert gated["parameters"] == pytest.approx(base["parameters"], rel=0.01)
        assert base["seeds"] == gated["seeds"] == (4 if gated["verdict"] == "undecided" else gated["paired_seeds"])
    assert len(runs(tmp_path)) == sum(row["seeds"] for row in rows) > 12


def test_a_ladder_that_would_repeat_its_data_says_which_ratio_would_not(tmp_path, corpus):
    def said(ratio):
        ladder = ["sweep=scale", "rung=0.5,1", "seed=1", f"tokens_per_parameter={ratio}", "dry_run=true"]
        return train(tmp_path, *corpus["lm"], *ladder).succeeded().stderr

    fitting = said(500).partition("give more of it, or tokens_per_parameter=")[2].split()[0].rstrip(".")

    assert "would read the data" not in said(fitting)
    assert not runs(tmp_path)


@pytest.mark.slow
def test_by_default_no_rung_repeats_its_data_or_is_short_of_steps_and_a_ladder_with_runs_keeps_its_plan(tmp_path):
    def planned():
        sizes = ["model.d_model=32", "model.n_layers=1", "tokenizer.vocab_size=450", "data.length=16"]
        ladder = ["sweep=scale", "rung=0.5,1", "seed=1", "task=lm", *sizes, f"output_dir={tmp_path}", "study=old"]
        return [job.config for job in Lineup(Sweep(commands.Command(ladder))).jobs]

    lowest, top = map(Plan.make, planned())
    assert 0.9 < top.batches.readings(top.steps) <= 1
    assert FEWEST_STEPS <= lowest.steps < 2.2 * FEWEST_STEPS
    assert lowest.config.data.batch_tokens == top.config.data.batch_tokens < 768

    shutil.copytree(ROOT / "tests/released/format_5/runs/scale", tmp_path / "old")
    assert {(config.tokens_per_parameter, config.data.batch_tokens) for config in planned()} == {(20, 768)}


def test_rungs_that_come_to_one_width_and_a_rung_without_a_ladder_are_refused(tmp_path):
    config = Composer().config(["model.d_model=32"])

    with pytest.raises(InputError, match="both come to a width of 8"):
        narrowed({0.2: {"a": config}, 0.3: {"b": config}})
    assert "Add sweep=scale" in train(tmp_path, "rung=0.5").refused()


@pytest.mark.slow
def test_a_swept_width_keeps_its_name_on_every_rung(tmp_path, corpus):
    ladder = ["sweep=scale", "model.d_ff=32,64", "rung=0.5,1", "seed=1", "tokens_per_parameter=0.01"]
    train(tmp_path, *corpus["lm"], *ladder).succeeded()
    climbs = json.loads((tmp_path / "scale/report.json").read_text())["scaling"]["variants"]

    assert {one["variant"]: len(one["flops"]) for one in climbs} == {"model.d_ff=32": 2, "model.d_ff=64": 2}
