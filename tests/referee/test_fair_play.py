import math
from dataclasses import replace

import pytest
import torch

from harness import SMALL
from tercet.distributed import World
from tercet.errors import RuleError
from tercet.models.evaluation import Evaluation
from tercet.nn.heads import TokenHead
from tercet.referee import fair_play
from tercet.referee.inspection import per_byte_metric
from tercet.referee.scoring import score_run


@pytest.fixture(scope="module")
def plan(plan_of, corpus):
    return plan_of(*SMALL, *corpus["lm"])


def refereed(plan, model):
    return score_run("val", "bits_per_byte", plan, World(), model.eval(), None)["metrics"]


def own_scores(plan, model):
    return Evaluation(plan.task, plan.splits["val"], 0).means(model.eval()).metrics


@pytest.mark.parametrize(
    "key", ["trainer.max_steps", "trainer.max_flops", "trainer.val_every_n_steps", "data.val", "init", "task._target_"]
)
def test_the_settings_of_the_rules_are_fixed(key):
    with pytest.raises(RuleError, match=f"It changes {key}"):
        fair_play.require_same_rules({"optim.lr": 0.1, "data.length": 64, key: 1}, "steps")


def test_more_devices_are_refused_only_where_the_budget_is_in_seconds():
    fair_play.require_same_rules({"trainer.devices": 2}, "flops")

    with pytest.raises(RuleError, match=r"It changes trainer\.devices"):
        fair_play.require_same_rules({"trainer.devices": 2}, "seconds")


@pytest.mark.parametrize("override", ["seed=2", "sweep=pe", "tune.lr=true", "hydra/launcher=slurm", "study=x"])
def test_a_setting_that_cannot_act_is_refused(override):
    with pytest.raises(RuleError, match="cannot act in an arena"):
        fair_play.require_acting(["optim.lr=0.1", override])


def test_more_steps_are_refused_and_more_flops_get_fewer_steps(project):
    more_steps = project.challenge("trainer.max_steps=48")
    larger_batch = project.challenge("data.batch_tokens=400")

    assert (more_steps["outcome"], more_steps["runs"]) == ("refused", 0)
    assert larger_batch["steps"] == [pytest.approx(12, abs=1)]


def test_a_look_at_the_next_token_is_refused(project):
    project.edit("return super().forward(x)", "return super().forward(x.roll(-1, 1))")

    entry = project.challenge()

    assert entry["outcome"] == "refused"
    assert "see the future" in entry["reason"]


def test_the_referee_agrees_with_an_honest_models_own_scores(plan):
    model = plan.starting_model()

    found = refereed(plan, model)

    assert "val/bits_per_byte" in found
    assert found == pytest.approx(own_scores(plan, model), rel=1e-5)


def test_a_loss_that_is_scaled_down_gains_nothing(plan, monkeypatch):
    model = plan.starting_model()
    honest = refereed(plan, model)
    loss = TokenHead.loss
    monkeypatch.setattr(TokenHead, "loss", lambda *given: loss(*given)._replace(nats=loss(*given).nats / 2))

    assert own_scores(plan, model)["val/loss"] == pytest.approx(honest["val/loss"] / 2)
    assert refereed(plan, model) == honest


def test_logits_that_claim_every_token_for_certain_score_as_a_guess(plan):
    model = plan.starting_model()
    model.token_head.forward = lambda states: torch.zeros(len(states), plan.task.tokenizer.size)

    assert refereed(plan, model)["val/loss"] == pytest.approx(math.log(plan.task.tokenizer.size))


def test_a_tokenizer_that_calls_itself_lossless_is_not_believed(plan, monkeypatch):
    tokenizer = plan.task.tokenizer
    encode = tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda texts: encode([text.replace("e", "") for text in texts]))
    monkeypatch.setattr(tokenizer, "serialised", b"Another one, for the cache.")
    [lossy] = plan.dataset.splits(tokenizer, ["val"]).values()

    assert per_byte_metric(plan.task, plan.splits["val"]) == "bits_per_byte"
    assert per_byte_metric(replace(plan.task, tokenizer=tokenizer), lossy) is None


@pytest.mark.slow
def test_a_tokenizer_that_drops_characters_is_refused_and_another_competes(project):
    lossy = project.challenge("tokenizer=wordpiece")
    characters = project.challenge("tokenizer=char")

    assert (lossy["outcome"], characters["outcome"]) == ("refused", "rejected")
    assert "loses text" in lossy["reason"]


@pytest.mark.slow
def test_other_validation_data_is_refused_under_a_new_name_or_the_old_one(new_project, corpus):
    project, first_call = new_project()
    text = (corpus.folder / "val.txt").read_text()
    (project.path / "val.txt").write_text(text)
    project.challenge(*first_call, "data.val=val.txt")
    (project.path / "val.txt").write_text(text[: len(text) // 2])

    renamed = project.challenge(f"data.val={corpus.folder / 'test.txt'}")
    edited = project.challenge("optim.lr=0.03")

    assert (renamed["outcome"], edited["outcome"]) == ("refused", "refused")
    assert "The validation data has changed" in edited["reason"]


@pytest.mark.slow
def test_an_edit_that_scales_the_loss_of_the_users_own_task_is_refused(new_project):
    project, first_call = new_project()
    task = """
from tercet.tasks.lm import LanguageModelling

class Task(LanguageModelling):
    def measure(self, model, batch):
        return {"loss": 1.0 * super().measure(model, batch)["loss"]}

class Mine("""
    project.edit("class Mine(", task)
    project.challenge(*first_call, "task._target_=parts.Task")
    project.edit("1.0 *", "0.5 *")

    assert "The code of the task has changed" in project.challenge()["reason"]


@pytest.mark.slow
def test_a_callback_that_adds_steps_is_refused(project):
    callback = """
from pytorch_lightning import Callback

class Longer(Callback):
    def on_fit_start(self, trainer, module):
        trainer.fit_loop.epoch_loop.max_steps = 48
        trainer.datamodule.steps = range(48)

class Mine("""
    project.edit("class Mine(", callback)

    entry = project.challenge("callbacks.longer._target_=parts.Longer", "optim.lr=0.03")

    assert (entry["outcome"], entry["reason"]) == ("refused", "It trained on beyond its 24 steps.")
