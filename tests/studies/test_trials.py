"""How tuning scores its trials, on run folders that were written without training."""

import math
from dataclasses import replace

import pytest

from tercet.errors import InputError
from tercet.jobs.command import Command
from tercet.jobs.progress import Outcome
from tercet.jobs.sweep import Sweep
from tercet.jobs.tuning import Tuning
from tercet.studies.plan import StudyPlan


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
