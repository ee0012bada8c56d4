"""Probes: generated tasks with exact answers, each of which needs one ability."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tercet.data.corpora.generated import Order
from tercet.data.dataset import Split
from tercet.data.examples import Batch, Example, ExampleList, Examples, joined
from tercet.data.puzzles import FreshExamples, Puzzle, held_out, puzzle_of
from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.tasks.objectives import TokenTask


@dataclass(frozen=True)
class Probing(TokenTask):
    layout = "puzzles"
    architectures = ("decoder",)

    def examples(self, split: Split) -> Examples[Example]:
        puzzle = self._puzzle(split)
        if split.name == "train":
            return FreshExamples(puzzle, self.length)
        return ExampleList.of(held_out(puzzle, split.name, self.length, Order.of(split.records()[0]).seed))

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """A blind guess."""
        n_answers = self._puzzle(split).n_answers
        return {"loss": math.log(n_answers), "accuracy": 1 / n_answers}

    def attention_example(self, model: Transformer, text: str) -> Example:
        return Example(joined(self.tokenizer.encode_rest(text)))

    def _puzzle(self, split: Split) -> Puzzle:
        order = Order.of(split.records()[0])
        if order.vocab_size > self.tokenizer.size:
            raise InputError(f"The model knows {self.tokenizer.size} symbols. Give data.vocab_size no more than that.")
        puzzle = puzzle_of(order.name, order.vocab_size, order.n_pairs)
        puzzle.require(self.length)
        return puzzle
