import json
import random
import re
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score as seqeval_f1
from sklearn.metrics import f1_score
from torchmetrics.functional.text import squad

import tercet
from harness import SMALL, TINY_BERT, Command, only_run, result, runs, train, weights
from tercet.config.schema import DataConfig
from tercet.data.corpora.named import open_corpus
from tercet.data.entities import entities_of
from tercet.data.questions import Question
from tercet.data.template import Template
from tercet.errors import InputError
from tercet.metrics import score_answers
from tercet.tasks.classification import score_labels
from tercet.tasks.ner import score_entities
from tercet.text.tokenizer import Conventions

TAGS = ["O", "O", *(f"{prefix}-{label}" for prefix in "BIES" for label in ("PER", "creative-work"))]
phrases = st.lists(st.sampled_from(["The", "a", "king", "King's", "of", "U.S.", "1,000", "é"]), min_size=1).map(
    " ".join
)


@pytest.mark.parametrize(
    ("task", "overrides", "metric"),
    [
        ("classification", (), "accuracy"),
        ("classification", ("arch=decoder",), "f1"),
        ("ner", (), "f1"),
        ("qa", (), "exact_match"),
    ],
)
def test_each_task_learns_and_evaluates_to_the_same_scores(trained, task, overrides, metric):
    run = trained(task, *overrides)
    scores = result(run)["metrics"]

    assert scores[f"test/{metric}"] > result(run)["baselines"][f"test/{metric}"] + 0.15
    assert tercet.load(run).evaluate() == pytest.approx({k: v for k, v in scores.items() if "test/" in k}, rel=1e-4)


@pytest.mark.parametrize("layout", ["labelled", "tagged", "questions", "dialogues"])
@pytest.mark.parametrize(("source", "target"), [("en", "ko"), ("ko", "en")])
def test_each_has_a_demo_corpus_in_both_languages(layout, source, target):
    config = DataConfig(name="demo", batch_tokens=1, length=8, source=source, target=target)
    splits = open_corpus(config, layout).splits
    train_split, test_split = (set(splits[name]()) for name in ("train", "test"))

    assert len(test_split) == 300
    assert not train_split & test_split


