"""A Hugging Face model's tokenizer as one of ours, with the conventions that its model is used to."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from tercet.errors import InputError
from tercet.interop.families.base import Config, Family
from tercet.text.bilingual import Bilingual
from tercet.text.chat_template import first_of_any
from tercet.text.huggingface import Pretrained
from tercet.text.tokenizer import Conventions, Tokenizer

_SETTINGS_FILES = ("special_tokens_map.json", "tokenizer_config.json")
_VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt", "added_tokens.json", "*.spm")
TOKENIZER_FILES = (*_VOCABULARY_FILES, *_SETTINGS_FILES, "chat_template.jinja")

_WORD_PIECES = ("BertTokenizer", "DistilBertTokenizer")
_BYTE_PAIRS = ("GPT2Tokenizer", "RobertaTokenizer", "BartTokenizer")
_UNIGRAMS = ("T5Tokenizer", "XLMRobertaTokenizer")
_NORMALISING = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def import_tokenizer(folder: Path, family: Family, generation: Config, vocab_size: int, name: str) -> Tokenizer:
    """`vocab_size` is that of the embedding, which may have spare rows."""
    try:
        settings = {key: value for file in _SETTINGS_FILES for key, value in read_json(folder / file).items()}
        named = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in settings.items()
            if key.endswith("_token")
        }
        spelt = {key: value for key, value in named.items() if value and isinstance(value, str)}
        if settings.get("separate_vocabs"):
            raise ValueError("it has separate_vocabs=True")
        if (folder / "source.spm").exists() and not (folder / "tokenizer.json").exists():
            tokenizer: Tokenizer = _bilingual(folder, family, spelt, generation)
        else:
            backend = _read_backend(folder, settings.get("tokenizer_class") or family.tokenizer_class, settings)
            backend = _without_surplus(backend, vocab_size)
            specials = _specials(family, spelt, backend.get_vocab(), generation)
            _reserve(backend, specials, vocab_size)
            conventions = _with_framing(_decoding(family, generation), family, backend, specials)
            if template := family.arch == "decoder" and _chat_template(folder, settings):
                conventions = replace(conventions, chat_template=template, spellings=spelt)
            tokenizer = Pretrained.of(backend, specials, conventions)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise InputError(f"The tokenizer of {name} cannot be read ({error}). Save it beside the model.") from None
    if tokenizer.size != vocab_size:
        raise InputError(f"The tokenizer of {name} has {tokenizer.size:,} tokens, but its weights {vocab_size:,}.")
    return tokenizer


def read_json(path: Path) -> Any:
    """Of a file that may be missing."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Download or copy it again.") from None


def _specials(family: Family, spelt: Config, vocabulary: Mapping[str, int], generation: Config) -> list[str]:
    """The pad, unknown, start, end and mask tokens. The end token stands in for those that a model lacks."""
    given = family.specials | {key.removesuffix("_token"): value for key, value in spelt.items()}
    if family.arch == "encoder":
        return [given[role] for role in ("pad", "unk", "cls", "sep", "mask")]
    pieces = {token: piece for piece, token in vocabulary.items()}
    if family.arch == "enc_dec" and "bos" not in family.specials:  # Only its decoder has a start.
        given["bos"] = pieces[generation["decoder_start_token_id"]]
    known = {
        role: piece
        for role, piece in given.items()
        if piece in vocabulary or (f"{role}_token" in spelt and family.arch == "decoder")
    }
    return [known.get(role, given["eos"]) for role in ("pad", "unk", "bos", "eos", "mask")]


def _decoding(family: Family, generation: Config) -> Conventions:
    """A translator is kept from what its generation config bans, and from nothing else."""
    given = generation.get("eos_token_id")
    ends = (given,) if isinstance(given, int) else tuple(given or ())
    if family.arch != "enc_dec":
        return Conventions(ends=ends)
    lead = (generation.get(key) for key in ("decoder_start_token_id", "forced_bos_token_id"))
    words = [word[0] for word in generation.get("bad_words_ids") or () if len(word) == 1]
    banned = (*words, *(generation.get("suppress_tokens") or ()))
    return Conventions(lead=tuple(token for token in lead if token is not None), ends=ends, banned=banned)


