"""The tokens of a generated task, which are numbers and are written as such."""

from collections.abc import Sequence

from tercet.errors import InputError
from tercet.text.tokenizer import NoTokenizer


class Symbols(NoTokenizer):
    file_name = "symbols.txt"

    def __init__(self, serialised: bytes) -> None:
        """All that there is to store is how many there are."""
        super().__init__(serialised)
        self.size = int(serialised)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return list(map(self.encode_rest, texts))

    def encode_rest(self, text: str) -> list[int]:
        if not all(word.isdecimal() and int(word) < self.size for word in text.split()):
            raise InputError(f"This model reads numbers from 0 to {self.size - 1}, with spaces between, as in '1 0 1'.")
        return list(map(int, text.split()))

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(map(str, tokens))

    def label(self, token: int) -> str:
        return str(token)
