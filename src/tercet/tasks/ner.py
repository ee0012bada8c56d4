"""Named entities: tag each word at its first token, and read entities off the tags."""

import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from statistics import fmean
from typing import Any

import numpy as np
import regex
from torch import Tensor, nn

from tercet.data.dataset import Dataset, Split
from tercet.data.entities import OUTSIDE, Entity, Tagged, entities_of
from tercet.data.examples import Batch, Example, ExampleList, Examples, joined
from tercet.data.layouts import Record
from tercet.distributed import gather
from tercet.errors import InputError
from tercet.metrics import score_entities
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig
from tercet.nn.heads import StateHead
from tercet.tasks.base import N_SAMPLES, Prediction, Sample, Scores, Settings, in_batches
from tercet.tasks.downstream import (
    Downstream,
    choose_labels,
    class_metrics,
    prior_metrics,
    read_out,
    require_known,
    require_taught,
)
from tercet.text.tokenizer import Span, composed, original_offsets

# As BERT parts them: each punctuation mark and Han character is one. A vowel sign or an accent stays with its letter.
_WORD = regex.compile(r"[一-鿿]|(?:[^\W_一-鿿]|\p{N})+|(?=\S)\X")
_GIVEN_WORD, _CHARACTER = regex.compile("[^ ]+"), regex.compile(r"\S")
_BRACKETS = {")": "(", "]": "[", "”": "“", "》": "《", "」": "「"}

Found = tuple[Entity, float]  # With its probability.


