"""The rule for columns: what is read as what, and what is said about it."""

import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet.config.schema import DataConfig
from tercet.data.dataset import Dataset
from tercet.errors import InputError

N = 12
COLUMNS = {
    "en": [f"The cat sees {n} birds." for n in range(N)],
    "ko": [f"고양이가 새 {n}마리를 본다." for n in range(N)],
    "mood": ["glad", "sad"] * (N // 2),
    "shop": ["north", "south", "east"] * (N // 3),
    "stars": ["1", "2", "3"] * (N // 3),
    "row": [str(n) for n in range(N)],
    "code": [f"task_{n}" for n in range(N)],
    "posted": [f"2031-03-{n + 1:02}T10:00:00Z" for n in range(N)],
    "page": [f"https://example.org/articles/read?section=culture&number={n}" for n in range(N)],
}
EN, KO, MOOD, STARS = (COLUMNS[name] for name in ("en", "ko", "mood", "stars"))
PAIRS, MOODS = list(zip(EN, KO, strict=True)), list(zip(MOOD, EN, strict=True))
CHATS = [(f"User: {asked}", f"Assistant: {reply}") for asked, reply in PAIRS]


def table(path, columns, rows=range(N), header=True):
    """`columns` are keys of COLUMNS, each perhaps with another name in front, as in "text=en"."""
    named = {column.partition("=")[0]: COLUMNS[column.rpartition("=")[2]] for column in columns.split()}
    records = [{name.replace("~", " "): cells[row] for name, cells in named.items()} for row in rows]
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(record) + "\n" for record in records)
        else:
            csv.writer(file).writerows([records[0].keys()] * header + [record.values() for record in records])
    return path


def dataset(layout, *paths, columns=None, **changes):
    names = tuple(map(str, paths)) or None
    splits = {"train": names, "val": names, "test": names, "overlap": "keep"} | changes
    return Dataset(DataConfig(name="files", batch_tokens=1, length=8, **splits), layout, columns)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("layout", "columns", "expected"),
    [
        ("passages", "posted remark=en shop page", [(f"{text}\n\n",) for text in EN]),
        ("passages", "url=page title=ko text=en", [(f"{text}\n\n",) for text in EN]),
        ("pairs", "=row 0=en 1=ko", PAIRS),
        ("pairs", "domain=shop style=mood target=ko source=en", PAIRS),
        ("pairs", "source=shop code en ko", PAIRS),
        ("pairs", "English~words/sentences=en Korean~words/sentences=ko", PAIRS),
        ("pairs", "en id=ko", PAIRS),
        ("labelled", "posted remark=en mood page", MOODS),
        ("labelled", "category=shop text=en label=mood", MOODS),
        ("labelled", "genre=shop score=stars sentence2=ko sentence1=en", list(zip(STARS, EN, KO, strict=True))),
        ("dialogues", "code shop first=en second=ko", CHATS),
    ],
)
def test_names_come_before_content_and_text_is_never_an_id_a_date_a_link_or_a_category(
    tmp_path, suffix, layout, columns, expected
):
    assert dataset(layout, table(tmp_path / f"a.{suffix}", columns)).records("train") == expected


def test_the_reading_is_announced_with_an_example_and_what_is_left(tmp_path, capsys):
    dataset("pairs", path := table(tmp_path / "a.csv", "code en ko"))

    assert capsys.readouterr().err == (
        f"{path} is read with 'en' as the source (data.source), 'ko' as the target (data.target). Not read: 'code'. "
        f"For example: {EN[0]!r} | {KO[0]!r}\n"
    )


@pytest.mark.parametrize(
    ("layout", "columns", "message"),
    [
        ("labelled", "text=en mood shop", "data.target=mood .*\n.*data.target=shop"),
        ("labelled", "first=en second=ko label=mood", "data.source=first .*\n.*data.source=second"),
        ("dialogues", "code shop instruction=en", "lacks a column for the answer"),
        ("dialogues", "answer=en label=stars", "lacks a column for the question"),
        ("pairs", "page en", "lacks a column for the source"),
    ],
)
def test_what_is_unclear_is_refused_with_the_setting_for_each_reading(tmp_path, layout, columns, message):
    with pytest.raises(InputError, match=message):
        dataset(layout, table(tmp_path / "a.csv", columns))


def test_every_split_and_a_later_evaluation_are_held_to_the_columns_of_training(tmp_path):
    train, test = table(tmp_path / "a.csv", "en ko"), (str(table(tmp_path / "b.csv", "Korean=ko row English=en")),)
    trained = dataset("pairs", train, test=test)

    assert trained.records("test") == PAIRS
    assert dataset("pairs", test=test, columns=trained.corpus.columns).records("test") == PAIRS
    assert dataset("pairs", test=test).records("test") == [pair[::-1] for pair in PAIRS]
    with pytest.raises(InputError, match=r"c\.csv lacks a column that training reads \(en, ko\)"):
        dataset("pairs", train, test=(str(table(tmp_path / "c.csv", "de=en fr=ko")),))


def test_a_file_without_a_header_follows_the_one_that_has_it(tmp_path):
    first, second = table(tmp_path / "a.csv", "target=ko source=en"), table(tmp_path / "b.csv", "ko en", header=False)

    assert dataset("pairs", second, first).records("train") == PAIRS * 2


@settings(max_examples=25)
@given(st.data(), st.sampled_from(["csv", "jsonl"]), st.sampled_from(["pairs", "labelled", "dialogues", "passages"]))
def test_no_order_of_records_fields_or_files_changes_the_reading(tmp_path_factory, data, suffix, layout):
    columns, expected = {
        "pairs": ("code src=en tgt=ko shop posted", PAIRS),
        "labelled": ("row page remark=en mood", MOODS),
        "dialogues": ("code prompt=en reply=ko shop", CHATS),
        "passages": ("posted remark=en shop page", [(f"{text}\n\n",) for text in EN]),
    }[layout]
    folder, rows = tmp_path_factory.mktemp("order"), data.draw(st.permutations(range(N)))
    cut = data.draw(st.integers(3, N - 3))
    paths = [
        table(folder / f"{number}.{suffix}", " ".join(data.draw(st.permutations(columns.split()))), own)
        for number, own in enumerate([rows[:cut], rows[cut:]])
    ]

    assert sorted(dataset(layout, *data.draw(st.permutations(paths))).records("train")) == sorted(expected)


@settings(max_examples=10)
@given(st.integers(0, 2500))
def test_a_field_that_one_record_has_counts_wherever_it_stands(tmp_path_factory, place):
    records = [{"instruction": "Greet.", "output": "Hello."}] * 2500
    records.insert(place, {"output": "안녕.", "input": "In Korean", "instruction": "Greet."})
    (path := tmp_path_factory.mktemp("alpaca") / "a.jsonl").write_text("\n".join(map(json.dumps, records)))

    assert dataset("dialogues", path, val=None, test=None).corpus.columns.chosen["pair"] == "input"


def test_two_files_are_sides_only_if_they_are_not_each_a_table_of_pairs(tmp_path):
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS))
    sides = table(tmp_path / "en.csv", "id=row text=en"), table(tmp_path / "ko.csv", "id=row text=ko")

    assert dataset("pairs", tmp_path / "a.txt", tmp_path / "b.txt").records("train") == PAIRS * 2
    assert dataset("pairs", *sides).records("train") == PAIRS


