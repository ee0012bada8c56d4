"""The special tokens around a text or a pair: [CLS] A [SEP] B [SEP], as in BERT, or none, as in GPT-2."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tercet.data.examples import joined
from tercet.data.layouts import Record
from tercet.data.store import Ids
from tercet.data.tally import report_count
from tercet.text.tokenizer import Tokenizer


class Encoded(NamedTuple):
    tokens: Ids
    segments: Ids
    last_starts: int
    """Where the last text begins."""
    cut: bool


@dataclass(frozen=True)
class Template:
    tokenizer: Tokenizer
    length: int
    opened: bool = False
    """Whether the start token comes first."""
    closed: bool = False
    """Whether the end token comes last."""

    def room(self, n_texts: int) -> int:
        """How many tokens the texts may have together."""
        return self.length - (n_texts - 1) * self.tokenizer.conventions.separators - self.opened - self.closed

    def encode(self, *texts: list[int]) -> Encoded:
        """What does not fit is taken off the end of the longer text."""
        room = self.room(len(texts))
        cut = sum(map(len, texts)) > room
        before = [self.tokenizer.start] if self.opened else []
        after = [self.tokenizer.end] if self.closed else []
        if len(texts) == 2:
            first = texts[0][: max(room - len(texts[1]), room // 2)]
            before += first + [self.tokenizer.end] * self.tokenizer.conventions.separators
            room -= len(first)
        tokens = joined(before + texts[-1][:room] + after or [self.tokenizer.start])
        segments = (np.arange(len(tokens)) >= len(before)) * (len(texts) - 1)
        return Encoded(tokens, segments, len(before), cut)

    def encode_all(self, inputs: Sequence[Record]) -> list[Encoded]:
        tokens_of = iter(self.tokenizer.encode([text for texts in inputs for text in texts]))
        return [self.encode(*(next(tokens_of) for _ in texts)) for texts in inputs]

    def notes(self, encoded: Sequence[Encoded], what: str) -> list[str]:
        n_cut = sum(text.cut for text in encoded)
        return [f"{n_cut:,} of {len(encoded):,} {what} are cut to {self.length:,} tokens."] if n_cut else []

    def encode_inputs(self, inputs: Sequence[Record]) -> list[Encoded]:
        """Encode a user's inputs, and say so if any are cut."""
        encoded = self.encode_all(inputs)
        report_count(sum(text.cut for text in encoded), len(encoded), f"inputs are cut to {self.length:,} tokens.")
        return encoded
