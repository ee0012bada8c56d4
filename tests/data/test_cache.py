"""What is cached is whole, and belongs to the content and the code that its key names."""

from pathlib import Path

import pytest

from tercet import files
from tercet.config.schema import DataConfig, TokenizerConfig
from tercet.data.dataset import Dataset
from tercet.data.readers import lines
from tercet.errors import InputError

CHARACTERS = TokenizerConfig(name="char", vocab_size=400)


def opened(path, layout="passages"):
    return Dataset(DataConfig(name="files", batch_tokens=1, length=8, train=(str(path),)), layout)


def stored(path):
    dataset = opened(path)
    return dataset.splits(dataset.tokenizer(CHARACTERS), ["train"])["train"]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"{tmp_path.name} {number}\n" for number in range(100)))
    return tmp_path / "a.txt"


def test_a_file_that_changes_while_it_is_read_is_refused_and_nothing_is_cached(text):
    first, dataset = text.read_text(), opened(text)
    text.write_text("雪\n" * 100)
    with pytest.raises(InputError, match=r"a\.txt changed while it was being read"):
        dataset.tokenizer(CHARACTERS)
    text.write_text(first)

    assert len(opened(text).tokenizer(CHARACTERS).encode(["雪"])[0]) == 3  # In bytes, so it never saw it.


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(path.read_bytes()[:100]), Path.unlink])
def test_a_damaged_entry_is_made_again(text, damage):
    split = stored(text)
    tokens = split.store.tokens.tolist()
    damage(split.folder / "tokens.bin")

    assert stored(text).store.tokens.tolist() == tokens


def test_the_key_follows_what_the_code_does_and_not_its_comments(tmp_path):
    def folder(name, code):
        (tmp_path / name).write_text(code)
        return files.cached("tests", "key", Path.mkdir, code=(str(tmp_path / name),))

    assert folder("a.py", "x = 1") == folder("b.py", '"""Words."""\nx = (1)  # More.') != folder("c.py", "x = 2")


def test_labelled_rows_are_read_in_one_pass(tmp_path, plan_of, monkeypatch):
    (tmp_path / "a.csv").write_text("text,label\n" + "".join(f"text number {n},{n % 2}\n" for n in range(1000)))
    read, compose = [], lines.composed
    monkeypatch.setattr(lines, "composed", lambda line: read.append(line) or compose(line))

    plan_of("task=classification", "tokenizer=char", "data=files", f"data.train={tmp_path}/a.csv").warnings()

    assert 1000 < len(read) < 1200
