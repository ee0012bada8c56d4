"""What is said of a corpus before training."""

from tercet.config.schema import DataConfig, TokenizerConfig
from tercet.data.checks import check_corpus
from tercet.data.dataset import Dataset


def opened(path, sources):
    path.write_text("".join(f"{source}\tThe same reply.\n" for source in sources))
    paths = (str(path),)
    config = DataConfig(name="files", batch_tokens=1, length=8, train=paths, val=paths, test=paths, overlap="keep")
    return Dataset(config, "pairs")


def test_texts_that_differ_only_in_unknown_words_are_no_repeats(tmp_path):
    known = ["I like the sea.", "I like the sky.", "I like the sea."]
    tokenizer = opened(tmp_path / "a.tsv", known).tokenizer(TokenizerConfig(name="wordpiece", vocab_size=60))
    splits = opened(tmp_path / "b.tsv", [*known, "I like 바다.", "I like 하늘."]).splits(tokenizer, ["train"])

    [finding] = check_corpus(splits, "pairs", tokenizer)

    assert finding.startswith("1 of 3 (33.3%) training pairs repeat an earlier one. Those with an unknown word")
