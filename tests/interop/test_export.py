from dataclasses import replace

import ctranslate2
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import tercet
import toys
from harness import SMALL, Command
from peers import as_transformers, transformers_loss
from tercet.data.batching import micro_batch
from tercet.inference.model import Model
from tercet.interop.exporting import export
from tercet.interop.tokenizer_files import as_backend

TEXTS = ["I love you", "The old king will not read the book in the park.", "Zoë’s  2 😀 뷁"]


@pytest.fixture(scope="module")
def random_model(plan_of, corpus):
    def build(task, *overrides):
        plan = plan_of(*SMALL, *corpus[task], "model.n_layers=2", *overrides)
        return Model(plan.spec, plan.task, toys.randomised(plan.starting_model())), micro_batch(
            plan.batches.at(0), 0, 1
        )

    return build


@pytest.mark.parametrize(
    ("task", "overrides"),
    [
        ("translation", ["recipe=vaswani", "model.n_decoder_layers=1"]),
        ("translation", ["recipe=fast", "model.tie_embeddings=false"]),
        ("lm", ["recipe=gpt2"]),
        ("lm", ["recipe=gpt2", "model.bias=false", "model.tie_embeddings=false"]),
        ("translation", ["recipe=t5", "arch=enc_dec"]),
        ("translation", ["recipe=t5", "ffn=geglu", "model.tie_embeddings=false", "model.n_decoder_layers=1"]),
        ("translation", ["recipe=bert", "arch=enc_dec", "model.head_transform=false", "model.norm_eps=1e-5"]),
        ("lm", ["recipe=llama"]),
        ("lm", ["recipe=llama", "model.n_kv_heads=1", "attention=window", "attention.window=5", "pe=stretched_rope"]),
        ("lm", ["recipe=llama", "model.qkv_bias=true"]),
        ("lm", ["recipe=llama", "model.qk_norm=true", "model.tie_embeddings=true"]),
        ("mlm_nsp", ["recipe=bert", "model.mup=true"]),
        ("translation", ["recipe=vaswani", "model.mup=true"]),
        ("translation", ["recipe=t5", "optim=adamw", "model.mup=true"]),
        ("lm", ["recipe=gpt2", "model.mup=true"]),
        ("lm", ["recipe=llama", "model.qk_norm=true", "model.n_kv_heads=1", "model.mup=true"]),
        ("mlm_nsp", ["recipe=bert", "model.tie_embeddings=false"]),
    ],
)
def test_an_exported_model_has_our_logits_loss_and_gradient(random_model, task, overrides):
    model, (batch, whole, _) = random_model(task, *overrides)
    ours, peer, real = model.module, as_transformers(model), batch["real"]
    inputs = [
        batch[key]
        for key in {"translation": ("context", "context_real", "tokens"), "lm": ("tokens",)}.get(
            task, ("tokens", "real", "segments")
        )
    ]
    losses = replace(model.task, label_smoothing=0).loss(ours, batch, whole).objective, transformers_loss(peer, batch)
    sum(losses).backward()

    assert_close(
        ours.token_head(ours.read(batch).last)[real],
        peer(*inputs)[0][real][:, : model.task.tokenizer.size],
        atol=1e-4,
        rtol=0,
    )
    assert_close(*losses)
    widened = [weight.grad for weight in peer.parameters() if weight.ndim == 2 and sorted(weight.shape) == [32, 64]]
    assert_close(ours.first_stack.blocks[0].feed_forward.expand.weight.grad[:64].norm(), widened[0].norm())


@pytest.mark.parametrize("task", ["classification", "ner", "qa"])
def test_an_exported_head_comes_back_with_the_same_predictions(random_model, tmp_path, task):
    model, _ = random_model(task, "recipe=bert")
    export(model, tmp_path / "out")
    kind = transformers.AutoConfig.from_pretrained(tmp_path / "out").architectures[0]
    _, loading = getattr(transformers, kind).from_pretrained(tmp_path / "out", output_loading_info=True)
    inputs = [("Where?", TEXTS[1])] if task == "qa" else TEXTS
    answering = {"unanswerable": model.task.unanswerable} if task == "qa" else {}

    assert not any(loading.values())
    assert tercet.load(tmp_path / "out")._with(task=answering).predict(inputs) == model.predict(inputs)
    pair, encoded = (
        transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(*TEXTS[:2]),
        model.task.template.encode_all([TEXTS[:2]]),
    )
    assert (pair.input_ids, pair.token_type_ids) == (encoded[0].tokens.tolist(), encoded[0].segments.tolist())


