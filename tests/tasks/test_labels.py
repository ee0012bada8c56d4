"""Scores, several labels, labels spelt in two ways, and a test split without any."""

import json
import shlex
from dataclasses import replace

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import tercet
import toys
from harness import SMALL, only_run, result, train
from tercet.data.batching import micro_batch
from tercet.data.labels import problem_of
from tercet.errors import InputError
from tercet.inference.model import Model
from tercet.interop.exporting import export, stock_config
from tercet.metrics import score_correlation, score_label_sets
from tercet.models.evaluation import Evaluation

WORDS = ["good", "bad", "dull"]
FIRSTS = {"train": 10, "val": 30, "test": 50}


@pytest.fixture
def files(tmp_path):
    """A function from each split's labels to the overrides. A text names the place of its label."""

    def write(**splits):
        for split, labels in splits.items():
            kinds = list(zip(WORDS, labels, strict=False))
            rows = (f"a {word} book {FIRSTS[split] + n}\t{label}\n" for n in range(20) for word, label in kinds)
            (tmp_path / f"{split}.tsv").write_text("text\tlabel\n" + "".join(rows))
        paths = [f"data.{split}={tmp_path}/{split}.tsv" for split in splits]
        return [*SMALL, "task=classification", "data=files", *paths]

    return write


def scores_in(plan):
    return sorted({round(plan.task.outputs.truth(example.targets[0]), 2) for example in plan.batches.at(0)})


def learnt(plan, n_steps):
    model = plan.starting_model()
    optimiser = torch.optim.Adam(model.parameters(), 0.005)
    for step in range(n_steps):
        optimiser.zero_grad()
        plan.task.loss(model, *micro_batch(plan.batches.at(step), 0, 1)[:2]).objective.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
    return model.eval()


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

    assert scores_in(plan) == [3.5, 4.0]


@pytest.mark.parametrize(
    ("labels", "metrics", "answer"),
    [
        (["2.5", "0.5", "1.25"], ["pearson", "spearman"], {"score": pytest.approx(2.5, abs=0.2)}),
        (["a,b", "a", "b"], ["micro_f1", "macro_f1"], {"labels": ["a", "b"]}),
    ],
)
def test_scores_and_several_labels_are_learnt(plan_of, files, labels, metrics, answer):
    plan = plan_of(*files(train=labels, val=labels, test=labels))
    model = learnt(plan, 80)
    evaluation = Evaluation(plan.task, plan.splits["val"], 0)
    scores, trivial = evaluation.scores(model.eval()).metrics, evaluation.baselines(plan.splits["train"])
    [found] = plan.task.predict(model, [("a good book 10",)])

    assert all(scores[f"val/{name}"] > 0.9 > trivial[f"val/{name}"] for name in metrics)
    assert {key: found[key] for key in answer} == answer


@pytest.mark.parametrize(
    ("labels", "problem", "n_outputs"),
    [(["2.5", "0.5"], "regression", 1), (["a,b", "a", "b"], "multi_label_classification", 2)],
)
def test_an_exported_model_says_which_problem_it_learnt(plan_of, files, labels, problem, n_outputs):
    plan = plan_of("recipe=bert", *files(train=labels))
    config = stock_config(Model(plan.spec, plan.task, plan.meta_model))

    assert (config["problem_type"], len(config["id2label"])) == (problem, n_outputs)


def test_scaling_or_shifting_the_scores_does_just_that_to_predictions_and_errors(plan_of, files):
    def outcome(factor, offset):
        scores = [f"{factor * score + offset:.9f}" for score in (2.5, 0.5, 1.25)]
        plan = plan_of(*files(train=scores, val=scores, test=scores), "task.problem=regression", "model.dropout=0")
        model = learnt(plan, 25)
        found = plan.task.predict(model, [(f"a {word} book 11",) for word in WORDS])
        error = Evaluation(plan.task, plan.splits["val"], 0).scores(model).metrics["val/rmse"]
        return [(prediction["score"] - offset) / factor for prediction in found] + [error / factor]

    plain = outcome(1, 0)

    assert plain[0] > plain[2] > plain[1]
    for factor, offset in [(1e5, 0), (1, 1000), (1e-5, 0)]:
        assert outcome(factor, offset) == pytest.approx(plain, abs=0.008)  # 1% of their standard deviation.


@pytest.mark.parametrize("recipe", [["recipe=bert"], ["recipe=gpt2", "arch=decoder"]])
def test_an_exported_regression_predicts_in_the_users_units(plan_of, files, tmp_path, recipe):
    plan = plan_of(*recipe, *files(train=["7200.5", "6100.5"]))
    model = Model(plan.spec, plan.task, toys.randomised(plan.starting_model()).eval())
    export(model, tmp_path / "out")
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    [encoded] = plan.task.template.encode_inputs([("a good book",)])
    [found] = plan.task.predict(model.module, [("a good book",)])

    assert stock(torch.tensor(encoded.tokens)[None]).logits.item() == pytest.approx(found["score"], abs=1)