def _with_framing(conventions: Conventions, family: Family, backend: Any, specials: list[str]) -> Conventions:
    """From the special tokens that the tokenizer itself would add."""
    if family.arch == "encoder":
        more = backend.num_special_tokens_to_add(True) - backend.num_special_tokens_to_add(False)
        return replace(conventions, separators=max(1, more))
    framed = backend.encode("a")
    added = [
        token if special else None for token, special in zip(framed.tokens, framed.special_tokens_mask, strict=True)
    ]
    return replace(conventions, opens=added[:1] == [specials[2]], closes=added[-1:] == [specials[3]])


def _chat_template(folder: Path, settings: Config) -> str | None:
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text(encoding="utf-8-sig")
    if isinstance(templates := settings.get("chat_template"), list):
        return {template["name"]: template["template"] for template in templates}.get("default")
    return templates


def _bilingual(folder: Path, family: Family, spelt: Config, generation: Config) -> Bilingual:
    vocabulary = read_json(folder / "vocab.json")
    sides = {side: (folder / f"{side}.spm").read_bytes() for side in ("source", "target")}
    return Bilingual.of(
        sides, vocabulary, _specials(family, spelt, vocabulary, generation), _decoding(family, generation)
    )


def _read_backend(folder: Path, kind: str, settings: Config) -> tokenizers.Tokenizer:
    if (folder / "tokenizer.json").exists():
        backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        if kind.startswith(_WORD_PIECES) and isinstance(backend.normalizer, normalizers.BertNormalizer):
            for key in _NORMALISING.keys() & settings.keys():  # There, the settings win.
                setattr(backend.normalizer, _NORMALISING[key], settings[key])
        if kind.startswith(_UNIGRAMS) and isinstance(backend.pre_tokenizer, pre_tokenizers.Metaspace):
            # SentencePiece drops the spaces at a text's ends, which some of these files forget.
            backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), backend.pre_tokenizer])
        return backend
    if kind.startswith(_WORD_PIECES):
        backend = tokenizers.Tokenizer(models.WordPiece.from_file(str(folder / "vocab.txt")))
        backend.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", True),
        )
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder = decoders.WordPiece()
    elif kind.startswith(_BYTE_PAIRS):
        backend = tokenizers.Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=settings.get("add_prefix_space", False))
        backend.decoder = decoders.ByteLevel()
        if not kind.startswith("GPT2"):
            end, start = ((piece, backend.get_vocab()[piece]) for piece in ("</s>", "<s>"))
            backend.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=False)
    else:
        raise ValueError(f"{kind} has no tokenizer.json")
    added = read_json(folder / "added_tokens.json")
    backend.add_tokens(sorted(added, key=added.__getitem__))
    return backend


def _without_surplus(backend: tokenizers.Tokenizer, vocab_size: int) -> tokenizers.Tokenizer:
    """Some models lack the rows of special tokens that they never read, as BART's summariser lacks <mask>."""
    added = backend.get_added_tokens_decoder()
    if not (surplus := {entry.content for token, entry in added.items() if token >= vocab_size and entry.special}):
        return backend
    stored = json.loads(backend.to_str())
    stored["added_tokens"] = [token for token in stored["added_tokens"] if token["content"] not in surplus]
    if isinstance(vocabulary := stored["model"]["vocab"], dict):
        stored["model"]["vocab"] = {piece: token for piece, token in vocabulary.items() if piece not in surplus}
    return tokenizers.Tokenizer.from_str(json.dumps(stored))


def _reserve(backend: tokenizers.Tokenizer, specials: list[str], vocab_size: int) -> None:
    """Give each row of the embedding a token, and keep text from yielding a special one."""
    backend.no_padding()
    backend.no_truncation()
    taking_space = {
        entry.content: entry for entry in backend.get_added_tokens_decoder().values() if entry.special and entry.lstrip
    }
    backend.add_special_tokens([taking_space.get(piece, piece) for piece in specials])
    if isinstance(backend.model, models.Unigram):  # It would find them among its pieces, unless they are cut in two.
        added = [entry.content for entry in backend.get_added_tokens_decoder().values() if entry.special]
        pieces = [piece for piece in added if backend.model.token_to_id(piece) is not None]
        cut = pre_tokenizers.Split(tokenizers.Regex(first_of_any(pieces)), "merged_with_previous")
        backend.pre_tokenizer = pre_tokenizers.Sequence([*filter(None, [backend.pre_tokenizer]), cut])
    backend.add_special_tokens([f"<spare {row}>" for row in range(backend.get_vocab_size(), vocab_size)])
