import csv
import gzip
import io
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.config.schema import DataConfig
from tercet.data.corpora.named import open_corpus
from tercet.data.readers import lines
from tercet.data.readers.lines import read_lines, stream_lines
from tercet.errors import InputError

PAIRS = [
    ("Hello, world.", "안녕하세요, 여러분."),
    ('He said "no" twice.', "그는 두 번 거절했다."),
    ("NA", "null"),
    ('"Go; now', "지금 가세요"),
    ("[MASK] </s>", "특수 토큰이 아니다"),
]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)

SAVED = {
    "utf-8": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cp949": lambda text: text.encode("cp949"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "blank lines at the end": lambda text: (text + "\n\n").encode(),
}


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


TABLES = {
    "pandas.csv": as_csv([("", "en", "ko"), *((number, *pair) for number, pair in enumerate(PAIRS))]),
    "numbered.tsv": "".join(f"{number}\t{line}\n" for number, line in enumerate(TSV.splitlines())),
    "wide title.csv": "My corpus, version 2\n" + as_csv([("en", "ko"), *PAIRS]),
    "ids.jsonl": "".join(json.dumps({"id": "x7", "en": source, "ko": target}) + "\n" for source, target in PAIRS),
    "a.json": json.dumps([{"en": source, "ko": target} for source, target in PAIRS], indent=2, ensure_ascii=False),
    "a.tsv": TSV,
    "header.tsv": "English\tKOREAN\n" + TSV,
    "spreadsheet.tsv": as_csv(PAIRS, "\t"),
    "a.csv": as_csv(PAIRS),
    "semicolons.csv": as_csv([("en", "ko"), *PAIRS], ";"),
    "title.csv": as_csv([("My pairs", ""), ("", ""), ("source", "target"), *PAIRS[:2], ("", ""), *PAIRS[2:]]),
    "a.jsonl": "".join(json.dumps({"translation": {"en": s, "ko": t}}, ensure_ascii=False) + "\n" for s, t in PAIRS),
}


def read(*paths, layout="pairs", **settings):
    names = tuple(map(str, paths))
    config = DataConfig(name="files", batch_tokens=1, length=8, train=names, val=names, test=names, **settings)
    return list(open_corpus(config, layout).splits["train"]())


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", TABLES)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name, saved):
    assert read(written(tmp_path / name, SAVED[saved](TABLES[name]))) == PAIRS


@pytest.mark.parametrize("saved", SAVED)
def test_parallel_files_read_the_same_however_one_was_saved(tmp_path, saved):
    english, korean = ("".join(line + "\n" for line in side) for side in zip(*PAIRS, strict=True))

    assert read(written(tmp_path / "a.en", english), written(tmp_path / "a.ko", SAVED[saved](korean))) == PAIRS


@pytest.mark.parametrize("inside", ["\u2028", "\x85", "\f", "\r", "\v", "\t"])
def test_parallel_files_never_slip_out_of_line(tmp_path, inside):
    source, target = written(tmp_path / "a", f"one{inside}more\n\nthree\n"), written(tmp_path / "b", "1\n2\n3\n")

    assert read(source, target) == [(f"one{inside}more", "1"), ("", "2"), ("three", "3")]


