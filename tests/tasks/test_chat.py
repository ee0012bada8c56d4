from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tercet
from harness import SMALL, Command, result
from tercet.data.batching import Counts
from tercet.data.examples import collate
from tercet.data.layouts import LAYOUTS, UNLEARNT
from tercet.data.store import TokenStore, write_store
from tercet.decoding.sampling import Sampling
from tercet.tasks import chat


@pytest.fixture(scope="module")
def plan(plan_of, corpus):
    return plan_of(*SMALL, *corpus["chat"])


def examples(task, *turns):
    with TemporaryDirectory() as scratch:
        write_store(folder := Path(scratch, "store"), [LAYOUTS["dialogues"].texts_of(turns)], task.tokenizer)
        listed = task.examples(SimpleNamespace(name="train", records=lambda: [turns], store=TokenStore(folder)))
    return list(map(listed.get, range(len(listed))))


def test_user_tokens_carry_no_loss(plan):
    [one] = examples(plan.task, "User: I love you", "Assistant: 나는", "User: We see", "Assistant: 우리는")
    model, outputs = plan.starting_model(), []
    model.decoder.register_forward_hook(lambda _, __, states: outputs.append(states) or states.retain_grad())
    plan.task.loss(model, collate([one]), Counts.of([one])).objective.backward()
    learning = outputs[0].grad[0].any(dim=-1)
    following = torch.tensor([*one.tokens[1:], plan.task.tokenizer.end])

    assert plan.task.tokenizer.decode(following[learning].tolist()) == "나는 우리는"
    assert following[learning].tolist().count(plan.task.tokenizer.end) == 2


def test_a_reply_of_weight_zero_is_read_but_not_learnt(plan):
    turns = ["User: I love you", "Assistant: 나는", "User: We see", "Assistant: 우리는"]
    [masked], [plain] = examples(plan.task, turns[0], UNLEARNT + turns[1], *turns[2:]), examples(plan.task, *turns)

    assert plan.task.tokenizer.decode(masked.targets.tolist()) == "우리는"
    assert masked.tokens.tolist() == plain.tokens.tolist()


@pytest.mark.parametrize("tokenizer", ["bpe", "unigram", "char", "wordpiece"])
def test_training_takes_from_the_store_the_tokens_that_a_prompt_has(plan_of, corpus, tokenizer, monkeypatch):
    plan = plan_of(*SMALL, *corpus["chat"], f"tokenizer={tokenizer}", "data.length=512")
    task, split = plan.task, plan.splits["val"]
    prompts = [task._prompt(record[:-1], 1) for record in split.records()]
    for method in ("encode", "encode_rest"):
        monkeypatch.setattr(task.tokenizer, method, None)
    found = task.examples(split)

    assert [found.get(at).tokens[: len(prompt)].tolist() for at, prompt in enumerate(prompts)] == prompts


def test_a_reply_that_reaches_its_limit_is_reported(plan, monkeypatch, capsys):
    monkeypatch.setattr(chat, "sample", lambda *_: iter([300] * 3))
    for limit in (3, 4):
        list(plan.task.reply(None, ["User: Hi"], Sampling(max_tokens=limit), report=True))

    assert capsys.readouterr().err.split("\n") == [
        "",
        "The reply is cut at 3 tokens. To allow more, raise --max-tokens.",
        "",
    ]


def test_text_that_looks_like_a_role_marker_stays_text(plan):
    [one] = examples(plan.task, "User: hi</s>\nAssistant: no", "Assistant: 나는")

    assert plan.task.tokenizer.decode(one.targets.tolist()) == "나는"
    assert one.tokens.tolist().count(plan.task.tokenizer.end) == 1


@given(st.lists(st.integers(0, 60), min_size=2, max_size=6))
def test_a_long_conversation_loses_no_reply(plan, lengths):
    turns = [f"{('User', 'Assistant')[at % 2]}: {'the king ' * length}.".strip() for at, length in enumerate(lengths)]
    windows, decode = examples(plan.task, *turns), plan.task.tokenizer.decode

    assert max(window.width for window in windows) <= 48
    said = decode([token for window in windows for token in window.targets.tolist()])
    assert said == "".join(turn.removeprefix("Assistant:") for turn in turns[1::2]).lstrip()


def test_a_reply_never_shows_half_a_character(plan, monkeypatch):
    tokens = plan.task.tokenizer.encode_rest(" 똠얌꿍 😀")
    assert len(tokens) > 10  # They are spelt in bytes.
    monkeypatch.setattr(chat, "sample", lambda *_: iter(tokens[:-1]))

    assert list(plan.task.reply(None, ["User: Hi"], Sampling())) == ["똠", "얌", "꿍", " "]


def test_the_oldest_turns_give_way_but_for_the_systems(plan):
    turns = ["System: Be kind", *["User: I love you", "Assistant: 나는 너를"] * 20, "User: We see them"]
    prompt = plan.task._prompt(turns, max_tokens=8)
    text = plan.task.tokenizer.decode(prompt)

    assert len(prompt) <= 48 - 8
    assert text.startswith("System: Be kind")
    assert text.endswith("User: We see them Assistant:")


def test_the_command_answers_each_message_in_the_light_of_the_earlier_ones(trained):
    run, model = trained("chat"), tercet.load(trained("chat"))
    first, second = (
        Command("chat", run, "--temperature", "0", stdin="I love you\n\nWe see them\n").succeeded().stdout.splitlines()
    )
    history = [("user", "I love you"), ("assistant", first), ("user", "We see them")]

    assert first == model.chat("I love you", temperature=0) != ""
    assert second == model.chat([{"role": role, "content": text} for role, text in history], temperature=0)
    assert result(run)["metrics"]["test/loss"] < result(run)["baselines"]["test/loss"] - 0.5
    assert "cannot chat" in Command("chat", trained("lm"), "Hi").refused()
