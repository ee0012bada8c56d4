import pytest
import torch

from harness import SMALL
from tercet.data.batching import micro_batch


def test_a_modern_model_starts_near_the_loss_of_its_targets_frequencies(plan_of, corpus):
    plan = plan_of(*SMALL, *corpus["translation"], "recipe=modern", "model.mup=false")
    batches = [micro_batch(plan.batches.at(step), 0, 1).batch for step in range(plan.batches.steps_per_epoch)]
    counts = torch.cat([batch["targets"] for batch in batches]).bincount()
    entropy = torch.distributions.Categorical(counts.float()).entropy()

    model = plan.starting_model().eval()
    loss = torch.cat([plan.task.measure(model, batch)["loss"] for batch in batches]).mean()

    assert loss < entropy + 1 < torch.tensor(plan.task.tokenizer.size).log()


def test_every_task_can_start_from_the_modern_recipe_and_reaches_its_offsets(plan_of, corpus):
    for settings in corpus.values():
        plan = plan_of(*SMALL, *settings, "recipe=modern")
        model, (batch, whole, _) = plan.starting_model(), micro_batch(plan.batches.at(0), 0, 1)
        plan.task.loss(model, batch, whole).objective.backward()

        gradients = {name: weight.grad for name, weight in model.named_parameters()}
        assert all(own is not None and own.isfinite().all() for own in gradients.values()), settings
        assert all(own.any() for name, own in gradients.items() if "offsets" in name), settings


@pytest.mark.parametrize("arch", ["encoder", "enc_dec", "decoder"])
def test_the_modern_recipe_has_offsets_only_with_a_causal_stack(plan_of, corpus, arch):
    model = plan_of(*SMALL, *corpus["lm"], f"arch={arch}", "recipe=modern").meta_model

    assert (model.embedder.offsets is None) == (arch == "encoder")
