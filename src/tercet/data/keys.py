"""What counts as a copy: 64-bit keys of a record's input, which its label, case and spacing do not change.

A record is made of units: the sentences of running text, or else the whole record as one. Model folders store these
keys, so a change to them needs a migration.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from tercet.data.layouts import LAYOUTS, Layout, Record, Traits

# Any text repeats its short sentences, such as a speaker's name. One counts as a copy only with those that follow it.
_DISTINCTIVE_BYTES = 20
_SENTENCE = re.compile(r"(?=.)(?:[^.!?。！？\n]+|[.!?](?!\s))*+[.!?。！？]?\s*", re.DOTALL)


class Span(NamedTuple):
    """The key of a record's units from `first` up to `stop`."""

    key: int
    first: int
    stop: int


@dataclass(frozen=True)
class Keys:
    layout: Layout
    media: Mapping[Record, Record]
    """For each record that names a file, the same with a digest of its content in place of the path."""

    @property
    def traits(self) -> Traits:
        return LAYOUTS[self.layout]

    def serialised(self, record: Record) -> bytes:
        """All that it holds, for a digest."""
        return json.dumps(self.media.get(record, record)).encode()

    def digest(self, records: Iterable[Record]) -> str:
        return hashlib.sha256(b"".join(map(self.serialised, records))).hexdigest()

    def rank(self, record: Record, seed: int) -> int:
        """Uniform in 64 bits, and equal for records that must stay in one split."""
        if self.layout == "dialogues":
            shared = self._prompts(record)[0]
        elif self.traits.group is not None:
            shared = record[self.traits.group]
        else:
            shared = "".join(self._inputs(record))
        return hashed(b"%d %b" % (seed, _normalised(shared)))

    def spans(self, record: Record) -> list[Span]:
        """Another record that has one of these keys holds a copy of those units."""
        if self.traits.running:
            return _sentence_spans(record)
        if self.layout == "dialogues":
            prompts = self._prompts(record)
            return [Span(hashed(_normalised(prompt)), 0, 1) for prompt in prompts[self._n_greetings(record) :]]
        return [Span(hashed(_normalised("".join(self._inputs(record)))), 0, 1)]

    def remembered(self, record: Record, spans: Iterable[Span]) -> set[int]:
        """What a model keeps of a record that has these spans. Another task may read its texts as running text."""
        found = {span.key for span in spans}
        if self.traits.texts and not self.traits.running:
            found.update(span.key for text in self.traits.texts_of(record) for span in _sentence_spans([text]))
        return found

    def sentence_keys(self, record: Record) -> list[int]:
        """Of an example that is one text, which another task may have read as running text."""
        inputs = self._inputs(record)
        if self.traits.running or self.traits.path is not None or len(inputs) > 1:
            return []
        return [span.key for span in _sentence_spans(inputs)]

    def n_units(self, record: Record) -> int:
        return sum(len(sentences(text)) for text in record) if self.traits.running else 1

    def without(self, record: Record, units: Collection[int]) -> Record:
        """What is left of it, which may be nothing."""
        if not units:
            return record
        if not self.traits.running:
            return ()
        numbers = count()
        texts = ["".join(sentence for sentence in sentences(text) if next(numbers) not in units) for text in record]
        return tuple(text for text in texts if text.strip())

    def _inputs(self, record: Record) -> Record:
        return self.media.get(record, record)[slice(*self.traits.inputs)]

    def _prompts(self, record: Record) -> list[str]:
        """What the assistant has been told by each of the user's turns. Rows of one conversation share the first."""
        told = [turn for turn in self.traits.texts_of(record) if not turn.startswith("Assistant")]
        return ["".join(told[: at + 1]) for at, turn in enumerate(told) if turn.startswith("User")] or ["".join(record)]

    def _n_greetings(self, record: Record) -> int:
        """How many of the user's first turns are too short to tell a conversation by. The last one always counts."""
        said = [_normalised(turn.removeprefix("User:")) for turn in record if turn.startswith("User")]
        return sum(len(b"".join(said[:stop])) < _DISTINCTIVE_BYTES for stop in range(1, len(said)))


def units_of(spans: Iterable[Span]) -> set[int]:
    return {unit for span in spans for unit in range(span.first, span.stop)}


def sentences(text: str) -> list[str]:
    """Joined, they are the text again. A line's end ends one too."""
    return _SENTENCE.findall(text)


def hashed(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def _normalised(text: str) -> bytes:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).encode(errors="surrogatepass")


def _sentence_spans(texts: Sequence[str]) -> list[Span]:
    """From each sentence, the shortest run that is distinctive. The last takes the short ones at the end along."""
    pieces = [_normalised(sentence) for text in texts for sentence in sentences(text)]
    spans: list[Span] = []
    for first, run in enumerate(pieces):
        stop = first + 1
        while len(run) < _DISTINCTIVE_BYTES and stop < len(pieces):
            run += pieces[stop]
            stop += 1
        if len(run) >= _DISTINCTIVE_BYTES or (run and not spans):
            spans.append(Span(hashed(run), first, stop))
    if spans:
        spans[-1] = spans[-1]._replace(stop=len(pieces))
    return spans
