"""Which examples train, which are scored, and that none does both."""

import json
import random
import string
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tercet.config.schema import DataConfig
from tercet.data import partition
from tercet.data.corpora.corpus import Corpus
from tercet.data.dataset import Dataset
from tercet.data.history import History
from tercet.data.keys import Keys, sentences
from tercet.data.passages import passages
from tercet.errors import InputError

CONFIG = DataConfig(name="files", batch_tokens=1, length=8)


def random_lines(count, seed=0):
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(6)) + "." for _ in range(count)]


def question(text):
    return json.dumps({"question": "Which?", "context": text, "answers": [{"text": text[:5], "answer_start": 0}]})


LINES = random_lines(1000)
FILES = {  # For each layout, a file's suffix, its header, and its row for a text and a label.
    "pairs": ("tsv", "source\ttarget\n", lambda text, label: f"{text}\t{label}\n"),
    "labelled": ("tsv", "text\tlabel\n", lambda text, label: f"{text}\t{label}\n"),
    "dialogues": ("tsv", "question\tanswer\n", lambda text, label: f"{text}\t{label}\n"),
    "tagged": ("conll", "", lambda text, label: "".join(f"{word} B-{label}\n" for word in text.split()) + "\n"),
    "questions": ("jsonl", "", lambda text, label: question(text) + "\n"),
    "passages": ("txt", "", lambda text, label: text + ("\n\n" if label == "A" else "\n")),
    "documents": ("txt", "", lambda text, label: text + ("\n\n" if label == "A" else "\n")),
}


@pytest.fixture
def dataset(tmp_path):
    def dataset(layout, history=None, **settings):
        """The splits among the settings are lists of texts."""
        suffix, header, row = FILES[layout]
        for split in {"train", "val", "test"} & settings.keys():
            labels = random.Random(0).choices("ABCD", k=len(settings[split]))
            path = tmp_path / f"{len(list(tmp_path.iterdir()))}.{suffix}"
            path.write_text(header + "".join(map(row, settings[split], labels)), encoding="utf-8")
            settings[split] = (str(path),)
        return files(layout, history, **settings)

    return dataset


def files(layout, history=None, **settings):
    return Dataset(DataConfig(name="files", batch_tokens=1, length=8, **settings), layout, history=history)


def texts_in(dataset, split):
    """Each of the random lines that it holds, without case or spacing."""
    squeezed = "".join("".join(text for record in dataset.records(split) for text in record).split()).lower()
    return Counter(piece[-30:] for piece in squeezed.split(".")[:-1])


def squeezed(lines):
    return {line.replace(" ", "").rstrip(".") for line in lines}


@pytest.mark.parametrize("layout", FILES)
def test_copies_with_another_label_case_or_spacing_stay_on_one_side(dataset, layout):
    rows = LINES + [line.upper() for line in LINES] + [line.replace(" ", "  ") for line in LINES]
    random.Random(0).shuffle(rows)

    split = dataset(layout, train=rows)
    train, val, test = (texts_in(split, name).keys() for name in split.names)

    assert len(train) + len(val) + len(test) == len(LINES)
    assert train | val | test == squeezed(LINES)
    assert 15 < len(val) < 100 > len(test) > 15


@pytest.mark.parametrize("layout", ["pairs", "labelled", "dialogues", "tagged", "questions"])
def test_a_rows_side_follows_the_split_seed_and_not_the_other_rows(dataset, layout):
    first = dataset(layout, train=LINES[:600])
    grown = dataset(layout, train=LINES[::-1])
    reseeded = dataset(layout, train=LINES[:600], split_seed=1)

    assert all(texts_in(first, name) <= texts_in(grown, name) for name in first.names)
    assert sum(len(first.records(name)) for name in first.names) == 600
    assert len(texts_in(first, "test") & texts_in(reseeded, "test")) < 8


def test_giving_one_held_out_split_does_not_move_the_other(dataset):
    drawn, given = dataset("pairs", train=LINES), dataset("pairs", train=LINES, val=random_lines(5, seed=1))

    assert drawn.digest_of("test") == given.digest_of("test")


