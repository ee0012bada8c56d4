"""The published models against `transformers`, in English and Korean."""

import pytest
import torch
import transformers
from torch.testing import assert_close

import tercet
from stock import both_outputs
from tercet.interop.exporting import export

pytestmark = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "It was a lovely film, wasn't it? I saw it 12 times in 1994.",
    "서울은 대한민국의 수도이고, 한강이 흐른다.",
    "A dog.",
]
ODD = [
    "  two  spaces\nand\ttabs \n\n ",
    "Zoë’s café: x² ½ ㅋㅋㅋ 😀 뷁",
    "<b>a</b> 3.14159 ｆｕｌｌ",
    "영어 and 한국어 섞인 문장입니다!",
]
CLASSES = {
    SMOL: "CausalLM",
    "google-t5/t5-small": "Seq2SeqLM",
    "google/flan-t5-small": "Seq2SeqLM",
    "facebook/bart-base": "Seq2SeqLM",
    "FacebookAI/roberta-base": "MaskedLM",
    "FacebookAI/xlm-roberta-base": "MaskedLM",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "SequenceClassification",
    "distilbert/distilbert-base-cased-distilled-squad": "QuestionAnswering",
    "sentence-transformers/all-MiniLM-L6-v2": "",
}


def writes_and_chats(model, peer, tokenizer):
    for text in TEXTS:
        messages = [{"role": "user", "content": text}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        [tokens] = peer.generate(**prompt, max_new_tokens=24, repetition_penalty=1.2)[:, prompt.input_ids.size(1) :]
        reply = model.chat(messages, temperature=0, max_tokens=24, repetition_penalty=1.2)
        assert reply == tokenizer.decode(tokens, skip_special_tokens=True).replace("\ufffd", "").lstrip() != ""
        [tokens] = peer.generate(**tokenizer(text[:-1], return_tensors="pt"), max_new_tokens=12, min_new_tokens=12)
        assert model.generate(text[:-1], temperature=0, max_tokens=12) == tokenizer.decode(tokens)


def translates(model, peer, tokenizer):
    texts = [f"translate English to German: {text}" for text in TEXTS]
    lead = len(model.task.tokenizer.lead)
    inputs, plainly = (
        tokenizer(texts, padding=True, return_tensors="pt"),
        {"no_repeat_ngram_size": 0, "forced_eos_token_id": None},
    )
    found = peer.generate(**inputs, num_beams=1, max_new_tokens=39 + lead, **plainly)
    expected = tokenizer.batch_decode(found, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    assert model.translate(texts, beam=1, max_output=40) == [text.strip() for text in expected]


def fills_masks(model, peer, tokenizer):
    for text in ("The capital of France is [MASK].", "대한민국의 수도는 [MASK] 입니다."):
        theirs = transformers.pipeline("fill-mask", peer, tokenizer=tokenizer)(
            text.replace("[MASK]", "<mask>"), top_k=2
        )
        assert model.fill_mask(text, top_k=2) == [
            [(one["token_str"].strip(), pytest.approx(one["score"], abs=1e-3)) for one in theirs]
        ]


def classifies(model, peer, tokenizer):
    theirs = transformers.pipeline("text-classification", peer, tokenizer=tokenizer)(TEXTS)
    assert model.predict(TEXTS) == [
        {"label": one["label"], "probability": pytest.approx(one["score"], abs=1e-4)} for one in theirs
    ]


def answers(model, peer, tokenizer):
    inputs = tokenizer("When did I see it?", TEXTS[0], return_tensors="pt")
    first, last = (inputs.token_to_chars(logits.argmax().item()) for logits in peer(**inputs)[:2])
    assert model.predict([("When did I see it?", TEXTS[0])])[0]["answer"] == TEXTS[0][first.start : last.end] == "1994"


def embeds(model, peer, tokenizer):
    """As its model card does it."""
    texts = [*TEXTS, "word " * 300]
    inputs = tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
    expected = torch.nn.functional.normalize((peer(**inputs)[0] * inputs.attention_mask[:, :, None]).sum(dim=1))
    assert_close(torch.from_numpy(model.embed(texts, pooling="model")), expected, atol=1e-5, rtol=0)


USES = dict(
    zip(
        dict.fromkeys(CLASSES.values()),
        [writes_and_chats, translates, fills_masks, classifies, answers, embeds],
        strict=True,
    )
)


@pytest.mark.parametrize("name", CLASSES)
@torch.no_grad()
def test_a_published_model_has_the_tokens_logits_and_outputs_of_transformers(pretrained, tmp_path, name):
    auto = getattr(transformers, f"AutoModelFor{CLASSES[name]}".removesuffix("For"))
    peer, tokenizer = (
        auto.from_pretrained(pretrained(name), dtype=torch.float32),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    model = tercet.load(name, device="cpu")
    ours, theirs = both_outputs(model, peer, tokenizer, TEXTS)

    # GPT2Tokenizer drops the splitting of numerals that SmolLM2's tokenizer.json asks for, and so joins " ½".
    original = transformers.PreTrainedTokenizerFast.from_pretrained(name) if name == SMOL else tokenizer
    assert model.tokenizer.encode(TEXTS + ODD) == original(TEXTS + ODD, add_special_tokens=False).input_ids
    assert_close(ours, theirs, atol=1e-3, rtol=0)
    USES[CLASSES[name]](model, peer, tokenizer)
    export(model, tmp_path / "out")
    back = auto.from_pretrained(tmp_path / "out"), transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert_close(both_outputs(model, *back, TEXTS)[1], theirs, atol=1e-3, rtol=0)
    USES[CLASSES[name]](model, *back)
