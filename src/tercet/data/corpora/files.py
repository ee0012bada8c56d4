"""The user's own files as a corpus: which reader serves which layout."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tercet.config.schema import DataConfig
from tercet.data.corpora.corpus import Corpus, Reader, hold_out
from tercet.data.layouts import LAYOUTS, Layout, Record
from tercet.data.media import listing
from tercet.data.media.episodes import list_episodes
from tercet.data.readers import text
from tercet.data.readers.chats import read_dialogues
from tercet.data.readers.columns import read_columns
from tercet.data.readers.conll import read_conll
from tercet.data.readers.labelled import read_labelled
from tercet.data.readers.lines import read_lines, require_file
from tercet.data.readers.squad import read_squad
from tercet.data.readers.tables import is_table
from tercet.files import digest, file_digest, files_digest

_SPLITS = ("train", "val", "test")
_READERS: dict[Layout, Callable[[Path, DataConfig], Iterator[Record]]] = {
    "labelled": read_labelled,
    "labelled images": listing.read_labelled_images,
    "tagged": read_conll,
    "questions": read_squad,
    "dialogues": read_dialogues,
    "captions": partial(listing.read_described, listing.IMAGES),
    "transcripts": partial(listing.read_described, listing.AUDIO),
}


def corpus_of(paths: dict[str, list[Path]], config: DataConfig, layout: Layout, env: str = "") -> Corpus:
    """A split that has no files is drawn from "train". `env` is the environment of episodes, if it is known."""
    if layout == "labelled" and listing.holds_images(next(iter(paths.values()))[0], config):
        layout = "labelled images"
    splits: dict[str, Reader] = {split: partial(read_files, own, config, layout, env) for split, own in paths.items()}
    places = ""
    if (field := LAYOUTS[layout].path) is not None:
        listed = {split: list(read()) for split, read in splits.items()}
        splits = {split: partial(iter, own) for split, own in listed.items()}
        content, places = [f"{split}/{_content(own, field)}" for split, own in listed.items()], digest(listed)
    else:
        files = [(split, require_file(path)) for split, own in paths.items() for path in own]
        content = [f"{split}/{is_table(path)}/{file_digest(path)}" for split, path in files]
    origins = {split: " with ".join(map(str, own)) for split, own in paths.items()}
    missing = [split for split in _SPLITS if split not in splits]
    if "train" in splits:
        splits |= hold_out(splits["train"], missing, config.split_seed, layout, origins["train"])
    return Corpus(splits, content, origins=origins, drawn=missing, layout=layout, places=places)


def read_files(paths: list[Path], config: DataConfig, layout: Layout, env: str = "") -> Iterator[Record]:
    if layout == "pairs" and len(paths) == 2 and not all(map(is_table, paths)):
        yield from text.pairs(text.aligned_lines(paths[0], paths[1], config.encoding))
        return
    for path in paths:
        if layout in _READERS:
            yield from _READERS[layout](path, config)
        elif layout == "episodes":
            yield from list_episodes(path, env)
        elif layout == "pairs" or is_table(path):
            columns = [config.source, config.target] if layout == "pairs" else [config.source]
            yield from text.from_rows(read_columns(path, columns, config.encoding), layout)
        elif layout == "passages":
            yield from text.passages(read_lines(path, config.encoding))
        else:
            yield from text.from_documents(text.paragraphs(read_lines(path, config.encoding)), layout)


def _content(listed: list[Record], field: int) -> str:
    """What the files hold counts, and not where they are."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(record[field] for record in listed))}
    rest = [[*record[:field], numbers[record[field]], *record[field + 1 :]] for record in listed]
    return digest([rest, files_digest(list(map(Path, numbers)))])
