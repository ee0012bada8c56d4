from dataclasses import replace
from unittest import mock

import pytest

from tercet.errors import RuleError
from tercet.jobs.timing import Pace
from tercet.referee.arena import Arena
from tercet.referee.attempt import curves_foretell
from tercet.referee.runs import Runner


@pytest.fixture
def arena(project):
    return Arena(project.arena)


@pytest.fixture
def champion(arena):
    return arena.contender(arena.ledger()[0])


@pytest.fixture
def runner(arena, champion, monkeypatch):
    """It starts no worker."""
    monkeypatch.setattr(Runner, "_tercet_digest", champion.measures.tercet)
    monkeypatch.setattr(Runner, "_supervise", mock.Mock())
    return Runner(arena, arena.rules)


def test_a_run_on_other_data_is_neither_reused_nor_scored(arena, champion, runner):
    seed = arena.ledger()[0].seeds[0]
    Runner._supervise.return_value = runner.run(champion, seed)
    assert not Runner._supervise.called

    measures = champion.measures
    arena.store_measures(champion, replace(measures, fingerprints=measures.fingerprints | {"data": "edited"}))

    with pytest.raises(RuleError, match="changed during the call"):
        runner.run(champion, seed)
    assert Runner._supervise.called


def test_a_champions_flops_are_counted_again_once_our_code_has_changed(arena, champion, runner):
    now = champion.measures
    arena.store_measures(champion, replace(now, flops_per_step=2 * now.flops_per_step, tercet="earlier"))

    with mock.patch("tercet.referee.runs.measure", return_value=now) as measure:
        assert [runner.steps(champion, seed) for seed in (1, 2)] == [24, 24]
    assert measure.call_count == 1


def test_work_at_every_tenth_step_is_timed(champion, runner):
    def timed(config, train):
        every = config.trainer.log_every_n_steps
        steps = range(every, config.trainer.max_steps + 1, every)
        return mock.Mock(read_metrics=lambda: [{"step": step, "seconds": step + step // 10 * 10} for step in steps])

    Runner._supervise.side_effect = timed

    assert runner.pace(champion).per_step == 2


def test_one_disturbed_timing_does_not_change_a_challengers_steps(champion, runner, tmp_path, monkeypatch):
    seconds = iter([1, 3, 1, 2, 1, 2])  # A step of the champion's and one of the challenger's, in turns.
    monkeypatch.setattr(Runner, "pace", lambda self, contender: Pace(0, next(seconds)))

    assert runner._timed_steps(mock.Mock(path=tmp_path), seed=1) == 24 // 2


def test_a_curve_stops_a_run_only_where_the_metric_follows_the_loss(champion):
    assert curves_foretell("bits_per_byte", champion, champion)
    assert not curves_foretell("accuracy", champion, champion)
