"""What a reader mends, what it leaves out, and where it asks. Whatever a refusal offers can be pasted."""

import json
import random
import re
import shlex
import textwrap
from pathlib import Path

import openpyxl
import pytest
import yaml

from tercet.config.schema import DataConfig
from tercet.config.validation import validate
from tercet.data.corpora.named import open_corpus
from tercet.data.dataset import Dataset
from tercet.data.entities import Tagged
from tercet.data.questions import Question
from tercet.errors import InputError

N = 24
ENGLISH = [f"The ferry leaves pier {n} at dawn." for n in range(N)]
KOREAN = [f"배는 새벽에 {n}번 부두를 떠난다." for n in range(N)]
MOODS = ["calm", "rough"] * (N // 2)
PAIRS = list(zip(ENGLISH, KOREAN, strict=True))
LABELLED = list(zip(MOODS, ENGLISH, strict=True))
CHATS = [(f"User: {asked}", f"Assistant: {reply}") for asked, reply in PAIRS]


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, lines):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        spelt = (line if isinstance(line, str) else json.dumps(line, ensure_ascii=False) for line in lines)
        (tmp_path / name).write_text("".join(line + "\n" for line in spelt))
        return name

    return write


def rows(*columns):
    return ["\t".join(map(str, row)) for row in zip(*columns, strict=True)]


def config(train, **settings):
    return validate(DataConfig, {"name": "files", "batch_tokens": 1, "length": 8, "train": train} | settings, "data")


def corpus(layout, train, **settings):
    return open_corpus(config(train, **settings), layout)


def read(layout, train, **settings):
    return list(corpus(layout, train, **settings).splits["train"]())


def offered(layout, train, **settings):
    """The settings of each reading that a refusal lists."""
    with pytest.raises(InputError, match="Add the setting that fits") as refusal:
        read(layout, train, **settings)
    lines = str(refusal.value).rpartition("fits:\n\n")[2].splitlines()
    words = (shlex.split(re.split(" {3,}", line.strip())[0]) for line in lines)
    return [{key[5:]: yaml.safe_load(value) for key, value in (word.split("=") for word in line)} for line in words]


