"""A folder's weights, end tokens and start token are taken as `transformers` takes them."""

import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import stock
import tercet
from stock import both_outputs

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:Recommended. pip install sacremoses")


def change(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def assert_same_as_transformers(folder, kind, tokenizer):
    peer = getattr(transformers, kind).from_pretrained(folder)
    ours, theirs = both_outputs(tercet.load(folder), peer, tokenizer)
    assert_close(ours, theirs, atol=2e-4, rtol=0)
    return theirs


@pytest.mark.parametrize("layout", ["whole", "shards", "bin", "named"])
def test_other_weights_in_the_folder_are_left_alone(saved, layout):
    folder, peer, tokenizer = saved("GPT2LMHeadModel")
    weights = load_file(folder / "model.safetensors")
    strays = ["model_ema.safetensors", "model-00009-of-00009.safetensors"]
    if layout != "whole":
        (folder / "model.safetensors").unlink()
    if layout == "shards":
        peer.save_pretrained(folder, max_shard_size="20KB")
    elif layout == "bin":
        torch.save(weights, folder / "pytorch_model.bin")
    elif layout == "named":
        save_file(weights, folder / "chosen.safetensors", {"format": "pt"})
        change(folder / "config.json", transformers_weights="chosen.safetensors")
        strays.append("model.safetensors")
    for name in strays:
        save_file({key: -weight for key, weight in weights.items()}, folder / name)

    assert_same_as_transformers(folder, "GPT2LMHeadModel", tokenizer)


def test_a_missing_shard_is_named(saved):
    folder, peer, _ = saved("GPT2LMHeadModel")
    (folder / "model.safetensors").unlink()
    peer.save_pretrained(folder, max_shard_size="20KB")
    min(folder.glob("model-*")).unlink()

    with pytest.raises(tercet.InputError, match=r"model-00001-of-\d+.safetensors is missing"):
        tercet.load(folder)


def add_adapter(folder, peer, **settings):
    adapted = peft.get_peft_model(peer, peft.LoraConfig(r=2, lora_alpha=3, **settings))
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.2 * torch.randn_like(weight)
    adapted.save_pretrained(folder, save_embedding_layers=False)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("GPT2LMHeadModel", {"target_modules": ["c_attn", "c_proj"]}),
        ("LlamaForCausalLM", {"target_modules": ["k_proj", "up_proj", "lm_head"], "use_rslora": True}),
        ("BertForSequenceClassification", {"task_type": "SEQ_CLS"}),
    ],
)
def test_an_adapter_beside_the_weights_is_merged(saved, kind, settings):
    folder, peer, tokenizer = saved(kind)
    before = assert_same_as_transformers(folder, kind, tokenizer)
    add_adapter(folder, peer, **settings)

    assert (assert_same_as_transformers(folder, kind, tokenizer) - before).abs().max() > 0.01


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"use_dora": True}, "use_dora=True"), ({"target_modules": ["embed_tokens"]}, "lora_embedding_A")],
)
def test_an_adapter_that_is_no_plain_sum_is_refused(saved, settings, words):
    folder, peer, _ = saved("LlamaForCausalLM")
    add_adapter(folder, peer, **settings)

    with pytest.raises(tercet.InputError, match=words):
        tercet.load(folder)
    (folder / "config.json").unlink()
    with pytest.raises(tercet.InputError, match="an adapter alone"):
        tercet.load(folder)


@pytest.mark.parametrize("as_given", [int, lambda token: [token]])
@pytest.mark.parametrize("kind", ["Qwen2ForCausalLM", "MarianMTModel"])
def test_the_generation_configs_end_token_ends_the_text(saved, kind, as_given):
    chats = kind == "Qwen2ForCausalLM"
    folder, peer, tokenizer = saved(kind, chat_template=stock.CHATML if chats else None)
    messages = [{"role": "user", "content": "the man"}]
    if chats:
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    else:
        inputs = tokenizer("the man", return_tensors="pt")
    written = peer.generate(**inputs, max_new_tokens=12, forced_eos_token_id=None)[0, -12:].tolist()
    end = max(written, key=written.index)
    change(folder / "generation_config.json", eos_token_id=as_given(end))
    model = tercet.load(folder)

    found = model.chat(messages, temperature=0, max_tokens=12) if chats else model.translate(["the man"])[0]

    assert found == tokenizer.decode(written[: written.index(end)], skip_special_tokens=True).strip()


def test_llama_reads_each_window_after_its_start_token(saved, tmp_path):
    folder, peer, tokenizer = saved("LlamaForCausalLM")
    (tmp_path / "text.txt").write_text("the man went to the store, and then he ran. " * 3)
    model = tercet.load(folder)
    tokens = model.tokenizer.encode((tmp_path / "text.txt").read_text() + "\n")
    data = {"name": "files", "test": str(tmp_path / "text.txt"), "length": 16}

    def nats(text):
        row = torch.tensor([[tokenizer.bos_token_id, *text]])
        return torch.nn.functional.cross_entropy(peer(row).logits[0, :-1], row[0, 1:], reduction="none")

    scores = model.evaluate(data=data)

    windows = torch.cat([nats(tokens[start : start + 16]) for start in range(0, len(tokens), 16)])
    probes = torch.stack([nats(tokens[: end + 1][-16:])[-1] for end in range(len(tokens) - 1, 1, -16)])
    assert scores["test/loss"] == pytest.approx(windows.mean().item(), abs=1e-4)
    assert scores["test/next_token_loss"] == pytest.approx(probes.mean().item(), abs=1e-4)


def test_llama_keeps_its_start_token_when_a_prompt_or_a_conversation_is_too_long(saved):
    folder, _, tokenizer = saved("LlamaForCausalLM", chat_template="{{ bos_token }}" + stock.CHATML)
    model = tercet.load(folder)._with(data={"length": 16})
    read = []
    model.module.embedder.register_forward_pre_hook(lambda _, given: read.append(given[0][0].tolist()))

    model.generate("the man went to the store " * 3, max_tokens=20)
    model.chat("the man went to the store " * 3, max_tokens=2)
    whole = torch.tensor([tokenizer.bos_token_id, *range(300, 340)]).numpy()
    read += [window.tokens.tolist() for window in model.chat_task()._windows(whole, torch.arange(5, 41).numpy())]

    assert {tokens[0] for tokens in read if len(tokens) > 1} == {tokenizer.bos_token_id}
    assert max(map(len, read)) == 16


def test_bans_that_a_translator_does_not_follow_are_reported(saved, capsys):
    folder, _, _ = saved("MarianMTModel")
    change(folder / "generation_config.json", bad_words_ids=[[5], [6, 7]])

    assert tercet.load(folder).task.tokenizer.banned == [5]
    assert "bad_words_ids=[[6, 7]]" in capsys.readouterr().err
