"""What stands in for a tokenizer where there is no text, so that nothing else need ask whether there is one."""

from collections.abc import Sequence

from tercet.text.tokenizer import Span, Tokenizer


class Mute(Tokenizer):
    file_name = "no_tokenizer"
    lossless = True

    def __init__(self, serialised: bytes = b"") -> None:
        super().__init__(serialised)
        self.size = self.pad = self.unknown = self.start = self.end = self.mask = 0
        self.fallbacks = []

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[] for _ in texts]

    def encode_rest(self, text: str) -> list[int]:
        return []

    def locate(self, text: str) -> tuple[list[int], list[Span]]:
        return [], []

    def decode(self, tokens: Sequence[int]) -> str:
        return ""

    def label(self, token: int) -> str:
        return ""
