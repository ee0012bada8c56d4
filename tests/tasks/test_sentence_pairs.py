from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.data.examples import Epoch
from tercet.data.store import TokenStore, write_store
from tercet.tasks.mlm_nsp import IS_NEXT, SentencePairs

START, END, MASK, FIRST_WORD = 2, 3, 4, 5


def numbered(folder, documents, length, rate=0.15):
    """Pairs over documents, given as lengths of sentences, in which token n is the nth word of the corpus."""
    words = iter(range(FIRST_WORD, 10**6))
    records = [tuple(" ".join(str(next(words)) for _ in range(n)) for n in document) for document in documents]
    tokenizer = SimpleNamespace(
        size=next(words),
        start=START,
        end=END,
        mask=MASK,
        specials=list(range(FIRST_WORD)),
        encode=lambda texts: [list(map(int, text.split())) for text in texts],
    )
    write_store(folder / "store", records, tokenizer)
    owners = np.repeat(range(-1, len(documents)), [FIRST_WORD, *map(sum, documents)])
    return SentencePairs(TokenStore(folder / "store"), tokenizer, length, rate), owners


def segments(cloze):
    tokens = cloze.tokens.copy()
    tokens[cloze.holes] = cloze.answers
    first, second = tokens[cloze.segments == 0], tokens[cloze.segments == 1]
    assert (first[0], first[-1], second[-1]) == (START, END, END)
    return first[1:-1], second[:-1]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    rng = np.random.default_rng(0)
    documents = [rng.integers(3, 30, rng.integers(2, 40)).tolist() for _ in range(150)]
    return numbered(tmp_path_factory.mktemp("pairs"), documents, 128)[0]


def test_masking_and_labels_have_the_papers_proportions(pairs):
    drawn = [cloze for epoch in range(10) for cloze in pairs.draw(pairs.usable, Epoch(0, epoch))]
    shown = np.concatenate([cloze.tokens[cloze.holes] for cloze in drawn])
    answers = np.concatenate([cloze.answers for cloze in drawn])

    assert len(shown) / sum(len(cloze.tokens) - 3 for cloze in drawn) == pytest.approx(0.15, abs=0.003)
    assert np.mean(shown == MASK) == pytest.approx(0.8, abs=0.007)
    assert np.mean(shown == answers) == pytest.approx(0.1, abs=0.005)
    assert np.mean((shown >= FIRST_WORD) & (shown != answers)) == pytest.approx(0.1, abs=0.005)
    assert np.mean([cloze.label for cloze in drawn]) == pytest.approx(0.5, abs=0.025)
    assert answers.min() >= FIRST_WORD


def test_masks_are_drawn_afresh_each_epoch_and_do_not_depend_on_the_batch(pairs):
    def tokens(indices, epoch):
        return pairs.draw(np.array(indices), epoch)[-1].tokens.tolist()

    assert tokens([3], Epoch(1, 0)) == tokens([9, 3], Epoch(1, 0))
    assert tokens([3], Epoch(1, 0)) != tokens([3], Epoch(1, 1))
    assert tokens([3], Epoch(1, 0)) != tokens([3], Epoch(2, 0))


@given(
    documents=st.lists(st.lists(st.integers(1, 25), min_size=1, max_size=6), max_size=4),
    length=st.integers(8, 40),
    seed=st.integers(0, 99),
)
def test_a_true_b_follows_a_in_its_document_and_a_false_one_is_from_another(tmp_path_factory, documents, length, seed):
    pairs, owners = numbered(tmp_path_factory.mktemp("pairs"), [[2, 3], *documents, [4, 1]], length)

    assert len(pairs) - len(pairs.usable) == sum(len(document) == 1 for document in documents)
    for cloze in pairs.draw(pairs.usable, Epoch(seed, 0)):
        first, second = segments(cloze)
        assert len(cloze.tokens) <= length
        assert len(cloze.holes) >= 1
        assert all(len(set(owners[part])) == 1 and (np.diff(part) == 1).all() for part in (first, second))
        assert (owners[first[0]] == owners[second[0]]) == (cloze.label == IS_NEXT)
        assert cloze.label != IS_NEXT or first[-1] < second[0]


def test_an_untruncated_true_b_begins_where_a_ends(tmp_path):
    pairs, _ = numbered(tmp_path, [[1, 1]] * 50, 64)
    true = [segments(cloze) for cloze in pairs.draw(pairs.usable, Epoch(0, 0)) if cloze.label == IS_NEXT]

    assert {int(second[0] - first[-1]) for first, second in true} == {1}
