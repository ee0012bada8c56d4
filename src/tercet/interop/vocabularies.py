"""Tokenizers to and from the `tokenizer.json` of Hugging Face."""

import json
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from tercet.errors import InputError
from tercet.interop.families import BERT, Family
from tercet.text.huggingface import HuggingFaceTokenizer, Pretrained
from tercet.text.sentencepiece import SPACE_MARK, SentencePiece
from tercet.text.tokenizer import Tokenizer

_SETTINGS_FILES = ("special_tokens_map.json", "tokenizer_config.json")
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt", "added_tokens.json", *_SETTINGS_FILES)

_BERT_SPECIALS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_NORMALISING = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def import_tokenizer(folder: Path, family: Family, vocab_size: int, name: str) -> Pretrained:
    """`vocab_size` is that of the embedding, which may have spare rows."""
    try:
        settings = {key: value for file in _SETTINGS_FILES for key, value in _read_json(folder / file).items()}
        named = {
            key.removesuffix("_token"): value for key, value in settings.items() if key.endswith("_token") and value
        }
        spelt = {role: value["content"] if isinstance(value, dict) else value for role, value in named.items()}
        if family is BERT:
            specials = [spelt.get(role, usual) for role, usual in _BERT_SPECIALS.items()]
        else:
            specials = [
                spelt.get(role, spelt.get("eos", "<|endoftext|>")) for role in ("pad", "unk", "bos", "eos", "mask")
            ]
        backend = _read_backend(folder, family, settings)
        backend.no_padding()
        backend.no_truncation()
        backend.add_special_tokens(specials)
        backend.add_special_tokens([f"<spare {row}>" for row in range(backend.get_vocab_size(), vocab_size)])
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise InputError(f"The tokenizer of {name} cannot be read ({error}). Save it beside the model.") from None
    if backend.get_vocab_size() > vocab_size:
        raise InputError(
            f"The tokenizer of {name} has {backend.get_vocab_size():,} tokens, but its weights {vocab_size:,}."
        )
    return Pretrained.of(backend, specials)


def as_backend(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    """A copy that gives the same tokens as ours."""
    if isinstance(tokenizer, HuggingFaceTokenizer):
        backend = tokenizers.Tokenizer.from_str(tokenizer.backend.to_str())
        backend.normalizer = normalizers.Sequence([normalizers.NFC(), *filter(None, [backend.normalizer])])
        return backend
    assert isinstance(tokenizer, SentencePiece)
    pieces, spaced = tokenizer.pieces(), int(tokenizer.label(tokenizer.encode(["a"])[0][0]).startswith(" "))
    backend = tokenizers.Tokenizer(_piece_model(pieces, tokenizer))
    backend.normalizer = normalizers.Sequence(
        [normalizers.NFC(), *[normalizers.Prepend(" ")] * spaced, normalizers.Replace(" ", SPACE_MARK)]
    )
    backend.decoder = decoders.Sequence(
        [decoders.Replace(SPACE_MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", spaced, 0)]
    )
    backend.add_special_tokens([pieces[token][0] for token in tokenizer.specials])
    return backend


def _piece_model(pieces: list[tuple[str, float]], tokenizer: SentencePiece) -> Any:
    """A unigram model's scores are log-probabilities. Those of BPE only count its merges."""
    reserved = {*tokenizer.specials, *tokenizer.fallbacks}
    ordinary = {piece: score for token, (piece, score) in enumerate(pieces) if token not in reserved}
    if any(len(piece) > 1 and not score.is_integer() for piece, score in ordinary.items()):
        return models.Unigram(pieces, tokenizer.unknown, byte_fallback=True)
    halves = ((piece[:cut], piece[cut:]) for piece in ordinary for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in halves if left in ordinary and right in ordinary]
    return models.BPE({piece: token for token, (piece, _) in enumerate(pieces)}, merges, byte_fallback=True)


def _read_backend(folder: Path, family: Family, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    if (folder / "tokenizer.json").exists():
        backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        is_berts = (settings.get("tokenizer_class") or "BertTokenizer").startswith("BertTokenizer")
        if is_berts and isinstance(backend.normalizer, normalizers.BertNormalizer):  # There, the settings win.
            for key in _NORMALISING.keys() & settings.keys():
                setattr(backend.normalizer, _NORMALISING[key], settings[key])
        return backend
    if not (kind := settings.get("tokenizer_class") or "GPT2Tokenizer").startswith(("BertTokenizer", "GPT2Tokenizer")):
        raise ValueError(f"{kind} has no tokenizer.json")
    if family is BERT:
        backend = tokenizers.Tokenizer(models.WordPiece.from_file(str(folder / "vocab.txt")))
        backend.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", True),
        )
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    else:
        backend = tokenizers.Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=settings.get("add_prefix_space", False))
        backend.decoder = decoders.ByteLevel()
    added = _read_json(folder / "added_tokens.json")
    backend.add_tokens(sorted(added, key=added.__getitem__))
    return backend


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}
