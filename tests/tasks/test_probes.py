import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tercet
from harness import Command, result, runs
from tercet.data.puzzles import Copying, Parity, Recall, held_out
from tercet.errors import InputError
from tercet.jobs.command import Command as Typed
from tercet.models.evaluation import Evaluation
from tercet.training.plan import Plan

TOY = ["model.d_model=16", "model.n_heads=1", "model.n_layers=2", "model.d_ff=16", "logger=none"]


@given(st.integers(0, 99), st.integers(1, 9), st.integers(0, 9), st.integers(0, 9))
def test_recall_asks_for_each_keys_value_once(seed, n_pairs, more_tokens, more_symbols):
    length, vocab_size = 3 * n_pairs + more_tokens, 2 * n_pairs + 2 + more_symbols
    example = Recall(vocab_size, n_pairs).pose(np.random.default_rng(seed), length)
    listed, rest = np.split(example.tokens, [2 * n_pairs])
    table = dict(listed.reshape(-1, 2).tolist())

    assert len(example.tokens) == length
    assert 0 < min(table) <= max(table) < min(table.values()) <= max(table.values()) < vocab_size
    assert sorted(rest[rest > 0]) == sorted(example.tokens[example.places]) == sorted(listed[::2])
    assert example.targets.tolist() == [table[key] for key in example.tokens[example.places]]


@given(st.integers(0, 99), st.integers(4, 20))
def test_copying_asks_for_the_string_from_the_blank_on(seed, half):
    example = Copying(5).pose(np.random.default_rng(seed), 2 * half)
    string = example.tokens[:half].tolist()

    assert 0 not in string
    assert example.targets.tolist() == string
    assert example.tokens[example.places].tolist() == [0, *string[:-1]]


@given(st.integers(0, 99), st.integers(8, 50))
def test_parity_is_taught_along_the_string_and_scored_at_its_end(seed, length):
    taught, posed = (make(np.random.default_rng(seed), length) for make in (Parity(2).teach, Parity(2).pose))

    assert posed.places.tolist() == [length - 1]
    for example in (taught, posed):
        ones = [example.tokens[: place + 1].tolist().count(1) for place in example.places]
        assert example.targets.tolist() == [count % 2 for count in ones]


def test_nothing_that_is_scored_is_trained_on_even_where_examples_are_few(plan_of):
    plan = plan_of("data=parity", "data.length=10")
    examples = [example for step in range(20) for example in plan.batches.at(step)]
    taught = {example.tokens[: place + 1].tobytes() for example in examples for place in example.places}

    for length in (9, 10):
        val, test = ({e.tokens.tobytes() for e in held_out(Parity(2), name, length, 0)} for name in ("val", "test"))
        assert len(taught & {row.tobytes() for row in np.indices([2] * length).reshape(length, -1).T}) > 2**length / 2
        assert not taught & (val | test)
        assert not val & test


def test_a_steps_examples_are_new_and_follow_from_the_seed_and_the_step(plan_of):
    def tokens(seed, steps):
        batches = plan_of("data=mqar", f"seed={seed}", "data.length=24", "data.batch_tokens=96").batches
        return [example.tokens.tobytes() for step in steps(batches.steps_per_epoch) for example in batches.at(step)]

    def steps(epoch):
        return [0, 1, epoch, 7 * epoch + 1]

    drawn = tokens(1, steps)
    assert len({*drawn, *tokens(2, steps)}) == 32
    assert tokens(1, lambda epoch: steps(epoch)[2:]) == drawn[8:]


@pytest.mark.parametrize("holds_logits", [False, True])
def test_a_model_that_finds_every_symbol_as_likely_solves_nothing(plan_of, holds_logits):
    plan = plan_of("data=parity", "data.length=10", *TOY)
    model = plan.starting_model().eval().requires_grad_(False)
    model.token_head.table.weight.zero_()
    model.token_head.holds_logits = holds_logits

    assert Evaluation(plan.task, plan.splits["val"], 0).means(model).metrics["val/accuracy"] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("data=mqar data.n_pairs=30", "at least 90 for data.length"),
        ("data=mqar data.vocab_size=10", "data.vocab_size of at least 18"),
        ("data=copy data.length=33", "must be even"),
        ("data=copy data.vocab_size=3 data.length=8", "too few examples"),
        ("data=copy +data.n_pairs=3", "data.n_pairs is for data=mqar"),
        ("task=probe", "Choose data= one of mqar, copy, parity"),
        ("data=parity arch=encoder", "Choose arch=decoder"),
        ("data=parity attention=deltanet pe=alibi", "Choose pe=none"),
        ("data=parity attention=linear model.n_kv_heads=2", "model.n_kv_heads would do nothing"),
        ("data=parity tokenizer.vocab_size=9", "tokenizer.vocab_size would do nothing"),
    ],
)
def test_what_cannot_be_posed_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Plan.make(Typed(settings.split()).config())


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes")
    settings = ["sweep=probes", "row=mqar_4,parity", "attention=full,hybrid", "seed=1", "match=parameters", *TOY]
    more = ["model.d_ff=64", "data.length=16", "data.eval_lengths=[24]", "trainer.max_steps=2", "tune.lr=false"]
    printed = Command("train", *settings, *more, f"output_dir={folder}").succeeded()
    return folder / "probes", printed.stdout + printed.stderr


@pytest.mark.slow
def test_the_sweep_compares_within_each_probe_and_draws_them(study):
    folder, printed = study
    rows = json.loads((folder / "report.json").read_text())["rows"]

    assert {(row["metric"], row["row"], row["attention"], row["verdict"]) for row in rows} == {
        (metric, probe, *side)
        for metric in ("test/accuracy", "test/accuracy@24")
        for probe in ("mqar_4", "parity")
        for side in (("full", "baseline"), ("hybrid", "undecided"))
    }
    assert "incomparable" not in printed
    assert "Accuracy against difficulty" in (folder / "report.html").read_text()


@pytest.mark.slow
def test_a_probes_model_loads_scores_and_shows_the_layers_that_attend(study):
    [run] = [run for run in runs(study[0]) if "parity" in run.name and "hybrid" in run.name]
    model = tercet.load(run)

    assert model.evaluate("val") == pytest.approx({k: v for k, v in result(run)["metrics"].items() if "val/" in k})
    assert result(run)["baselines"]["test/accuracy"] == 0.5
    assert model.attention("1 0 1")["decoder"].layers == [1]