@pytest.mark.parametrize("joint", ["\n", " ", "_"], ids=["lines", "one line", "one sentence"])
def test_text_added_at_the_top_moves_next_to_nothing(joint):
    text = joint.join(random_lines(3000)).replace("._", " ")
    before, after = (set(passages((top + text).split("\n"), CONFIG)) for top in ("", "New words." + joint))

    assert len(before) > 10
    assert len(before - after) <= 2


@given(st.lists(st.text("ab .!?。\t가") | st.sampled_from(["a. " * 400, "ab " * 400, "가" * 1100]), max_size=40))
def test_passages_and_sentences_joined_are_the_text_again(lines):
    text = "".join(line + "\n" for line in lines)

    assert "".join(passage for (passage,) in passages(lines, CONFIG)) == text
    assert "".join(sentences(text)) == text


def test_a_split_has_a_cap_and_a_minimum(dataset, monkeypatch):
    monkeypatch.setattr(partition, "_MOST_GROUPS", 20)
    capped, tiny = dataset("pairs", train=LINES), dataset("pairs", train=LINES[:3])

    assert [len(capped.records(name)) for name in capped.names] == [960, 20, 20]
    assert [len(tiny.records(name)) for name in tiny.names] == [1, 1, 1]
    with pytest.raises(InputError, match="too few distinct pairs to set some aside for val and test"):
        dataset("pairs", train=LINES[:2] * 50).records("train")


def test_documents_are_held_out_so_that_they_make_sentence_pairs(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"One {n}.\nTwo {n}.\n\nAlone {n}.\n\n" for n in range(6)))

    split = files("documents", train=(str(tmp_path / "a.txt"),))

    assert [sum(len(document) == 2 for document in split.records(name)) for name in split.names] == [2, 2, 2]


def test_the_rows_of_one_conversation_stay_together(tmp_path):
    def row(turns):
        roles = ["user", "assistant"] * 2
        return json.dumps({"messages": [{"role": roles[at], "content": turn} for at, turn in enumerate(turns)]}) + "\n"

    conversations = [LINES[start : start + 4] for start in range(0, 1000, 4)]
    (tmp_path / "a.jsonl").write_text("".join(row(turns[:2]) + row(turns) for turns in conversations))

    split = files("dialogues", train=(str(tmp_path / "a.jsonl"),))

    assert all(set(Counter(turns[0] for turns in split.records(name)).values()) == {2} for name in split.names)


def test_images_count_by_their_content_and_not_by_their_place(tmp_path):
    def pictures(folder):
        for label in "ab":
            (folder / label).mkdir(parents=True)
            for number in range(40):
                Image.new("L", (4, 4), number).save(folder / label / f"{label}{number}.png")
        return files("labelled", train=(str(folder),))

    here, there = pictures(tmp_path / "here"), pictures(tmp_path / "there")

    assert here.digest == there.digest
    assert set(Counter(Image.open(path).getpixel((0, 0)) for _, path in here.records("test")).values()) == {2}


def test_an_episode_keeps_its_side_when_its_file_grows(tmp_path):
    def tested(n_episodes):
        observations = np.arange(2 * n_episodes)[:, None]
        path = tmp_path / f"{n_episodes}.npz"
        np.savez(path, obs=observations, acts=observations % 2, indices=np.arange(2, 2 * n_episodes, 2))
        return {number for _, number, _ in files("episodes", train=(str(path),)).records("test")}

    assert set() < tested(100) <= tested(120)


@pytest.mark.parametrize("layout", FILES)
def test_overlap_between_the_users_splits_leaves_training_unless_it_is_kept(dataset, layout):
    splits = {"train": LINES[:200], "val": LINES[300:320], "test": [line.title() for line in LINES[190:230]]}
    dropped, kept = dataset(layout, **splits), dataset(layout, overlap="keep", **splits)

    assert texts_in(dropped, "train").keys() == squeezed(LINES[:190])
    assert texts_in(kept, "train").keys() == squeezed(LINES[:200])
    assert dropped.digest_of("test") == kept.digest_of("test")
    assert [(found.scored, found.dropped, found.kept) for found in (dropped.overlap("test"), kept.overlap("test"))] == [
        (40, 10, 0),
        (40, 0, 10),
    ]
    assert not dropped.overlap("val").notes("val")


