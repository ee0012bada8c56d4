"""The tokenizer of Marian's published translators: a SentencePiece model for each language, and one vocabulary."""

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Self

from sentencepiece import SentencePieceProcessor

from tercet.text.sentencepiece import SPACE_MARK
from tercet.text.tokenizer import Conventions, Tokenizer, composed

_LANGUAGE_CODE = re.compile(r"(>>.*?<<)?(.*)", re.DOTALL)  # Tells a multilingual model which language to write.


class Bilingual(Tokenizer):
    file_name = "bilingual_tokenizer.json"
    lossless = False

    def __init__(self, serialised: bytes) -> None:
        super().__init__(serialised)
        stored = json.loads(serialised)
        self.models = {side: base64.b64decode(model) for side, model in stored["models"].items()}
        self._sides = {side: SentencePieceProcessor(model_proto=model) for side, model in self.models.items()}
        self.vocabulary: dict[str, int] = stored["vocabulary"]
        self._pieces = {token: piece for piece, token in self.vocabulary.items()}
        self.size = max(self._pieces) + 1
        self.pad, self.unknown, self.start, self.end, self.mask = (
            self.vocabulary[piece] for piece in stored["specials"]
        )
        self.fallbacks = [self.unknown]
        self.conventions = Conventions(**stored["conventions"])

    @classmethod
    def of(
        cls, models: dict[str, bytes], vocabulary: dict[str, int], specials: Sequence[str], conventions: Conventions
    ) -> Self:
        """`models` has the files of the "source" and the "target"."""
        spelt = {side: base64.b64encode(model).decode() for side, model in models.items()}
        stored = {"models": spelt, "vocabulary": vocabulary, "specials": specials, "conventions": asdict(conventions)}
        return cls(json.dumps(stored, ensure_ascii=False).encode())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._encode(text, "source") for text in texts]

    def encode_targets(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._encode(text, "target") for text in texts]

    def encode_rest(self, text: str) -> list[int]:
        return self._encode(text, "target")

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(self.label(token) for token in tokens if token not in self.specials).strip()

    def label(self, token: int) -> str:
        return self._pieces.get(token, "").replace(SPACE_MARK, " ")

    def _encode(self, text: str, side: str) -> list[int]:
        code, rest = _LANGUAGE_CODE.findall(composed(text))[0]
        pieces = self._sides[side].encode(rest, out_type=str)
        if code:
            pieces.insert(0, code)
        return [self.vocabulary.get(piece, self.unknown) for piece in pieces]
