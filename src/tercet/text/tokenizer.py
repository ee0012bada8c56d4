"""What every tokenizer offers."""

import hashlib
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from tercet.errors import InputError

Span = tuple[int, int]


@dataclass(frozen=True)
class Conventions:
    """How a pretrained model is used to seeing its special tokens. The defaults are the ways of our own models."""

    opens: bool = False
    """Whether every text begins with the start token, as Llama's does. An encoder's always does."""
    closes: bool = False
    separators: int = 1
    """How many end tokens part a pair of texts."""
    lead: tuple[int, ...] = ()
    """What a decoder reads before its first word, if that is not the start token."""
    ends: tuple[int, ...] = ()
    """Further tokens that end a reply or a translation."""
    banned: tuple[int, ...] | None = None
    """What it never writes, if that is not every special token but those that end."""
    chat_template: str | None = None
    spellings: dict[str, str] = field(default_factory=dict)
    """The template's variables, such as `bos_token`."""


class Tokenizer(ABC):
    """Text never yields a special token: a literal "[MASK]" or "</s>" is spelt out like any other word."""

    file_name: ClassVar[str]

    lossless: bool
    size: int
    pad: int
    unknown: int
    start: int
    """Opens a sequence: <s>, or BERT's [CLS]."""
    end: int
    """Closes one: </s>, or BERT's [SEP]."""
    mask: int
    fallbacks: list[int]
    """What stands for a character that the vocabulary lacks: its bytes, or the unknown token."""
    conventions = Conventions()

    @abstractmethod
    def __init__(self, serialised: bytes) -> None:
        self.serialised = serialised

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...

    def encode_rest(self, text: str) -> list[int]:
        """Encode text that goes on from earlier tokens, and so need not begin a word."""
        return self.encode([text])[0]

    def encode_targets(self, texts: Sequence[str]) -> list[list[int]]:
        """Encode translations, which a pretrained translator may cut otherwise than its sources."""
        return self.encode(texts)

    def locate(self, text: str) -> tuple[list[int], list[Span]]:
        """Encode composed text, and tell which of its characters each token covers."""
        raise InputError("This model's tokenizer cannot tell where its tokens lie in a text. Start from another model.")

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str: ...

    @abstractmethod
    def label(self, token: int) -> str:
        """One token on its own, to show."""

    @property
    def specials(self) -> list[int]:
        return [self.pad, self.unknown, self.start, self.end, self.mask]

    @cached_property
    def lead(self) -> list[int]:
        return list(self.conventions.lead) or [self.start]

    @property
    def opening(self) -> list[int]:
        """What the model is used to reading before any text."""
        return [self.start] if self.conventions.opens else []

    @property
    def ends(self) -> set[int]:
        """A config can name a token that the vocabulary lacks, as GPT-2's default does in a smaller model."""
        return {self.end, *(token for token in self.conventions.ends if 0 <= token < self.size)}

    @property
    def banned(self) -> list[int]:
        """What a model must not write in a text that it can end."""
        if self.conventions.banned is not None:
            return list(self.conventions.banned)
        return [token for token in self.specials if token not in self.ends]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.serialised).hexdigest()

    def save(self, folder: Path) -> None:
        (folder / self.file_name).write_bytes(self.serialised)


def composed(text: str) -> str:
    """NFC, so that Hangul saved as separate jamo, as macOS does, equals the usual syllables."""
    return unicodedata.normalize("NFC", text)


def original_offsets(text: str) -> Sequence[int]:
    """For each offset into the composed text, the offset into `text` itself."""
    if unicodedata.is_normalized("NFC", text):
        return range(len(text) + 1)
    offsets = []
    start = 0
    for end, character in enumerate(text + " "):
        cluster = composed(text[start:end])
        if not unicodedata.combining(character) and composed(cluster + character) == cluster + composed(character):
            offsets += [start] * len(cluster)
            start = end
    return [*offsets, len(text)]


class NoTokenizer(Tokenizer):
    file_name = "no_tokenizer"
    lossless = True

    def __init__(self, serialised: bytes = b"") -> None:
        super().__init__(serialised)
        self.size = self.pad = self.unknown = self.start = self.end = self.mask = 0
        self.fallbacks = []

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[] for _ in texts]

    def decode(self, tokens: Sequence[int]) -> str:
        return ""

    def label(self, token: int) -> str:
        return ""