@dataclass(frozen=True)
class Entities(Downstream):
    layout = "tagged"
    architectures = ("encoder", "decoder")
    n_inputs = (1,)

    labels: tuple[str, ...] = ()
    by_character: bool = False
    """Whether an entity can end inside a word, as before a Korean particle."""

    @classmethod
    def adapt(cls, dataset: Dataset, chosen: Settings, inherited: Settings) -> Settings:
        splits = {split: list(map(Tagged.of, dataset.records(split))) for split in dataset.names}
        sentences = list(chain(*splits.values()))
        types = {split: {tag[2:] for tag in _tags_for(splits[split])} for split in splits}
        if not types["train"]:
            raise InputError("The training split has no entities. Check data.target, and any data.keep_labels.")
        require_taught(dataset, types, (tag[2:] for tag in inherited.get("labels", ()) if tag != OUTSIDE))
        labels = choose_labels([OUTSIDE, *_tags_for(sentences)], inherited)
        return {"labels": labels, "by_character": any(sentence.by_character for sentence in sentences)}

    def heads(self, config: ModelConfig) -> dict[str, nn.Module]:
        return {"state_head": StateHead(config, len(self.labels))}

    def examples(self, split: Split) -> Examples[Example]:
        sentences = list(map(Tagged.of, split.records()))
        require_known(_tags_for(sentences), self.labels, split.name)
        examples = []
        n_hidden = 0
        for sentence in sentences:
            units = _given_units(sentence)
            tokens, firsts = self._align(sentence.text, units)
            tags = np.array([self.labels.index(sentence.tag_at(start)) for start, _ in units], np.int64)
            # Of the units in one token, the first speaks for all.
            places, leaders = np.unique(firsts, return_index=True)
            examples += self._windows(tokens, places, tags[leaders])
            edges = {units[leader][0] for leader in leaders} | {units[leader - 1][1] for leader in leaders}
            n_hidden += sum(not {entity.start, entity.end} <= edges for entity in sentence.entities)
        note = f"{n_hidden:,} {split.name} entities begin or end inside a token, so cannot be found."
        return ExampleList.of(examples, [f"{note} Try tokenizer=char."] if n_hidden else [])

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        return class_metrics(read_out(model, batch), batch["targets"])

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        """On the file's own words, so that the score is the one that CoNLL's script would give."""
        sentences = list(map(Tagged.of, split.records()[part]))
        found = self.find(model, [sentence.text for sentence in sentences], list(map(_given_units, sentences)))
        predicted = ([entity for entity, _ in entities] for entities in found)
        return score_entities(gather(zip((sentence.entities for sentence in sentences), predicted, strict=True)))

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """No entity anywhere."""
        trained_on = (
            sentence.tag_at(start)
            for sentence in map(Tagged.of, train.records())
            for start, _ in _given_units(sentence)
        )
        targets = (target for batch in batches for target in batch["targets"].tolist())
        prior = prior_metrics(map(self.labels.index, trained_on), targets, len(self.labels))
        return prior | score_entities([(Tagged.of(record).entities, []) for record in split.records()]).metrics

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        def spelt(text: str, entities: Iterable[Entity]) -> str:
            return ", ".join(f"{text[start:end]} ({label})" for start, end, label in entities)

        shown = list(islice((tagged for tagged in map(Tagged.of, split.records()) if tagged.entities), N_SAMPLES))
        texts = [sentence.text for sentence in shown]
        all_found = self.find(model, texts, list(map(self._units, texts)))
        return [
            {"input": text, "output": spelt(text, (entity for entity, _ in found)), "reference": spelt(text, entities)}
            for (text, entities, _), found in zip(shown, all_found, strict=True)
        ]

    def predict(self, model: Transformer, inputs: Sequence[Record]) -> list[Prediction]:
        texts = [composed(text) for (text,) in inputs]
        predictions = []
        all_found = self.find(model, texts, list(map(self._units, texts)))
        for (given,), text, found in zip(inputs, texts, all_found, strict=True):
            offsets = original_offsets(given)
            entities = []
            for entity, probability in found:
                first, stop = (_with_marks if self.by_character else _trimmed)(text, entity.start, entity.end)
                if first >= stop:
                    continue
                start, end = offsets[first], offsets[stop]
                place = {"start": start, "end": end, "probability": probability}
                entities.append({"text": given[start:end], "label": entity.label} | place)
            predictions.append({"entities": entities})
        return predictions

    def find(self, model: Transformer, texts: Sequence[str], units: Sequence[list[Span]]) -> list[list[Found]]:
        """The entities of each text, whose words or characters are given."""

        def best_tags(batch: Batch) -> Iterator[list[tuple[float, int]]]:
            chances, tags = model.state_head(model.read(batch).last).softmax(dim=-1).max(dim=-1)  # (B, T)
            return (list(zip(*row, strict=True)) for row in zip(chances.tolist(), tags.tolist(), strict=True))

        aligned = list(map(self._align, texts, units))
        windows = [self._windows(tokens, np.unique(firsts), np.unique(firsts)) for tokens, firsts in aligned]
        rows = iter(in_batches(model, list(chain(*windows)), best_tags))
        found = []
        for spans, (_, firsts), of_text in zip(units, aligned, windows, strict=True):
            # A window's targets are here the numbers that its tokens have in the whole text.
            by_token: dict[int, tuple[float, int]] = {}
            for window, row in zip(of_text, islice(rows, len(of_text)), strict=True):
                by_token.update(zip(window.targets.tolist(), (row[place] for place in window.places), strict=True))
            found.append(self._entities(spans, firsts, by_token))
        return found

    def _entities(self, units: list[Span], firsts: list[int], by_token: dict[int, tuple[float, int]]) -> list[Found]:
        tags = [self.labels[by_token[token][1]] for token in firsts]
        for index in range(1, len(firsts)):
            if firsts[index] == firsts[index - 1] and tags[index] != OUTSIDE:  # One token begins one entity at most.
                tags[index] = f"I-{tags[index].partition('-')[2] or tags[index]}"
        return [
            (Entity(units[first][0], units[stop - 1][1], label), fmean(by_token[at][0] for at in firsts[first:stop]))
            for first, stop, label in entities_of(tags)
        ]

    def _units(self, text: str) -> list[Span]:
        return _spans(_CHARACTER if self.by_character else _WORD, text)

    def _align(self, text: str, units: list[Span]) -> tuple[list[int], list[int]]:
        """The text's tokens, and the first token of each unit. One that the tokenizer drops goes with the next."""
        tokens, spans = self.tokenizer.locate(text)
        ends = [end for _, end in spans]
        return tokens, [min(bisect_right(ends, start), len(tokens) - 1) for start, _ in units] if tokens else []

    def _windows(self, tokens: list[int], places: np.ndarray, targets: np.ndarray) -> list[Example]:
        """A long text is read in overlapping windows. Each token is tagged in the one that shows most around it."""
        room = self.template.room(1)
        examples = []
        starts = np.array([*range(0, len(tokens) - room, max(1, room // 2)), max(0, len(tokens) - room)])
        owners = np.searchsorted((starts[1:] + starts[:-1] + room) / 2, places, side="right")
        for number in np.unique(owners):
            encoded = self.template.encode(tokens[starts[number] : starts[number] + room])
            owned = owners == number
            within = joined(places[owned] - starts[number] + encoded.last_starts)
            examples.append(Example(encoded.tokens, within, targets[owned], segments=encoded.segments))
        return examples


def _trimmed(text: str, start: int, end: int) -> Span:
    """Without punctuation at its ends. Training files put spaces around marks, so a model knows no attached ones."""

    def is_loose(at: int) -> bool:
        mark, inside = text[at], text[start:end]
        paired = any(mark in pair and pair[0] in inside and pair[1] in inside for pair in _BRACKETS.items())
        abbreviates = mark == "." and regex.search(r"\.\w\.$", text[start : at + 1])  # As in U.S.
        return unicodedata.category(mark)[0] in "PZ" and mark not in "#@%" and not (paired or abbreviates)

    while start < end and is_loose(start):
        start += 1
    while start < end and is_loose(end - 1):
        end -= 1
    return start, end


def _with_marks(text: str, start: int, end: int) -> Span:
    """Where each character has a tag, a combining mark goes with the one before it, whatever its own tag."""
    while start < end and unicodedata.category(text[start])[0] == "M":
        start += 1
    while start < end < len(text) and unicodedata.category(text[end])[0] == "M":
        end += 1
    return start, end


def _tags_for(sentences: Iterable[Tagged]) -> set[str]:
    return {f"{prefix}-{entity.label}" for sentence in sentences for entity in sentence.entities for prefix in "BI"}


def _given_units(sentence: Tagged) -> list[Span]:
    """The file's own. Training on the pieces of its links and handles too would teach that rare tokens are no names."""
    return _spans(_CHARACTER if sentence.by_character else _GIVEN_WORD, sentence.text)


def _spans(pattern: Any, text: str) -> list[Span]:
    return [match.span() for match in pattern.finditer(text)]
