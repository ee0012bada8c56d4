import hashlib
import json
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import cycle

import pytest

from tercet.config.schema import DataConfig, TokenizerConfig
from tercet.data.corpora.published import fetch
from tercet.data.dataset import Dataset
from tercet.data.demo import text as demo
from tercet.data.demo.grammar import Clause, Noun, Verb, Word, noun_phrase, sentence
from tercet.errors import InputError
from tercet.files import file_digest


def dataset(name, layout="pairs", **settings):
    return Dataset(DataConfig(name=name, batch_tokens=1, length=8, **settings), layout)


def records(of):
    return {split: of.records(split) for split in of.names}


def test_the_grammar_orders_words_and_agrees_its_particles():
    me, bear = Noun("I", "me", "나", singular=False), noun_phrase(Word("bear", "곰"))
    eats = Clause(bear, Verb("eat", "eats", "ate", "먹", "먹었"), noun_phrase(Word("apple", "사과")))
    saw = Clause(me, Verb("see", "sees", "saw", "보", "보았"), bear, "past", negated=True, place=Word("park", "공원"))

    assert sentence(eats, ("because", saw), ".") == {
        "en": "The bear eats the apple because I did not see the bear in the park.",
        "ko": "내가 공원에서 곰을 보지 않았기 때문에 곰은 사과를 먹는다.",
    }


def test_the_demo_never_trains_on_a_test_sentence():
    trained, tested = ({pair["en"].rstrip(".") for pair in demo.pairs()[split]} for split in ("train", "test"))

    assert {"en": "I love you", "ko": "나는 너를 사랑한다"} in demo.pairs()["test"]
    assert not trained & tested


def test_the_remembered_digest_of_a_large_file_follows_its_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("tercet.files._LARGE_BYTES", 1)
    for content in (b"one", b"three", b"three"):
        (tmp_path / "a").write_bytes(content)
        assert file_digest(tmp_path / "a") == file_digest(tmp_path / "a") == hashlib.sha256(content).hexdigest()


def test_the_tokenizer_sees_the_training_split_alone_and_caches_follow_content(tmp_path):
    def prepared(name, train, val):
        (tmp_path / name).write_text(train * 20)
        (tmp_path / "val").write_text(val * 20)
        held_out = (str(tmp_path / "val"),)
        data = dataset("files", "passages", train=(str(tmp_path / name),), val=held_out, test=held_out)
        tokenizer = data.tokenizer(TokenizerConfig(name="bpe", vocab_size=300))
        return tokenizer.digest, data.splits(tokenizer, ["train"])["train"].folder

    first = prepared("a", "some words\n", "other text\n")

    assert prepared("renamed", "some words\n", "other text\n") == first
    assert prepared("a", "some words\n", "zzz\n")[0] == first[0]
    assert prepared("a", "more words\n", "other text\n")[1] != first[1]


def test_a_vocabulary_that_the_corpus_cannot_fill_shrinks_with_a_notice(capsys):
    tokenizer = dataset("demo", source="en", target="ko").tokenizer(TokenizerConfig(name="bpe", vocab_size=30_000))

    assert f"fills only a vocabulary of {tokenizer.size:,}, not 30,000" in capsys.readouterr().err


def test_a_download_is_retried_and_kept_only_if_its_checksum_holds(tmp_path, monkeypatch):
    class Flaky(SimpleHTTPRequestHandler):
        answers = cycle([False, True])

        def do_GET(self):
            super().do_GET() if next(self.answers) else self.send_error(503)

    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    (tmp_path / "a.txt").write_bytes(b"text")
    with HTTPServer(("127.0.0.1", 0), partial(Flaky, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        download = partial(fetch, "served", "a.txt", f"http://127.0.0.1:{server.server_port}/a.txt")
        with pytest.raises(InputError, match="has changed"):
            download("0" * 64)
        path = download(hashlib.sha256(b"text").hexdigest())
        server.shutdown()

    assert path.read_bytes() == b"text"
    assert download(hashlib.sha256(b"text").hexdigest()) == path


def test_each_file_of_wikitext_is_fetched_from_a_commit_and_has_a_checksum(tmp_path, monkeypatch):
    asked = {}
    (tmp_path / "text").write_text(" = Title = \n")

    def note(corpus, name, url, sha256):
        asked[name] = url.split("/")[5], sha256
        return tmp_path / "text"

    monkeypatch.setattr("tercet.data.corpora.published.fetch", note)
    dataset("wikitext2", "passages")

    assert asked.keys() == {"train.txt", "valid.txt", "test.txt"}
    assert {(len(commit), len(sha256)) for commit, sha256 in asked.values()} == {(40, 64)}


def test_a_dataset_that_is_a_script_is_refused(tmp_path):
    pytest.importorskip("datasets")
    (tmp_path / f"{tmp_path.name}.py").write_text("raise SystemExit")

    with pytest.raises(InputError, match="scripts are no longer supported"):
        dataset("datasets", path=str(tmp_path))


@pytest.mark.slow
def test_wmt14_is_read_through_datasets_from_a_local_copy(tmp_path, monkeypatch):
    pytest.importorskip("datasets")
    folder = tmp_path / "wmt14" / "de-en"
    folder.mkdir(parents=True)
    for split in ("train", "validation", "test"):
        (folder / f"{split}.jsonl").write_text(
            json.dumps({"translation": {"de": f"Das {split}", "en": f"The {split}"}})
        )
    monkeypatch.setenv("TERCET_DATA", str(tmp_path))

    found = records(dataset("wmt14", path="wmt/wmt14", subset="de-en", source="en", target="de"))

    assert (found["train"], found["val"]) == ([("The train", "Das train")], [("The validation", "Das validation")])


@pytest.mark.usefixtures("real_data")
class TestRealCorpora:
    @pytest.mark.parametrize("target", ["de", "fr"])
    def test_multi30k_has_its_published_sizes(self, target):
        found = records(dataset("multi30k", source="en", target=target, overlap="keep"))

        assert [len(found[split]) for split in ("train", "val", "test")] == [29_000, 1_014, 1_000]

    def test_tiny_shakespeare_is_split_as_in_nanogpt(self):
        found = records(dataset("tinyshakespeare", "passages", overlap="keep"))

        assert [sum(len(text) for (text,) in found[split]) for split in ("train", "val")] == [1_003_854, 111_540]

    def test_wikitext_is_split_into_its_articles(self):
        found = records(dataset("wikitext2_small", "documents"))

        assert [len(found[split]) for split in ("train", "val", "test")] == [60, 30, 30]

    @pytest.mark.parametrize(
        ("name", "layout", "counts"),
        [
            ("sst2", "labelled", [6920, 872, 1821]),
            ("banking77", "labelled", [10_003, 3080]),
            ("wnut17", "tagged", [3394, 1009, 1287]),
            ("klue", "tagged", [5000]),
            ("chatbot_ko", "dialogues", [11_823]),
            ("cartpole", "episodes", [57]),
        ],
    )
    def test_a_corpus_has_its_published_size(self, name, layout, counts):
        assert [len(list(read())) for read in dataset(name, layout).corpus.splits.values()] == counts
