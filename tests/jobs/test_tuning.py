import json
import math
from dataclasses import replace

import pytest

import tercet
from harness import runs, train, wait_until
from tercet.errors import DivergedError, InputError
from tercet.jobs.command import Command
from tercet.jobs.lineup import Lineup
from tercet.jobs.planning import updated_plan
from tercet.jobs.progress import Outcome
from tercet.jobs.sweep import Sweep
from tercet.jobs.timing import Pace, measure_paces
from tercet.jobs.tuning import Tuning, settings_to_tune
from tercet.runs.folder import Result, RunFolder
from tercet.studies.plan import StudyPlan

RATE = ["optim.lr"]
BOTH = ["optim.lr", "optim.weight_decay"]


def stored(study, name="report.json"):
    return json.loads((study / name).read_text())


def table(study):
    """The report's rows, but for the times."""
    return [{key: value for key, value in row.items() if "second" not in key} for row in stored(study)["rows"]]


def sweep_of(tmp_path, overrides):
    return Sweep(Command([*overrides.split(), f"output_dir={tmp_path}"]))


@pytest.mark.parametrize(
    ("overrides", "tuned"),
    [
        ("sweep=norm seed=1", RATE),
        ("pe=rope,none decide.margin=1", RATE),
        ("pe=rope,none", []),
        ("pe=rope,none tune.lr=true optim.lr=0.1", RATE),
        ("pe=rope,none tune.weight_decay=true", BOTH),
        ("sweep=norm seed=1 tune.lr=false", []),
        ("sweep=norm seed=1 optim.lr=0.1", []),
        ("sweep=norm seed=1 recipe=vaswani", []),
        ("sweep=scale seed=1 rung=0.5,1", []),
        ("row=a,b decide.margin=1 +rows={a:{optim:{lr:0.1}},b:{optim:{lr:0.2}}}", []),
    ],
)
def test_a_study_is_tuned_if_it_is_asked_for_a_verdict_and_leaves_the_rate_open(tmp_path, overrides, tuned):
    assert settings_to_tune(sweep_of(tmp_path, overrides), StudyPlan()) == tuned


def test_a_study_that_several_processes_lead_is_not_tuned(tmp_path, monkeypatch):
    sweep = sweep_of(tmp_path, "sweep=norm seed=1")
    monkeypatch.setenv("RANK", "0")

    assert settings_to_tune(sweep, StudyPlan()) == []


def test_a_margin_is_not_carried_over_to_another_metric(tmp_path):
    StudyPlan(margin=0.5).write(tmp_path / "pe")
    lineup = Lineup(sweep_of(tmp_path, "pe=none,rope decide.metric=loss"))

    with pytest.raises(InputError, match=r"0\.5, is in the units of its default metric\. Give decide\.margin too"):
        updated_plan(lineup, "loss", threads=1)


def test_a_study_that_has_runs_stays_as_it_began(tmp_path):
    with_margin, grid = (sweep_of(tmp_path, f"pe=rope,none {more}") for more in ("decide.margin=1", ""))
    (tmp_path / "pe/run").mkdir(parents=True)
    (tmp_path / "pe/run/result.json").touch()

    assert settings_to_tune(with_margin, StudyPlan()) == []
    assert settings_to_tune(grid, StudyPlan(tunes=BOTH)) == BOTH


def test_a_study_that_an_earlier_release_tuned_goes_on_with_its_best_trial(tmp_path):
    (tmp_path / "study.json").write_text(json.dumps({"format": 1, "rates": {"pe=rope": [[0.1, 3.0]]}}))
    tuned = StudyPlan.read(tmp_path)
    (tmp_path / "study.json").write_text(json.dumps({"format": 1, "rates": {}}))
    untuned = StudyPlan.read(tmp_path)

    assert (tuned.tunes, tuned.fits_curve) == (RATE, False)
    assert (untuned.tunes, untuned.fits_curve) == ([], True)


