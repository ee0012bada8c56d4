"""Each family against a tiny random model that `transformers` made: in, and out again."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

import stock
import tercet
from harness import Command, only_run
from stock import TEXTS, both_outputs
from tercet.interop.exporting import export
from tercet.interop.importing import read_family

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")

LLAMA_3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 32}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
HEADS = ("ForMaskedLM", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering", "Model")
MODELS = [
    *((stem + head, {}) for stem in ("Roberta", "XLMRoberta", "DistilBert") for head in HEADS),
    ("RobertaForMaskedLM", {"tie_word_embeddings": False}),
    ("BertForMaskedLM", {"tie_word_embeddings": False}),
    ("GPT2LMHeadModel", {}),
    ("LlamaForCausalLM", {"tie_word_embeddings": True}),
    ("LlamaForCausalLM", {"rope_parameters": LLAMA_3, "head_dim": 16, "attention_bias": True, "mlp_bias": True}),
    ("LlamaForSequenceClassification", {}),
    ("LlamaForTokenClassification", {}),
    ("MistralForCausalLM", {"sliding_window": 5}),
    ("MistralForCausalLM", {"sliding_window": None}),
    ("Qwen2ForCausalLM", {}),
    ("Qwen2ForCausalLM", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 0}),
    ("Qwen3ForCausalLM", {}),
    ("T5ForConditionalGeneration", {}),
    ("T5ForConditionalGeneration", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    ("BartForConditionalGeneration", {}),
    ("BartForConditionalGeneration", {"scale_embedding": True}),
    ("MarianMTModel", {"activation_function": "swish", "scale_embedding": True}),
]


@pytest.mark.parametrize(("kind", "settings"), MODELS)
def test_a_model_has_its_logits_and_gradients_here_and_comes_back_equal(saved, tmp_path, kind, settings):
    folder, peer, tokenizer = saved(kind, **settings)
    model, (family, _) = tercet.load(folder, device="cpu"), read_family(folder, kind)
    ours, theirs = both_outputs(model, peer, tokenizer)
    ((ours + theirs) * torch.randn_like(ours)).sum().backward()

    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    head = model.spec.task["name"].replace("mlm_nsp", "mlm")
    stock_weights = dict(peer.named_parameters(remove_duplicate=False))
    stock_weights |= {family.prefix + name: weight for name, weight in stock_weights.items()}
    stock_weights |= {
        name: stock_weights.get(copies[0], stock_weights.get(name)) for name, copies in family.copies.items()
    }
    for name, weight in model.module.named_parameters():
        parts = family.names(name, head)
        if weight.grad is None or parts == ["final_logits_bias"]:  # An unused pooler, or what they keep fixed.
            continue
        expected = family.to_ours(name, torch.cat([stock_weights[part].grad for part in parts]))
        if "positions" in name:  # Ours is stored smaller by the embeddings' scale, and so has a larger gradient.
            expected = expected * model.spec.model.embedding_scale**2
        if name == "embedder.tokens.weight":  # They keep the pad token's row from learning.
            expected[model.task.tokenizer.pad] = weight.grad[model.task.tokenizer.pad]
        assert_close(weight.grad, expected, atol=1e-4 * max(1, expected.abs().max().item()), rtol=0, msg=name)

    export(model, tmp_path / "out")
    back, loading = type(peer).from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(loading.values())
    assert (back.config.model_type, back.config.architectures) == (peer.config.model_type, [kind])
    assert_close(both_outputs(model, back, transformers.AutoTokenizer.from_pretrained(tmp_path / "out"))[1], theirs)
    assert_close(tercet.load(tmp_path / "out", device="cpu").module.weights(), model.module.weights())


@pytest.mark.parametrize("kind", ["T5ForConditionalGeneration", "BartForConditionalGeneration", "MarianMTModel"])
def test_a_translator_writes_and_scores_as_in_transformers_and_trains_on_the_same_tokens(saved, plan_of, corpus, kind):
    folder, peer, tokenizer = saved(kind)
    model, sources = tercet.load(folder, device="cpu"), [TEXTS[0], ">>kor<< the man"]
    inputs = tokenizer(sources, padding=True, return_tensors="pt")
    found = peer.generate(**inputs, max_new_tokens=8 + len(model.task.tokenizer.lead), forced_eos_token_id=None)
    written = found[:, len(model.task.tokenizer.lead) :][:, :8].tolist()

    assert (
        model.translate(sources, max_output=8) == [model.tokenizer.decode(row).strip() for row in written] != ["", ""]
    )

    plan = plan_of(*corpus["translation"], f"init={folder}")
    (source, target), examples = plan.splits["val"].records()[0], plan.held_out["val"]
    [example], given = examples.draw(np.array([0]), (0, 0)), tokenizer(source, text_target=target, return_tensors="pt")
    log_probs = peer(**given).logits[0].log_softmax(dim=-1).gather(1, given.labels.T)[-len(example.targets) :, 0]
    assert example.context.tolist() == given.input_ids[0].tolist()
    assert example.tokens.tolist() == [peer.config.decoder_start_token_id, *given.labels[0, :-1].tolist()]
    assert_close(torch.from_numpy(model.log_probs([source], [target])[0]), log_probs, atol=1e-4, rtol=1e-4)


def test_a_llama_goes_on_from_its_start_token_and_with_a_repetition_penalty(saved):
    folder, peer, tokenizer = saved("LlamaForCausalLM")
    model, found = tercet.load(folder, device="cpu"), []
    banned = [*model.task.tokenizer.specials]
    for penalty in (1.0, 3.0):
        inputs = tokenizer("the man", return_tensors="pt")
        [tokens] = peer.generate(**inputs, max_new_tokens=30, repetition_penalty=penalty, suppress_tokens=banned)
        found.append(model.generate("the man", temperature=0, max_tokens=30, repetition_penalty=penalty))
        assert found[-1] == tokenizer.decode(tokens, skip_special_tokens=True)

    assert found[0] != found[1]
    assert model.task.tokenizer.encode_rest("an") == [tokenizer.convert_tokens_to_ids("an")]


@pytest.mark.parametrize(
    "kind", ["XLMRobertaModel", "T5ForConditionalGeneration", "LlamaForCausalLM", "Qwen2ForCausalLM", "MarianMTModel"]
)
def test_a_special_token_that_a_text_spells_stays_text(saved, kind):
    folder, _, theirs = saved(kind)
    tokens = tercet.load(folder).tokenizer.encode(f"an{' '.join(theirs.all_special_tokens)}an")

    assert set(tokens) & set(theirs.all_special_ids) <= {theirs.unk_token_id}


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        ("LlamaForCausalLM", {"rope_parameters": {"rope_type": "yarn", "factor": 4}}, "rope_type=yarn"),
        ("LlamaForCausalLM", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type=dynamic"),
        ("LlamaForCausalLM", {"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ("LlamaForCausalLM", {"attention_bias": True}, "attention_bias=True with mlp_bias=False"),
        ("LlamaForCausalLM", {"hidden_act": "mish"}, "hidden_act=mish"),
        ("LlamaForCausalLM", {"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ("LlamaForCausalLM", {"num_key_value_heads": 1}, "contradicts its weights"),
        ("Qwen2ForCausalLM", {"use_sliding_window": True, "max_window_layers": 1, "layer_types": None}, "only some"),
        ("RobertaForMaskedLM", {"is_decoder": True}, "is_decoder=True"),
        ("BartForConditionalGeneration", {"decoder_ffn_dim": 8}, "decoder_ffn_dim=8"),
        ("BartForConditionalGeneration", {"architectures": ["BartForSequenceClassification"]}, "ForSequenceClass"),
        ("T5ForConditionalGeneration", {"num_decoder_layers": 1}, "over 1 layers"),
        ("MarianMTModel", {"share_encoder_decoder_embeddings": False}, "share_encoder_decoder_embeddings=False"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(saved, kind, change, words):
    path = saved(kind)[0] / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))

    with pytest.raises(tercet.InputError, match=words):
        tercet.load(path.parent)


def test_a_fine_tuned_model_is_exported_to_its_own_family_with_a_card_whose_command_finds_the_run(
    saved, corpus, tmp_path
):
    folder = saved("XLMRobertaForMaskedLM")[0]
    settings = [*corpus["classification"], f"init={folder}", "trainer.max_steps=2", "optim.warmup=1", "seed=3"]
    Command("train", *settings, "logger=none", cwd=tmp_path).succeeded()
    run = only_run(tmp_path / "outputs")
    Command("export", run, tmp_path / "out").succeeded()
    classify, card = (
        transformers.pipeline("text-classification", str(tmp_path / "out")),
        (tmp_path / "out/README.md").read_text(),
    )
    [ours], [theirs] = tercet.load(run).predict(TEXTS[:1]), classify(TEXTS[:1])

    assert type(classify.model) is transformers.XLMRobertaForSequenceClassification
    assert ours == {"label": theirs["label"], "probability": pytest.approx(theirs["score"], abs=1e-5)}
    assert f"| test/accuracy | {tercet.list_runs(run)[0].metrics['test/accuracy']:.4g} |" in card
    [command] = [line for line in card.splitlines() if line.startswith("tercet train")]
    assert "finished already" in Command(*shlex.split(command)[1:], "logger=none", cwd=tmp_path).succeeded().stderr


@pytest.mark.parametrize(
    ("modules", "pooling", "expected"),
    [
        (["Normalize"], {"pooling_mode_mean_tokens": True}, lambda x: x.mean(0) / x.mean(0).norm()),
        ([], {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}, lambda x: torch.cat([x[0], x.amax(0)])),
        ([], {"pooling_mode": "lasttoken"}, lambda x: x[-1]),
        (["Dense"], {"pooling_mode_mean_tokens": True}, None),
    ],
)
def test_a_sentence_transformers_folder_pools_as_it_says(saved, tmp_path, modules, pooling, expected):
    folder, peer, tokenizer = saved("BertModel")
    with pytest.raises(tercet.InputError, match="no pooling of its own"):
        tercet.load(folder).embed(TEXTS, pooling="model")
    steps = [{"type": f"sentence_transformers.models.{step}", "path": f"1_{step}"} for step in ["Pooling", *modules]]
    (folder / "1_Pooling").mkdir()
    for name, content in {
        "modules": steps,
        "1_Pooling/config": pooling,
        "sentence_bert_config": {"max_seq_length": 9},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    if expected is None:
        assert "a Dense module" in Command("embed", folder, "A text", "--pooling", "model", cwd=tmp_path).refused()
        return
    export(tercet.load(folder), tmp_path / "out")
    states = [peer(**tokenizer(text, truncation=True, max_length=9, return_tensors="pt"))[0][0] for text in TEXTS]

    for place in (folder, tmp_path / "out"):
        found = torch.from_numpy(tercet.load(place).embed(TEXTS, pooling="model"))
        assert_close(found, torch.stack(list(map(expected, states))), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_weights_in_bf16_load_without_a_second_copy_in_memory(tmp_path, monkeypatch):
    """The model is 100 MB in fp32. It is converted, saved and loaded again."""
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))  # So that the small one imports all that converts.
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 10}
    peer, _ = stock.save(tmp_path, "LlamaForCausalLM", **sizes)
    peer.bfloat16().save_pretrained(tmp_path)
    (small := tmp_path / "small").mkdir()
    stock.save(small, "LlamaForCausalLM")
    script = (
        "import re, sys, tercet\n"
        "for folder in sys.argv[1:]:\n"
        "    tercet.load(folder, device='cpu')\n"
        "    print(re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1])"
    )
    before, after = map(int, subprocess.check_output([sys.executable, "-c", script, small, tmp_path]).split())

    assert 0.8 < 1024 * (after - before) / (4 * peer.num_parameters()) < 1.3


def test_a_lone_decoder_translates_from_the_same_prompt_in_transformers(saved, corpus, tmp_path):
    settings = [*corpus["translation"], f"init={saved('LlamaForCausalLM')[0]}", "task.beam=1", "task.max_output=6"]
    Command("train", *settings, "trainer.max_steps=1", "logger=none", cwd=tmp_path).succeeded()
    model = tercet.load(only_run(tmp_path / "outputs"))
    export(model, tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    prompt = tokenizer("the man", return_tensors="pt")

    logits = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")(**prompt).logits[0, -1]

    assert_close(logits, torch.from_numpy(model.logits("the man", "an")[0]), atol=1e-4, rtol=0)


def test_what_a_model_suggests_for_decoding_is_told_whenever_it_is_loaded(saved, capsys):
    folder = saved("LlamaForCausalLM")[0]
    (folder / "generation_config.json").write_text('{"min_p": 0.1, "top_p": 1.0, "suppress_tokens": [85]}')
    for _ in range(2):
        tercet.load(folder)

        assert "suggests decoding with min_p=0.1, suppress_tokens=[85]." in capsys.readouterr().err
