"""Translation: read a source sentence, and generate its target. `translators.py` has each architecture's way."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from torch import Tensor

from tercet.data.batching import by_width
from tercet.data.dataset import Split
from tercet.data.documents import sentences
from tercet.data.examples import Batch, Epoch, Example, Examples, joined
from tercet.data.store import Ids, TokenStore
from tercet.data.tally import report_count
from tercet.data.template import Template
from tercet.metrics import score_overlap
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Scores
from tercet.tasks.objectives import Continuation
from tercet.tasks.seq2seq import NO_LIMIT, SEARCH_TOKENS, Output, Seq2Seq, Written
from tercet.tasks.translators import TRANSLATORS, Translator
from tercet.text.tokenizer import Tokenizer

_LONGEST_SOURCE = 1024  # A longer text is translated in parts.


@dataclass(frozen=True)
class Translation(Seq2Seq):
    layout = "pairs"
    architectures = tuple(TRANSLATORS)

    @property
    def translator(self) -> Translator:
        return TRANSLATORS[self.arch](self)

    @property
    def n_segments(self) -> int:
        return self.translator.n_segments

    @property
    def n_labels(self) -> int:
        return self.translator.n_labels

    @property
    def loss_name(self) -> str:
        return self.translator.loss_name

    @property
    def template(self) -> Template:
        return Template(self.tokenizer, self.length, self.tokenizer.conventions.opens, closed=True)

    def span(self, width: int) -> int:
        return self.translator.span(width)

    def examples(self, split: Split) -> Examples[Example]:
        training = split.name == "train"
        pairs = Pairs(split.store, self.tokenizer, self.length if training else None)
        return self.translator.examples(pairs, training)

    def whole_example(self, source: list[int], target: list[int]) -> Example:
        return self.translator.whole_example(_sentence_pair(source, target, self.tokenizer))

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        return self.translator.measure(model, batch)

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        return self.translator.derive(means)

    def compare(self, outputs: Sequence[str], references: Sequence[str]) -> Scores:
        return score_overlap(outputs, references)

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The source, copied as it is."""
        return self.compare(*zip(*split.records(), strict=True)).metrics

    def attention_example(self, model: Transformer, text: str) -> Example:
        source = self.tokenizer.encode([text.strip()])[0]
        return self.whole_example(source, self._search(model, [source])[0].tokens)

    def write(self, model: Transformer, sources: Sequence[str]) -> list[Written]:
        """One line for each text. A blank text gives an empty line."""
        whole = self.tokenizer.encode([text.strip() for text in sources])
        table = (model.max_length or NO_LIMIT) // self.translator.sides_in_a_stack
        room = min(table, _LONGEST_SOURCE) - len(_context([], self.tokenizer))
        n_split = sum(len(tokens) > room for tokens in whole)
        report_count(n_split, len(whole), f"texts have over {room:,} tokens, and are translated sentence by sentence.")
        n_long = sum(self.length <= len(tokens) <= room for tokens in whole)
        report_count(
            n_long, len(whole), f"texts are longer than the {self.length:,} tokens of training, and may come out badly."
        )

        parts_of_texts = [
            [tokens] if len(tokens) <= room else self._parts(text, room)
            for text, tokens in zip(sources, whole, strict=True)
        ]
        outputs = iter(self._translate_all(model, list(chain.from_iterable(parts_of_texts))))
        return [self._as_line(list(islice(outputs, len(parts)))) for parts in parts_of_texts]

    def _as_line(self, outputs: Sequence[Output]) -> Written:
        text = " ".join(self.tokenizer.decode(output.tokens) for output in outputs)
        return Written(re.sub(r"[\r\n]+", " ", text).strip(), any(output.cut for output in outputs))

    def _parts(self, text: str, room: int) -> list[list[int]]:
        """Its sentences, and of one that is still too long, stretches of the length of training."""
        size = min(room, self.length - 1)
        encoded = self.tokenizer.encode(sentences([text]))
        return [tokens[start : start + size] for tokens in encoded for start in range(0, len(tokens), size)]

    def _translate_all(self, model: Transformer, sources: Sequence[list[int]]) -> list[Output]:
        outputs = [Output([], False)] * len(sources)
        for rows in self._groups(np.array([len(source) for source in sources], np.int64)):
            for row, output in zip(rows, self._search(model, [sources[row] for row in rows]), strict=True):
                outputs[row] = output
        return outputs

    def _groups(self, lengths: Ids) -> Iterator[list[int]]:
        """The rows to search together."""
        pools = [lengths >= 0] if self.translator.pads_sources else [lengths == length for length in np.unique(lengths)]
        for pool in pools:
            rows = np.flatnonzero(pool & (lengths > 0))
            yield from (rows[group].tolist() for group in by_width(lengths[rows] + 1, SEARCH_TOKENS // self.beam))

    def _search(self, model: Transformer, sources: Sequence[list[int]]) -> list[Output]:
        return self.translator.translate(model, [_context(source, self.tokenizer) for source in sources])


class Pairs(Examples[Continuation]):
    """With a `limit`, as in training, it leaves out what cannot teach. Held-out pairs all count."""

    def __init__(self, store: TokenStore, tokenizer: Tokenizer, limit: int | None) -> None:
        self.store = store
        self.tokenizer = tokenizer
        self.limit = limit
        self.exact_sizes = len(tokenizer.lead) == 1  # Any further token of the lead is given, and so no target.
        self.left_out_because = f"have an empty side, or one of over data.length={limit} tokens"

    def __len__(self) -> int:
        return len(self.store)

    def sizes(self, indices: Ids) -> Ids:
        source, target = self._lengths(indices)
        if self.limit is None:
            return target
        filled = (self.store.lengths(2 * indices) > 0) & (self.store.lengths(2 * indices + 1) > 0)
        return np.where(filled & (np.maximum(source, target) <= self.limit), target, 0)

    def widths(self, indices: Ids) -> Ids:
        return np.maximum(*self._lengths(indices))

    def sort_keys(self, indices: Ids) -> tuple[Ids, ...]:
        return self._lengths(indices)

    def draw(self, indices: Ids, epoch: Epoch) -> list[Continuation]:
        """`_sentence_pair` for many at once."""
        lead, end = self.tokenizer.lead, self.tokenizer.end
        sources = self.store.framed(2 * indices, self.tokenizer.opening, end)
        targets = self.store.framed(2 * indices + 1, lead, end)
        return [
            Continuation(target, source, asked=None if len(lead) == 1 else np.arange(len(lead), len(target)))
            for source, target in zip(sources, targets, strict=True)
        ]

    def _lengths(self, indices: Ids) -> tuple[Ids, Ids]:
        """Of the sources and the targets, with the special tokens that their stacks read."""
        sources = self.store.lengths(2 * indices) + len(_context([], self.tokenizer))
        targets = self.store.lengths(2 * indices + 1) + len(self.tokenizer.lead)
        return sources, targets


def _sentence_pair(source: Ids | list[int], target: Ids | list[int], tokenizer: Tokenizer) -> Continuation:
    whole = joined(tokenizer.lead, target, [tokenizer.end])
    return Continuation(whole, _context(source, tokenizer), asked=np.arange(len(tokenizer.lead), len(whole)))


def _context(source: Ids | list[int], tokenizer: Tokenizer) -> Ids:
    return joined(tokenizer.opening, source, [tokenizer.end])