@given(st.lists(st.lists(st.tuples(*[st.sampled_from(TAGS)] * 2), min_size=1, max_size=8), min_size=1, max_size=4))
def test_entity_f1_equals_seqevals(sentences):
    true, predicted = ([[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1))
    ours = score_entities([(entities_of(one), entities_of(other)) for one, other in zip(true, predicted, strict=True)])

    assert ours.metrics["f1"] == pytest.approx(seqeval_f1(true, predicted, zero_division=0))


@given(st.lists(st.tuples(phrases, st.lists(phrases, min_size=1, max_size=3)), min_size=1, max_size=5))
def test_answer_scores_equal_those_of_torchmetrics(outcomes):
    theirs = squad(
        [{"id": str(at), "prediction_text": answer} for at, (answer, _) in enumerate(outcomes)],
        [
            {"id": str(at), "answers": {"text": own, "answer_start": [0] * len(own)}}
            for at, (_, own) in enumerate(outcomes)
        ],
    )

    assert score_answers(outcomes) == pytest.approx(
        {name: value.item() / 100 for name, value in theirs.items()}, abs=1e-6
    )


def test_korean_answers_count_characters_and_no_answer_can_be_right():
    assert score_answers([("서울에", ["서울"]), ("", [""])]) == {"exact_match": 0.5, "f1": pytest.approx(0.9)}


@given(st.lists(st.tuples(*[st.sampled_from("abcd")] * 2), min_size=1))
def test_macro_f1_equals_scikit_learns(outcomes):
    assert score_labels(outcomes).metrics["f1"] == pytest.approx(
        f1_score(*zip(*outcomes, strict=True), average="macro")
    )


@given(st.integers(0, 20), st.integers(0, 20), st.booleans())
def test_a_pair_loses_only_what_does_not_fit(first, second, bracketed):
    tokenizer = type("Specials", (), {"start": 2, "end": 3, "conventions": Conventions()})
    encoded = Template(tokenizer, 12, bracketed, bracketed).encode([7] * first, [8] * second)
    whole = first + second + 1 + 2 * bracketed

    assert (len(encoded.tokens), encoded.cut) == (min(12, whole), whole > 12)
    assert set(encoded.segments[encoded.tokens == 7]) <= {0}
    assert set(encoded.segments[encoded.tokens == 8]) <= {1}


def test_entities_are_found_all_through_a_long_text_at_the_users_own_offsets(trained):
    sentence = "The king reads the book in the park. "
    text = unicodedata.normalize("NFD", "한글 café. ") + sentence * 30
    [found] = tercet.load(trained("ner")).predict([text])

    assert all(text[one["start"] : one["end"]] == one["text"] for one in found["entities"])
    parks = {one["start"] for one in found["entities"] if (one["text"], one["label"]) == ("park", "PLACE")}
    assert len(parks & {match.start() for match in re.finditer("park", text)}) >= 27


def test_pairs_that_share_a_text_are_no_repeats_and_do_not_mix_with_single_texts(plan_of, tmp_path):
    rows = "".join(f"It rains.,It is day {day}.,{day % 2}\n" for day in range(40))
    (tmp_path / "pairs.csv").write_text(f"premise,hypothesis,label\n{rows}")
    (tmp_path / "single.csv").write_text("text,label\nIt rains.,1\n")
    settings = [*SMALL, "task=classification", "data=files", f"data.train={tmp_path}/pairs.csv"]

    assert plan_of(*settings).warnings() == []
    with pytest.raises(InputError, match="reads pairs of texts, and the test split has single ones"):
        plan_of(*settings, f"data.test={tmp_path}/single.csv")


def test_words_that_a_pretrained_tokenizer_lacks_are_counted(plan_of, pretrained, tmp_path):
    texts = ["좋다", "싫다", "good", "bad"]
    (tmp_path / "train.tsv").write_text("".join(f"{text}\t{at % 2}\n" for at, text in enumerate(texts)))
    (tmp_path / "other.tsv").write_text("text\tlabel\n없다\t0\n")
    files = [f"data.train={tmp_path}/train.tsv", f"data.val={tmp_path}/other.tsv", f"data.test={tmp_path}/other.tsv"]
    found = " ".join(plan_of("task=classification", "data=files", *files, f"init={pretrained(TINY_BERT)}").warnings())

    assert "50% of the train texts have a word that the tokenizer can only read as unknown" in found
    assert "also occur" not in found


def test_tags_that_name_no_entity_are_refused(plan_of, tmp_path):
    (tmp_path / "a.conll").write_text("".join(f"Ann{n} O\n\n" for n in range(40)))

    with pytest.raises(InputError, match="The training split has no entities"):
        plan_of("task=ner", "data=files", f"data.train={tmp_path}/a.conll")


def test_an_answer_is_never_blank(plan_of, corpus):
    plan = plan_of(*SMALL, *corpus["qa"], "tokenizer=char", "task.unanswerable=false")
    found = plan.task.predict(plan.starting_model().eval(), [("Who?", "a" + " " * n) for n in range(1, 12)])

    assert {(one["answer"], one["start"], one["end"]) for one in found} == {("a", 0, 1)}


def test_a_word_of_the_file_is_one_target_whatever_marks_it_holds(plan_of, tmp_path):
    posts = (f"@ann_b\tO\nsaw\tO\nU.S.\tB-LOC\nhttp://t.co/{n}\tO\n\n" for n in range(40))
    (tmp_path / "posts.conll").write_text("".join(posts))
    plan = plan_of(*SMALL, "task=ner", "data=files", f"data.train={tmp_path}/posts.conll")

    assert [plan.task.labels[tag] for tag in plan.batches.at(0)[0].targets] == ["O", "O", "B-LOC", "O"]


def test_every_word_of_a_long_sentence_is_a_target_once(plan_of, corpus):
    task = plan_of(*SMALL, *corpus["ner"], "data.length=8").task
    for count in range(1, 30):
        windows = task._windows(list(range(100, 100 + count)), np.arange(count), np.arange(count))
        assert [token for one in windows for token in one.tokens[one.places]] == list(range(100, 100 + count))
        assert max(one.width for one in windows) <= 8


@pytest.mark.parametrize("tokenizer", ["bpe", "char", "wordpiece"])
def test_the_windows_of_a_long_passage_point_at_its_answer(plan_of, corpus, tokenizer):
    task = plan_of(*SMALL, *corpus["qa"], f"tokenizer={tokenizer}").task
    words = ["The", "king", "서울", "reads", "😀", "books,"] * 20
    random.Random(0).shuffle(words)
    passage = " ".join([*words[:90], "park", *words[90:]])
    question = Question("Where?", passage, [(passage.index("park"), passage.index("park") + 4)], "")
    split = type("Split", (), {"name": "train", "records": lambda: [question.record()]})
    examples = task.examples(split)
    spans = [one.tokens[one.places[0] : one.places[1] + 1] for one in map(examples.get, range(len(examples)))]

    assert {task.tokenizer.decode(span.tolist()).strip() for span in spans} == {"park", ""}


def test_predict_answers_each_line_and_may_abstain(trained):
    passage = "The king reads the book in the park. The fox eats the apple."
    lines = Command("predict", trained("qa"), stdin=f"Where is the king?\t{passage}\n\nWhere?\t\n").succeeded().stdout
    answer, blank, none = lines.splitlines()
    span = json.loads(answer)

    assert (passage[span["start"] : span["end"]], span["answer"], blank) == ("park", "park", "")
    assert json.loads(none)["answer"] == ""
    assert "two arguments" in Command("predict", trained("qa"), "Where?").refused()
    assert "no head" in Command("predict", trained("lm"), "Hello").refused()
    pair = json.loads(Command("predict", trained("mlm_nsp"), "I see.", "We go.").succeeded().stdout)
    model = tercet.load(trained("mlm_nsp"))
    [encoded] = model.task.template.encode_all([("I see.", "We go.")])
    state = model.module.encode(torch.tensor(encoded.tokens)[None], None, torch.tensor(encoded.segments)[None]).states
    chance, label = model.module.label_head(state[:, 0]).softmax(dim=-1).max(dim=-1)
    assert pair == {"label": ["IsNext", "NotNext"][label], "probability": pytest.approx(chance.item())}


def test_embed_writes_a_row_for_each_line_whatever_shares_its_batch(trained, tmp_path):
    run, texts = trained("mlm_nsp"), ["I love you", "", "The king reads the book in the park."]
    for pooling in ("mean", "none"):
        Command(
            "embed", run, "--pooling", pooling, "-o", tmp_path / f"{pooling}.npy", stdin="\n".join(texts)
        ).succeeded()
    means, each = np.load(tmp_path / "mean.npy"), np.load(tmp_path / "none.npy")

    assert means == pytest.approx(np.concatenate([tercet.load(run).embed([text]) for text in texts]), abs=1e-5)
    assert np.nanmean(each, axis=1) == pytest.approx(means, abs=1e-5)
    assert "0 to 1" in Command("embed", run, "Hi", "--layer", "2").refused()


def test_a_frozen_backbone_keeps_the_weights_of_its_pre_training(trained, corpus, tmp_path):
    start = trained("mlm_nsp")
    settings = [*corpus["classification"], f"init={start}", "task.freeze=true", "trainer.max_steps=5", "logger=none"]
    done = Command("train", *settings, f"output_dir={tmp_path}").succeeded()  # It is told no shape.
    before, after = weights(start), weights(only_run(tmp_path))

    assert {name for name in after if not torch.equal(after[name], before[name])} == {
        "label_head.pooler.weight",
        "label_head.output.weight",
        "label_head.output.bias",
    }
    assert "no weights for label_head.output" in done.stderr


def test_a_head_is_kept_only_where_its_outputs_mean_the_same(plan_of, trained, corpus, tmp_path):
    (tmp_path / "two.csv").write_text("text,label\n" + "".join(f"good {n},yes\nbad {n},no\n" for n in range(20)))
    start = trained("classification")

    def keeps_head(*overrides):
        plan = plan_of(*overrides)
        return "label_head.output.weight" in plan.init.weights_for(plan.spec, plan.meta_model)

    assert keeps_head(*corpus["classification"], f"init={start}")
    assert not keeps_head(
        "task=classification", "data=files", f"data.train={tmp_path}/two.csv", f"init={trained('mlm_nsp')}"
    )


def test_fine_tuning_keeps_the_settings_of_the_positions(plan_of, trained, corpus):
    start = trained("mlm_nsp", "pe.base=500", "trainer.max_steps=1")

    assert plan_of(*corpus["ner"], f"init={start}").config.pe["base"] == 500


def test_labels_that_the_model_never_learnt_are_refused(trained, tmp_path):
    (tmp_path / "other.csv").write_text("text,label\nI love you,joy\n")

    with pytest.raises(InputError, match="never learnt: joy"):
        tercet.load(trained("classification")).evaluate(data={"name": "files", "test": f"{tmp_path}/other.csv"})


@pytest.mark.slow
def test_the_nsp_study_reports_the_downstream_score(tmp_path, corpus):
    train(tmp_path, *corpus["mlm_nsp"], "sweep=nsp", "seed=1,2", "tune.lr=false", "trainer.max_steps=2").succeeded()
    train(tmp_path, "-m", *corpus["classification"], f"init={tmp_path}/nsp", "trainer.max_steps=2").succeeded()
    report = (tmp_path / "pretraining/report.md").read_text().replace("\\", "")

    assert len(runs(tmp_path / "pretraining")) == 4
    assert all(words in report for words in ("test/accuracy", "task.nsp=true", "task.nsp=false"))
    assert "init=" not in report


def test_texts_that_are_cut_are_counted(plan_of, corpus):
    plan = plan_of(*SMALL, *corpus["classification"], "data.length=8")
    whole = replace(plan.task, length=99).examples(plan.splits["train"]).all_sizes

    assert f"{(whole > 8).sum()} of 400 train examples are cut to 8 tokens." in plan.warnings()