def test_short_lines_that_any_text_repeats_are_no_overlap(dataset):
    def play(lines):
        return [said for line in lines for said in ("ROMEO:", line)]

    split = dataset("passages", train=play(LINES[:100]), val=play(LINES[100:110]), test=play(LINES[110:120]))

    assert split.overlap("test").dropped == 0


@pytest.mark.parametrize("layout", ["labelled", "passages"])
def test_the_same_file_for_both_trains_whole_and_gives_a_training_score(dataset, layout):
    split = dataset(layout, train=LINES[:50], val=LINES[:50], test=LINES[60:70])

    assert split.records("train") == split.records("val")
    assert [split.overlap(name).training_score for name in ("val", "test")] == [True, False]


def test_training_that_is_all_in_the_test_split_is_refused_with_the_way_to_keep_it(dataset):
    split = dataset("pairs", train=LINES[:20], val=LINES[50:55], test=LINES[:30])

    with pytest.raises(InputError, match=r"Nothing of .* is left to train on.*data\.overlap=keep"):
        split.records("train")


@pytest.mark.parametrize(
    ("earlier", "later"),
    [(layout, layout) for layout in FILES] + [("documents", "labelled"), ("pairs", "passages"), ("tagged", "pairs")],
)
def test_what_an_ancestor_trained_on_is_left_out_of_the_score(dataset, tmp_path, earlier, later):
    others = random_lines(40, seed=1)
    dataset(earlier, train=LINES[:100], val=others[:10], test=others[10:20]).history.write(tmp_path)
    parent = dataset(earlier, History.read(tmp_path), train=LINES[100:200], val=others[:10], test=others[10:20])

    child = dataset(later, parent.history, train=others[:20], val=others[20:], test=LINES[90:110] + LINES[200:260])

    assert texts_in(child, "test").keys() == squeezed(LINES[200:260])
    assert (child.overlap("test").scored, child.overlap("test").left_out) == (60, 20)


def test_an_example_of_several_sentences_counts_as_seen_once_each_was_read_as_running_text(dataset):
    reviews = [f"{first} {second}" for first, second in zip(LINES[:60], LINES[100:160], strict=True)]
    pretraining = dataset("passages", train=reviews[:10] + LINES[10:20], val=LINES[-5:], test=LINES[-5:])

    assert dataset("labelled", pretraining.history, test=reviews).overlap("test").left_out == 10


def test_pretraining_on_a_column_holds_out_the_rows_that_its_classifier_does(dataset):
    reviews = [f"{first} {second.title()}" for first, second in zip(LINES[:500], LINES[500:], strict=True)]
    table = dataset("labelled", train=reviews).config.train

    classifying = files("labelled", files("documents", train=table).history, train=table)

    assert [classifying.overlap(name).left_out for name in ("val", "test")] == [0, 0]


def test_another_split_seed_after_an_ancestor_leaves_too_few(dataset):
    split = dataset("labelled", dataset("labelled", train=LINES).history, train=LINES, split_seed=1)

    with pytest.raises(InputError, match=r"has trained on \d+ of the \d+ test examples.*data\.split_seed"):
        split.records("test")


def test_a_record_of_training_that_is_cut_short_is_refused(dataset, tmp_path):
    dataset("pairs", train=LINES[:50]).history.write(tmp_path)
    [keys] = tmp_path.glob("trained_on/*.bin")
    keys.write_bytes(keys.read_bytes()[:80])

    with pytest.raises(InputError, match="trained_on is damaged"):
        History.read(tmp_path)


def test_keys_stay_those_that_stored_models_hold():
    [span] = Keys("labelled", {}).spans(("label", "Ｔhe 고양이\tsat"))

    assert span.key == 9829147158615984957


@pytest.mark.slow
def test_memory_does_not_grow_with_a_streamed_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(partition, "_MOST_GROUPS", 10)

    def peak(count):
        def read():
            return ((f"This is the passage with the number {number}.",) for number in range(count))

        corpus = Corpus({"train": read}, [], missing=["val", "test"], parts=[read])
        with (tmp_path / "keys").open("wb") as remembered:
            tracemalloc.start()
            partition.partition(corpus, CONFIG, Keys("passages", {}), remembered)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return peak

    peak(3000)  # Python keeps a few thousand freed tuples.
    assert peak(4000) - peak(1000) < 3000 * 4  # Less than half a key for each.
