import random
import re

import pytest

from harness import SMALL, Command, only_run, result, train
from tercet.data.demo import text as demo

PAIRS = [(pair["en"], pair["ko"]) for pair in demo.pairs()["train"][:900]]


def files(folder, **splits):
    for name, pairs in splits.items():
        (folder / f"{name}.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    return ["data=files", *(f"data.{name}={folder / name}.tsv" for name in splits)]


def prepared(*overrides):
    return Command("prepare", *SMALL, "data.length=128", *overrides).succeeded().stdout


def test_a_clean_corpus_is_described_without_a_warning(tmp_path):
    printed = prepared(*files(tmp_path, train=PAIRS))

    sizes = [int(re.search(rf"(?m)^{split} +(\d+) ", printed)[1]) for split in ("train", "val", "test")]
    histogram = [int(count.replace(",", "")) for count in re.findall(r"(?m)^ +\d+-\d+ +([\d,]+)", printed)]
    assert (sum(sizes), sum(histogram)) == (900, 2 * sizes[0])
    assert PAIRS[0][0][:30] in printed.replace("|", "")
    assert 0 < float(re.search(r"Padding fills ([\d.]+)%", printed)[1]) < 15
    assert "Warning" not in printed


def test_repeats_leaks_and_lopsided_pairs_are_counted_here_and_in_training(tmp_path):
    pairs = [*PAIRS[:190], *PAIRS[:9], ("Yes.", PAIRS[0][1] * 4)]
    overrides = files(
        tmp_path, train=pairs, val=PAIRS[300:304], test=[*PAIRS[400:406], PAIRS[5], (PAIRS[6][0], "딴말")]
    )

    printed = prepared(*overrides)
    trained = train(tmp_path / "out", *overrides, "data.length=128", "trainer.max_steps=1").succeeded()

    assert "7 of 196 (3.6%) training pairs repeat" in printed
    assert "4 training examples are also in the test split: left out of training" in printed
    assert "1 of 196 (0.5%) train pairs have one side over three times" in printed
    assert "val split" not in printed
    assert re.findall("Warning.*", printed) == re.findall("Warning.*", trained.stderr)
    assert result(only_run(tmp_path))["overlap"]["test"]["dropped"] == 4


def test_unrelated_sides_are_noticed(tmp_path):
    sources, targets = zip(*PAIRS, strict=True)
    shuffled = zip(sources, random.Random(0).sample(targets, len(targets)), strict=True)

    assert "train sources and targets hardly agree in length" in prepared(*files(tmp_path, train=shuffled))


@pytest.mark.parametrize("task", ["lm", "mlm_nsp"])
def test_unknown_tokens_are_counted(tmp_path, corpus, task):
    (tmp_path / "test.txt").write_text("雪\n雪\n\n雪\n雪\n")

    assert re.search(
        r"test +\d+ +4 +100.00%", prepared(*corpus[task], "tokenizer=wordpiece", f"data.test={tmp_path}/test.txt")
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.d_model=1000000", "Lower model.d_model"),
        ("model.n_layers=1000000", "model.n_layers=1000000 is not valid"),
        ("model.d_model=2 model.d_ff=1000000 model.n_layers=50 data.batch_tokens=99999", "trainer.device_batch_tokens"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_with_the_setting_to_change(tmp_path, corpus, overrides, message):
    assert message in train(tmp_path, *corpus["lm"], *overrides.split()).refused()
    assert not list(tmp_path.glob("*/result.json"))
