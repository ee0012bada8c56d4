import pytest
from torch.testing import assert_close

import toys
from harness import SMALL
from tercet.data.batching import share

peers = pytest.importorskip("peers", reason="transformers is not installed")


@pytest.mark.parametrize(
    ("task", "recipe"), [("translation", "vaswani"), ("translation", "fast"), ("lm", "gpt2"), ("mlm_nsp", "bert")]
)
def test_a_recipe_has_the_loss_and_gradient_of_its_model_in_transformers(plan_of, corpus, task, recipe):
    unsmoothed = ["task.label_smoothing=0"] if task == "translation" else []
    plan = plan_of(*SMALL, *corpus[task], *unsmoothed, f"recipe={recipe}", "model.n_layers=2")
    model = toys.randomised(plan.starting_model())
    peer = peers.as_transformers(model, plan.task.tokenizer)
    batch, whole, _ = share([*plan.batches.at(0), *plan.batches.at(1)], 0, 1)

    ours, theirs = plan.task.loss(model, batch, whole).objective, peers.transformers_loss(peer, batch)
    (ours + theirs).backward()

    assert_close(ours, theirs)
    assert_close(model.embedder.tokens.weight.grad, peer.get_input_embeddings().weight.grad)
