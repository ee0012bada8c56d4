"""The tokenizers that Hugging Face `tokenizers` runs: an imported model's, and BERT's WordPiece."""

import json
from collections.abc import Sequence
from typing import Self

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from tercet.text.tokenizer import Span, Tokenizer, composed

_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


class HuggingFaceTokenizer(Tokenizer):
    backend: tokenizers.Tokenizer

    def _use(self, backend: tokenizers.Tokenizer, specials: Sequence[str]) -> None:
        """`specials` spells the pad, unknown, start, end and mask tokens."""
        self.backend = backend
        backend.encode_special_tokens = True  # Keeps a literal "[MASK]" text. The file does not store this.
        self.size = backend.get_vocab_size()
        vocabulary = backend.get_vocab()
        self.pad, self.unknown, self.start, self.end, self.mask = (vocabulary[token] for token in specials)
        self.lossless = not isinstance(backend.model, tokenizers.models.WordPiece)
        self.fallbacks = [self.unknown]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self.backend.encode_batch_fast([composed(text) for text in texts], add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode_rest(self, text: str) -> list[int]:
        return self.encode([text])[0]

    def locate(self, text: str) -> tuple[list[int], list[Span]]:
        encoding = self.backend.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def decode(self, tokens: Sequence[int]) -> str:
        return self.backend.decode(list(tokens))

    def label(self, token: int) -> str:
        """Byte-level vocabularies have an alphabet of their own, which only decoding turns back into text."""
        readable = self.backend.decode([token], skip_special_tokens=False) if self.lossless else ""
        return readable or str(self.backend.id_to_token(token))


class Pretrained(HuggingFaceTokenizer):
    """That of a Hugging Face model, stored with the names of its special tokens."""

    file_name = "pretrained_tokenizer.json"

    def __init__(self, serialised: bytes) -> None:
        super().__init__(serialised)
        stored = json.loads(serialised)
        self._use(tokenizers.Tokenizer.from_str(json.dumps(stored["backend"])), stored["specials"])

    @classmethod
    def of(cls, backend: tokenizers.Tokenizer, specials: Sequence[str]) -> Self:
        stored = {"backend": json.loads(backend.to_str()), "specials": list(specials)}
        return cls(json.dumps(stored, ensure_ascii=False).encode())


class WordPiece(HuggingFaceTokenizer):
    file_name = "tokenizer.json"

    def __init__(self, serialised: bytes) -> None:
        super().__init__(serialised)
        self._use(tokenizers.Tokenizer.from_buffer(serialised), _SPECIALS)

    @classmethod
    def train(cls, lines: list[str], vocab_size: int, lowercase: bool) -> "WordPiece":
        draft = _backend({}, lowercase)
        # The trainer numbers the "##x" pieces in hash order, and breaks ties by number. Numbering them beforehand,
        # which only special tokens allow, makes it deterministic.
        characters = set(draft.normalizer.normalize_str("".join(set().union(*lines)))) - {" "}
        numbered = _SPECIALS + [f"##{character}" for character in sorted(characters)]
        trainer = trainers.WordPieceTrainer(vocab_size=vocab_size, special_tokens=numbered, show_progress=False)
        draft.train_from_iterator(lines, trainer)

        final = _backend(draft.get_vocab(), lowercase)
        final.add_special_tokens(_SPECIALS)
        return cls(final.to_str().encode())


def _backend(vocabulary: dict[str, int], lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    # Stripping accents, which lower-casing does by default, would split Hangul into jamo.
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=False)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend
