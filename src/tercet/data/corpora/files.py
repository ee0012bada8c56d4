"""The user's own files as a corpus: which reader serves which layout."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tercet.config.schema import DataConfig
from tercet.data.corpora.corpus import Corpus, joined
from tercet.data.layouts import LAYOUTS, Layout, Reader, Record
from tercet.data.media import listing
from tercet.data.media.episodes import list_episodes
from tercet.data.readers.chats import open_dialogues
from tercet.data.readers.columns import ColumnRule, Columns, Source
from tercet.data.readers.conll import open_tagged
from tercet.data.readers.labelled import open_label_folders, open_labelled, settle_labels
from tercet.data.readers.lines import read_lines
from tercet.data.readers.pairs import open_pairs
from tercet.data.readers.sources import files_at, located
from tercet.data.readers.squad import open_questions
from tercet.data.readers.tables import named_format
from tercet.data.readers.text import open_running_text
from tercet.files import Watch, file_digest

Parts = dict[str, list[Reader]]
"""For each split, a reader for each path that the user lists."""

_SPLITS = ("train", "val", "test")
_OPENERS: dict[Layout, Callable[[Any, ColumnRule], Sequence[Reader | None]]] = {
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
    paths: dict[str, list[Path]], config: DataConfig, layout: Layout, env: str = "", columns: Columns | None = None
) -> Corpus:
    """`env` is the environment of episodes, if it is known."""
    origins = {split: " with ".join(map(str, own)) for split, own in paths.items()}
    paths = {split: list(map(located, own)) for split, own in paths.items()}
    first = next(iter(paths.values()))[0]
    if layout == "labelled" and first.is_dir() and listing.holds_images(first):
        layout = "labelled images"
    rule, parts = ColumnRule(config, layout, columns), Parts()
    if LAYOUTS[layout].path is not None:
        return _media_corpus(paths, rule, origins, env)

    files = {split: list(map(files_at, own)) for split, own in paths.items()}
    listed = [(split, file) for split, own in files.items() for file in chain(*own)]
    watch = Watch(file for _, file in listed)
    content = [f"{split}/{bool(named_format(file))}/{file_digest(file)}" for split, file in listed]
    fewest = 2  # Once training has had a folder for each label, another split may have a single one.
    for split, own in files.items():
        rule.split, folders = split, list(zip(paths[split], own, strict=True))
        if layout == "labelled" and all(_count_label_folders(*folder, config) >= fewest for folder in folders):
            fewest = 1
            parts[split] = [open_label_folders(*folder, rule) for folder in folders]
        else:
            parts[split] = open_parts(own, rule)
        if (
            layout == "labelled"
            and len(parts) == 1
            and listing.names_images(list(islice(parts[split][0](), 5)), own[0][0])
        ):
            return _media_corpus(paths, ColumnRule(config, "labelled images", columns), origins, env)
    return assemble(parts, rule, content, origins, watch)


def open_parts(sources: Sequence[Sequence[Source]], rule: ColumnRule) -> list[Reader]:
    """A reader for each group of files of one split. What is not streamed is read here, once."""
    rule.n_files = sum(map(len, sources))
    opened = iter(_OPENERS[rule.layout](list(chain(*sources)), rule))
    parts = [joined(readers) for own in sources if (readers := list(filter(None, islice(opened, len(own)))))]
    return parts if LAYOUTS[rule.layout].streamed else [partial(iter, list(read())) for read in parts]


def assemble(parts: Parts, rule: ColumnRule, content: list[str], origins: dict[str, str], watch: Watch) -> Corpus:
    missing, unlabelled = [split for split in _SPLITS if split not in parts], []
    if rule.layout.startswith("labelled"):
        records = {split: [list(read()) for read in own] for split, own in parts.items()}
        unlabelled = settle_labels(records, rule)
        parts = {split: [partial(iter, part) for part in own] for split, own in records.items()}
    watch.check()
    return Corpus(
        {split: joined(readers) for split, readers in parts.items()},
        content,
        origins=origins,
        missing=missing if "train" in parts else (),
        layout=rule.layout,
        columns=rule.columns,
        parts=parts.get("train", ()),
        unlabelled=unlabelled,
        watch=watch,
    )


def read_files(paths: list[Path], config: DataConfig, layout: Layout) -> Iterable[Record]:
    return joined(open_parts([paths], ColumnRule(config, layout)))()


def _count_label_folders(root: Path, files: list[Path], config: DataConfig) -> int:
    if not root.is_dir() or any(file.parent == root or file.suffix not in ("", ".txt") for file in files):
        return 0
    shards = "__label__" in next(read_lines(files[0], config.encoding), "")
    return 0 if shards else len({file.relative_to(root).parts[0] for file in files})


def _media_corpus(paths: dict[str, list[Path]], rule: ColumnRule, origins: dict[str, str], env: str) -> Corpus:
    parts, field = Parts(), LAYOUTS[rule.layout].path or 0
    for split, own in paths.items():
        rule.split = split
        if rule.layout == "episodes":
            parts[split] = [partial(iter, list(list_episodes(path, env))) for path in own]
        else:
            parts[split] = open_parts([[path] for path in own], rule)
    watch = Watch({Path(record[field]) for read in chain(*parts.values()) for record in read()})
    return assemble(parts, rule, [], origins, watch)
