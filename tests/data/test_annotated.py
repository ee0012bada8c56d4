"""The readers of labels, entities, questions and conversations."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.config.schema import DataConfig
from tercet.data.corpora.files import corpus_of, read_files
from tercet.data.entities import Tagged
from tercet.data.questions import Question
from tercet.errors import InputError
from tercet.text.tokenizer import composed, original_offsets

LABELLED = [("yes", "A fine, warm day"), ("no", "비가 온다"), ("yes", "So good")]
CONLL = "-DOCSTART- -X- O\n\nNew NNP B-LOC\nYork NNP I-LOC\n#1 CD O\n\n\n# id = 2\nAnn NNP I-PER\n"
SQUAD = {
    "context": "한국의 수도는 서울이다.",
    "qas": [{"question": "수도?", "answers": [{"text": "서울", "answer_start": 8}]}],
}


@pytest.fixture
def read(tmp_path):
    def read(layout, name, text, encoding="utf-8", **settings):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return list(
            read_files([tmp_path / name], DataConfig(name="files", batch_tokens=1, length=8, **settings), layout)
        )

    return read


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("a.csv", 'text,category\n"A fine, warm day",yes\n비가 온다,no\nSo good,yes', {}),
        (
            "a.csv",
            "My labels\r\nID;Label;Review\r\n1;yes;A fine, warm day\r\n2;no;비가 온다\r\n3; yes ;So good\r\n",
            {},
        ),
        ("a.tsv", "yes\tA fine, warm day\nno\t비가 온다\nyes\tSo good\n", {}),
        ("a.tsv", "A fine, warm day\tyes\n비가 온다\tno\nSo good\tyes\n", {}),
        ("a.tsv", "x\ty\nA fine, warm day\tyes\n비가 온다\tno\nSo good\tyes\n", {"source": "x", "target": "y"}),
        ("a.txt", "A fine, warm day\tyes\n비가 온다\tno\nSo good\tyes\n", {}),
        ("a.txt", "__label__yes A fine, warm day\nno 비가 온다\n\nyes So good\n", {}),
        (
            "a.jsonl",
            "".join(json.dumps({"id": 1, "label": label, "body": text}) + "\n" for label, text in LABELLED),
            {},
        ),
    ],
)
def test_labelled_files_read_alike(read, name, text, settings):
    assert read("labelled", name, text, **settings) == LABELLED


def test_a_header_of_unusual_names_is_no_example_and_a_pair_is_found_by_its_names(read):
    assert set(read("labelled", "a.csv", "utt,stars\n" + "so good,5\nso bad,1\n" * 5)) == {
        ("5", "so good"),
        ("1", "so bad"),
    }
    assert read("labelled", "a.csv", "댓글,평점\n좋다,5\n싫다,1.5\n") == [("5", "좋다"), ("1.5", "싫다")]
    assert read("labelled", "a.csv", "hypothesis,premise,label\nb,a,0\n") == [("0", "a", "b")]


@pytest.mark.parametrize(
    "text", [CONLL, CONLL.replace("\n", "\r\n"), CONLL.replace("\n\n\n", "\n\t\n").replace(" NNP ", "\t")]
)
def test_conll_files_read_alike(read, text):
    assert list(map(Tagged.of, read("tagged", "a.conll", text, "utf-16"))) == [
        ("New York #1", [(0, 8, "LOC")], False),
        ("Ann", [(0, 3, "PER")], False),
    ]


def test_characters_are_joined_with_their_own_spaces(read):
    [record] = read("tagged", "a.tsv", "## 주석\t<서울 역:LC>에\n서\tB-LC\n울\tI-LC\n \tI-LC\n역\tI-LC\n에\tO\n")

    assert Tagged.of(record) == ("서울 역에", [(0, 4, "LC")], True)


def test_squad_files_read_alike_even_with_decomposed_text(read):
    nested = json.dumps({"data": [{"title": "T", "paragraphs": [SQUAD]}]}, ensure_ascii=False, indent=1)
    flat = {
        "title": "T",
        "context": SQUAD["context"],
        "question": "수도?",
        "answers": {"text": ["서울"], "answer_start": [8]},
    }
    for text in (nested, unicodedata.normalize("NFD", nested), json.dumps(flat), json.dumps([flat])):
        assert list(map(Question.of, read("questions", "a.json", text))) == [
            ("수도?", SQUAD["context"], [(8, 10)], "T")
        ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,image,caption\n7,0.png,a cat\n8,0.png,a dog\n"),
        ("a.csv", ",0,1\n0,0.png,a cat\n1,0.png,a dog\n"),
        ("a.csv", "photo,says\n0.png,a cat\n0.png,a dog\n"),
        ("a.tsv", "a cat\t0.png\na dog\t0.png\n"),
        ("a.tsv", "client_id\tpath\tsentence\nabcdefabcdef\t0\ta cat\nfedcbafedcba\t0\ta dog\n"),
        (
            "a.jsonl",
            "".join(f'{{"audio_filepath": "0.png", "duration": 1.5, "text": "a {one}"}}\n' for one in ("cat", "dog")),
        ),
    ],
)
def test_tables_of_files_read_alike_and_take_the_folder_of_their_own_name(read, tmp_path, name, text):
    for folder in ("A", "a", "b"):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "0.png").touch()

    assert read("captions", name, text) == [(str(tmp_path / "a/0.png"), f"a {one}") for one in ("cat", "dog")]
    with pytest.raises(InputError, match="could be"):
        read("captions", f"other.{name}", text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", ",prompt,response\n0,Hi,Hello\n1,Bye,\n"),
        ("a.jsonl", '{"instruction": "Hi", "input": "", "output": "Hello"}'),
        ("a.tsv", "1\tHi\tHello\n"),
    ],
)
def test_the_question_and_the_answer_are_found_among_other_columns(read, name, text):
    assert read("dialogues", name, text) == [("User: Hi", "Assistant: Hello")]


def test_a_guess_at_the_columns_is_announced(read, capsys):
    read("labelled", "a.csv", "tweet,id,mood\n" + "so good,0,5\nso bad,1,1\nso so,2,3\n" * 5)

    assert "'mood' as the label (data.target). Not read: 'id'. For example: 'so good' | '5'" in capsys.readouterr().err


def test_numbers_before_the_words_of_a_conll_file_are_no_words(read):
    assert read("tagged", "a.conll", "1\tAnn\tB-PER\n2\tsleeps\tO\n")[0][0] == "Ann sleeps"


def test_a_hashtag_is_a_word_and_a_comment_is_none_though_it_ends_like_a_tag(read):
    [record] = read("tagged", "a.conll", "# text = Plan B\n#Seoul\tB_LOC\n#1\tO\nshines\tO\n")

    assert Tagged.of(record)[:2] == ("#Seoul #1 shines", [(0, 6, "LOC")])


def test_one_of_several_columns_of_tags_is_chosen_by_its_number(read):
    [record] = read("tagged", "a.conll", "Ann B-PER O\nsleeps O O\n", target="2")

    assert Tagged.of(record).entities == [(0, 3, "PER")]
    with pytest.raises(InputError, match="line 1, is not a word and its tag"):
        read("tagged", "a.conll", "Ann B-PER\n", target="3")


def test_a_system_field_is_a_turn_and_a_conversation_with_an_empty_reply_is_left_out(read):
    def entry(reply):
        messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": reply}]
        return json.dumps({"system": "Be brief.", "messages": messages}) + "\n"

    assert read("dialogues", "a.jsonl", entry("Yo") + entry(" ")) == [
        ("System: Be brief.", "User: Hi", "Assistant: Yo")
    ]


def test_names_of_files_are_never_classified_as_texts(tmp_path):
    (tmp_path / "cat.png").touch()

    def layout_of(text):
        (table := tmp_path / "a.csv").write_text(text)
        return corpus_of({"train": [table]}, DataConfig(name="files", batch_tokens=1, length=8), "labelled").layout

    assert layout_of("image,label\ncat,yes\n") == "labelled images"
    assert layout_of("text,label\ncat,yes\ndog,no\n") == "labelled"
    assert layout_of("premise,hypothesis,label\nOpen it,It is cat.png,yes\n") == "labelled"
    with pytest.raises(InputError, match="names audio files"):
        layout_of("path,label\nbark.wav,yes\n")


def test_conversations_read_alike_from_messages_and_columns(read):
    messages = {"messages": [{"role": "user", "content": "12시 땡!"}, {"role": "assistant", "content": "네."}]}

    assert read("dialogues", "a.jsonl", json.dumps(messages)) == [("User: 12시 땡!", "Assistant: 네.")]
    assert read("dialogues", "a.csv", "Q,A,label\n12시 땡!,네.,0\n") == [("User: 12시 땡!", "Assistant: 네.")]


@pytest.mark.parametrize(
    ("layout", "name", "text", "words"),
    [
        ("labelled", "a.csv", "text,label\nfine,yes\nbad,\n", "no label for example 2"),
        ("labelled", "a.txt", "yes fine\nalone\n", "line 2"),
        ("tagged", "a.conll", "Ann B-PER\nsleeps\n", "line 2, is not a word and its tag"),
        ("questions", "a.json", '{"data": [{"paragraphs": [{"qas": []}]}]}', "lacks 'context'"),
        ("questions", "a.json", json.dumps({"paragraphs": [SQUAD | {"context": "없다"}]}), "its context lacks"),
        ("questions", "a.json", '{"data": [\n', "line 2, is not valid JSON"),
        (
            "dialogues",
            "a.jsonl",
            '{"messages": [{"role": "tool", "content": "x"}]}',
            "entry 1, turn 1, is a tool's call or result",
        ),
        ("dialogues", "a.jsonl", '{"messages": [{"role": "user", "content": "x"}]}', "no message of the assistant's"),
        ("captions", "a.csv", "image,caption\nnone.png,a cat\n", "names 'none.png'"),
    ],
)
def test_a_fault_is_named_with_its_place(read, layout, name, text, words):
    with pytest.raises(InputError, match=f"{name}.*{words}"):
        read(layout, name, text)


@given(st.text("ae ́̈\u1112\u1161\u11ab한", max_size=12))
def test_offsets_into_composed_text_lead_back_to_the_original(text):
    offsets, whole = original_offsets(text), composed(text)

    assert len(offsets) == len(whole) + 1
    assert all(
        composed(text[: offsets[at]]) == whole[:at] for at in range(len(whole)) if not unicodedata.combining(whole[at])
    )
