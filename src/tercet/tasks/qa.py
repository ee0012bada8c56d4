"""Extractive question answering: point at the answer's first and last token in a passage, or at [CLS] for none."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tercet.bounds import Count, Proportion
from tercet.data.dataset import Dataset, Split
from tercet.data.examples import Batch, Example, ExampleList, Examples
from tercet.data.layouts import Record
from tercet.data.questions import Question
from tercet.data.tally import report_count
from tercet.data.template import Encoded
from tercet.distributed import gather
from tercet.metrics import score_answers, score_means
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig
from tercet.nn.heads import StateHead
from tercet.tasks.base import N_SAMPLES, Prediction, Sample, Scores, Settings, in_batches
from tercet.tasks.downstream import Downstream
from tercet.text.tokenizer import Span, composed, original_offsets


class Window(NamedTuple):
    encoded: Encoded
    spans: list[Span]
    """The characters of each of its passage's tokens."""


@dataclass(frozen=True)
class Answering(Downstream):
    layout = "questions"
    architectures = ("encoder",)
    n_inputs = (2,)

    stride: Proportion = 0.5
    """How far each window of a long passage moves on, as a share of its length."""
    max_answer_tokens: Count = 30
    unanswerable: bool | None = None
    """Whether it may give no answer. By default it may if training has such questions."""

    @classmethod
    def adapt(cls, dataset: Dataset, chosen: Settings, inherited: Settings) -> Settings:
        if chosen.get("unanswerable") is not None:
            return {}
        return {"unanswerable": any(not Question.of(record).answers for record in dataset.records("train"))}

    def heads(self, config: ModelConfig) -> dict[str, nn.Module]:
        return {"state_head": StateHead(config, 2)}

    def examples(self, split: Split) -> Examples[Example]:
        questions = list(map(Question.of, split.records()))
        examples: list[Example] = []
        n_lost = 0
        all_windows, n_cut = self._windows([question.inputs for question in questions])
        notes = [f"{n_cut:,} {split.name} {self._cut_questions}"] if n_cut else []
        for question, windows in zip(questions, all_windows, strict=True):
            ends = [_ends(window, question) for window in windows]
            n_lost += bool(question.answers) and not any(first for first, _ in ends)
            examples += map(_example, windows, ends)
        if n_lost:
            notes.append(f"{n_lost:,} {split.name} answers fit in no window. Raise data.length, or lower task.stride.")
        return ExampleList.of(examples, notes)

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        return {"loss": -_log_probs(model, batch).flatten(0, 1)[batch["places"], batch["targets"]]}

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        questions = list(map(Question.of, split.records()[part]))
        found = self.predict(model, [question.inputs for question in questions])
        paired = zip(found, questions, strict=True)
        outcomes = gather((given["answer"], question.references, question.text) for given, question in paired)
        each = [score_answers([outcome]) for outcome in outcomes]
        return score_means({name: [scores[name] for scores in each] for name in each[0]})

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """Never to answer."""
        return score_answers([("", Question.of(record).references) for record in split.records()])

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        shown = list(map(Question.of, split.records()[:N_SAMPLES]))
        predictions = self.predict(model, [question.inputs for question in shown])
        return [
            {"input": "\t".join(question.inputs), "output": found["answer"], "reference": question.references[0]}
            for question, found in zip(shown, predictions, strict=True)
        ]

    def predict(self, model: Transformer, inputs: Sequence[Record]) -> list[Prediction]:
        all_windows, n_cut = self._windows([(question, composed(passage)) for question, passage in inputs])
        report_count(n_cut, len(inputs), self._cut_questions)
        examples = [_example(window, (0, 0)) for windows in all_windows for window in windows]
        rows = iter(in_batches(model, examples, lambda batch: _log_probs(model, batch).cpu()))
        return [
            self._answer(passage, windows, list(islice(rows, len(windows))))
            for (_, passage), windows in zip(inputs, all_windows, strict=True)
        ]

    def _answer(self, passage: str, windows: list[Window], log_probs: list[Tensor]) -> Prediction:
        """The likeliest span of any window, unless every window thinks no answer likelier."""
        text = composed(passage)
        read = zip(windows, log_probs, strict=True)
        spans = (self._best_span(text, window, row) for window, row in read if window.spans and text.strip())
        score, span = max(spans, default=(-math.inf, None))
        abstaining = min(row[0].sum().item() for row in log_probs)
        if span is None or (self.unanswerable and abstaining > score):
            return {"answer": "", "start": None, "end": None, "probability": math.exp(abstaining)}
        offsets = original_offsets(passage)
        start, end = offsets[span[0]], offsets[span[1]]
        start = end - len(passage[start:end].lstrip())  # A token may hold the space before it.
        return {"answer": passage[start:end], "start": start, "end": end, "probability": math.exp(score)}

    def _best_span(self, passage: str, window: Window, log_probs: Tensor) -> tuple[float, Span]:
        starts, ends = log_probs[window.encoded.last_starts :][: len(window.spans)].T
        scores = starts[:, None] + ends  # (first, last)
        allowed = torch.ones_like(scores, dtype=torch.bool).triu().tril(self.max_answer_tokens - 1)
        allowed &= torch.tensor([bool(passage[start:end].strip()) for start, end in window.spans])  # Not a space, last.
        first, last = divmod(int(scores.masked_fill(~allowed, -math.inf).argmax()), len(ends))
        return scores[first, last].item(), (window.spans[first][0], window.spans[last][1])

    @property
    def _cut_questions(self) -> str:
        return f"questions are cut to {self.template.room(2) // 2:,} tokens, half of a window."

    def _windows(self, inputs: Sequence[Record]) -> tuple[list[list[Window]], int]:
        """Each question beside each stretch of its passage, and how many questions had to be cut."""
        locate = lru_cache(1)(self.tokenizer.locate)  # Neighbours share their passage.
        room = self.template.room(2)
        questions = self.tokenizer.encode([question.strip() for question, _ in inputs])

        def windows(question: list[int], passage: str) -> Iterator[Window]:
            tokens, spans = locate(passage)
            size = room - len(question)
            for start in [*range(0, len(tokens) - size, math.ceil(self.stride * size)), max(0, len(tokens) - size)]:
                yield Window(self.template.encode(question, tokens[start : start + size]), spans[start : start + size])

        n_cut = sum(len(question) > room // 2 for question in questions)
        return [list(windows(ids[: room // 2], pair[1])) for ids, pair in zip(questions, inputs, strict=True)], n_cut


def _ends(window: Window, question: Question) -> tuple[int, int]:
    """The places of the first answer's first and last token, or that of [CLS] if the window lacks some of it."""
    if not (question.answers and window.spans):
        return 0, 0
    start, end = question.answers[0]
    if start < window.spans[0][0] or end > window.spans[-1][1]:
        return 0, 0
    first = bisect_right(window.spans, start, key=lambda span: span[1])
    last = bisect_left(window.spans, end, key=lambda span: span[0]) - 1
    return window.encoded.last_starts + first, window.encoded.last_starts + max(first, last)


def _example(window: Window, ends: tuple[int, int]) -> Example:
    """Its two targets say which of the head's outputs belongs at each place."""
    return Example(window.encoded.tokens, np.array(ends), np.arange(2), segments=window.encoded.segments)


def _log_probs(model: Transformer, batch: Batch) -> Tensor:
    """Of each place being the first of the answer, and the last (B, T, 2)."""
    logits = model.state_head(model.read(batch).last)
    return logits.masked_fill(~batch["real"][:, :, None], -math.inf).log_softmax(dim=1)
