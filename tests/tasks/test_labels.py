"""Scores, several labels, labels spelt in two ways, and a test split without any."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import tercet
from harness import SMALL, only_run, result, train
from tercet.data.batching import micro_batch
from tercet.data.labels import problem_of
from tercet.errors import InputError
from tercet.inference.model import Model
from tercet.interop.exporting import stock_config
from tercet.metrics import score_correlation, score_label_sets
from tercet.models.evaluation import Evaluation

WORDS = ["good", "bad", "dull"]


@pytest.fixture
def files(tmp_path):
    """A function from each split's labels to the overrides. A text names the place of its label."""

    def write(**splits):
        for split, labels in splits.items():
            rows = "".join(f"a {word} book\t{label}\n" for word, label in zip(WORDS, labels, strict=False))
            (tmp_path / f"{split}.tsv").write_text("text\tlabel\n" + rows * 20)
        paths = [f"data.{split}={tmp_path}/{split}.tsv" for split in splits]
        return [*SMALL, "task=classification", "data=files", *paths]

    return write


@pytest.mark.parametrize(
    ("labels", "problem"),
    [
        (["0.000", "1.750", "5.000"], "regression"),
        (["1", "2.0", "5"], "single_label"),
        (["0", "1", "0,1"], "multi_label"),
        (["joy|fear", "fear", "joy"], "multi_label"),
        (["['a', 'b']", "[]"], "multi_label"),
        (["Arts, Crafts", "Food, Drink", "Sport"], "single_label"),
    ],
)
def test_the_labels_decide_the_problem(labels, problem):
    assert problem_of(labels) == problem


def test_a_decimal_comma_is_unclear_until_the_user_says(plan_of, files):
    with pytest.raises(InputError, match=r"task\.problem=regression or task\.problem=multi_label"):
        plan_of(*files(train=["3,5", "4,0"]))
    plan = plan_of(*files(train=["3,5", "4,0"]), "task.problem=regression")

    assert {one.targets.item() for one in plan.batches.at(0)} == {3.5, 4.0}


@pytest.mark.parametrize(
    ("labels", "metrics", "answer"),
    [
        (["2.5", "0.5", "1.25"], ["pearson", "spearman"], {"score": pytest.approx(2.5, abs=0.2)}),
        (["a,b", "a", "b"], ["micro_f1", "macro_f1"], {"labels": ["a", "b"]}),
    ],
)
def test_scores_and_several_labels_are_learnt(plan_of, files, labels, metrics, answer):
    plan = plan_of(*files(train=labels, val=labels))
    model = plan.starting_model()
    optimiser = torch.optim.Adam(model.parameters(), 0.005)
    for step in range(80):
        optimiser.zero_grad()
        plan.task.loss(model, *micro_batch(plan.batches.at(step), 0, 1)[:2]).objective.backward()
        optimiser.step()
    evaluation = Evaluation(plan.task, plan.splits["val"], 0)
    scores, trivial = evaluation.scores(model.eval()).metrics, evaluation.baselines(plan.splits["train"])
    [found] = plan.task.predict(model, [("a good book",)])

    assert all(scores[f"val/{name}"] > 0.95 > trivial[f"val/{name}"] for name in metrics)
    assert {key: found[key] for key in answer} == answer


@pytest.mark.parametrize(
    ("labels", "problem", "n_outputs"),
    [(["2.5", "0.5"], "regression", 1), (["a,b", "a", "b"], "multi_label_classification", 2)],
)
def test_an_exported_model_says_which_problem_it_learnt(plan_of, files, labels, problem, n_outputs):
    plan = plan_of("recipe=bert", *files(train=labels))
    config = stock_config(Model(plan.spec, plan.task, plan.meta_model))

    assert (config["problem_type"], len(config["id2label"])) == (problem, n_outputs)


@given(st.lists(st.tuples(*[st.sets(st.sampled_from("ab"))] * 2)))
def test_micro_and_macro_f1_equal_scikit_learns(outcomes):
    outcomes = [*outcomes, ({"a"}, {"b"})]
    true, predicted = ([[label in pair[side] for label in "ab"] for pair in outcomes] for side in (0, 1))

    assert score_label_sets(outcomes) == pytest.approx(
        {f"{mean}_f1": f1_score(true, predicted, average=mean) for mean in ("micro", "macro")}
    )


def test_spearman_counts_ranks_and_pearson_values():
    assert score_correlation([(1, 1), (2, 2), (3, 9)]) == pytest.approx({"pearson": 8 / 76**0.5, "spearman": 1})


def test_one_and_one_point_zero_are_one_label_and_case_gets_a_warning(plan_of, files, capsys):
    plan = plan_of(*files(train=["0", "1"], val=["0.0", "1.0"]))
    model = Model(plan.spec, plan.task, plan.starting_model().eval())

    assert plan.task.labels == ("0", "1")
    assert "val/f1" in model.evaluate(data={"name": "files", "val": plan.config.data.val})
    plan_of(*files(train=["Pos", "pos", "neg"]))
    assert "differ only in case or spaces, and count as different classes: 'Pos'/'pos'" in capsys.readouterr().err


def test_empty_texts_are_left_out_and_counted(plan_of, files, tmp_path, capsys):
    overrides = files(train=["0", "1"], val=["0"], test=["1"])
    with (tmp_path / "train.tsv").open("a") as file:
        file.write(" \t1\n" * 3)

    assert len(plan_of(*overrides).splits["train"].store) == 40
    assert "3 examples of" in capsys.readouterr().err


def test_minus_one_is_a_label_where_training_has_it(plan_of, files):
    assert "test" in plan_of(*files(train=["-1", "1"], test=["-1"])).splits


def test_a_test_split_without_labels_is_predicted_and_not_scored(files, tmp_path):
    done = train(tmp_path / "out", *files(train=["0", "1"], test=["-1", "-1"]), "trainer.max_steps=2").succeeded()
    run = only_run(tmp_path / "out")
    lines = list(map(json.loads, (run / "predictions.jsonl").read_text().splitlines()))
    (tmp_path / "bare.csv").write_text("text\na good book\n")

    assert "The test split is unlabelled" in done.stderr
    assert not [name for name in result(run)["metrics"] if name.startswith("test")]
    assert [line["input"] for line in lines] == ["a good book", "a bad book"] * 20
    assert {line["label"] for line in lines} <= {"0", "1"}
    with pytest.raises(InputError, match="has no labels"):
        tercet.load(run).evaluate(data={"name": "files", "test": str(tmp_path / "bare.csv")})


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["0,5", "1,5", "1"], "could be a score or a list"),
        (["1.5", "2.5", "N/A"], "'N/A' is not"),
        (["[1, 0]", "[0, 1]"], "a value for each class"),
        (["[0.1, 0.9, 0.0]", "[1.0, 0.0, 0.0]"], "a value for each class"),
    ],
)
def test_labels_that_would_be_misread_as_classes_are_refused(plan_of, files, labels, message):
    with pytest.raises(InputError, match=message):
        plan_of(*files(train=labels))


def test_among_several_labels_an_empty_cell_is_none(plan_of, files):
    plan = plan_of(*files(train=["a|b", "", "a"], val=["b", "", "a|b"]), "task.problem=multi_label")

    assert {tuple(one.targets[0]) for one in plan.batches.at(0)} == {(1, 1), (0, 0), (1, 0)}
