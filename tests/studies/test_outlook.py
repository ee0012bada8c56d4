from dataclasses import dataclass

import pytest

from harness import SMALL
from tercet.errors import InputError
from tercet.jobs.compose import Composer
from tercet.jobs.outlook import foresee
from tercet.tasks.base import Scores
from tercet.tasks.lm import LanguageModelling


@dataclass(frozen=True)
class WithSurprise(LanguageModelling):
    def score_outputs(self, model, split, part):
        return Scores({"surprise": float("nan")})


@pytest.fixture
def outlook(corpus):
    def of(task, *variants, metric=None):
        configs = {variant: Composer().config([*corpus[task], *SMALL, *variant.split()]) for variant in variants}
        return foresee(configs, metric, variants[0])

    return of


def test_across_vocabularies_a_study_decides_on_bits_per_byte_and_is_told_that_losses_do_not_compare(outlook):
    variants = ["tokenizer.vocab_size=300", "tokenizer.vocab_size=400"]

    chosen, asked = outlook("lm", *variants), outlook("lm", *variants, metric="loss")

    assert (chosen.metric, chosen.incomparable) == ("bits_per_byte", [])
    assert asked.incomparable == ["tokenizer.vocab_size=400"]
    assert "tokenizers differ. Compare by bits_per_byte" in asked.notices[0]


def test_a_tokenizer_that_loses_text_has_no_bits_per_byte(outlook):
    assert "loses text" in outlook("lm", "tokenizer=bpe", "tokenizer=wordpiece", metric="bits_per_byte").notices[0]
    with pytest.raises(InputError, match="no metric bits_per_byte"):
        outlook("lm", "tokenizer=wordpiece", metric="bits_per_byte")


def test_a_mistyped_metric_is_refused_with_the_choices(outlook):
    with pytest.raises(InputError, match=r"decide\.metric=los is not valid.*test/bleu, test/chrf, test/loss"):
        outlook("translation", "pe=rope", "pe=none", metric="los")


@pytest.mark.parametrize(
    ("task", "variant", "metric"),
    [
        ("lm", f"task._target_={__name__}.WithSurprise", "surprise"),
        ("lm", "data.eval_lengths=96", "val/loss@96"),
        ("classification", "pe=rope", "f1"),
        ("qa", "pe=rope", "tokens_per_second"),
    ],
)
def test_a_metric_that_the_runs_will_have_is_accepted(outlook, task, variant, metric):
    assert outlook(task, variant, metric=metric).metric == metric
