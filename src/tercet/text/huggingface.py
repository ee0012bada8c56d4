"""The tokenizers that Hugging Face `tokenizers` runs: an imported model's, and BERT's WordPiece."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, Self

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from tercet.text.tokenizer import Conventions, Span, Tokenizer, composed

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
        self._spells_bytes = "<0x0A>" in vocabulary  # As SentencePiece does, for a character that it lacks.
        self.lossless = isinstance(backend.model, models.BPE) or self._spells_bytes
        self.fallbacks = [self.unknown]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self.backend.encode_batch_fast([composed(text) for text in texts], add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode_rest(self, text: str) -> list[int]:
        if not self._spells_bytes:
            return self.encode([text])[0]
        newline, tokens = self.encode(["\n", f"\n{text}"])  # The newline takes the space that is put before a text.
        return tokens[len(newline) :] if tokens[: len(newline)] == newline else self.encode([text])[0]

    def locate(self, text: str) -> tuple[list[int], list[Span]]:
        encoding = self.backend.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def decode(self, tokens: Sequence[int]) -> str:
        return self.backend.decode(list(tokens))

    def label(self, token: int) -> str:
        """Byte-level vocabularies have an alphabet of their own, which only decoding turns back into text."""
        marks_pieces = isinstance(self.backend.model, models.WordPiece)
        readable = "" if marks_pieces else self.backend.decode([token], skip_special_tokens=False)
        return readable or str(self.backend.id_to_token(token))


class Pretrained(HuggingFaceTokenizer):
    """That of a Hugging Face model, stored with the names of its special tokens and its conventions."""

    file_name = "pretrained_tokenizer.json"

    def __init__(self, serialised: bytes) -> None:
        super().__init__(serialised)
        stored = json.loads(serialised)
        self._use(tokenizers.Tokenizer.from_str(json.dumps(stored["backend"])), stored["specials"])
        self.conventions = Conventions(**stored.get("conventions", {}))

    @classmethod
    def of(cls, backend: tokenizers.Tokenizer, specials: Sequence[str], conventions: Conventions) -> Self:
        stored = {"backend": json.loads(backend.to_str()), "specials": list(specials)}
        return cls(_serialise(stored | {"conventions": asdict(conventions)}))

    @cached_property
    def digest(self) -> str:
        """Without the conventions, which change no text's tokens."""
        stored = json.loads(self.serialised)
        return hashlib.sha256(_serialise({key: stored[key] for key in ("backend", "specials")})).hexdigest()


def _serialise(stored: dict[str, Any]) -> bytes:
    return json.dumps(stored, ensure_ascii=False).encode()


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
