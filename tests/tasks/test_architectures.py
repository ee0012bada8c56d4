"""Every architecture on every task."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tercet
import toys
from harness import Command, only_run, result, runs, train
from tercet.data.examples import collate
from tercet.tasks.objectives import Cloze, Continuation, to_example

ARCHITECTURES = ["decoder", "enc_dec", "encoder"]
TOKENIZER = SimpleNamespace(start=2, mask=4)
tokens = st.lists(st.integers(5, 99), min_size=1, max_size=9).map(np.array)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("task", ["translation", "lm", "mlm_nsp"])
def test_each_combination_beats_its_trivial_baseline_on_the_demo_corpus_and_answers(tmp_path, task, arch):
    verb = {"translation": "translate", "lm": "generate", "mlm_nsp": "fill-mask"}[task]
    quickly = ["task.beam=1"] if task == "translation" else ["pe=rope"]
    larger = ["model.d_model=48", "model.n_layers=2", "model.dropout=0", "data.batch_tokens=300"]
    steps = 500 if arch == "encoder" else 300 if task == "mlm_nsp" else 150
    train(tmp_path, f"task={task}", f"arch={arch}", f"trainer.max_steps={steps}", *larger, *quickly).succeeded()
    run = only_run(tmp_path)
    scores, trivial = result(run)["metrics"], result(run)["baselines"]

    if task == "translation":
        assert scores["test/chrf"] > trivial["test/chrf"] + 3
    else:
        loss = "test/mask_loss" if (task, arch) == ("mlm_nsp", "encoder") else "test/loss"
        assert scores[loss] < 0.8 * trivial[loss]
    text = "The king [MASK] the [MASK]." if verb == "fill-mask" else "The king loves you"
    assert Command(verb, run, text).succeeded().stdout.strip() not in ("", text)
    Command("attention", run, text, "-o", tmp_path).succeeded()


@given(tokens, tokens, st.sampled_from(ARCHITECTURES))
def test_a_continuation_never_shows_what_it_asks_for(context, target, arch):
    example = to_example(Continuation(np.array([2, *target]), context), arch, TOKENIZER, seed=[1])
    before = 0 if arch == "enc_dec" else len(context)

    assert example.n_tokens == len(target)
    assert (example.context if arch == "enc_dec" else example.tokens[:before]).tolist() == context.tolist()
    if arch == "encoder":
        assert set(example.tokens[example.places]) == {4}
        assert example.targets.tolist() == target[example.places - before - 1].tolist()
    else:
        assert example.targets.tolist() == target.tolist()
        assert example.tokens[example.places].tolist() == [2, *target[:-1]]


@given(tokens, st.sampled_from(["decoder", "enc_dec"]))
def test_a_decoder_lists_a_clozes_hidden_tokens_and_reads_its_label_from_the_input(text, arch):
    holes = np.arange(0, len(text), 2)
    example = to_example(Cloze(text, np.zeros_like(text), holes, text[holes], 1), arch, TOKENIZER, seed=[])
    shown = example.tokens if arch == "decoder" else example.context

    assert np.flatnonzero(shown == 4).tolist() == holes.tolist()
    assert example.targets.tolist() == text[holes].tolist()
    assert example.label_place == (len(text) - 1 if arch == "decoder" else 0)


@given(tokens, st.sampled_from(["decoder", "enc_dec"]))
def test_a_decoder_that_rewrites_a_cloze_is_asked_for_each_hole_after_the_true_text_before_it(words, arch):
    text, holes = np.array([2, *words]), np.arange(1, len(words) + 1, 2)
    cloze = Cloze(text, np.zeros_like(text), holes, text[holes], 1, "rewrite")
    example = to_example(cloze, arch, TOKENIZER, seed=[])
    before = len(text) if arch == "decoder" else 0
    shown = example.tokens[:before] if arch == "decoder" else example.context

    assert np.flatnonzero(shown == 4).tolist() == holes.tolist()
    assert example.tokens[before:].tolist() == text[: holes[-1]].tolist()
    assert (example.places - before + 1).tolist() == holes.tolist()
    assert example.targets.tolist() == text[holes].tolist()


def test_a_stored_model_that_names_no_infilling_lists_its_answers(trained, tmp_path):
    run = trained("mlm_nsp", "arch=enc_dec", "+task.infilling=list")
    config = shutil.copytree(run / "model", tmp_path / "model") / "config.json"
    spec = json.loads(config.read_text())
    del spec["task"]["infilling"]
    config.write_text(json.dumps(spec))
    model, loss = tercet.load(config.parent), pytest.approx(result(run)["metrics"]["test/loss"])

    assert model.evaluate()["test/loss"] == loss
    assert model.evaluate(task={"infilling": "rewrite"})["test/loss"] != loss


def test_the_diffusions_loss_weighs_each_window_by_its_tokens_not_its_holes(plan_of, corpus):
    task = plan_of(*corpus["lm"], "arch=encoder").task
    model = toys.model("encoder", vocab_size=task.tokenizer.size)
    windows = [Cloze(np.arange(5, 13), np.zeros(8, int), np.arange(n), np.arange(n) + 5) for n in (1, 7)]
    examples = [to_example(window, "encoder", task.tokenizer, seed=[]) for window in windows]

    alone = [task.score(model, collate([one]))[0].nats.mean() for one in examples]
    torch.testing.assert_close(task.measure(model, collate(examples))["loss"].mean(), sum(alone) / 2)


@pytest.mark.parametrize("arch", ["decoder", "encoder"])
def test_a_translation_does_not_depend_on_its_batch(trained, arch):
    model = tercet.load(trained("translation", f"arch={arch}"))
    texts = ["I love you", "", "The old king will not read the book in the park.", "We see them"]

    assert model.translate(texts) == [model.translate([text])[0] for text in texts]


@pytest.mark.slow
def test_the_study_matches_parameters_and_budgets_and_compares_only_like_with_like(tmp_path, corpus):
    train(tmp_path, *corpus["lm"], "sweep=arch", "seed=1", "tune.lr=false", "trainer.max_steps=6").succeeded()
    found = [result(run) for run in runs(tmp_path)]
    report = json.loads((tmp_path / "arch/report.json").read_text())

    assert len({one["train_tokens"] for one in found}) == 1
    assert [one["parameters"] for one in found] == pytest.approx([found[0]["parameters"]] * 3, rel=0.005)
    assert set.intersection(*(set(one["metrics"]) for one in found)) == {
        f"{split}/{name}" for split in ("val", "test") for name in ("loss", "next_token_loss")
    }
    assert report["metric"] == "test/next_token_loss"
    by_loss = Command("report", tmp_path / "arch", "--metric", "loss").succeeded()
    assert "row=encoder is incomparable with row=decoder" in by_loss.stdout
