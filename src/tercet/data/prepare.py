"""From a corpus to a tokenizer and token stores, each made once and cached by content."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

from filelock import FileLock
from rich.progress import TextColumn, TimeElapsedColumn

from tercet.config.schema import DataConfig, TokenizerConfig
from tercet.console import notice, progress_bar
from tercet.data import store
from tercet.data.corpora import open_corpus
from tercet.data.records import Layout, Record
from tercet.data.store import TokenStore, write_store
from tercet.errors import InputError
from tercet.files import atomic, cache_root, digest
from tercet.text.kinds import load_tokenizer, train_tokenizer
from tercet.text.tokenizer import Tokenizer

_READING = 1  # Raise it whenever the same files come to give other records or another tokenizer, to outdate caches.


@dataclass(frozen=True)
class Split:
    name: str
    store: TokenStore
    folder: Path

    def records(self) -> list[Record]:
        """A held-out split's own text, to score against: a tokenizer may not give it back."""
        return [tuple(record) for record in json.loads((self.folder / "records.json").read_text())]


class Dataset:
    """A corpus, and the means to tokenise it."""

    def __init__(self, config: DataConfig, layout: Layout) -> None:
        self.config, self.layout = config, layout
        self.corpus = open_corpus(config, layout)
        choices = [config.name, layout, config.source, config.target, config.split_seed, config.encoding]
        self.digest = digest([self.corpus.content, choices])

    def tokenizer(self, config: TokenizerConfig) -> Tokenizer:
        """A tokenizer trained on the training split alone."""

        def train(folder: Path) -> None:
            texts = chain.from_iterable(self._read("train", "Training the tokenizer"))
            trained = train_tokenizer(
                texts, config.name, config.vocab_size, config.lowercase, self.layout == "passages"
            )
            folder.mkdir()
            trained.save(folder)

        tokenizer = load_tokenizer(cached("tokenizers", [self.digest, asdict(config)], train))
        if tokenizer.size != config.vocab_size and config.name != "char":
            reason = "fills only" if tokenizer.size < config.vocab_size else "has so many characters that it needs"
            notice(f"The corpus {reason} a vocabulary of {tokenizer.size:,}, not {config.vocab_size:,}.")
        return tokenizer

    def splits(self, tokenizer: Tokenizer, names: Iterable[str]) -> dict[str, Split]:
        """Those of the named splits that the corpus has."""
        return {name: self._split(name, tokenizer) for name in names if name in self.corpus.splits}

    def _split(self, name: str, tokenizer: Tokenizer) -> Split:
        def tokenise(folder: Path) -> None:
            records: Iterable[Record] = self._read(name, f"Tokenising {name}")
            if name != "train":
                records = list(records)
            write_store(folder, records, tokenizer)
            if name != "train":
                (folder / "records.json").write_text(json.dumps(records))

        folder = cached("tokens", [self.digest, name, tokenizer.digest, store.FORMAT], tokenise)
        return Split(name, TokenStore(folder), folder)

    def _read(self, split: str, purpose: str) -> Iterator[Record]:
        if split not in self.corpus.splits:
            raise InputError(f"data={self.config.name} has no {split} split. Pass data.{split}=PATH.")
        has_text = False
        with progress_bar(TextColumn("{task.completed:,} " + self.layout), TimeElapsedColumn()) as progress:
            for record in progress.track(iter(self.corpus.splits[split]()), description=purpose):
                has_text = has_text or any(text.strip() for text in record)
                yield record
        if not has_text:
            origin = self.corpus.origins.get(split, f"The {split} split of data={self.config.name}")
            raise InputError(f"{origin} is empty. Give data.{split} a file with text in it.")


def cached(kind: str, key: object, make: Callable[[Path], None]) -> Path:
    """Jobs that need the same folder at once wait for the first of them to make it."""
    folder = cache_root() / kind / digest([_READING, key])[:24]
    if not folder.exists():
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                with atomic(folder) as draft:
                    make(draft)
    return folder
