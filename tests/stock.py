"""Tiny random models and tokenizers of every family, as `transformers` itself makes and saves them."""

import io
import json

import numpy as np
import sentencepiece
import tokenizers
import torch
import transformers

import toys
from tercet.data.examples import Example, collate

TEXTS = ["The man went to the Café, didn't he? 서울 [x]", "  two  spaces\nand 😀"]
CHATML = (
    "{% for one in messages %}<|im_start|>{{ one.role }}\n{{ one.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

_WIDTHS = {"hidden_size": 24, "num_attention_heads": 3, "num_hidden_layers": 2, "intermediate_size": 40}
_DECODER = _WIDTHS | {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
_TRANSLATOR = {"d_model": 24, "encoder_layers": 2, "decoder_layers": 1, "max_position_embeddings": 256}
_TRANSLATOR |= {
    f"{stack}_{key}": n for stack in ("encoder", "decoder") for key, n in [("attention_heads", 3), ("ffn_dim", 40)]
}
_SIZES = {
    "bert": _WIDTHS,
    "roberta": _WIDTHS | {"type_vocab_size": 1},
    "xlm-roberta": _WIDTHS,
    "distilbert": {"dim": 24, "n_heads": 3, "n_layers": 2, "hidden_dim": 40},
    "gpt2": {"n_embd": 24, "n_head": 3, "n_layer": 2},
    **dict.fromkeys(["llama", "mistral", "qwen2"], _DECODER),
    "qwen3": _DECODER | {"head_dim": 8},
    "t5": {"d_model": 24, "num_heads": 3, "d_kv": 4, "num_layers": 2, "d_ff": 40, "decoder_start_token_id": 0},
    **dict.fromkeys(["bart", "marian"], _TRANSLATOR),
}


def save(folder, kind, chat_template=None, **settings):
    """Save a model of the class `kind`, and return it with its tokenizer."""
    model_class = getattr(transformers, kind)
    model_type = model_class.config_class.model_type
    tokenizer = _tokenizer(model_type, folder)
    tokenizer.chat_template = chat_template
    tokens = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    tokens["vocab_size"] = len(tokenizer) + 3 * (model_type not in ("gpt2", "marian"))  # With spare rows.
    tokens |= {"decoder_start_token_id": tokenizer.pad_token_id} if model_type == "marian" else {}
    peer = toys.randomised(model_class(model_class.config_class(**_SIZES[model_type] | tokens | settings)))
    for name, table in peer.named_modules():
        if model_type == "marian" and name.endswith("embed_positions"):  # They are fixed, so are not saved.
            table.weight.data = table.create_weight()
    # So that what it writes shows as text: no special token, spare row, space or part of a character.
    texts = [tokenizer.decode([token], skip_special_tokens=True) for token in range(len(tokenizer))]
    unseen = [token for token in range(tokens["vocab_size"]) if not "".join(texts[token : token + 1]).isalpha()]
    if hasattr(peer, "final_logits_bias"):
        peer.final_logits_bias.normal_()[0, unseen] -= 5
    elif chat_template:
        peer.lm_head.weight.data[unseen] *= 0.1
    if model_type == "bart":
        peer.generation_config.forced_bos_token_id = tokenizer.bos_token_id
    peer.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return peer, tokenizer


def both_outputs(model, peer, tokenizer, sentences=TEXTS):
    """Ours and theirs for a padded batch, each from its own tokenizer. An encoder reads pairs."""
    module, task, arch = model.module, model.task, model.spec.arch
    texts = [sentences, sentences[::-1]][: 1 + (arch == "encoder")]
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
    inputs = dict(tokenizer(*texts, padding=True, return_tensors="pt"))
    encoded = task.template.encode_all(list(zip(*texts, strict=True)))
    assert [one.tokens.tolist() for one in encoded] == tokenizer(*texts).input_ids

    if arch == "enc_dec":
        batch = collate([Example(np.array([*task.tokenizer.lead, 7, 9, 8]), context=one.tokens) for one in encoded])
        inputs["decoder_input_ids"] = batch["tokens"]
    else:
        batch = collate([Example(one.tokens, segments=one.segments) for one in encoded])
    states, theirs, real = module.read(batch).last, peer(**inputs), batch["real"]
    if model.spec.task["name"] == "classification":
        return module.label_head(
            states[range(len(states)), 0 if arch == "encoder" else real.sum(dim=1) - 1]
        ), theirs.logits
    head = getattr(module, "token_head", None) or getattr(module, "state_head", torch.nn.Identity())
    return head(states)[real], (torch.stack(theirs[:2], dim=-1) if "start_logits" in theirs else theirs[0])[real]


def _tokenizer(model_type, folder):
    letters = sorted({*"abcdefghijklmnopqrstuvwxyz.,'?<>/T서"})
    pieces = [(piece, -3.0) for piece in ["▁", "▁the", "▁man", "an", *letters]]
    match model_type:
        case "bert" | "distilbert":
            words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz.,'?"]
            vocabulary = {word: at for at, word in enumerate(words + [f"##{letter}" for letter in words[5:31]])}
            return (transformers.BertTokenizer if model_type == "bert" else transformers.DistilBertTokenizer)(
                vocabulary
            )
        case "gpt2":
            return transformers.GPT2Tokenizer().train_new_from_iterator(TEXTS * 3, 280)
        case "roberta" | "bart":
            return transformers.RobertaTokenizer(*_byte_pairs("<s>", "<pad>", "</s>", "<unk>", "<mask>"))
        case "qwen2" | "qwen3":
            markers = {"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>"]}
            return transformers.Qwen2Tokenizer(*_byte_pairs("<|endoftext|>"), **markers)
        case "xlm-roberta":
            return transformers.XLMRobertaTokenizer([(one, 0.0) for one in ("<s>", "<pad>", "</s>", "<unk>")] + pieces)
        case "t5":
            specials = [(one, 0.0) for one in ("<pad>", "</s>", "<unk>")]
            return transformers.T5Tokenizer([*specials, *pieces, ("<extra_id_0>", 0.0)], extra_ids=1)
        case "marian":
            return _two_languages(folder)
    words = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *letters, "▁t", "an"]
    vocabulary = {word: at for at, word in enumerate(words)}
    return transformers.LlamaTokenizer(vocabulary, [("▁", "t"), ("a", "n")], add_bos_token=True, pad_token="<unk>")


def _byte_pairs(*specials):
    words = [*specials, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "Ġt", "an", "ĊĊ"]
    return {word: at for at, word in enumerate(words)}, [("Ġ", "t"), ("a", "n"), ("Ċ", "Ċ")]


def _two_languages(folder):
    """The two sides cut the same text differently."""
    pieces = ["</s>", "<unk>", ">>kor<<"]
    for side, kind in {"source": "bpe", "target": "char"}.items():
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*TEXTS, "I love you, and the king. 나는 너를 사랑한다"]),
            model_writer=(model := io.BytesIO()),
            model_type=kind,
            vocab_size=60,
            hard_vocab_limit=False,
            minloglevel=2,
        )
        (folder / f"{side}.spm").write_bytes(model.getvalue())
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        pieces += map(processor.id_to_piece, range(3, len(processor)))
    vocabulary = {piece: at for at, piece in enumerate(dict.fromkeys([*pieces, "<pad>"]))}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    return transformers.MarianTokenizer(*(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json")))
