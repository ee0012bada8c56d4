"""The coordinate check of Yang et al. (2022): under `model.mup`, a few steps move each layer as far at any size."""

import pytest
import torch
from torch.testing import assert_close

from tercet.data.batching import micro_batch
from tercet.training.optimiser import MuonAdamW

RECIPES = {
    "muon": ["recipe=modern"],
    "adamw": ["recipe=modern", "optim.muon=false", "optim.lr=0.005", "pe=learned"],
    "llama": ["recipe=llama", "optim.lr=0.002"],
    "gpt2": ["recipe=gpt2", "optim.lr=0.002"],
}


@pytest.fixture
def stepped(plan_of, corpus):
    def outputs_before_and_after(*overrides):
        """Of the embeddings with their positions, the last block and the logits."""
        plan = plan_of(*corpus["lm"], "tokenizer.vocab_size=450", "data.length=16", "data.batch_tokens=64", *overrides)
        model, part = plan.starting_model().eval(), micro_batch(plan.batches.at(0), 0, 1)
        optimiser, seen = MuonAdamW(model, plan.config.optim), []
        optimiser.param_groups[0]["lr"] = plan.config.optim.lr
        for layer in (model.decoder.input_norm, model.blocks()[-1], model.token_head):
            layer.register_forward_hook(lambda _, __, output: seen.append(output.detach()))
        model(part.batch["tokens"])
        for _ in range(3):
            plan.task.loss(model, part.batch, part.whole).objective.backward()
            optimiser.step()
            optimiser.zero_grad()
        model(part.batch["tokens"])
        return seen[:3], seen[-3:]

    return outputs_before_and_after


@pytest.fixture
def growth(stepped):
    def of_each_layers_move(small, large, *overrides):
        moves = [
            torch.stack([(new - old).abs().mean() for old, new in zip(*stepped(*overrides, *size), strict=True)])
            for size in (small, large)
        ]
        return moves[1] / moves[0]

    return of_each_layers_move


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_no_layers_move_grows_with_the_width(growth, recipe):
    sizes = [[f"model.d_model={width}", f"model.d_ff={2 * width}", "model.n_layers=1"] for width in (48, 384)]
    ratios = growth(*sizes, *recipe, "model.mup=true")

    assert ratios[:2].min() > 0.5
    assert ratios[2] > 0.25  # The part of the logits that is random falls with the root of the width, to 0.35 here.
    assert ratios.max() < 1.6
    assert growth(*sizes, *recipe, "model.mup=false").max() > 2.5


@pytest.mark.parametrize("recipe", ["muon", "adamw"])
def test_nor_with_the_depth(growth, recipe):
    sizes = [["model.d_model=32", "model.d_ff=64", f"model.n_layers={depth}"] for depth in (2, 16)]

    assert growth(*sizes, *RECIPES[recipe], "model.mup=true").max() < 1.3
    assert growth(*sizes, *RECIPES[recipe], "model.mup=false").max() > 2.5


@pytest.mark.parametrize("recipe", ["fast", "modern", "t5", "gpt2"])
def test_it_changes_nothing_at_size_tiny(stepped, recipe):
    outputs = [stepped(f"recipe={recipe}", "optim.lr=0.002", f"model.mup={on}") for on in (True, False)]

    assert_close(*outputs, rtol=0, atol=1e-4)  # Adam magnifies the rounding of a gradient that is near zero.
