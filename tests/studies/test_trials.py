"""How tuning scores its trials."""

import math
from dataclasses import replace

import pytest

from harness import SMALL
from tercet.errors import InputError
from tercet.jobs.command import Command
from tercet.jobs.compose import Composer
from tercet.jobs.launch import run_alone
from tercet.jobs.progress import Outcome
from tercet.jobs.sweep import Sweep
from tercet.jobs.tuning import Tuning
from tercet.runs.folder import RunFolder
from tercet.studies.plan import StudyPlan
from tercet.studies.scores import validation_metric


def metrics_at(rate):
    """BLEU is best at 0.01, and the loss at 0.02."""
    return {"val/bleu": 20 - math.log2(rate / 0.01) ** 2, "val/loss": 3 + math.log2(rate / 0.02) ** 2}


def tuned(study, plan, variants):
    """`variants` give each one's metrics at a rate."""
    sweep = Sweep(Command([f"pe={','.join(variants)}", f"output_dir={study.path}"]))
    rounds = Tuning({job.variant: job for job in sweep.jobs}, study.path, plan).rounds(["optim.lr"])
    outcomes = None
    while True:
        try:
            jobs = rounds.send(outcomes)
        except StopIteration as end:
            return end.value
        scores = [variants[job.choices["pe"]](job.config.optim.lr) for job in jobs]
        outcomes = [Outcome("finished", study.add_run(metrics=metrics)) for metrics in scores]


def test_a_study_keeps_its_rates_when_its_metric_is_changed(study):
    variants = {"rope": metrics_at, "none": metrics_at}
    first = tuned(study, StudyPlan(), variants)

    second = tuned(study, replace(first, metric="loss"), variants)

    assert (second.rate_metric, second.tuned) == ("val/bleu", first.tuned)


def test_a_variant_that_lacks_the_metric_is_not_only_said_to_diverge(study):
    with pytest.raises(InputError, match=r"pe=none .* or has no val/bleu"):
        tuned(study, StudyPlan(), {"rope": metrics_at, "none": lambda rate: {"val/loss": 3.0}})


def test_a_metric_of_the_test_split_is_tuned_by_trials_that_never_score_that_split(study):
    trial = study.add_run(metrics=metrics_at(0.01), overlap={"test": {"unit": "examples", "scored": 9}})

    assert validation_metric(RunFolder(trial), "test/bleu") == "val/bleu"


@pytest.mark.parametrize(("scored", "decodes"), [("val/loss", False), ("val", True)])
def test_a_trial_has_the_validation_scores_of_a_whole_run_and_no_others(tmp_path, corpus, scored, decodes):
    config = Composer().config([*SMALL, *corpus["translation"], "trainer.max_steps=2", "task.max_output=4"])

    def metrics_of(trial):
        outcome = run_alone(replace(config, trial=trial, output_dir=f"{tmp_path}/{bool(trial)}"))
        return RunFolder(outcome.folder).read_result().metrics

    trial, whole = metrics_of(scored), metrics_of(None)

    assert trial.items() <= whole.items()
    assert {name.partition("/")[0] for name in trial} == {"val"}
    assert ("val/loss" in trial, "val/bleu" in trial) == (True, decodes)
