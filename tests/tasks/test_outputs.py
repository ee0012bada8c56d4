"""Scores and outputs in any script, and at their limits."""

from dataclasses import replace

import pytest

from harness import SMALL, only_run, result, train
from tercet.data.entities import Entity
from tercet.errors import InputError
from tercet.metrics import score_answers, score_overlap
from tercet.tasks.ner import Entities


@pytest.mark.parametrize("text", ["คนทำขนมปังชอบโคมไฟ", "ຂ້ອຍຮັກເຈົ້າ", "ខ្ញុំស្រឡាញ់អ្នក", "မင်္ဂလာပါ"])
def test_a_perfect_translation_without_spaces_has_a_perfect_bleu(text):
    assert score_overlap([text], [text]).metrics["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("outcome", "same"),
    [
        (("푸른 등", ["《푸른 등》"]), True),
        (("1984", ["〈1984〉"], "제목은?"), True),
        (("비타민", ["비타민 A"]), False),
        (("北京", ["「北京」。"]), True),
        (("Times", ["The Times."]), True),
        (("Times", ["‘Times’"]), False),
    ],
)
def test_answers_are_normalised_as_the_benchmark_of_their_language_does(outcome, same):
    assert score_answers([outcome])["exact_match"] == same


def test_a_word_keeps_its_combining_marks(plan_of, corpus):
    text, task = "मोहन मुंबई में, x̣́y_2", plan_of(*SMALL, *corpus["ner"]).task

    assert [text[start:end] for start, end in task._units(text)] == ["मोहन", "मुंबई", "में", ",", "x̣́y", "_", "2"]


@pytest.mark.parametrize(
    ("text", "entities"), [("Port Ash.", ["Port Ash"]), (".", []), ("“U.S.", ["U.S."]), ("Ash (Bray),", ["Ash (Bray)"])]
)
def test_an_entity_leaves_attached_punctuation_out(monkeypatch, text, entities):
    monkeypatch.setattr(Entities, "find", lambda *_: [[(Entity(0, len(text), "LOC"), 1.0)]])
    [found] = Entities(None, 8, arch="encoder").predict(None, [(text,)])

    assert [one["text"] for one in found["entities"]] == entities


@pytest.mark.parametrize("arch", ["enc_dec", "decoder", "encoder"])
def test_an_output_at_its_limit_is_counted_and_the_limit_moves(plan_of, corpus, capsys, arch):
    plan = plan_of(*SMALL, *corpus["translation"], f"arch={arch}", "task.beam=1", "task.max_output=1")
    model, source = plan.starting_model().eval(), [[300] * 70]  # Untrained, it does not end by itself.
    plan.task.generate(model, ["I love you " * 30, ""])

    assert "1 of 2 outputs reach the limit" in capsys.readouterr().err
    assert [len(replace(plan.task, max_output=n)._search(model, source)[0].tokens) for n in (2, 5)] == [2, 5]


def test_a_runs_result_counts_the_outputs_that_were_cut(tmp_path, corpus):
    settings = [*corpus["translation"], "trainer.max_steps=1", "task.beam=1", "task.max_output=1"]
    train(tmp_path, *settings).succeeded()

    found = result(only_run(tmp_path))
    assert found["cut_outputs"] == {split: found["overlap"][split]["scored"] for split in ("val", "test")}


@pytest.mark.parametrize("arch", ["enc_dec", "decoder", "encoder"])
def test_a_test_pair_longer_than_a_learned_table_is_refused_before_training(plan_of, corpus, tmp_path, arch):
    (tmp_path / "long.tsv").write_text(f"I see\t{'나는 ' * 200}\n")
    learned = [f"arch={arch}", "pe=learned", "model.max_length=128", f"data.test={tmp_path}/long.tsv"]

    with pytest.raises(InputError, match=r"Example 1 of the test split .*model\.max_length"):
        plan_of(*SMALL, *corpus["translation"], *learned)


@pytest.mark.parametrize(
    ("outcome", "f1"),
    [
        (("1998年", ["1989年"], "何时"), 0.5),
        (("1998", ["1989"], "언제?"), 1.0),
        (("the capital", ["capital"], "What does 京 mean?"), 1.0),
    ],
)
def test_f1_counts_the_units_that_the_benchmark_of_the_language_counts(outcome, f1):
    assert score_answers([outcome])["f1"] == f1
