"""From a corpus to a tokenizer and token stores, each made once and cached by content."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

from rich.progress import TextColumn, TimeElapsedColumn

from tercet.config.schema import DataConfig, TokenizerConfig
from tercet.console import notice, progress_bar
from tercet.data.corpora.named import open_corpus
from tercet.data.layouts import LAYOUTS, Layout, Record
from tercet.data.readers.columns import Columns
from tercet.data.store import TokenStore, write_store
from tercet.errors import InputError
from tercet.files import Watch, cached, cached_value, digest, file_digest
from tercet.migrations.splits import held_out_by_position
from tercet.text.kinds import load_tokenizer, train_tokenizer
from tercet.text.tokenizer import NoTokenizer, Tokenizer

SPLITS = ("train", "val", "test")

_NOT_READING = ("batch_tokens", "length", "eval_lengths")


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
    """A corpus, and the means to tokenise it."""

    def __init__(self, config: DataConfig, layout: Layout, columns: Columns | None = None) -> None:
        self.config, self.corpus = config, open_corpus(config, layout, columns)
        self.layout = self.corpus.layout or layout
        self.traits = LAYOUTS[self.layout]
        self.names = [name for name in SPLITS if name in self.corpus.splits or name in self.corpus.missing]
        self.drawn = self.corpus.missing
        self._file_digest = cache(file_digest)

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of each split's records."""

        def compute() -> dict[str, str]:
            return {name: self._digest(self._read(name, f"Reading {name}")) for name in self.names}

        if not self.traits.streamed:
            return compute()
        settings = {key: value for key, value in asdict(self.config).items() if key not in _NOT_READING}
        columns = self.corpus.columns and asdict(self.corpus.columns)
        return dict(cached_value("digests", [self.corpus.content, settings, columns, self.layout], compute))

    @cached_property
    def digest(self) -> str:
        """Of all the records that a run is given."""
        return digest(self.digests)

    def _digest(self, records: Iterable[Record]) -> str:
        found, field = hashlib.sha256(), self.traits.path
        for record in records:
            if field is not None:
                record = (*record[:field], self._file_digest(Path(record[field])), *record[field + 1 :])
            found.update(json.dumps(record).encode())
        return found.hexdigest()

    @cached_property
    def _sides(self) -> dict[int, str]:
        if not self.drawn:
            return {}
        names = list(self.drawn)
        if sides := held_out_by_position(self.corpus.splits["train"], self.layout, names, self.config.split_seed):
            return sides
        raise InputError(
            f"{self.corpus.origins['train']} holds too few {self.traits.parts} to set some aside for "
            f"{' and '.join(names)}. Add text, or pass {' and '.join(f'data.{name}=PATH' for name in names)}."
        )

    def _records(self, split: str, part: int | None) -> Iterator[Record]:
        if split != "train" and split not in self.drawn:
            return iter(self.corpus.splits[split]())
        parts = enumerate(self.corpus.parts or [self.corpus.splits["train"]])
        numbered = enumerate((index, record) for index, read in parts for record in read())
        sides = self._sides
        return (
            record
            for number, (index, record) in numbered
            if sides.get(number, "train") == split and part in (None, index)
        )

    def records(self, split: str) -> list[Record]:
        return list(self._read(split, f"Reading {split}"))

    def tokenizer(self, config: TokenizerConfig) -> Tokenizer:
        """A tokenizer trained on the training split alone."""
        if not self.traits.texts:
            return NoTokenizer()
        if config.name == "pretrained":
            raise InputError("tokenizer=pretrained is that of the model that init names. Pass init=MODEL.")

        def train(folder: Path) -> None:
            texts = chain.from_iterable(map(self.traits.texts_of, self._read("train", "Training the tokenizer")))
            trained = train_tokenizer(
                texts, config.name, config.vocab_size, config.lowercase, self.layout == "passages"
            )
            folder.mkdir()
            trained.save(folder)

        tokenizer = load_tokenizer(cached("tokenizers", [self.digests["train"], self.layout, asdict(config)], train))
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
        def tokenise(folder: Path) -> None:
            records: Iterable[Record] = self._read(name, f"Tokenising {name}", part)
            if kept := name != "train" or not self.traits.streamed:
                records = list(records)
            write_store(folder, map(self.traits.texts_of, records), tokenizer, self.layout == "pairs")
            if kept:
                (folder / "records.json").write_text(json.dumps(records))

        listed = None if self.traits.path is None else self.records(name)  # With the paths, which a digest leaves out.
        parts = None if part is None else [part, self.corpus.content, self.config.train]
        folder = cached("tokens", [self.digests[name], self.layout, listed, name, parts, tokenizer.digest], tokenise)
        return Split(name, TokenStore(folder), folder, self.corpus.watch)

    def _read(self, split: str, purpose: str, part: int | None = None) -> Iterator[Record]:
        if split not in self.names:
            raise InputError(f"data={self.config.name} has no {split} split. Pass data.{split}=PATH.")
        has_text, records = False, self._records(split, part)
        with progress_bar(TextColumn("{task.completed:,} " + self.layout), TimeElapsedColumn()) as progress:
            for record in records if progress.disable else progress.track(records, description=purpose):
                has_text = has_text or any(text.strip() for text in record)
                yield record
        self.corpus.watch.check()
        if not has_text:
            origin = self.corpus.origins.get(split, f"The {split} split of data={self.config.name}")
            whole = origin if part is None else f"Corpus {part + 1} of {origin}, once some is held out,"
            raise InputError(f"{whole} is empty. Give data.{split} a file with text in it.")