def tuned_plan(tuning, keys, outcome_of):
    rounds = tuning.rounds(keys)
    outcomes = None
    while True:
        try:
            outcomes = [outcome_of(job) for job in rounds.send(outcomes)]
        except StopIteration as end:
            return end.value


@pytest.mark.parametrize(
    ("error", "message", "n_trials"),
    [
        (DivergedError("Any words."), "diverged at every optim.lr", 8),
        (tercet.InputError("Training diverged"), "No rate", 3),
    ],
)
def test_only_a_trial_that_diverges_is_taken_for_a_bad_rate(tmp_path, error, message, n_trials):
    tuning = Tuning({"": sweep_of(tmp_path, "seed=1").jobs[0]}, tmp_path, StudyPlan())
    rates = []

    def fail(job):
        rates.append(job.config.optim.lr)
        return Outcome("failed", error=error)

    with pytest.raises(tercet.InputError, match=message):
        tuned_plan(tuning, RATE, fail)
    assert (len(rates), max(rates)) == (n_trials, 0.024)


def test_the_rate_is_searched_for_again_once_the_weight_decay_has_moved(tmp_path):
    class OnASurface(Tuning):
        def _score(self, job, outcome):
            self.metric = "val/loss"
            rate = math.log2(job.config.optim.lr / 0.02)
            decay = math.log2(job.config.optim.weight_decay / 0.8)
            return rate**2 + 0.2 * rate * decay + 0.2 * decay**2

    tuning = OnASurface({"": sweep_of(tmp_path, "seed=1").jobs[0]}, tmp_path, StudyPlan())

    found = tuned_plan(tuning, BOTH, lambda job: None).tuned[""]

    assert found["optim.lr"] == pytest.approx(0.02, rel=0.03)  # At the first decay of 0.1, it is 0.0246.
    assert found["optim.weight_decay"] == pytest.approx(0.8, rel=0.15)


def test_a_pace_tells_a_slow_start_and_a_busy_moment_from_the_steps():
    laps = [5.0, 1.0, 1.0, 9.0, 1.0]
    pace = Pace.of([{"step": 10 * n, "seconds": sum(laps[:n])} for n in range(1, 6)])

    assert pace == pytest.approx((4.0, 0.1))
    assert (pace.seconds(100), pace.steps(24)) == pytest.approx((14, 200))


def timed(tmp_path, last_is_compiled=False):
    """The rounds of a timing, its jobs, and their outcomes, of which the last is the quickest."""
    rounds = measure_paces({job.variant: job for job in sweep_of(tmp_path, "pe=rope,alibi,none").jobs}, tmp_path)
    jobs, outcomes = next(rounds), []
    for number, job in enumerate(jobs):
        per_step = 0.07 if job is jobs[-1] else 0.1
        (folder := tmp_path / str(number)).mkdir()
        log = [json.dumps({"step": step, "seconds": step * per_step}) + "\n" for step in (10, 20, 30)]
        (folder / "metrics.jsonl").write_text("".join(log))
        compiled = last_is_compiled and job is jobs[-1]
        RunFolder(folder).write_result(Result(status="finished", resolved={"compile": compiled}))
        outcomes.append(Outcome("finished", folder))
    return rounds, jobs, outcomes


def test_a_compiled_timing_is_not_matched_with_an_eager_one(tmp_path):
    rounds, _, outcomes = timed(tmp_path, last_is_compiled=True)

    with pytest.raises(InputError, match="only some of the variants were compiled"):
        rounds.send(outcomes)


def test_a_variant_that_is_once_timed_on_an_empty_machine_gets_no_more_steps_for_it(tmp_path):
    rounds, jobs, outcomes = timed(tmp_path)

    with pytest.raises(StopIteration) as ended:
        rounds.send(outcomes)

    assert [pace.steps(10) for pace in ended.value.value.values()] == [100, 100, 100]
    assert len({(job.variant, job.config.seed) for job in jobs}) == len(jobs)  # Or one run would serve for all turns.