def test_aligned_files_go_together_by_stem_and_keep_the_direction_of_training(tmp_path):
    for name in ("a.en", "b.en", "a.ko", "b.ko"):
        (tmp_path / name).write_text("\n".join(COLUMNS[name[2:]]))
    found = dataset("pairs", tmp_path / "*.en", tmp_path / "*.ko", test=(f"{tmp_path}/a.ko", f"{tmp_path}/a.en"))

    assert (found.records("train"), found.records("test")) == (PAIRS * 2, PAIRS)


def test_among_aligned_files_of_three_languages_the_user_chooses(tmp_path):
    for code, lines in {"de": MOOD, "en": EN, "ko": KO}.items():
        (tmp_path / f"a.{code}").write_text("\n".join(lines))

    assert dataset("pairs", tmp_path / "a.*", source="English", target="ko").records("train") == PAIRS
    with pytest.raises(InputError, match=r"no two are known as a source and its target.*data\.source"):
        dataset("pairs", tmp_path / "a.*")


@pytest.mark.parametrize(
    ("columns", "scored"), [("text=en rating=stars", False), ("text=en y=mood rating=stars", True)]
)
def test_a_test_splits_labels_may_be_renamed_but_no_unread_column_stands_in(tmp_path, columns, scored):
    train, test = table(tmp_path / "a.csv", "text=en label=mood rating=stars"), table(tmp_path / "b.csv", columns)

    found = dataset("labelled", train, test=(str(test),))

    assert found.records("test") == MOODS if scored else found.corpus.unlabelled == [(text,) for text in EN]


def test_a_split_may_have_a_folder_for_only_one_of_the_labels(tmp_path):
    for name in ("a/glad/1.txt", "a/sad/1.txt", "b/sad/1.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(EN[0])

    assert dataset("labelled", tmp_path / "a", test=(str(tmp_path / "b"),)).records("test") == [("sad", EN[0])]


@pytest.mark.parametrize(("first", "last"), [(["0", "1"], " ;)"), (["-", "A"], "")])
def test_lines_that_begin_with_their_label_keep_it_and_their_whole_text(tmp_path, first, last):
    records = [(first[n > 0], text + last) for n, text in enumerate(EN)]
    (path := tmp_path / "a.txt").write_text("".join(f"{label} {text}\n" for label, text in records))

    assert dataset("labelled", path).records("train") == records


def test_two_files_are_sides_if_only_one_of_them_has_tabs(tmp_path):
    (tmp_path / "a.en").write_text("".join(f"{text}\t{text}\n" for text in EN))
    (tmp_path / "a.ko").write_text("\n".join(KO))

    assert dataset("pairs", tmp_path / "a.en", tmp_path / "a.ko").records("train")[1] == (f"{EN[1]}\t{EN[1]}", KO[1])
