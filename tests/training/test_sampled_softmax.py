"""`trainer.softmax_negatives`, against the full cross-entropy of torch."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from harness import SMALL, only_run, result, same_bits, train
from tercet.nn.loss import among, token_loss
from tercet.training.sampled_softmax import SampledSoftmax

VOCAB_SIZE = 2000


def candidates(targets, step, steps=10**6):
    return SampledSoftmax(VOCAB_SIZE, 100, seed=0).with_candidates({"targets": targets}, step, steps)["candidates"]


def test_the_candidates_are_the_targets_and_others_and_at_the_end_all_tokens():
    targets = torch.randint(VOCAB_SIZE, (200,), generator=torch.manual_seed(0))
    first, second = (candidates(targets, step).tolist() for step in (0, 1))

    assert first == sorted(set(first)) != second
    assert set(targets.tolist()) < set(first)
    assert len(targets.unique()) + 100 <= len(first) <= 512
    assert [len(candidates(targets, step, steps=100)) == VOCAB_SIZE for step in (89, 90)] == [False, True]


def test_it_estimates_the_softmaxs_denominator_without_bias_and_with_all_tokens_is_exact():
    torch.manual_seed(0)
    states, weight, bias = torch.randn(20, 8), 0.3 * torch.randn(VOCAB_SIZE, 8), torch.randn(VOCAB_SIZE)
    targets = torch.randint(VOCAB_SIZE, (20,))
    exact = F.cross_entropy(F.linear(states, weight, bias), targets, reduction="none")

    def nats(chosen):
        return token_loss(states, *among(chosen, weight, bias, targets), smoothing=0.0).nats

    denominators = torch.stack([nats(candidates(targets, step)).exp() for step in range(400)])

    assert_close(denominators.mean(dim=0), exact.exp(), rtol=0.04, atol=0)
    assert_close(nats(torch.arange(VOCAB_SIZE)), exact)


def test_a_run_with_it_learns_nearly_as_much_and_resumes_exactly(tmp_path, corpus):
    full = [*corpus["lm"], "trainer.max_steps=30"]
    sampled = [*full, "trainer.softmax_negatives=16"]
    train(tmp_path / "full", *full).succeeded()
    train(tmp_path / "whole", *sampled).succeeded()
    train(tmp_path / "resumed", *sampled, "trainer.max_time=0.000001").succeeded()
    train(tmp_path / "resumed", *sampled).succeeded()
    plain, whole, resumed = (only_run(tmp_path / name) for name in ("full", "whole", "resumed"))

    assert same_bits(whole, resumed)
    assert not same_bits(whole, plain)
    assert result(whole)["metrics"]["val/loss"] == pytest.approx(result(plain)["metrics"]["val/loss"], rel=0.05)


def test_its_flops_are_those_of_the_candidates(plan_of, corpus):
    full, sampled = (plan_of(*SMALL, *corpus["lm"], f"trainer.softmax_negatives={n}") for n in ("null", 16))
    n_targets = full.batches.n_tokens / full.batches.steps_per_epoch
    saved = 0.9 * 6 * n_targets * 32 * (full.task.tokenizer.size - 256)

    assert full.flops_per_step - sampled.flops_per_step == pytest.approx(saved, rel=0.05)


def test_a_task_without_a_vocabulary_to_score_refuses_it(tmp_path, corpus):
    message = train(tmp_path, *corpus["classification"], "trainer.softmax_negatives=16").refused()

    assert "trainer.softmax_negatives would do nothing" in message
