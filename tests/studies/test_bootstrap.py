import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF

from harness import result
from tercet.metrics import score_overlap
from tercet.runs.folder import RunFolder
from tercet.studies.bootstrap import interval_over_examples, score
from tercet.studies.statistics import estimate

OUTPUTS = ["the cat sat on the mat today", "a dog", "", "he went to the old market", "no match here at all"]
REFERENCES = ["the cat sat on the mat", "the dog barks", "nothing", "she went to the new market", "something else"]


@pytest.mark.parametrize("drawn", [[0, 1, 2, 3, 4], [0, 0, 3], [1, 3, 3], [1], [2], [4, 4]])
@pytest.mark.parametrize(("metric", "scorer"), [("bleu", BLEU()), ("chrf", CHRF())])
def test_a_resampled_test_set_has_the_score_that_sacrebleu_gives_it(metric, scorer, drawn):
    statistics = np.array(score_overlap(OUTPUTS, REFERENCES).examples[metric], float)
    expected = scorer.corpus_score([OUTPUTS[at] for at in drawn], [[REFERENCES[at] for at in drawn]]).score

    assert score(metric, statistics[drawn].sum(axis=0, keepdims=True))[0] == pytest.approx(expected)


def test_the_wider_interval_covers_the_truth_where_that_over_seeds_does_not():
    """The variants are equal over all possible examples, but each suits some examples better."""
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        suits = random.normal(0, 1, (2, 50))
        seeds = [[np.stack([random.normal(own, 0.3), np.ones(50)], axis=1) for own in suits] for _ in range(4)]
        narrow = estimate([variant[:, 0].mean() - base[:, 0].mean() for variant, base in seeds])
        wide = interval_over_examples("loss", seeds, narrow, 0.05)
        covered.append([low < 0 < high for low, high in (narrow.interval, wide)])

    over_seeds, over_both = np.mean(covered, axis=0)
    assert over_seeds < 0.5
    assert 0.92 <= over_both < 1


@pytest.mark.parametrize(
    ("task", "metrics"),
    [
        ("translation", "loss accuracy bleu chrf"),
        ("lm", "loss next_token_loss"),
        ("classification", "accuracy"),
        ("ner", "f1"),
        ("qa", "f1 exact_match"),
    ],
)
def test_a_runs_stored_statistics_add_up_to_its_scores(trained, task, metrics):
    for metric in metrics.split():
        statistics = RunFolder(trained(task)).read_examples(f"test/{metric}")

        total = statistics.sum(axis=0, keepdims=True, dtype=float)
        assert score(metric, total)[0] == pytest.approx(result(trained(task))["metrics"][f"test/{metric}"], rel=1e-5)
