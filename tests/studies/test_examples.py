"""Each metric's statistics for each example, and the examples' shares that follow from them."""

import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import f1_score

from harness import result
from marks import slow
from tercet.metrics import score_correlation, score_label_sets, score_labels, score_overlap
from tercet.runs.folder import RunFolder
from tercet.studies.contrasts import read_statistics, score, shares
from tercet.studies.scores import quantity
from tercet.studies.statistics import Contrast

OUTPUTS = ["the cat sat on the mat today", "a dog", "", "he went to the old market", "no match here at all"]
REFERENCES = ["the cat sat on the mat", "the dog barks", "nothing", "she went to the new market", "something else"]


@pytest.mark.parametrize("drawn", [[0, 1, 2, 3, 4], [0, 0, 3], [1, 3, 3], [1], [2], [4, 4]])
@pytest.mark.parametrize(("metric", "scorer"), [("bleu", BLEU()), ("chrf", CHRF())])
def test_a_resampled_test_set_has_the_score_that_sacrebleu_gives_it(metric, scorer, drawn):
    statistics = np.array(score_overlap(OUTPUTS, REFERENCES).examples[metric], float)
    expected = scorer.corpus_score([OUTPUTS[at] for at in drawn], [[REFERENCES[at] for at in drawn]]).score

    assert score(metric, statistics[drawn].sum(axis=0, keepdims=True))[0] == pytest.approx(expected)


def jackknife(measure, true, predicted):
    without_each = np.array([measure(np.delete(true, at, 0), np.delete(predicted, at, 0)) for at in range(len(true))])
    return without_each.mean() - without_each


def assert_shares_match(scores, metric, expected):
    found = shares(metric, np.array(scores.examples[metric]))
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(("metric", "measure"), [("pearson", pearsonr), ("spearman", spearmanr)])
def test_an_examples_share_in_a_correlation_is_what_scipys_loses_without_it(metric, measure):
    random = np.random.default_rng(0)
    true = random.integers(0, 6, 200)  # With ties, as ratings have.
    predicted = true + random.normal(0, 1.5, 200)

    scores = score_correlation(list(zip(true, predicted, strict=True)))

    assert scores.metrics[metric] == pytest.approx(measure(true, predicted).statistic)
    assert_shares_match(scores, metric, jackknife(lambda *sides: measure(*sides).statistic, true, predicted))


def test_an_examples_share_in_a_macro_f1_is_what_scikit_learns_loses_without_it():
    random = np.random.default_rng(0)
    true = random.choice(["a", "b", "c"], 150, p=[0.5, 0.3, 0.2])
    predicted = np.where(random.random(150) < 0.6, true, random.permutation(true))

    scores = score_labels(list(zip(true, predicted, strict=True)))

    assert_shares_match(scores, "f1", jackknife(lambda *sides: f1_score(*sides, average="macro"), true, predicted))


@pytest.mark.parametrize("mean", ["micro", "macro"])
def test_so_is_its_share_in_the_f1_of_several_labels(mean):
    random = np.random.default_rng(0)
    true = random.random((100, 3)) < [0.6, 0.4, 0.3]
    predicted = true ^ (random.random((100, 3)) < 0.2)

    scores = score_label_sets([list(map(np.flatnonzero, pair)) for pair in zip(true, predicted, strict=True)])

    assert_shares_match(scores, f"{mean}_f1", jackknife(lambda *sides: f1_score(*sides, average=mean), true, predicted))


def test_the_two_parts_of_the_variance_are_those_of_statsmodels_two_way_table():
    import pandas as pd
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    random = np.random.default_rng(0)
    table = random.normal(0, 1, (4, 30)) + random.normal(0, 1, 30) + random.normal(0, 0.5, (4, 1))
    cells = [{"seed": seed, "example": example, "y": value} for (seed, example), value in np.ndenumerate(table)]
    seeds, examples, rest = anova_lm(ols("y ~ C(seed) + C(example)", pd.DataFrame(cells)).fit())["mean_sq"]

    rows = [shares("loss", np.stack([row, np.ones(30)], axis=1)) for row in table]
    contrast = Contrast(table.mean(axis=1).tolist(), np.array(rows))

    assert contrast.over_seeds().variance / 4 == pytest.approx(seeds / table.size)
    assert contrast.over_examples().variance == pytest.approx((examples - rest) / table.size)


@pytest.mark.parametrize(
    ("task", "overrides"),
    [
        *((task, ()) for task in ("translation", "lm", "mlm_nsp", "classification", "ner", "qa", "chat", "caption")),
        slow("translation", ("arch=encoder",)),
        slow("action", ("task.env=CartPole-v1", "task.episodes=4")),
        slow("speech", ("trainer.max_steps=2",)),
        slow("lm", ("arch=encoder", "data.eval_lengths=[20]", "trainer.max_steps=2")),
        slow("lm", ("arch=enc_dec", "trainer.max_steps=2")),
        slow("mlm_nsp", ("arch=decoder", "trainer.max_steps=2")),
    ],
)
def test_every_score_of_a_run_follows_from_its_stored_statistics(trained, task, overrides):
    run = trained(task, *overrides)

    for metric, expected in result(run)["metrics"].items():
        statistics = read_statistics(RunFolder(run), metric)
        assert statistics is not None, metric
        total = statistics.sum(axis=0, keepdims=True, dtype=float)
        assert score(quantity(metric), total)[0] == pytest.approx(expected, rel=1e-5), metric


def test_a_text_is_broken_down_alike_whatever_the_tokenizer_and_the_length(trained):
    runs = [trained("lm"), trained("lm", "tokenizer.vocab_size=300", "data.length=20", "trainer.max_steps=1")]

    first, second = (RunFolder(run).read_examples("test/bits_per_byte") for run in runs)

    assert len(first) > 1
    assert first[:, 1].tolist() == second[:, 1].tolist()  # The bytes of each passage.
