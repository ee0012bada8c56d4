import pytest

from harness import SMALL, only_run, result
from tercet.distributed import World
from tercet.jobs.run import run_rank
from tercet.training.run_spec import RunSpec


def test_it_says_what_each_default_came_to(plan_of, corpus):
    settings = ["trainer.max_steps=205", "trainer.device_batch_tokens=40", "trainer=fsdp", "checkpoint.select=average"]
    plan = plan_of(*SMALL, *corpus["lm"], *settings, "seed=7")

    alone, on_two = RunSpec.of(plan, World()), RunSpec.of(plan, World(size=2))

    assert (alone.steps, alone.val_every, alone.checkpoint_every, alone.step.noise_seed) == (205, 21, 21, 7)
    assert list(alone.averaged_steps) == [205, 201, 197, 193, 189]
    assert (alone.step.precision, alone.step.compiled) == ("32-true", None)
    assert (alone.step.passes, alone.step.sharded) == (5, False)
    assert (on_two.step.passes, on_two.step.sharded) == (3, True)
    assert RunSpec.of(plan, World(), precision="bf16-mixed").step.precision == "bf16-mixed"


@pytest.mark.parametrize(("dropout", "exact"), [(0, True), (0.3, False)])
def test_splitting_a_batch_changes_nothing_but_dropouts_noise(plan_of, corpus, tmp_path, dropout, exact):
    def loss_with(passes):
        settings = ["trainer.max_steps=3", "trainer.val_every_n_steps=3", f"trainer.accumulate_grad_batches={passes}"]
        folder = tmp_path / str(passes)
        plan = plan_of(*SMALL, *corpus["classification"], *settings, f"model.dropout={dropout}", f"output_dir={folder}")
        run_rank(plan.config, World(), lambda progress: None)
        return result(only_run(folder))["metrics"]["test/loss"]

    assert (loss_with(2) == pytest.approx(loss_with(1), rel=1e-5)) == exact
