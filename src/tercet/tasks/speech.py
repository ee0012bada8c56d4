"""Speech to text: the encoder reads log-mel frames, and the decoder writes what is said."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tercet.bounds import Count, Positive
from tercet.data.media.audio import Frames
from tercet.metrics import score_ratios
from tercet.tasks.base import Scores
from tercet.tasks.seq2seq import MediaToText


@dataclass(frozen=True)
class Transcription(MediaToText):
    layout = "transcripts"

    n_mels: Count = 40
    subsampling: Count = 8
    """How many frames of 10 ms go into one vector."""
    max_seconds: Positive = 30.0

    @property
    def features(self) -> Frames:
        return Frames(self.n_mels, self.subsampling, self.max_seconds)

    def compare(self, outputs: Sequence[str], references: Sequence[str]) -> Scores:
        from torchmetrics.text import CharErrorRate, WordErrorRate  # Here, since it is slow to import.

        def count(rate: CharErrorRate | WordErrorRate, output: str, reference: str) -> tuple[float, float]:
            rate.reset()
            rate.update(_spoken(output), _spoken(reference))
            return rate.errors.item(), rate.total.item()

        pairs = list(zip(outputs, references, strict=True))
        words, characters = WordErrorRate(), CharErrorRate()
        return score_ratios(
            {
                "word_error_rate": [count(words, *pair) for pair in pairs],
                "character_error_rate": [count(characters, *pair) for pair in pairs],
            }
        )


def _spoken(text: str) -> str:
    """Without case and punctuation, which cannot be heard."""
    return " ".join(re.sub(r"[.,!?;:\"“”()。、]", " ", text.lower()).split())