def test_an_exported_translator_writes_the_same_in_transformers_and_ctranslate2(trained, tmp_path):
    Command("export", trained("translation"), tmp_path / "out").succeeded()
    ours = tercet.load(trained("translation")).translate(TEXTS[:2], beam=1)
    peer = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "out")
    converted = ctranslate2.converters.TransformersConverter(str(tmp_path / "out")).convert(str(tmp_path / "ct2"))

    for kind in (transformers.MarianTokenizer, transformers.AutoTokenizer):
        tokenizer = kind.from_pretrained(tmp_path / "out")
        found = peer.generate(**tokenizer(TEXTS[:2], return_tensors="pt", padding=True), num_beams=1)
        assert tokenizer.batch_decode(found, skip_special_tokens=True) == ours
    pieces = [tokenizer.convert_ids_to_tokens(tokens) for tokens in tokenizer(TEXTS[:2]).input_ids]
    found = ctranslate2.Translator(converted).translate_batch(pieces, beam_size=1)
    assert [tokenizer.convert_tokens_to_string(one.hypotheses[0]) for one in found] == ours
    assert "exists already" in Command("export", trained("translation"), tmp_path / "out").refused()


def test_an_exported_gpt2_writes_and_chats_the_same(random_model, tmp_path):
    for task in ("lm", "chat"):
        model, _ = random_model(task, "recipe=gpt2")
        export(model, tmp_path / task)
        tokenizer, peer = (
            transformers.AutoTokenizer.from_pretrained(tmp_path / task),
            transformers.AutoModelForCausalLM.from_pretrained(tmp_path / task),
        )
        if task == "lm":
            found = peer.generate(**tokenizer(TEXTS[0], return_tensors="pt"), max_new_tokens=20)
            assert model.task.tokenizer.decode(found[0].tolist()) == model.generate(
                TEXTS[0], temperature=0, max_tokens=20
            )
        else:
            prompt = tokenizer.apply_chat_template([{"role": "user", "content": TEXTS[0]}], add_generation_prompt=True)
            assert prompt["input_ids"] == model.task._prompt([f"User: {TEXTS[0]}"], 1)


@pytest.mark.parametrize(
    ("task", "kind"), [("translation", "bpe"), ("lm", "bpe"), ("translation", "unigram"), ("lm", "char")]
)
def test_an_exported_tokenizer_gives_our_tokens_and_offsets(plan_of, corpus, task, kind):
    tokenizer = plan_of(*SMALL, *corpus[task], f"tokenizer={kind}").task.tokenizer
    backend = as_backend(tokenizer)

    @given(
        st.lists(st.sampled_from(["the", "king", "s", " ", "  ", "\n", "나는", "사랑", "뷁", "😀", "."])).map("".join)
    )
    def agrees(text):
        encoding, (tokens, spans) = backend.encode(text), tokenizer.locate(text)
        assert (encoding.ids, backend.decode(tokens)) == (tokens, text)
        assert encoding.offsets[1:] == spans[1:] or kind == "unigram"  # Theirs runs unknown characters together.

    agrees()


@pytest.mark.parametrize(
    ("task", "override", "words"),
    [
        ("translation", "pe=rope", "pe=rope"),
        ("translation", "model.norm=pre", "model.norm=pre"),
        ("translation", "model.d_k=8", "model.d_k=8"),
        ("translation", "arch=encoder", "arch=encoder task=translation"),
        ("translation", "ffn=swiglu", "ffn=swiglu"),
        ("translation", "model.n_kv_heads=1", "model.n_kv_heads=1"),
        ("translation", "model.scale_logits=true", "model.scale_logits=true"),
        ("lm", "recipe=fast", "model.norm=post"),
        ("lm", "recipe=llama pe=alibi", "Llama, which cannot express pe=alibi[.]"),
        ("lm", "recipe=llama model.attention_scale=1", "model.attention_scale=1"),
        ("lm", "recipe=gpt2 attention=window", "attention=window"),
        ("caption", "recipe=fast", "task=caption"),
    ],
)
def test_what_no_stock_class_can_express_is_refused_with_its_setting(random_model, tmp_path, task, override, words):
    with torch.no_grad(), pytest.raises(tercet.InputError, match=words):
        export(random_model(task, *override.split())[0], tmp_path / "out")

    assert not (tmp_path / "out").exists()