def test_a_stored_model_without_a_mean_and_a_scale_predicts_its_heads_output(plan_of, files):
    plan = plan_of(*files(train=["72.5", "60.5"]))
    stored = {key: value for key, value in plan.spec.task.items() if not key.startswith("score_")}
    task = replace(plan.spec, task=stored).build_task(plan.task.tokenizer)

    assert task.outputs.prediction(torch.tensor([1.5])) == {"score": 1.5}


@pytest.mark.parametrize(
    ("labels", "settings", "scores"),
    [
        (["$1,250.50", "$2,000", "$75"], [], [75, 1250.5, 2000]),
        (["12.5%", "80%"], [], [12.5, 80]),
        (["1,250", "0,750"], ["task.problem=regression"], [0.75, 1.25]),
        (["1,250", "3,000"], ["task.problem=regression", "task.decimal_comma=false"], [1250, 3000]),
    ],
)
def test_prices_and_percentages_are_scores(plan_of, files, labels, settings, scores):
    assert scores_in(plan_of(*files(train=labels), *settings)) == scores


def test_a_comma_that_could_part_thousands_or_decimals_is_refused(plan_of, files):
    with pytest.raises(InputError, match=r"1,250 could be 1\.25 or 1250\. Pass task\.decimal_comma"):
        plan_of(*files(train=["1,250", "3,000"]), "task.problem=regression")


def test_labels_that_differ_in_case_or_spaces_are_one_unless_the_user_keeps_both(plan_of, files):
    overrides = files(train=["not spam", "spam"], val=["Not Spam", "SPAM"], test=["notspam", "Ｓpam."])
    plan = plan_of(*overrides)

    assert plan.task.labels == ("not spam", "spam")
    assert plan.task.outputs.targets(["Not Spam", "SPAM"], "val").tolist() == [0, 1]
    assert plan_of(*files(train=["May", "may", "a"]), "data.keep_labels=[May,may]").task.labels == ("May", "may")


def test_a_test_split_with_labels_that_training_lacks_is_refused_until_the_user_says_what_to_do(plan_of, files):
    overrides = files(train=["cat", "dog"], val=["cat", "dog"], test=["cat", "dog", "큰 새"])
    with pytest.raises(InputError, match="test split has labels that training lacks: 큰 새") as refusal:
        plan_of(*overrides)
    without, scored = (plan_of(*overrides, shlex.split(line)[0]) for line in str(refusal.value).splitlines()[-2:])

    assert (len(without.splits["test"].store), len(scored.splits["test"].store)) == (40, 60)
    assert without.dataset.left_out == {"test": {"examples with a label outside data.keep_labels": 20}}


@given(st.lists(st.tuples(*[st.sets(st.sampled_from("ab"))] * 2)))
def test_micro_and_macro_f1_equal_scikit_learns(outcomes):
    outcomes = [*outcomes, ({"a"}, {"b"})]
    true, predicted = ([[label in pair[side] for label in "ab"] for pair in outcomes] for side in (0, 1))

    assert score_label_sets(outcomes).metrics == pytest.approx(
        {f"{mean}_f1": f1_score(true, predicted, average=mean) for mean in ("micro", "macro")}
    )


def test_spearman_counts_ranks_and_pearson_values():
    found = score_correlation([(1, 1), (2, 2), (3, 9)]).metrics

    assert found == pytest.approx({"pearson": 8 / 76**0.5, "spearman": 1})


def test_one_and_one_point_zero_are_one_label(plan_of, files):
    plan = plan_of(*files(train=["0", "1"], val=["0.0", "1.0"]))
    model = Model(plan.spec, plan.task, plan.starting_model().eval())

    assert plan.task.labels == ("0", "1")
    assert "val/f1" in model.evaluate(data={"name": "files", "val": plan.config.data.val})


def test_empty_texts_are_left_out_and_counted(plan_of, files, tmp_path):
    overrides = files(train=["0", "1"], val=["0"], test=["1"])
    with (tmp_path / "train.tsv").open("a") as file:
        file.write(" \t1\n" * 3)

    assert plan_of(*overrides).dataset.left_out == {"train": {"examples with an empty text": 3}}


def test_minus_one_is_a_label_where_training_has_it(plan_of, files):
    assert "test" in plan_of(*files(train=["-1", "1"], test=["-1"])).splits


def test_a_test_split_without_labels_is_predicted_and_not_scored(files, tmp_path):
    done = train(
        tmp_path / "out", *files(train=["0", "1", "unsup"], test=["-1", "-1"]), "trainer.max_steps=2"
    ).succeeded()
    run = only_run(tmp_path / "out")
    lines = list(map(json.loads, (run / "predictions.jsonl").read_text().splitlines()))
    (tmp_path / "bare.csv").write_text("text\na good book\n")

    assert "The test split is unlabelled" in done.stderr
    assert result(run)["left_out"] == {"train": {"unlabelled examples": 20}}
    assert not [name for name in result(run)["metrics"] if name.startswith("test")]
    assert [line["input"] for line in lines] == [f"a {word} book {n}" for n in range(50, 70) for word in WORDS[:2]]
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

    assert {tuple(example.targets[0]) for example in plan.batches.at(0)} == {(1, 1), (0, 0), (1, 0)}
