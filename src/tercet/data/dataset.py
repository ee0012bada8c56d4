"""From a corpus to its splits, a tokenizer and token stores, each made once and cached by content."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter
from rich.progress import TextColumn, TimeElapsedColumn

from tercet.config.schema import DataConfig, TokenizerConfig
from tercet.console import notice, notice_once, progress_bar
from tercet.data.corpora.corpus import joined
from tercet.data.corpora.extra_tests import with_extra_tests
from tercet.data.corpora.named import open_corpus
from tercet.data.history import KEY_TYPE, History, sources_of
from tercet.data.keys import Keys
from tercet.data.layouts import LAYOUTS, Layout, Reader, Record
from tercet.data.media.contents import by_content
from tercet.data.overlap import Overlap
from tercet.data.partition import Partition, partition
from tercet.data.readers.columns import Columns
from tercet.data.store import TokenStore, mapped, write_store
from tercet.errors import InputError
from tercet.files import Watch, cached, digest
from tercet.text.kinds import load_tokenizer, train_tokenizer
from tercet.text.symbols import Symbols
from tercet.text.tokenizer import NoTokenizer, Tokenizer

SPLITS = ("train", "val", "test")

_NOT_READING = ("batch_tokens", "length", "eval_lengths", "weights")
_ENOUGH_UNSEEN = 50  # A split that is left with fewer units than this must at least keep half of them.


@dataclass(frozen=True)
class Split:
    name: str
    store: TokenStore
    folder: Path
    watch: Watch
    """Over the files that its records name."""

    def records(self) -> list[Record]:
        """As they were read, which a tokenizer may not give back. A streamed training split keeps none."""
        return list(self._records)

    @cached_property
    def _records(self) -> list[Record]:
        return list(map(tuple, json.loads((self.folder / "records.json").read_text())))


class Dataset:
    """A corpus, split for a model that has the given `history`, and the means to tokenise it."""

    def __init__(
        self, config: DataConfig, layout: Layout, columns: Columns | None = None, history: History | None = None
    ) -> None:
        self.config = config
        self.corpus = with_extra_tests(open_corpus(config, layout, columns), config, layout)
        self.layout = self.corpus.layout or layout
        self.traits = LAYOUTS[self.layout]
        self.names = [name for name in SPLITS if name in self.corpus.splits or name in self.corpus.missing]
        self.names += sorted(config.extra_tests)
        self._history = history or History()
        self._unseen = cache(self._leave_out_seen)

    def records(self, split: str) -> list[Record]:
        if split not in self.names:
            raise InputError(f"data={self.config.name} has no {split} split. Pass data.{split}=PATH.")
        return list(self._training("Reading train") if split == "train" else self._unseen(split)[0])

    def overlap(self, split: str) -> Overlap:
        return self._unseen(split)[1]

    @property
    def left_out(self) -> dict[str, dict[str, int]]:
        """For each split that was given, how many of each kind of row or file its reader left out."""
        return self._partition.unread

    @property
    def held_out_names(self) -> list[str]:
        return [name for name in self.names if name != "train"]

    def digest_of(self, split: str) -> str:
        """Of its records. A file that one names counts by its content."""
        return self._partition.digest if split == "train" else self._keys.digest(self.records(split))

    @cached_property
    def digest(self) -> str:
        """Of all the records that a run is given."""
        part_sizes = self._partition.part_sizes if self.config.weights else None
        return digest([{name: self.digest_of(name) for name in self.names}, part_sizes])

    @property
    def history(self) -> History:
        """That of the model once it has trained on this."""
        if "train" not in self.names:
            return self._history
        return self._history | History({self._partition.digest: self._stored[1]})

    def tokenizer(self, config: TokenizerConfig) -> Tokenizer:
        """A tokenizer trained on the training split alone."""
        if self.config.vocab_size:
            return Symbols(b"%d" % self.config.vocab_size)
        if not self.traits.texts:
            return NoTokenizer()
        if config.name == "pretrained":
            raise InputError("tokenizer=pretrained is that of the model that init names. Pass init=MODEL.")

        def train(folder: Path) -> None:
            texts = chain.from_iterable(map(self.traits.texts_of, self._training("Training the tokenizer")))
            trained = train_tokenizer(
                texts, config.name, config.vocab_size, config.lowercase, self.layout == "passages"
            )
            folder.mkdir()
            trained.save(folder)

        tokenizer = load_tokenizer(cached("tokenizers", [self._partition.digest, self.layout, asdict(config)], train))
        if tokenizer.size != config.vocab_size and config.name != "char":
            reason = "fills only" if tokenizer.size < config.vocab_size else "has so many characters that it needs"
            notice(f"The corpus {reason} a vocabulary of {tokenizer.size:,}, not {config.vocab_size:,}.")
        return tokenizer

    def splits(self, tokenizer: Tokenizer, names: Iterable[str]) -> dict[str, Split]:
        """Those of the named splits that the corpus has."""
        return {name: self._split(name, tokenizer) for name in names if name in self.names}

    def weighted_parts(self, tokenizer: Tokenizer) -> list[tuple[Split, float]]:
        """Each path of `data.train` as a split of its own, with its weight. None without `data.weights`."""
        weights, n_parts = self.config.weights or (), len(self.corpus.parts)
        if weights and len(weights) != n_parts:
            raise InputError(
                f"data.weights has {len(weights)} numbers, and data.train lists {n_parts} corpora. Give one for each "
                "path of data.train, and one for two aligned files."
            )
        return [(self._split("train", tokenizer, part), weight) for part, weight in enumerate(weights)]

    def _split(self, name: str, tokenizer: Tokenizer, part: int | None = None) -> Split:
        streamed = name == "train" and self.traits.streamed

        def tokenise(folder: Path) -> None:
            records = self._training("Tokenising train", part) if name == "train" else self.records(name)
            if not streamed:
                records = list(records)
            write_store(folder, map(self.traits.texts_of, records), tokenizer, self.layout == "pairs")
            if not streamed:
                (folder / "records.json").write_text(json.dumps(records))

        paths = None if self.traits.path is None else self.records(name)  # A digest leaves them out.
        place = None if part is None else [part, self._partition.part_sizes]
        key = [self.digest_of(name), self.layout, streamed, paths, place, tokenizer.digest]
        folder = cached("tokens", key, tokenise)
        return Split(name, TokenStore(folder), folder, self.corpus.watch)

    @cached_property
    def _keys(self) -> Keys:
        return Keys(self.layout, by_content(joined(list(self.corpus.splits.values())), self.layout))

    @cached_property
    def _stored(self) -> tuple[Partition, NDArray[np.uint64]]:
        """The partition, and the keys of what trains. Both at once, as the cache may be cleared mid-run."""

        def write(folder: Path) -> None:
            for name in self.corpus.splits:
                self._require_text(name)
            parts = [partial(self._watched, read, "Splitting train") for read in self._parts]
            folder.mkdir()
            with (folder / "keys.bin").open("wb") as remembered:
                found = partition(replace(self.corpus, parts=parts), self.config, self._keys, remembered)
            self.corpus.watch.check()
            found.unread = self.corpus.left_out.by_split()
            (folder / "partition.json").write_bytes(TypeAdapter(Partition).dump_json(found))

        settings = {key: value for key, value in asdict(self.config).items() if key not in _NOT_READING}
        if self.traits.streamed:
            content: list[object] = [self.corpus.content, self.corpus.columns and asdict(self.corpus.columns)]
        else:
            readers = [*self.corpus.splits.values(), *self.corpus.parts]
            content = [[list(read()) for read in readers], list(self._keys.media.values())]
            content.append(self.corpus.left_out.by_split())
        folder = cached("partitions", [content, settings, self.layout], write)
        found = TypeAdapter(Partition).validate_json((folder / "partition.json").read_bytes())
        for split, counts in found.unread.items():
            for what, count in counts.items():
                notice_once(f"Left out of {self._origin(split)}: {what} ({count:,}).")
        return found, mapped(folder / "keys.bin", KEY_TYPE, found.n_keys)

    @property
    def _partition(self) -> Partition:
        return self._stored[0]

    @property
    def _parts(self) -> list[Reader]:
        if "train" not in self.names:
            return []
        return list(self.corpus.parts or [self.corpus.splits["train"]])

    def _training(self, purpose: str, part: int | None = None) -> Iterable[Record]:
        sizes = self._partition.part_sizes
        if not (sum(sizes) if part is None else sizes[part]):
            origin = self._origin("train") if part is None else f"corpus {part + 1} of {self._origin('train')}"
            raise InputError(
                f"Nothing of {origin} is left to train on, apart from what is also in val or test. Give data.train "
                "other examples or, to see a model fit its training data, pass data.overlap=keep."
            )
        return self._watched(partial(self._partition.training, self._parts, self._keys, part), purpose)

    def _require_text(self, split: str) -> None:
        if not any(text.strip() for record in self.corpus.splits[split]() for text in record):
            self.corpus.watch.check()
            raise InputError(f"{self._origin(split)} is empty. Give {_setting_of(split)} a file with text in it.")

    def _watched(self, read: Reader, purpose: str) -> Iterator[Record]:
        """By the user, on a progress bar, and for a change to the files meanwhile."""
        with progress_bar(TextColumn("{task.completed:,} " + self.layout), TimeElapsedColumn()) as progress:
            yield from read() if progress.disable else progress.track(iter(read()), description=purpose)
        self.corpus.watch.check()

    def _origin(self, split: str) -> str:
        return self.corpus.origins.get(split, f"The {split} split of data={self.config.name}")

    def _leave_out_seen(self, split: str) -> tuple[list[Record], Overlap]:
        found, keys = self._partition, self._keys
        records = found.held_out[split]
        n_units = sum(map(keys.n_units, records))
        overlap = Overlap(
            unit="sentences" if self.traits.running else "examples",
            scored=n_units,
            dropped=found.dropped[split],
            left_out=found.left_out[split],
        )
        if self.corpus.synthetic:
            return records, overlap
        is_what_it_trained_on = "train" not in self.names and keys.digest(records) in self._history.keys
        if split in found.copies_of_training or is_what_it_trained_on:
            return records, replace(overlap, kept=n_units, training_score=True)

        if not self._is_scored_whole(split):
            self._history.require_traced(sources_of(self.config, split), split)
            # What the same training data shares with the split has been dropped already, or is to be kept.
            seen = self._history.apart_from(found.digest).seen_units(records, keys)
            records = list(filter(None, map(keys.without, records, seen)))
            n_seen = sum(map(len, seen))
            overlap = replace(overlap, scored=n_units - n_seen, left_out=overlap.left_out + n_seen)
            if overlap.scored < min(_ENOUGH_UNSEEN, n_units / 2):
                raise self._too_few_unseen(split, f"{n_seen:,} of the {n_units:,} {split} {overlap.unit}")
        if self.config.overlap == "keep":
            kept = sum(map(len, self.history.seen_units(records, keys)))
            overlap = replace(overlap, kept=kept, training_score=kept == overlap.scored)
        return records, overlap

    def _is_scored_whole(self, split: str) -> bool:
        """A stored run keeps its split, and so does a split of the user's who asks for that."""
        asked = self.config.overlap == "keep" and self.config.name in ("files", "datasets")
        return self.config.split_rule == "position" or (asked and split not in self.corpus.missing)

    def _too_few_unseen(self, split: str, seen: str) -> InputError:
        cure = f"Pass data=files data.{split}=PATH, with examples that it has not seen."
        if split in self.config.extra_tests:
            cure = f"Give {_setting_of(split)} examples that it has not seen."
        if split in self.corpus.missing:
            cure = f"Keep the data.split_seed that it trained with, or pass data.{split}=PATH with unseen examples."
        return InputError(f"The model has trained on {seen}, which leaves too few to score. {cure}")


def _setting_of(split: str) -> str:
    return f"data.{split}" if split in SPLITS else f"data.extra_tests.{split}"
