"""The user's own files as a corpus: which reader serves which layout."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tercet.config.schema import DataConfig
from tercet.config.source import Source as UsersSource
from tercet.data.alignment import in_line
from tercet.data.corpora.corpus import Corpus, joined
from tercet.data.corpora.labelling import UNSUPERVISED, settle_labels
from tercet.data.doubt import doubt, reader_advice, setting
from tercet.data.layouts import LAYOUTS, Layout, Reader, Record
from tercet.data.media import listing
from tercet.data.media.episodes import list_episodes
from tercet.data.readers.chats import open_dialogues
from tercet.data.readers.columns import Columns, Opened, Reading
from tercet.data.readers.conll import open_tagged
from tercet.data.readers.labelled import label_folders, open_labelled
from tercet.data.readers.pairs import open_pairs
from tercet.data.readers.sections import sources_in
from tercet.data.readers.sources import UnknownLayoutError, files_at, located
from tercet.data.readers.squad import open_questions
from tercet.data.readers.tables import Objects, Source, TextFile
from tercet.data.readers.text import open_running_text
from tercet.errors import InputError
from tercet.files import Watch, file_digest

Paths = dict[str, list[Path]]
Sources = dict[str, list[list[Any]]]
"""For each split, what there is to read at each path that the user lists."""
Parts = dict[str, list[Reader]]

_SPLITS = ("train", "val", "test")
_OPENERS: dict[Layout, Callable[[Any, Reading], Opened]] = {
    "pairs": open_pairs,
    "passages": open_running_text,
    "documents": open_running_text,
    "labelled": open_labelled,
    "labelled images": listing.open_labelled_images,
    "tagged": open_tagged,
    "questions": open_questions,
    "dialogues": open_dialogues,
    "captions": partial(listing.open_described, listing.IMAGES),
    "transcripts": partial(listing.open_described, listing.AUDIO),
}


def corpus_of(
    paths: Paths, config: DataConfig, layout: Layout, env: str = "", columns: Columns | None = None
) -> Corpus:
    """`env` is the environment of episodes, if it is known."""
    origins = {split: " with ".join(map(str, listed)) for split, listed in paths.items()}
    paths = {split: list(map(located, listed)) for split, listed in paths.items()}
    first = next(iter(paths.values()))[0]
    if layout == "labelled" and first.is_dir() and listing.holds_images(first):
        layout = "labelled images"
    reading = Reading(config, layout, columns=columns)
    try:
        if LAYOUTS[layout].path is None:
            corpus = _text_corpus(paths, reading, origins)
            records = next(iter(corpus.splits.values()), lambda: [("", *texts) for texts in corpus.unlabelled])()
            if layout != "labelled" or not listing.names_images(list(islice(records, 5)), files_at(first)[0]):
                return corpus
            reading = Reading(config, "labelled images", columns=columns)
        return _media_corpus(paths, reading, origins, env)
    except UnknownLayoutError as error:
        raise InputError(f"{error}\n\n{reader_advice(layout)}") from None


def open_splits(sources: Sources, reading: Reading) -> tuple[Parts, Reading]:
    """Each split is given what was decided on the one before. What is not streamed is read here, once."""
    parts = Parts()
    for split, groups in sources.items():
        reading = replace(reading, split=split, n_files=sum(map(len, groups)))
        readers, columns = _OPENERS[reading.layout](list(chain(*groups)), reading)
        reading = replace(reading, columns=columns)
        remaining = iter(readers)
        parts[split] = [
            joined(found) for group in groups if (found := list(filter(None, islice(remaining, len(group)))))
        ]
        if not LAYOUTS[reading.layout].streamed:
            parts[split] = [partial(iter, list(read())) for read in parts[split]]
    return parts, reading


def assemble(parts: Parts, reading: Reading, content: list[str], origins: dict[str, str], watch: Watch) -> Corpus:
    missing = [split for split in _SPLITS if split not in parts]
    columns = reading.columns
    unlabelled: Sequence[Record] = ()
    if reading.layout.startswith("labelled"):
        listed = {split: [list(read()) for read in readers] for split, readers in parts.items()}
        listed, unlabelled, columns = settle_labels(listed, origins, reading)
        parts = {split: [partial(iter, records) for records in listed[split]] for split in listed}
    if reading.layout == "pairs" and reading.config.check_alignment and reading.config.name in ("files", "datasets"):
        parts = {split: [partial(in_line, read, origins[split]) for read in parts[split]] for split in parts}
    watch.check()
    return Corpus(
        {split: joined(readers) for split, readers in parts.items()},
        content,
        origins=origins,
        missing=missing if "train" in parts else (),
        layout=reading.layout,
        columns=columns,
        parts=parts.get("train", ()),
        unlabelled=unlabelled,
        left_out=reading.left_out,
        watch=watch,
    )


def read_files(paths: list[Path], config: DataConfig, layout: Layout) -> Iterable[Record]:
    return corpus_of({"train": paths}, config, layout).splits["train"]()


def _text_corpus(paths: Paths, reading: Reading, origins: dict[str, str]) -> Corpus:
    files = {split: list(map(files_at, listed)) for split, listed in paths.items()}
    listed = [(split, file) for split, groups in files.items() for file in chain(*groups)]
    watch = Watch(file for _, file in listed)
    content = [f"{split}/{file.name}/{file_digest(file)}" for split, file in listed]
    if reader := reading.config.reader:
        content.append(str(UsersSource.of({"data.reader": reader}).digest))
    sources = _label_folders(paths, files, reading) if reading.layout == "labelled" and not reader else {}
    for split in [split for split in files if split not in sources]:
        found = [[sources_in(file, replace(reading, split=split)) for file in group] for group in files[split]]
        for name in [split, *(name for name in _SPLITS if name not in files)]:  # A file may hold the other splits too.
            groups = [[held[name] for held in group if name in held] for group in found]
            if any(groups):
                sources[name] = groups
                origins = {name: origins[split]} | origins
    _require_effect(reading.config, list(chain(*sources.get("train", ()))))
    parts, reading = open_splits({split: sources[split] for split in _SPLITS if split in sources}, reading)
    return assemble(parts, reading, content, origins, watch)


def _require_effect(config: DataConfig, sources: list[Source]) -> None:
    if sources and config.header != "auto" and all(isinstance(source, Objects) for source in sources):
        raise InputError("The training data has no rows of cells, so data.header cannot act. Remove it.")
    if sources and config.sheet and all(isinstance(source, TextFile) for source in sources):
        raise InputError("The training data is no workbook or JSON file, so data.sheet cannot act. Remove it.")


def _label_folders(paths: Paths, files: dict[str, list[list[Path]]], reading: Reading) -> Sources:
    """The splits that have a folder of texts for each label. Once training has had them, one folder is enough."""
    sources = Sources()
    labels: dict[str, set[str]] = {}
    for split in paths:
        tables = [label_folders(*folder, reading) for folder in zip(paths[split], files[split], strict=True)]
        found = {label for table in tables if table for label in table.cells("label")}
        if all(tables) and (len(found) > 1 or sources or reading.columns):
            sources[split] = [[table] for table in tables]
            labels[split] = found
            n_texts = sum(len(table.sample) for table in tables if table)
            reading.left_out.add(split, "", "files outside the labels' folders", sum(map(len, files[split])) - n_texts)
    taught = labels.get("train", set()) - UNSUPERVISED
    tested = set().union(*(labels[split] for split in labels if split != "train"))
    if len(tested) > 1 and tested < taught and not reading.config.keep_labels:
        readings = {
            setting("data.keep_labels", sorted(tested)): f"leave out {', '.join(sorted(taught - tested))}",
            setting("data.keep_labels", sorted(taught)): "each folder is a class",
        }
        rows = [[f"{split}:", *sorted(labels[split])] for split in labels]
        raise doubt("Training has folders that the other splits lack, which may not be classes:", rows, readings)
    return sources


def _media_corpus(paths: Paths, reading: Reading, origins: dict[str, str], env: str) -> Corpus:
    if reading.layout == "episodes":
        parts: Parts = {
            split: [partial(iter, list(list_episodes(path, env))) for path in paths[split]] for split in paths
        }
    else:
        parts, reading = open_splits({split: [[path] for path in paths[split]] for split in paths}, reading)
    field = LAYOUTS[reading.layout].path or 0
    watch = Watch({Path(record[field]) for read in chain(*parts.values()) for record in read()})
    return assemble(parts, reading, [], origins, watch)
