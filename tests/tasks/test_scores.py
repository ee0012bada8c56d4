import math
from collections import Counter

import numpy as np
import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import toys
from tercet.data.examples import Epoch
from tercet.metrics import score_overlap
from tercet.models.evaluation import Evaluation
from tercet.tasks.lm import Windows


@given(st.integers(1, 200), st.integers(8, 40), st.booleans(), st.integers(0, 5))
def test_windows_make_every_token_a_target_after_the_token_before_it(n_tokens, length, training, epoch):
    windows = Windows(np.arange(n_tokens), -1, length, shifted=training)
    drawn = windows.draw(np.arange(len(windows)), Epoch(0, epoch))
    counts = Counter(token for window in drawn for token in window.target[1:].tolist())

    assert sorted(counts) == list(range(n_tokens))
    assert counts.total() < n_tokens + length if training else counts.total() == n_tokens
    assert all(((np.diff(window.target) - 1) % n_tokens == 0).all() for window in drawn)


@torch.no_grad()
def test_the_loss_of_a_language_model_covers_the_whole_split(plan_of, corpus):
    plan = plan_of(*corpus["lm"], "data.length=16", "tokenizer.vocab_size=400")
    model, split = toys.randomised(plan.starting_model()), plan.splits["test"]
    stream = torch.tensor([plan.task.tokenizer.start, *split.store.tokens.tolist()])
    nats = sum(
        F.cross_entropy(model.token_head(model.decode(inputs[None]))[0], targets, reduction="sum").item()
        for inputs, targets in zip(stream[:-1].split(16), stream[1:].split(16), strict=True)
    )
    n_bytes = len("".join(text for (text,) in split.records()).encode())

    scores = Evaluation(plan.task, split, 0).scores(model, (32,)).metrics

    assert scores["test/loss"] == pytest.approx(nats / (len(stream) - 1), rel=1e-5)
    assert scores["test/perplexity"] == pytest.approx(math.exp(scores["test/loss"]))
    assert scores["test/bits_per_byte"] == pytest.approx(nats / math.log(2) / n_bytes, rel=1e-5)
    assert scores["test/loss@32"] != scores["test/loss"]


def test_the_unigram_baseline_is_the_smoothed_frequency_of_the_training_split(plan_of, corpus):
    plan = plan_of(*corpus["lm"], "tokenizer.vocab_size=400")
    counts = Counter(plan.splits["train"].store.tokens.tolist())
    total = counts.total() + plan.task.tokenizer.size
    expected = np.mean([-math.log((counts[token] + 1) / total) for token in plan.splits["val"].store.tokens.tolist()])

    baselines = Evaluation(plan.task, plan.splits["val"], 0).baselines(plan.splits["train"])

    assert baselines["val/loss"] == pytest.approx(expected, rel=1e-5)


def test_models_trained_at_different_mask_rates_sit_the_same_test(plan_of, corpus):
    plans = [
        plan_of(*corpus["mlm_nsp"], f"task.mask_rate={rate}", f"seed={seed}") for rate, seed in [(0.15, 1), (0.4, 2)]
    ]
    model = toys.randomised(plans[0].starting_model())

    first, second = (Evaluation(plan.task, plan.splits["val"], 0).means(model) for plan in plans)

    assert first.metrics == second.metrics


def test_bleu_and_chrf_are_those_of_sacrebleu():
    outputs = ["Ein Mann steht auf einer Leiter.", ""]
    references = ["Ein Mann steht auf der Leiter.", "Zwei Hunde spielen."]

    scores = score_overlap(outputs, references)

    assert scores.metrics["bleu"] == sacrebleu.corpus_bleu(outputs, [references]).score
    assert scores.metrics["chrf"] == sacrebleu.corpus_chrf(outputs, [references]).score
    assert "tok:13a" in scores.signatures["bleu"]


def test_short_korean_sentences_score_100_against_themselves():
    scores = score_overlap(["나는 너를 사랑한다"], ["나는 너를 사랑한다"])

    assert scores.metrics == pytest.approx({"bleu": 100, "chrf": 100})
    assert "tok:char" in scores.signatures["bleu"]


def test_training_leaves_out_and_counts_unfit_pairs_and_testing_keeps_them(plan_of, tmp_path):
    path = tmp_path / "pairs.tsv"
    path.write_text("a b\tc d\n" * 5 + "a\t\n" + "a b " * 40 + "\tc\n")

    plan = plan_of("data=files", "data.length=16", *(f"data.{split}={path}" for split in ("train", "val", "test")))

    assert plan.batches.n_kept == 5
    assert plan.warnings()[0].startswith("2 of 7 training examples have an empty side")
    assert plan.task.examples(plan.splits["test"]).sizes(np.arange(7)).all()