@pytest.mark.slow
def test_a_study_killed_while_it_tunes_and_later_ends_with_the_table_of_an_undisturbed_one(tmp_path, corpus):
    settings = [*corpus["lm"], "trainer.max_steps=6", "optim.lr=0.06", "tune.lr=true", "-m", "optim.warmup=1,6"]
    settings += ["trainer.val_every_n_steps=6", "seed=1,2"]
    printed = train(tmp_path / "calm", *settings).succeeded()
    calm, study = tmp_path / "calm/optim.warmup", tmp_path / "killed/optim.warmup"
    for has_got_there in (lambda: len(runs(study / ".tuning")) >= 2, lambda: any(study.glob("[!.]*/result.json"))):
        killed = train(tmp_path / "killed", *settings)
        wait_until(has_got_there)
        killed.kill()
        assert not (study / "report.json").exists()

    train(tmp_path / "killed", *settings).succeeded()

    assert table(study) == table(calm)
    assert printed.stderr.index("about 8 extra runs") < printed.stderr.index("Job 1 of")
    plan = StudyPlan.read(calm)
    for name, tried in plan.rates.items():
        rates = [rate for rate, _ in tried]
        assert rates[1] <= plan.tuned[name]["optim.lr"] <= rates[-2]
    assert {(run.config["optim"]["lr"], run.config["seed"]) for run in tercet.list_runs(calm)} == {
        (tuned["optim.lr"], seed) for tuned in plan.tuned.values() for seed in (1, 2)
    }
    assert {run.config["seed"] for run in tercet.list_runs(calm / ".tuning")} == {1_000_003}
    assert [row["variant"] for row in table(calm)] == ["optim.warmup=1", "optim.warmup=6"]
    assert "Against the learning rate" in (calm / "report.html").read_text()


@pytest.mark.slow
def test_budgets_join_a_finished_study_and_stay_in_its_plan(tmp_path, corpus):
    settings = [*corpus["lm"], "trainer.max_steps=4", "trainer.val_every_n_steps=4", "-m", "pe=none,rope"]
    train(tmp_path, *settings).succeeded()

    added = train(tmp_path, *settings, "decide.budgets=[0.25,1]").succeeded()

    assert "4 jobs: 2 finished, 2 finished before" in added.stderr
    assert [(row["variant"], row["verdict"]) for row in table(tmp_path / "pe")] == [
        ("budget=0.25 pe=none", "baseline"),
        ("budget=0.25 pe=rope", "undecided"),
        ("budget=1 pe=none", "baseline"),
        ("budget=1 pe=rope", "undecided"),
    ]
    assert sorted(run.history[-1]["step"] for run in tercet.list_runs(tmp_path)) == [1, 1, 4, 4]
    assert StudyPlan.read(tmp_path / "pe").budgets == [0.25, 1]


@pytest.mark.slow
def test_matched_seconds_are_measured_once(tmp_path, corpus):
    (tmp_path / "slow.py").write_text(
        "import time\nfrom pytorch_lightning import Callback\nclass Wait(Callback):\n"
        "    def on_train_batch_start(self, trainer, module, batch, index):\n"
        "        time.sleep(0.1 * (module.model_spec.pe['name'] == 'rope'))\n"
    )
    settings = [*corpus["lm"], "trainer.max_steps=12", "match=seconds", "observers.x._target_=slow.Wait"]
    settings += ["trainer.val_every_n_steps=12", "-m", "pe=none,rope"]
    train("out", *settings, cwd=tmp_path).succeeded()
    plan = StudyPlan.read(tmp_path / "out/pe")
    replace(plan, steps=plan.steps | {"pe=rope": 13}).write(tmp_path / "out/pe")

    again = train("out", *settings, cwd=tmp_path).succeeded()

    assert plan.steps["pe=rope"] < plan.steps["pe=none"] == 12
    assert "Timing" not in again.stderr
    assert "pe=rope takes trainer.max_steps=13" in again.stderr
