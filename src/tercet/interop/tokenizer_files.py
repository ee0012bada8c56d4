"""Writing one of our tokenizers as the files that `AutoTokenizer` loads."""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, processors

from tercet.data.template import Template
from tercet.files import write_json
from tercet.interop.families.marian import PAD
from tercet.text.bilingual import Bilingual
from tercet.text.huggingface import HuggingFaceTokenizer
from tercet.text.kinds import kind_of
from tercet.text.sentencepiece import SPACE_MARK, SentencePiece
from tercet.text.tokenizer import Tokenizer


def write_tokenizer(
    template: Template, folder: Path, is_encoder: bool, segmented: bool, last_pad: bool, cued: bool, marked: bool
) -> None:
    """`template` has the model's longest input as its length. `last_pad` adds the token from which Marian starts.

    A `cued` text ends with the token from which a lone decoder starts to translate. In a `marked` one, our chat's, the
    text after each special token begins a word.
    """
    tokenizer = template.tokenizer
    settings: dict[str, Any] = {"model_max_length": template.length}
    if isinstance(tokenizer, Bilingual):
        _write_marian_files(tokenizer.vocabulary, tokenizer.models, folder)
        write_json(folder / "tokenizer_config.json", settings | {"tokenizer_class": "MarianTokenizer"})
        return
    backend = as_backend(tokenizer)
    pad, unknown, start, end, mask = map(backend.id_to_token, tokenizer.specials)
    if last_pad:
        backend = tokenizers.Tokenizer.from_str(backend.to_str().replace(f'"{PAD}"', '"<unused>"'))
        pad = PAD
        backend.add_special_tokens([PAD])
        if isinstance(tokenizer, SentencePiece):  # For MarianTokenizer, which reads no tokenizer.json.
            _write_marian_files(backend.get_vocab(), dict.fromkeys(["source", "target"], tokenizer.serialised), folder)
    if marked:
        always = backend.to_str().replace('"prepend_scheme":"first"', '"prepend_scheme":"always"')
        backend = tokenizers.Tokenizer.from_str(always)
    first = [start, "$A"] if template.opened else ["$A"]
    last = [end] if template.closed else []
    second = [f"{piece}:{1 if segmented else 0}" for piece in ["$B", *last]]
    backend.post_processor = processors.TemplateProcessing(
        single=[*first, *last, start] if cued else [*first, *last],
        pair=[*first, *[end] * tokenizer.conventions.separators, *second],
        special_tokens=list({(start, tokenizer.start), (end, tokenizer.end)}),
    )
    backend.save(str(folder / "tokenizer.json"))
    edges = ("cls_token", "sep_token") if is_encoder else ("bos_token", "eos_token")
    settings |= zip(("pad_token", "unk_token", *edges, "mask_token"), (pad, unknown, start, end, mask), strict=True)
    inputs = ["input_ids", "token_type_ids", "attention_mask"] if segmented else ["input_ids", "attention_mask"]
    rest = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}
    write_json(folder / "tokenizer_config.json", settings | tokenizer.conventions.spellings | rest)


def _write_marian_files(vocabulary: dict[str, int], sides: dict[str, bytes], folder: Path) -> None:
    write_json(folder / "vocab.json", vocabulary)
    for side, model in sides.items():
        (folder / f"{side}.spm").write_bytes(model)


def as_backend(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    """A copy that gives the same tokens as ours."""
    if isinstance(tokenizer, HuggingFaceTokenizer):
        backend = tokenizers.Tokenizer.from_str(tokenizer.backend.to_str())
        backend.normalizer = normalizers.Sequence([normalizers.NFC(), *filter(None, [backend.normalizer])])
        return backend
    assert isinstance(tokenizer, SentencePiece)
    pieces = tokenizer.pieces()
    spaced = int(tokenizer.label(tokenizer.encode(["a"])[0][0]).startswith(" "))
    backend = tokenizers.Tokenizer(_piece_model(pieces, tokenizer))
    spacing = [normalizers.Prepend(" ")] if spaced else []
    backend.normalizer = normalizers.Sequence([normalizers.NFC(), *spacing, normalizers.Replace(" ", SPACE_MARK)])
    backend.decoder = decoders.Sequence(
        [decoders.Replace(SPACE_MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", spaced, 0)]
    )
    backend.add_special_tokens([pieces[token][0] for token in tokenizer.specials])
    return backend


def _piece_model(pieces: list[tuple[str, float]], tokenizer: SentencePiece) -> Any:
    if kind_of(tokenizer) == "unigram":
        return models.Unigram(pieces, tokenizer.unknown, byte_fallback=True)
    reserved = {*tokenizer.specials, *tokenizer.fallbacks}
    ordinary = dict.fromkeys(piece for token, (piece, _) in enumerate(pieces) if token not in reserved)
    halves = ((piece[:cut], piece[cut:]) for piece in ordinary for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in halves if left in ordinary and right in ordinary]
    return models.BPE({piece: token for token, (piece, _) in enumerate(pieces)}, merges, byte_fallback=True)