@pytest.mark.parametrize(
    ("name", "content", "last"),
    [
        ("late.tsv", "p\tr\n" * 60 + as_csv([('He said "hi"', "two\nlines")], "\t"), ('He said "hi"', "two\nlines")),
        ("bare.tsv", '""\tr\n' + "p\tr\n" * 60 + '"Go\tnow\n', ('"Go', "now")),
        ("speech.tsv", 'p\tr\n"Yes"\t"네"\n', ('"Yes"', '"네"')),
        ("two marks.tsv", '"Go\tp\nnow"\tr\n', ('now"', "r")),
        ("excel.tsv", 'p\tr\n"Yes, now"\t네\n', ("Yes, now", "네")),
        ("return.csv", "p,r\nx\ry,z\n", ("x\ry", "z")),
        ("same.tsv", "OK\tOK\n", ("OK", "OK")),
        ("sums.tsv", "12\t21\n", ("12", "21")),
        ("escaped.jsonl", json.dumps({"en": "I", "ko": unicodedata.normalize("NFD", "나는")}), ("I", "나는")),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_awkward_cells_read_as_they_were_meant(tmp_path, name, content, last):
    assert read(written(tmp_path / name, content))[-1] == last


def test_a_table_of_documents_may_have_a_title_semicolons_and_quoted_newlines(tmp_path):
    rows = [("My notes", ""), ("id", "text"), *((number, "One.\nTwo.") for number in range(3))]

    assert read(written(tmp_path / "a.csv", as_csv(rows, ";")), layout="documents") == [("One.", "Two.")] * 3


def test_files_of_unequal_length_are_refused_with_both_counts(tmp_path):
    with pytest.raises(InputError, match=r"a\.en has 2 lines but .*a\.ko has 1\."):
        read(written(tmp_path / "a.en", "Hello.\nThank you.\n"), written(tmp_path / "a.ko", "안녕하세요.\n"))


def test_columns_are_chosen_by_name_in_any_case_or_by_number(tmp_path):
    path = written(tmp_path / "a.csv", "id,EN,ko\n1,Hello,안녕\n")

    assert read(path, source="KO", target="en") == read(path, source="3", target="2") == [("안녕", "Hello")]
    with pytest.raises(InputError, match=r"lacks a column asked for .* 'id' .*'EN' .*'ko'"):
        read(path, source="de", target="en")


def test_an_uncertain_encoding_is_named_by_line_and_can_be_given(tmp_path):
    path = written(tmp_path / "a.tsv", "a\tb\nnice\tschön\n".encode("cp1252"))

    with pytest.raises(InputError, match=r"a\.tsv, line 2, .*data\.encoding"):
        read(path)
    assert read(path, encoding="cp1252")[1] == ("nice", "schön")


def test_utf_8_that_is_also_valid_cp949_is_read_as_utf_8(tmp_path):
    assert read(written(tmp_path / "a.tsv", "été\tà é\n" * 3)) == [("été", "à é")] * 3


@pytest.mark.parametrize("text", ["It’s late, and he’s gone.\tHe’ll be back.\n", "Größe\tÄpfel\n", "café\tthé\n"])
def test_western_text_is_never_taken_for_korean_or_for_utf_16(tmp_path, text):
    with pytest.raises(InputError, match="line 1, is not utf-8 text"):
        read(written(tmp_path / "a.tsv", text.encode("cp1252")))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "a\tb\nc\td\ne\n", "line 3, has 1 cells"),
        ("a.tsv", "a\tb\nc\td\ne\tf\tg\n", "line 3, has 3 cells"),
        ("a.csv", 'a,b\nc,"d\ne,f\n', "line 2, is not valid CSV"),
        ("a.jsonl", '{"a": "x", "b": "y"}\n{"a": "x"\n', "line 2, is not valid JSON"),
        ("a.json", '\n[{"a": "x", "b": "y"},\n{"a": }]', "line 3, is not valid JSON"),
        ("a.json", '[{"a": "x", "b": "y"}, 7]', "entry 2, is not a JSON object"),
        ("a.jsonl", '{"a": "x", "b": "y"}\n{"a": "x", "b": null}\n', 'line 2, has no text under "b"'),
        ("a.jsonl", '{"a":' * 100_000, "line 1, is nested hundreds"),
        ("a.tsv.gz", gzip.compress(TSV.encode())[:-20], "cannot be read"),
        ("a.txt", "one column\nonly\n", "lacks a column for the source or the target: it has column 1"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_broken_table_is_refused_at_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path / name, content))


plain_text = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"), max_size=12).map(
    lambda text: unicodedata.normalize("NFC", text)
)


@given(st.lists(plain_text), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-16"]), st.integers(4, 9))
def test_lines_come_back_wherever_the_chunks_end(texts, end, encoding, chunk):
    stream = io.BytesIO("".join(text + end for text in ["the first", *texts]).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_HEAD_BYTES", 4 * chunk)
        patch.setattr(lines, "_PIPE_BYTES", 4 * chunk)
        assert list(stream_lines(stream, "stdin")) == ["the first", *texts]


cell = st.text('ab 가,;"\n', min_size=1, max_size=8).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(cell, cell), min_size=1, max_size=8), st.sampled_from(",;"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, pairs, delimiter):
    path = written(tmp_path_factory.mktemp("csv") / "a.csv", as_csv([("en", "ko"), *pairs], delimiter))

    assert read(path) == pairs


@given(st.binary(max_size=60) | st.text('a,;\t"\n\r{}:', max_size=60), st.sampled_from(["csv", "tsv", "jsonl", "txt"]))
def test_any_bytes_give_pairs_or_a_message_that_names_the_file(tmp_path_factory, content, suffix):
    path = written(tmp_path_factory.mktemp("fuzz") / f"a.{suffix}", content)
    try:
        outcome = all(len(pair) == 2 for pair in read(path))
    except InputError as error:
        outcome = str(path) in str(error)

    assert outcome


@given(st.lists(plain_text | st.just("word " * 1000), max_size=30))
def test_the_passages_of_running_text_join_into_the_text(tmp_path_factory, texts):
    text = "".join(line + "\n" for line in ["first", *texts, "last"])
    path = written(tmp_path_factory.mktemp("text") / "a.txt", text)

    assert "".join(passage for (passage,) in read(path, layout="passages")) == text


def test_documents_end_at_blank_lines_and_sentences_at_lines_and_stops(tmp_path):
    path = written(tmp_path / "a.txt", "Mr. Kim came. He left!\n비가 온다. 춥다\n \n\nNext one\n")

    assert read(path, layout="documents") == [("Mr. Kim came.", "He left!", "비가 온다.", "춥다"), ("Next one",)]


def test_an_endless_line_is_refused_without_reading_it_all(tmp_path):
    path = tmp_path / "a.txt.gz"
    path.write_bytes(gzip.compress(b"a" * 2**24) * 64)  # A line of 1 GB.

    with pytest.raises(InputError, match="line 1, is over 16,777,216 characters"):
        next(read_lines(path))