def workbook(name, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, cells in sheets.items():
        sheet = book.create_sheet(title)
        for row in cells:
            sheet.append(row)
    book.save(name)
    return name


def test_a_refusal_shows_the_first_rows_as_a_table_and_each_reading(write):
    write("a.tsv", ["Stiff talk\tLoose talk", *rows(ENGLISH, KOREAN)])

    with pytest.raises(InputError) as refusal:
        read("pairs", "a.tsv")

    assert str(refusal.value).splitlines() == [
        "a.tsv may or may not begin with a header:",
        "",
        "  Stiff talk                | Loose talk",
        *(f"  The ferry leaves pier {n} … | {KOREAN[n]}" for n in range(3)),
        "",
        "Add the setting that fits:",
        "",
        "  data.header=true    the first row names the columns",
        "  data.header=false   it is an example",
    ]


def test_a_row_that_may_be_a_header_is_read_as_the_user_says_and_other_splits_follow(write):
    write("a.tsv", ["Stiff talk\tLoose talk", *rows(ENGLISH, KOREAN)])
    as_header, as_example = offered("pairs", "a.tsv")

    assert read("pairs", "a.tsv", **as_header) == PAIRS
    assert read("pairs", "a.tsv", **as_example) == [("Stiff talk", "Loose talk"), *PAIRS]
    bare = write("b.tsv", rows(ENGLISH, KOREAN))
    assert len(list(corpus("pairs", bare, test="a.tsv").splits["test"]())) == N + 1


@pytest.mark.parametrize("header", ["english\twelsh", "fr\twol", "Stiff talk\tTranslation"])
def test_one_usual_name_in_a_row_of_names_above_sentences_leaves_no_doubt(write, header):
    assert read("pairs", write("a.tsv", [header, *rows(ENGLISH, ENGLISH[::-1])]))[0] == (ENGLISH[0], ENGLISH[-1])


@pytest.mark.parametrize("first", [("Hello", "안녕"), ("Go.", "Geh.")])
def test_a_short_first_pair_is_no_header(write, first):
    assert read("pairs", write("a.tsv", ["\t".join(first), *rows(ENGLISH, KOREAN)])) == [first, *PAIRS]


@pytest.mark.parametrize(("layout", "expected"), [("dialogues", CHATS), ("pairs", PAIRS)])
def test_a_topic_in_front_of_two_texts_is_not_taken_for_one_of_them(write, layout, expected):
    topics = [f"Boats, part {n // 2} of the tour" for n in range(N)]
    write("a.tsv", ["Theme\tGuest\tHost", *rows(topics, ENGLISH, KOREAN)])
    readings = offered(layout, "a.tsv", header=True)

    assert {"source": "Guest", "target": "Host"} in readings
    assert read(layout, "a.tsv", source="Guest", target="Host") == expected


def test_two_texts_of_unusual_names_may_be_a_pair(write):
    write("a.tsv", ["앞 문장\t뒤 문장\tlabel", *rows(ENGLISH, KOREAN, MOODS)])
    *_, as_pair = offered("labelled", "a.tsv")

    assert read("labelled", "a.tsv", **as_pair) == list(zip(MOODS, ENGLISH, KOREAN, strict=True))


def test_a_list_of_notes_on_a_text_is_not_taken_for_the_texts(write):
    write("a.jsonl", [{"remark": text, "topic": mood, "places": [{"text": "pier"}]} for mood, text in LABELLED])

    assert read("labelled", "a.jsonl") == LABELLED


def test_a_nul_is_named_with_its_line_and_utf_16_without_a_mark_can_be_declared(write, tmp_path):
    write("a.txt", [*ENGLISH[:2], "A \0 here.", *ENGLISH])
    (tmp_path / "b.txt").write_bytes("안녕 world\n".encode("utf-16-le"))

    with pytest.raises(InputError, match=r"a\.txt, line 3, has a NUL character"):
        read("passages", "a.txt")
    assert read("passages", "b.txt", encoding="utf-16-le") == [("안녕 world\n",)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp949", "utf-16", "utf-32"])
def test_a_file_is_decoded_though_the_sample_of_it_ends_inside_a_character(tmp_path, encoding):
    for shift in range(3):
        lines = [f"{'x' * shift}가\t나", *rows(KOREAN, KOREAN) * 200]
        (tmp_path / "a.jsonl").write_bytes(
            "\n".join(json.dumps([line], ensure_ascii=False) for line in lines).encode(encoding)
        )

        assert read("passages", "a.jsonl")[-1] == (f"{lines[-1]}\n\n",)


def test_rows_of_totals_are_left_out_at_the_end_only_and_a_warm_cache_remembers_it(write, monkeypatch):
    write("a.tsv", ["text\tscore", "average\t3.5", *rows(ENGLISH, range(N)), "합계\t1,276.0", "Average:\t11.5"])
    write("b.tsv", ["My pairs", "en\tko", *rows(ENGLISH, KOREAN), "en\tko", "Total\t24"])
    expected = {"train": {"rows above the header": 1, "repeats of the header": 1, "rows of totals": 1}}

    assert [text for _, text in read("labelled", "a.tsv")] == ["average", *ENGLISH]
    assert Dataset(config("b.tsv"), "pairs").left_out == expected
    monkeypatch.setattr("tercet.data.left_out.LeftOut.add", lambda *arguments: None)
    assert Dataset(config("b.tsv"), "pairs").left_out == expected


def folders(write, root, labels):
    for number, text in enumerate(ENGLISH):
        write(f"{root}/{labels[number % len(labels)]}/{number:02}.txt", [text])
    return root


def test_folders_are_labels_beside_loose_files_and_when_each_is_listed(write):
    write("sea/links.txt", ["https://example.org/1"])
    found = corpus("labelled", folders(write, "sea", ["calm", "rough"]))

    assert sorted(found.splits["train"]()) == sorted(read("labelled", ["sea/calm", "sea/rough"])) == sorted(LABELLED)
    assert found.left_out.by_split() == {"train": {"files outside the labels' folders": 1}}


def test_a_folder_that_only_training_has_is_no_class_unless_the_user_says(write):
    def labels(train, **settings):
        return sorted({label for label, _ in read("labelled", train, test="test", **settings)})

    folders(write, "test", ["calm", "rough"])
    without, whole = offered("labelled", folders(write, "a", ["calm", "rough", "spare"]), test="test")

    assert labels(folders(write, "b", ["calm", "rough", "unlabeled"])) == labels("a", **without) == ["calm", "rough"]
    assert labels("a", **whole) == ["calm", "rough", "spare"]


def test_the_first_words_of_plain_sentences_are_not_taken_for_labels(write):
    write("a.txt", [*ENGLISH, *(f"A gull sees the ferry at a pier {n}." for n in range(N))])
    with pytest.raises(InputError, match=r"(?s)may not be labels.*data\.target=1"):
        read("labelled", "a.txt")

    assert read("labelled", "a.txt", target="1")[0] == ("The", ENGLISH[0][4:])


@pytest.mark.parametrize("labels", [MOODS, ["very calm", "very rough"] * (N // 2), [f"{n}.5" for n in range(N)]])
def test_texts_and_their_labels_may_be_aligned_files_in_either_order(write, labels):
    files = [write("x.txt", KOREAN), write("y.txt", labels)]

    assert read("labelled", files) == read("labelled", files[::-1]) == list(zip(labels, KOREAN, strict=True))
    with pytest.raises(InputError, match=r"y\.txt has 23 lines but x\.txt has 24"):
        read("labelled", ["x.txt", write("y.txt", labels[1:])])


def test_the_header_of_a_test_file_without_labels_is_no_example(write):
    write("a.tsv", ["remark\tsea", *rows(ENGLISH, MOODS)])
    found = corpus("labelled", "a.tsv", target="sea", test=write("b.tsv", ["remark", "Calm, for now", *KOREAN]))

    assert found.unlabelled == [("Calm, for now",), *zip(KOREAN)]


def test_examples_without_a_label_are_left_out_only_if_the_user_says(write):
    write("a.tsv", ["text\tlabel", "Unsure\t", *rows(ENGLISH, MOODS)])

    assert read("labelled", "a.tsv", **offered("labelled", "a.tsv")[0]) == LABELLED


def test_training_never_takes_the_sheet_named_test_for_being_the_largest():
    assert read("pairs", workbook("a.xlsx", Sheet1=PAIRS[:2], test=PAIRS[2:])) == PAIRS[:2]


def test_numbered_labels_get_their_names_also_in_a_later_file_that_lacks_some(write):
    write("a.tsv", ["text\tlabel", *rows(ENGLISH, [1, 2, 3] * (N // 3))])
    write("b.tsv", ["text\tlabel", *rows(ENGLISH, [2] * N)])
    names = {"label_names": ["low", "mid", "high"]}
    trained = corpus("labelled", "a.tsv", **names, keep_labels=["low", 3])
    later = open_corpus(config(None, test="b.tsv", **names), "labelled", trained.columns)

    assert [label for label, _ in trained.splits["train"]()] == ["low", "high"] * (N // 3)
    assert {label for label, _ in later.splits["test"]()} == {"mid"}


def test_splits_may_be_the_keys_of_a_json_file_or_the_sheets_of_a_workbook(write):
    table = [["text", "label"], *(record[::-1] for record in LABELLED)]
    parts = {"Test": table[:1] + table[9:], "Train": table[:7], "dev": table[:1] + table[7:9], "notes": [["Hi", "you"]]}

    for name in (write("a.json", [parts]), workbook("a.xlsx", **parts)):
        found = corpus("labelled", name)
        assert [list(split()) for split in found.splits.values()] == [LABELLED[:6], LABELLED[6:8], LABELLED[8:]]
        assert found.left_out.by_split() == {"train": {"other sheets or lists": 1}}
        assert read("labelled", name, sheet="test") == LABELLED[8:]


def test_among_sheets_of_other_names_the_user_chooses():
    workbook("a.xlsx", **{"첫 해": PAIRS[:8], "Later": PAIRS[8:]})

    assert [read("pairs", "a.xlsx", **reading) for reading in offered("pairs", "a.xlsx")] == [PAIRS[:8], PAIRS[8:]]
    with pytest.raises(InputError, match="has no sheet or list 'Soon'"):
        read("pairs", "a.xlsx", sheet="Soon")


def test_a_stray_cell_far_to_the_right_does_not_widen_the_table():
    cells = [["en", "ko"], *map(list, PAIRS * 20)]
    cells[3] = [*cells[3], *[None] * 16_000, "oops"]
    found = corpus("pairs", workbook("a.xlsx", pairs=cells))

    assert (found.columns.names, list(found.splits["train"]())) == (("en", "ko"), PAIRS * 20)
    assert found.left_out.by_split() == {"train": {"stray cells beside the table": 1}}


def test_records_in_nested_lists_are_read_by_their_names_or_asked_about(write):
    def talks(source, target):
        lines = [
            {"no": 1, "ko_speaker": f"Mr. Kim, pilot {len(english)}", source: english, target: korean}
            for english, korean in PAIRS
        ]
        return [
            {"about": f"A day at sea {n}", "place": f"On deck {n}", "lines": lines[n : n + 6]} for n in range(0, N, 6)
        ]

    write("b.jsonl", talks("said", "meant"))
    [reading] = offered("pairs", "b.jsonl")

    assert read("pairs", write("a.json", [{"talks": talks("english", "korean")}])) == PAIRS
    assert read("pairs", "b.jsonl", source="said", target="meant") == PAIRS
    assert reading == {"sheet": "lines"}
    assert {"source": "said", "target": "meant"} in offered("pairs", "b.jsonl", **reading)


def conversation(asked, reply, **fields):
    return {"messages": [{"role": "user", "content": asked}, {"role": "assistant", "content": reply}], **fields}


def test_replies_that_are_marked_as_bad_are_not_learnt(write):
    marks = [n % 3 > 0 for n in range(N)]
    good = [chat for chat, mark in zip(CHATS, marks, strict=True) if mark]
    write("a.jsonl", [conversation(*pair, kto_tag=mark) for pair, mark in zip(PAIRS, marks, strict=True)])
    write("b.tsv", ["prompt\tcompletion\tlabel", *rows(ENGLISH, KOREAN, marks)])
    write("c.tsv", ["prompt\tcompletion\tlabel", *rows(ENGLISH, KOREAN, map(int, marks))])

    assert read("dialogues", "a.jsonl") == read("dialogues", "b.tsv") == good
    assert [read("dialogues", "c.tsv", **reading) for reading in offered("dialogues", "c.tsv")] == [good, CHATS]
    assert corpus("dialogues", "a.jsonl").left_out.by_split() == {"train": {"conversations marked as bad": N // 3}}


@pytest.mark.parametrize("part", [{"type": "text", "value": KOREAN[0]}, {"type": "output_text", "content": KOREAN[0]}])
def test_the_text_of_a_part_may_stand_under_any_usual_key(write, part):
    assert read("dialogues", write("a.jsonl", [conversation(ENGLISH[0], [part])] * 2)) == CHATS[:1] * 2


def entities(name, **settings):
    text, found, _ = Tagged.of(read("tagged", name, **settings)[0])
    return [(text[start:end], label) for start, end, label in found]


SENTENCE = "🚢🚢 Mira Sol sails to Busan"


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.conll", ["Mira B-PER", "Sol I-PER", "sails B-O", "to I-O", "Busan B-LOC"]),
        (
            "a.txt",
            [
                "; Mira Sol to Busan",
                "$<Mira Sol:PER> to",
                *rows("1234", ["Mira", "Sol", "to", "Busan"], ["B_PER", "I", "O", "B_LOC"]),
            ],
        ),
        ("a.json", [{"text": SENTENCE, "label": [[5, 13, "PER"], [23, 28, "LOC"]]}]),
        ("a.json", [{"text": SENTENCE, "label": [[3, 11, "PER"], [12, 17, "O"], [21, 26, "LOC"]]}]),
        (
            "a.json",
            [
                {
                    "text": SENTENCE,
                    "spans": [
                        {"text": "Mira Sol", "start": 9, "end": 17, "label": "PER"},
                        {"name": "Busan", "span": [22, 27], "type": "LOC"},
                    ],
                }
            ],
        ),
    ],
)
def test_entities_are_found_however_their_tags_are_spelt_and_their_offsets_counted(write, name, lines):
    assert entities(write(name, lines)) == [("Mira Sol", "PER"), ("Busan", "LOC")]
    assert entities(name, keep_labels="LOC") == [("Busan", "LOC")]


def test_numbered_tags_get_their_names(write):
    write("a.json", [{"tokens": ["Mira", "Sol", "sails"], "ner_tags": [1, 2, 0]}])

    assert entities("a.json", label_names=["O", "B-PER", "I-PER"]) == [("Mira Sol", "PER")]


def test_an_answer_that_is_counted_in_utf_16_is_not_taken_for_a_nearer_copy(write):
    write("a.json", [{"context": "🚢🚢🚢 no no", "question": "Aye?", "answers": [{"text": "no", "answer_start": 10}]}])

    assert Question.of(read("questions", "a.json")[0]).answers == [(7, 9)]


@pytest.mark.parametrize(("line", "lost"), [(37, 1), (451, 2)])
def test_files_that_slip_are_refused_at_that_line_unless_the_user_insists(write, line, lost):
    lengths = random.Random(0).choices(range(1, 30), k=600)
    sources, targets = ["sea " * n for n in lengths], ["바다 " * n for n in lengths]
    files = [write("a.en", sources), write("a.ko", targets[: line - 1] + targets[line - 1 + lost :] + ["끝"] * lost)]

    with pytest.raises(InputError, match=f"slips out of line near line .*target {lost} above") as refusal:
        read("pairs", files)
    assert int(re.search(r"line (\d+)", str(refusal.value))[1]) == pytest.approx(line, abs=2)
    assert len(read("pairs", files, **offered("pairs", files)[0])) == 600
    assert len(read("pairs", [files[0], write("b.en", [*sources[1:], "end"])])) == 600  # A dialogue, turn by turn.


@pytest.mark.parametrize(
    ("layout", "name", "settings"),
    [
        ("pairs", "a.tsv", {"sheet": "one"}),
        ("pairs", "a.tsv", {"keep_labels": "calm"}),
        ("pairs", "a.tsv", {"pair": "2"}),
        ("pairs", "a.jsonl", {"header": True}),
        ("passages", "a.txt", {"source": "text"}),
        ("labelled", "a.tsv", {"check_alignment": False}),
        ("labelled", "a.tsv", {"keep_labels": ["calm", "ruff"]}),
        ("labelled", "a.tsv", {"label_names": ["one", "two"]}),
    ],
)
def test_a_setting_that_cannot_act_is_refused(write, layout, name, settings):
    write(
        name, [{"en": english, "ko": korean} for english, korean in PAIRS] if "json" in name else rows(ENGLISH, MOODS)
    )

    with pytest.raises(InputError, match=f"data.{min(settings)}"):
        read(layout, name, **settings)


@pytest.fixture
def module(write, tmp_path):
    """Write a module of a name that no other test has imported."""
    name = "reader_" + re.sub(r"\W", "_", tmp_path.name)
    return lambda code: write(f"{name}.py", [code])[:-3] + ".read"


@pytest.mark.parametrize(
    ("layout", "line", "expected"),
    [
        ("pairs", "Calm sea|잔잔한 바다", ("Calm sea", "잔잔한 바다")),
        ("passages", "7|Calm sea", ("Calm sea\n\n",)),
        ("labelled", "Calm sea|good", ("good", "Calm sea")),
        ("dialogues", "Calm?|Yes", ("User: Calm?", "Assistant: Yes")),
        ("tagged", "Mira sails|B-PER O", ("Mira sails", '[[[0, 4, "PER"]], false]')),
        ("questions", "By Mira|Mira", ("Who?", "By Mira", "[[3, 7]]")),
    ],
)
def test_the_function_that_a_refusal_shows_reads_its_layout(write, module, layout, line, expected):
    with pytest.raises(InputError, match=r"data\.reader=mine\.read") as refusal:
        read(layout, write("a.pdf", ["%PDF-1.7"]))
    reader = module(textwrap.dedent(str(refusal.value).partition("mine.read:")[2]))

    assert [record[: len(expected)] for record in read(layout, write("a.odd", [line]), reader=reader)] == [expected]


def test_the_manuals_reader_reads_cells_in_single_quotes(write, module):
    manual = (Path(__file__).parents[2] / "docs/data.md").read_text()
    reader = module(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])

    assert read("labelled", write("a.csv", ["calm;'Flat; \"glassy\", even.'", "rough;Waves."]), reader=reader) == [
        ("calm", 'Flat; "glassy", even.'),
        ("rough", "Waves."),
    ]


def test_a_reader_gets_any_file_and_its_source_counts_for_the_cache(write, module):
    code = "def read(path):\n    yield {'text': path.read_text()[:%d]}"
    write("a.pdf", ["%PDF-1.7"])
    first = corpus("passages", "a.pdf", reader=module(code % 4))

    assert list(first.splits["train"]()) == [("%PDF\n\n",)]
    assert corpus("passages", "a.pdf", reader=module(code % 40)).content != first.content


def test_a_fault_in_a_reader_is_named_with_its_line(write, module):
    reader = module("def read(path):\n    yield {'text': 'One'}\n    yield {'text': 1 / 0}")

    with pytest.raises(InputError, match=r"failed on a\.txt.*line 3 of .*ZeroDivisionError"):
        read("passages", write("a.txt", ["x"]), reader=reader)


@pytest.mark.parametrize("delimiter", "\t|")
def test_cells_of_several_lines_with_commas_do_not_hide_the_separator(write, delimiter):
    replies = [f"Well, then.\nFirst, {text}\nAnd rest." for text in ENGLISH]
    lines = (f'{asked}{delimiter}"{reply}"' for asked, reply in zip(KOREAN, replies, strict=True))

    assert read("pairs", write("a.tsv", [f"ko{delimiter}en", *lines])) == list(zip(KOREAN, replies, strict=True))


def test_the_keys_of_a_history_of_objects_are_not_taken_for_turns(write):
    write("a.jsonl", [{"question": "Calm?", "answer": "Yes", "history": [{"user": "Hi", "bot": "Yo"}]}] * 2)

    with pytest.raises(InputError, match="has the history"):
        read("dialogues", "a.jsonl")


def test_nan_is_a_missing_value_and_not_the_word(write, module):
    records = [{"instruction": asked, "input": float("nan"), "output": reply} for asked, reply in PAIRS]
    reader = module("import json\ndef read(path):\n    return json.loads(path.read_text())")

    assert read("dialogues", write("a.jsonl", records)) == read("dialogues", write("a.json", [records])) == CHATS
    assert read("dialogues", "a.json", reader=reader) == CHATS


def test_messages_under_an_unusual_name_are_read_by_the_setting_that_is_offered(write):
    write("a.jsonl", [{"talk": conversation(*pair)["messages"]} for pair in PAIRS])

    assert read("dialogues", "a.jsonl", **offered("dialogues", "a.jsonl")[0]) == CHATS


@pytest.mark.parametrize("start", [2, 3])
def test_an_entity_between_an_emoji_and_a_particle_is_found_however_its_offsets_count(write, start):
    write("a.json", [{"text": "🚢 부산에 간다", "label": [[start, start + 2, "LOC"]]}])

    assert entities("a.json") == [("부산", "LOC")]


def test_the_words_of_a_conll_file_may_follow_an_id(write):
    write("a.conll", ["s1\tMira\tB-PER", "s1\tsails\tO"])

    assert entities("a.conll", source="2") == [("Mira", "PER")]
    with pytest.raises(InputError, match=r"data\.source is 1 or 2"):
        entities("a.conll", source="word")


def test_a_question_that_is_spelt_as_not_impossible_keeps_its_answer(write):
    answers = [{"text": "Mira", "answer_start": 3}]
    write("a.json", [{"context": "By Mira", "question": "Who?", "answers": answers, "is_impossible": "False"}])

    assert Question.of(read("questions", "a.json")[0]).answers == [(3, 7)]


def test_a_sheet_named_test_is_that_split_whichever_sheet_trains():
    workbook("a.xlsx", train=PAIRS[:8], more=PAIRS[8:16], test=PAIRS[16:])
    found = corpus("pairs", "a.xlsx", sheet="more")

    assert [list(split()) for split in found.splits.values()] == [PAIRS[8:16], PAIRS[16:]]
    assert found.left_out.by_split() == {"train": {"other sheets or lists": 1}}


def test_among_several_lists_under_the_key_of_a_split_the_user_chooses(write):
    records = [{"en": english, "ko": korean} for english, korean in PAIRS]
    write("a.json", [{"train": {"news": records[:12], "talk": records[12:20]}, "test": records[20:]}])

    assert [read("pairs", "a.json", **reading) for reading in offered("pairs", "a.json")] == [PAIRS[:12], PAIRS[12:20]]


def test_a_name_that_hydra_would_take_for_a_number_is_offered_in_quotes():
    workbook("a.xlsx", **{"2031_01": PAIRS[:8], "2031_02": PAIRS[8:]})

    assert offered("pairs", "a.xlsx") == [{"sheet": "2031_01"}, {"sheet": "2031_02"}]


def test_folders_of_splits_with_korean_names_are_not_taken_for_labels(write):
    with pytest.raises(InputError, match=r"holds several splits \(테스트, 학습\)"):
        read("labelled", folders(write, "sea", ["학습/calm", "학습/rough", "테스트/calm", "테스트/rough"]))


def test_the_texts_in_the_folders_of_labels_may_have_a_suffix_in_capitals(write):
    for number, (mood, text) in enumerate(LABELLED):
        write(f"sea/{mood}/{number}.TXT", [text])

    assert sorted(read("labelled", "sea")) == sorted(LABELLED)


def test_prices_that_all_differ_are_not_passed_over_as_ids(write):
    rows = [f"{text.replace(',', '')},{1000 + 37 * at},{at % 3}" for at, text in enumerate(ENGLISH)]
    write("a.csv", ["description,price,rooms", *rows])

    assert {reading["target"] for reading in offered("labelled", "a.csv")} == {"price", "rooms"}


def test_the_reference_is_the_target_and_not_a_machines_translation(write):
    rows = [f"{english}\t{korean[::-1]}\t{korean}" for english, korean in PAIRS]

    assert read("pairs", write("a.tsv", ["src\tmt\tref", *rows])) == PAIRS


def test_a_short_claim_is_read_with_its_long_evidence(write):
    records = [{"claim": text, "evidence": " ".join([text] * 4), "label": mood} for mood, text in LABELLED]

    assert read("labelled", write("a.jsonl", records)) == [(r["label"], r["claim"], r["evidence"]) for r in records]


@pytest.mark.parametrize("heading", ["EN|Ko", "---|---", ":--- | :---:"])
def test_a_header_in_another_case_or_the_rule_below_one_is_no_example(write, heading):
    assert read("pairs", write("a.txt", ["en|ko", heading, *map("|".join, PAIRS)])) == PAIRS


def test_a_space_before_a_quoted_cell_does_not_make_its_quote_marks_text(write):
    rows = [f'"{english}", "{korean}"' for english, korean in PAIRS]

    assert read("pairs", write("a.csv", ["en, ko", *rows])) == PAIRS
