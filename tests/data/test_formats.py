"""Containers, markup and the shapes of JSON, conversations, tags and labelled lines."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

from tercet.config.schema import DataConfig
from tercet.data.corpora.named import open_corpus
from tercet.data.entities import Tagged
from tercet.data.layouts import UNLEARNT
from tercet.data.readers import lines, sources
from tercet.errors import InputError

PAIRS = [("Salt & pepper.", "소금과 후추."), ("It is late.", "늦었다."), ("We go home.", "집에 간다.")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS).encode()
OBJECTS = [{"en": source, "ko": target} for source, target in PAIRS]
ESCAPED = [(source.replace("&", "&amp;"), target) for source, target in PAIRS]


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(**members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def parquet(records, **options):
    pq.write_table(pa.Table.from_pylist(records, **options), buffer := io.BytesIO())
    return buffer.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("pairs")
    for row in [["My corpus"], [], ["No.", "원문", "번역문"], *([n, *pair] for n, pair in enumerate(PAIRS))]:
        sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def segments(side):
    return "".join(f'<seg id="{n}">{pair[side]}</seg>\n' for n, pair in enumerate(ESCAPED))


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def read(tmp_path):
    def read(files, layout="pairs", listed=None, **settings):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        paths = tuple(str(tmp_path / name) for name in listed or files)
        config = DataConfig(name="files", batch_tokens=1, length=8, train=paths, val=paths, test=paths, **settings)
        return list(open_corpus(config, layout).splits["train"]())

    return read


UNITS = "".join(
    f'<tu><tuv xml:lang="ko-KR"><seg>{ko}</seg></tuv><tuv xml:lang="EN-US"><seg><ph>{{b}}</ph>{en}</seg></tuv></tu>'
    for en, ko in ESCAPED
)
FORMATS = {
    "a.parquet": parquet([{"translation": one} for one in OBJECTS]),
    "a.xlsx": workbook(),
    "a.tsv.bz2": bz2.compress(TSV),
    "a.tsv.xz": lzma.compress(TSV),
    "unpacked.tsv.gz": TSV,
    "a.zip": zipped(**{"corpus/a.tsv": TSV, "corpus/README.md": "Hello", "__MACOSX/._a.tsv": "\0"}),
    "a.tgz": tarred(**{f"../a.{code}": "\n".join(one[code] for one in OBJECTS).encode() for code in ("en", "ko")}),
    "a.tmx": f'<?xml version="1.0" encoding="UTF-16"?><tmx><header srclang="en-US"/>{UNITS}</tmx>'.encode("utf-16"),
    "a.xml": f'<dataset><doc><ref lang="ko">{segments(1)}</ref><src lang="en">{segments(0)}</src></doc></dataset>',
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}, indent=1),
    "indented.json": "\n".join(json.dumps(one, indent=2) for one in OBJECTS),
    "by id.json": json.dumps({f"s{n}": one for n, one in enumerate(OBJECTS)}),
    "pandas.json": json.dumps({code: dict(enumerate(one[code] for one in OBJECTS)) for code in ("en", "ko")}),
    "rows.json": json.dumps(PAIRS),
    "json.txt": jsonl(*OBJECTS),
    "aligner.txt": TSV.replace(b"\t", b" ||| "),
    "joined.tsv": b"en\tko\n" + TSV.replace(b"It is", b"en\tko\nIt is"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_pairs(read, name):
    assert read({name: FORMATS[name]}) == PAIRS


def test_zstd_and_the_sgml_of_wmt_give_them_too(read, tmp_path):
    with xopen(tmp_path / "a.tsv.zst", "wb", threads=0) as file:
        file.write(TSV)
    source = f"<srcset><doc>\n{segments(0).replace('&amp;', '&')}</doc></srcset>"

    assert read({}, listed=["a.tsv.zst"]) == PAIRS
    assert read({"a.en.sgm": source, "a.ko.sgm": f"<refset><doc>\n{segments(1)}</doc></refset>"}) == PAIRS


def test_folders_globs_and_paths_into_archives_are_read_but_splits_never_mix(read):
    files = {"texts/b.txt": "two\n", "texts/a.txt": "one\n", "all.zip": zipped(**{"train.txt": "1", "test.txt": "2"})}

    assert read(files, "passages", ["texts"]) == read({}, "passages", ["texts/*.txt"]) == [("one\n",), ("two\n",)]
    assert read({}, "passages", ["all.zip/train.txt"]) == [("1\n",)]
    with pytest.raises(InputError, match=r"all\.zip holds several splits \(test, train\)"):
        read({}, "passages", ["all.zip"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"%PDF-1.7\n\xe2\xe3", "is a PDF document"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "older Office"),
        (zipped(**{"word/document.xml": ""}), "is a Word document"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html><body>404", "is a web page"),
        (b'<?xml version="1.0"?><xliff/>', "is XML, but neither TMX"),
        (bytes(range(1, 9)) + b"\x00\x00\x00\x90\xff" * 9, "is a binary file"),
        (FORMATS["a.parquet"][:-20], "cannot be read"),
        (FORMATS["a.zip"][:-20], "cannot be read"),
        (FORMATS["a.tsv.xz"][:-20], "cannot be read"),
        (b"\x28\xb5\x2f\xfd" + b"damaged" * 9, "cannot be read"),
        (b"<tmx><tu></tmx>", "is not valid XML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_by_its_true_name(read, content, message):
    with pytest.raises(InputError, match=f"a.data .*{message}"):
        read({"a.data": content})


def test_an_array_on_one_line_may_be_longer_than_a_line_but_not_than_the_limit(read, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 100)

    assert read({"a.json": json.dumps(OBJECTS * 9)}) == PAIRS * 9
    monkeypatch.setattr(lines, "MAX_WHOLE_BYTES", 1000)
    with pytest.raises(InputError, match="would be read whole, and is over 1,000 bytes"):
        read({}, listed=["a.json"])


@pytest.mark.parametrize("layout", ["pairs", "passages", "labelled", "tagged", "questions", "dialogues"])
@pytest.mark.parametrize("name", ["a.json.gz", "a.zip", "a.tgz"])
def test_a_file_that_unpacks_beyond_all_measure_is_refused_by_every_reader(read, monkeypatch, layout, name):
    monkeypatch.setattr(sources, "FREE_BYTES", 2**16)
    blank = b" \n" * 2**18
    with pytest.raises(InputError, match="over 100 times its size"):
        read({name: {"a.zip": zipped(a=blank), "a.tgz": tarred(a=blank)}.get(name) or gzip.compress(blank)}, layout)


def test_so_is_parquet_that_stores_one_long_value_for_many_rows(read, monkeypatch):
    monkeypatch.setattr(sources, "FREE_BYTES", 2**16)
    with pytest.raises(InputError, match="over 100 times its size"):
        read({"a.parquet": parquet([{"text": "word " * 200}] * 2000)}, "passages")


ASKED = {"role": "user", "content": "Hi"}


@pytest.mark.parametrize(
    "record",
    [
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]},
        {"messages": [ASKED, {"role": "assistant", "content": [{"type": "text", "text": "Yo"}], "weight": 1}]},
        [ASKED, {"role": "assistant", "content": "Yo"}],
        {"id": "task_0", "instruction": "Hi", "instances": [{"input": "", "output": "Yo"}]},
        {"instruction": "Hi", "context": "", "response": "Yo", "system": "", "history": []},
    ],
)
def test_conversations_read_alike(read, record):
    assert read({"a.jsonl": jsonl(record, record)}, "dialogues") == [("User: Hi", "Assistant: Yo")] * 2


def test_masked_replies_and_earlier_turns_are_kept_and_tools_and_images_refused_at_their_turn(read):
    def chat(*replies):
        messages = [ASKED, *({"role": "assistant"} | reply for reply in replies)]
        return read({"a.jsonl": jsonl({"messages": messages})}, "dialogues")

    alpaca = {"instruction": "Hi", "input": "you", "output": "Yo", "system": "Be brief", "history": [["A", "B"]]}

    assert chat({"content": "No", "weight": 0}, {"content": "Yo"})[0][1:] == (
        f"{UNLEARNT}Assistant: No",
        "Assistant: Yo",
    )
    assert read({"b.json": json.dumps([alpaca])}, "dialogues") == [
        ("System: Be brief", "User: A", "Assistant: B", "User: Hi\nyou", "Assistant: Yo")
    ]
    with pytest.raises(InputError, match="entry 1, turn 2, calls a tool"):
        chat({"content": None, "tool_calls": [{"id": "1"}]})
    with pytest.raises(InputError, match="turn 2, has a part of the type image_url"):
        chat({"content": [{"type": "image_url"}]})


WORDS, TAGS = ["Ann", "Lee", "Jr", "sleeps"], ["B-PER", "I-PER", "I-PER", "O"]
NAMES = {"info": {"features": {"ner_tags": {"feature": {"names": ["O", "B-PER", "I-PER"], "_type": "ClassLabel"}}}}}
TAGGED = {
    "bmes.txt": "Ann B-PER\nLee M-PER\nJr E-PER\nsleeps O\n",
    "bare.txt": "WORD\tTAG\nAnn\tPER\nLee\tPER\nJr\tPER\nsleeps\tO\n",
    "suffixes.tsv": "1\tAnn\tPER_B\n2\tLee\tPER_I\n3\tJr\tPER_I\n4\tsleeps\t-\n",
    "after.iob2": "# id = 1\n1\tAnn\tB-PER\t-\n2\tLee\tI-PER\t-\n3\tJr\tI-PER\t-\n4\tsleeps\tO\t-\n",
    "nested.tsv": "Ann\tB-PER\tO\nLee\tI-PER\tB-LOC\nJr\tI-PER\tO\nsleeps\tO\tO\n",
    "quoted.tsv": "".join(f'"{n}"\t"{WORDS[n]}"\t"{TAGS[n]}"\n' for n in range(4)),
    "chunks.txt": "Ann B-NP B-PER\nLee I-NP I-PER\nJr I-NP I-PER\nsleeps B-VP O\n",
    "tokens.jsonl": jsonl({"ner_tags": TAGS, "pos_tags": TAGS[::-1], "tokens": WORDS}),
    "spans.jsonl": jsonl({"text": " ".join(WORDS), "label": [[0, 10, "PER"]]}) * 2,
    "lists.csv": f'tokens,tags\n"{WORDS}","{TAGS}"\n',
    "a.parquet": parquet([{"tokens": WORDS, "ner_tags": [1, 2, 2, 0]}], metadata={"huggingface": json.dumps(NAMES)}),
}


@pytest.mark.parametrize("name", TAGGED)
def test_tagged_files_read_alike(read, name):
    assert Tagged.of(read({name: TAGGED[name]}, "tagged")[0])[:2] == ("Ann Lee Jr sleeps", [(0, 10, "PER")])


@pytest.mark.parametrize(
    "line", ["{1};{0}", '"{1}";{0};', "{0};{1}", "{1},{0}", "{1} __label__{0}", "__label__{0} {1}"]
)
def test_labelled_lines_read_alike(read, line):
    records = [("pos", "a fine day; or so"), ("neg", "the rain, again"), ("pos", "a good book")] * 2

    assert read({"a.txt": "".join(line.format(*record) + "\n" for record in records)}, "labelled") == records


def test_fasttext_may_give_any_number_of_labels_and_a_folder_one(read):
    found = read({"a.txt": "__label__a __label__b both\nneither\n"}, "labelled")
    folders = {"reviews/pos/1.txt": "So good", "reviews/neg/1.txt": "So\nbad"}

    assert found == [('["a", "b"]', "both"), ("[]", "neither")]
    assert read(folders, "labelled", ["reviews"]) == [("neg", "So\nbad"), ("pos", "So good")]


def test_hard_wrapped_prose_gives_whole_sentences_and_lines_of_sentences_stay(read):
    wrapped = "The baker likes a lamp. The baker hates\na lamp. My neighbour likes a lamp. My\nneighbour hates it.\n\n"
    unpunctuated = "the baker likes a lamp\nthe pilot hates a drum\nthe child likes a boat\n\n"

    assert read({"a.txt": wrapped * 3}, "documents")[0][1::2] == ("The baker hates a lamp.", "My neighbour hates it.")
    assert read({"b.txt": unpunctuated * 3}, "documents")[0] == tuple(unpunctuated.strip().split("\n"))


def test_datasets_serves_every_text_task(tmp_path):
    datasets = pytest.importorskip("datasets")
    row = {"text": "So good", "label": 1, "tokens": WORDS, "ner_tags": TAGS, "context": "By Ann", "question": "Who?"}
    row |= {"answers": {"text": ["Ann"], "answer_start": [3]}, "messages": [ASKED, {"role": "gpt", "content": "Yo"}]}
    rows = datasets.Dataset.from_list([row]).cast_column("label", datasets.ClassLabel(names=["neg", "pos"]))
    datasets.DatasetDict(train=rows, validation=rows, test=rows).save_to_disk(tmp_path)
    config = DataConfig(name="datasets", batch_tokens=1, length=8, path=str(tmp_path))
    layouts = ("labelled", "tagged", "questions", "dialogues")

    assert [next(iter(open_corpus(config, layout).splits["train"]()))[:2] for layout in layouts] == [
        ("pos", "So good"),
        ("Ann Lee Jr sleeps", '[[[0, 10, "PER"]], false]'),
        ("Who?", "By Ann"),
        ("User: Hi", "Assistant: Yo"),
    ]


@pytest.mark.parametrize(("name", "pack"), [("many.zip", zipped), ("many.tgz", tarred)])
def test_an_archive_of_too_many_files_is_refused(read, monkeypatch, name, pack):
    monkeypatch.setattr(sources, "MAX_MEMBERS", 2)

    with pytest.raises(InputError, match=f"{name} holds over 2 files"):
        read({name: pack(a=TSV, b=TSV, c=TSV)})
