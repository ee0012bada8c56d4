import unicodedata
from functools import cache

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tercet.data.demo import text as demo
from tercet.errors import InputError
from tercet.text.kinds import load_tokenizer, train_tokenizer

LOSSLESS = ["bpe", "unigram", "char"]
TEXTS = [text for pair in demo.pairs()["val"] for text in pair.values()]


@cache
def tokenizer(kind, running_text=False):
    return train_tokenizer(TEXTS, kind, 600, running_text=running_text)


@pytest.mark.parametrize("running_text", [False, True])
@pytest.mark.parametrize("kind", LOSSLESS)
@given(text=st.text())
@example(text="똠방각하 ㅋㅋ ㅠㅠ x²  two\tspaces\n 나는 너를 사랑한다 😀")
@example(text="▁a ▁▁ b▁")
@example(text=" <s>[MASK]</s><unk><pad><0x41> ")
def test_any_text_survives_the_round_trip_and_yields_no_special_token(kind, running_text, text):
    used = tokenizer(kind, running_text)
    [tokens] = used.encode([text])

    assert used.decode(tokens) == unicodedata.normalize("NFC", text)
    assert not set(tokens) & set(used.specials)


@pytest.mark.parametrize("kind", [*LOSSLESS, "wordpiece"])
def test_training_is_deterministic_and_a_saved_tokenizer_is_the_same(kind, tmp_path):
    train_tokenizer(TEXTS, kind, 600).save(tmp_path)
    loaded = load_tokenizer(tmp_path)

    assert loaded.digest == tokenizer(kind).digest
    assert loaded.encode([unicodedata.normalize("NFD", "나는 너를")]) == tokenizer(kind).encode(["나는 너를"])
    assert not {loaded.mask, loaded.end} & set(loaded.encode(["a [MASK] [SEP] </s>"])[0])


def test_the_character_tokenizer_gives_one_token_for_each_character():
    assert len(tokenizer("char").encode(["I love\n나는"])[0]) == 9


def test_the_trainers_own_mark_is_text_like_any_other():
    marked = train_tokenizer(["a ▅ b"] * 5, "bpe", 300)

    assert marked.decode(marked.encode(["a ▅ b"])[0]) == "a ▅ b"


def test_lower_casing_keeps_hangul_and_accents():
    lowered = train_tokenizer(["Schön 사랑한다"] * 3, "wordpiece", 100, lowercase=True)

    assert lowered.decode(lowered.encode(["SCHÖN 사랑한다"])[0]) == "schön 사랑한다"


@pytest.mark.parametrize("kind", LOSSLESS)
@pytest.mark.parametrize("vocab_size", [50, 270])
def test_too_small_a_vocabulary_is_refused(kind, vocab_size):
    with pytest.raises(InputError, match=rf"tokenizer.vocab_size={vocab_size} cannot hold"):
        train_tokenizer(TEXTS, kind, vocab_size)
