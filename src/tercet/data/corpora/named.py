"""The choices of the `data` group, among them the corpora that Hugging Face `datasets` loads."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tercet.config.schema import DataConfig
from tercet.data.corpora.corpus import Corpus
from tercet.data.corpora.files import assemble, corpus_of, open_splits, read_files
from tercet.data.corpora.generated import generated_corpus
from tercet.data.corpora.published import local_copy, published
from tercet.data.demo import media as demo_media
from tercet.data.demo import text as demo
from tercet.data.documents import from_documents, paragraphs, text_passages
from tercet.data.layouts import LAYOUTS, Layout, Reader, Record
from tercet.data.questions import Question
from tercet.data.readers.columns import Columns, Reading
from tercet.data.readers.formats.arrow import BATCH_ROWS, arrow_rows
from tercet.data.readers.formats.objects import Entry
from tercet.data.readers.lines import read_lines
from tercet.data.readers.tables import Objects
from tercet.errors import InputError, optional
from tercet.files import Watch, digest, file_digest

_THEIR_SPLITS = {"train": "train", "val": "validation", "test": "test"}
Opener = Callable[[DataConfig, Layout, Columns | None], Corpus]


def hub_corpus(config: DataConfig, layout: Layout, columns: Columns | None) -> Corpus:
    loaded = _load(config)
    reading = Reading(config, layout, columns=columns)
    tables = {ours: loaded[theirs] for ours, theirs in _THEIR_SPLITS.items() if theirs in loaded}
    if "train" not in tables:
        raise InputError(f"{config.path} has no train split, only {', '.join(loaded)}. Choose another data.path.")
    files = [(split, Path(file["filename"])) for split, table in tables.items() for file in table.cache_files]
    watch = Watch(path for _, path in files)
    content = [f"{split}/{file_digest(path)}" for split, path in files]

    def read(table: Any) -> Iterator[Entry]:
        return arrow_rows(table.with_format("arrow").iter(BATCH_ROWS), table.features.arrow_schema)

    origins = {split: f"{config.path}, {split}" for split in tables}
    sources = {
        split: [[Objects(origins[split], "row", partial(read, table), reading.n_sampled, sparse=True)]]
        for split, table in tables.items()
    }
    return assemble(*open_splits(sources, reading), content, origins, watch)


def _load(config: DataConfig) -> Any:
    if config.path is None:
        raise InputError(f"data={config.name} needs data.path, the name of a dataset or its folder.")
    datasets = optional("datasets", extra="datasets")
    folder = Path(config.path).expanduser()
    if config.name != "datasets" and not folder.is_dir():
        folder = local_copy(config.name) or folder
    try:
        if not folder.is_dir():
            return datasets.load_dataset(config.path, config.subset)
        if (folder / "dataset_dict.json").exists():
            return datasets.load_from_disk(str(folder))
        return datasets.load_dataset(str(folder / (config.subset or "")))
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(
            f"{config.path} cannot be loaded ({' '.join(str(error).split())}). Check data.path and data.subset, or "
            "give data.path the folder of a copy."
        ) from None


def open_corpus(config: DataConfig, layout: Layout, columns: Columns | None = None) -> Corpus:
    """Find or download the corpus and hash it. `columns` are those that a trained model has learnt from."""
    if config.name not in _CORPORA:
        raise InputError(f"There is no corpus named {config.name}. Choose data= one of {', '.join(_CORPORA)}.")
    if config.name != "files" and (config.train or config.val or config.test):
        raise InputError(f"data={config.name} has its own files. To read yours, add data=files.")
    opener, layouts = _CORPORA[config.name]
    if layout not in layouts:
        fitting = ", ".join(name for name, (_, offered) in _CORPORA.items() if layout in offered)
        raise InputError(f"data={config.name} is a corpus for another task. Choose data= one of {fitting}.")
    for key, (corpora, served) in _READING_SETTINGS.items():
        if getattr(config, key) != getattr(DataConfig, key) and not (config.name in corpora and layout in served):
            fault = "has no effect on this task" if config.name in corpora else f"is for data={corpora[0]}"
            raise InputError(f"data.{key} {fault}. Remove it, or set it to {json.dumps(getattr(DataConfig, key))}.")
    return opener(config, layout, columns)


def _files(config: DataConfig, layout: Layout, columns: Columns | None) -> Corpus:
    named = {"train": config.train, "val": config.val, "test": config.test}
    if not any(named.values()):
        raise InputError(
            "data=files needs your text. To train, pass data.train=PATH, or data.train=[a.en,a.ko] for a pair. "
            "To evaluate, pass data=files data.test=PATH."
        )
    if (config.target and layout in _TEXT) or (
        (config.source or config.target) and layout in ("questions", "episodes")
    ):
        raise InputError(f"data.{'target' if config.target else 'source'} has no effect on this task. Remove it.")
    paths = {split: [Path(name).expanduser() for name in names] for split, names in named.items() if names}
    return corpus_of(paths, config, layout, columns=columns)


def _as_files(
    corpus: str, names: dict[str, str], config: DataConfig, layout: Layout, _: object, env: str = ""
) -> Corpus:
    """One that reads as a user's own files would."""
    return corpus_of({split: [published(corpus, name)] for split, name in names.items()}, config, layout, env)


def _xquad(config: DataConfig, layout: Layout, _: object) -> Corpus:
    """It is published as one test set of 48 articles. The first 32 train, 6 validate, and 10 test."""
    path = published("xquad", "xquad.en.json")

    def read(chosen: slice) -> Iterator[Record]:
        questions = list(read_files([path], config, layout))
        articles = list(dict.fromkeys(Question.of(record).article for record in questions))[chosen]
        return (record for record in questions if Question.of(record).article in articles)

    parts = {"train": slice(32), "val": slice(32, 38), "test": slice(38, None)}
    return _from_files({split: partial(read, chosen) for split, chosen in parts.items()}, [path])


def _digits(config: DataConfig, layout: Layout, _: object) -> Corpus:
    return corpus_of(demo_media.digits(), replace(config, source=None, target=None), layout)


def _demo(config: DataConfig, layout: Layout, _: object) -> Corpus:
    source, target = _languages(config, ("en", "ko"), layout)
    if layout in demo_media.FILES:
        files, env = demo_media.FILES[layout](), demo_media.ENV if layout == "episodes" else ""
        return replace(corpus_of(files, replace(config, source=None, target=None), layout, env), synthetic=True)
    splits: dict[str, list[Record]]
    if layout in demo.RECORDS:
        splits = demo.RECORDS[layout](source, target)
    elif layout == "pairs":
        splits = {split: [(pair[source], pair[target]) for pair in pairs] for split, pairs in demo.pairs().items()}
    else:
        splits = {
            split: list(from_documents(([line[source] for line in story] for story in stories), layout))
            for split, stories in demo.stories().items()
        }
    return Corpus({split: partial(iter, held) for split, held in splits.items()}, [digest(splits)], synthetic=True)


def _multi30k(config: DataConfig, layout: Layout, _: object) -> Corpus:
    languages = _languages(config, ("en", "de", "fr"), layout)
    stems = {"train": "train", "val": "val", "test": "test_2016_flickr"}
    paths = {split: [published("multi30k", f"{stem}.{code}.gz") for code in languages] for split, stem in stems.items()}
    splits: dict[str, Reader] = {split: partial(read_files, pair, config, layout) for split, pair in paths.items()}
    return _from_files(splits, [path for pair in paths.values() for path in pair])


def _tinyshakespeare(config: DataConfig, layout: Layout, _: object) -> Corpus:
    """As in nanoGPT, the last tenth of the characters is for validation, and there is no test split."""
    path = published("tinyshakespeare", "input.txt")

    def read(split: str) -> Iterator[Record]:
        whole = "".join(line + "\n" for line in read_lines(path))
        cut = len(whole) * 9 // 10
        text = whole[:cut] if split == "train" else whole[cut:]
        if layout == "passages":
            return text_passages(text)
        return from_documents(paragraphs(text.split("\n")), layout)

    return _from_files({split: partial(read, split) for split in ("train", "val")}, [path])


def _wikitext2(parts: dict[str, tuple[str, slice]], config: DataConfig, layout: Layout, _: object) -> Corpus:
    """`parts` gives each split's file, and which of its articles the split takes."""
    paths = {name: published("wikitext2", name) for name, _ in parts.values()}

    def read(name: str, chosen: slice) -> Iterator[Record]:
        text = "\n".join(read_lines(paths[name]))
        articles = [part for part in re.split(r"(?m)^ *\n(?= = [^=].* = *\n *$)", text) if part.strip()][chosen]
        return from_documents((article.rstrip().split("\n") for article in articles), layout)

    return _from_files({split: partial(read, *part) for split, part in parts.items()}, list(paths.values()))


def _from_files(splits: dict[str, Reader], paths: list[Path]) -> Corpus:
    watch = Watch(paths)
    return Corpus(splits, list(map(file_digest, paths)), watch=watch)


def _languages(config: DataConfig, offered: tuple[str, ...], layout: Layout) -> tuple[str, str]:
    source, target = str(config.source), str(config.target)
    if source not in offered or target not in offered or (layout == "pairs" and source == target):
        raise InputError(
            f"data={config.name} has no pairs from data.source={source} to data.target={target}. "
            f"Choose two of {', '.join(offered)}."
        )
    return source, target


_ALL = slice(None)
_WIKITEXT2 = {"train": ("train.txt", _ALL), "val": ("valid.txt", _ALL), "test": ("test.txt", _ALL)}
_WIKITEXT2_SMALL = {"train": ("valid.txt", _ALL), "val": ("test.txt", slice(30)), "test": ("test.txt", slice(30, None))}
_SST2 = {"train": "stsa.binary.train", "val": "stsa.binary.dev", "test": "stsa.binary.test"}
_WNUT17 = {"train": "wnut17train.conll", "val": "emerging.dev.conll", "test": "emerging.test.annotated"}
_STORED = set(LAYOUTS) - {"puzzles"}
_PAIRS: set[Layout] = {"pairs"}
_TEXT: set[Layout] = {"passages", "documents"}
_LABELLED: set[Layout] = {"labelled", "labelled images", "tagged"}
_TABULAR = set(LAYOUTS) - {"episodes"}
_OWN = ("files", "datasets")
_READING_SETTINGS: dict[str, tuple[tuple[str, ...], set[Layout]]] = {
    "reader": (("files",), _TABULAR),
    "header": (("files",), _TABULAR),
    "sheet": (("files",), _TABULAR),
    "pair": (_OWN, {"labelled", "dialogues"}),
    "keep_labels": ((*_OWN, "sst2", "banking77", "digits", "wnut17", "klue", "chatbot_ko"), _LABELLED | {"dialogues"}),
    "label_names": ((*_OWN, "sst2", "digits"), _LABELLED),
    "check_alignment": (_OWN, _PAIRS),
    "vocab_size": (("mqar", "copy", "parity"), {"puzzles"}),
    "n_pairs": (("mqar",), {"puzzles"}),
}
"""The corpora and the layouts on which each acts."""
_CORPORA: dict[str, tuple[Opener, set[Layout]]] = {
    "demo": (_demo, _STORED - {"labelled images"}),
    "files": (_files, _STORED),
    "datasets": (hub_corpus, {layout for layout in _STORED if LAYOUTS[layout].path is None}),
    "multi30k": (_multi30k, _PAIRS),
    "wmt14": (hub_corpus, _PAIRS),
    "wikipedia": (hub_corpus, _TEXT),
    "openwebtext": (hub_corpus, _TEXT),
    "tinyshakespeare": (_tinyshakespeare, _TEXT),
    "wikitext2": (partial(_wikitext2, _WIKITEXT2), _TEXT),
    "wikitext2_small": (partial(_wikitext2, _WIKITEXT2_SMALL), _TEXT),
    "sst2": (partial(_as_files, "sst2", _SST2), {"labelled"}),
    "banking77": (partial(_as_files, "banking77", {"train": "train.csv", "test": "test.csv"}), {"labelled"}),
    "digits": (_digits, {"labelled", "labelled images"}),
    "wnut17": (partial(_as_files, "wnut17", _WNUT17), {"tagged"}),
    "klue": (partial(_as_files, "klue", {"train": "klue-ner-v1.1_dev.tsv"}), {"tagged"}),
    "xquad": (_xquad, {"questions"}),
    "chatbot_ko": (partial(_as_files, "chatbot_ko", {"train": "ChatbotData.csv"}), {"dialogues"}),
    "cartpole": (partial(_as_files, "imitation", {"train": "cartpole.npz"}, env="CartPole-v1"), {"episodes"}),
    "pendulum": (partial(_as_files, "imitation", {"train": "pendulum.npz"}, env="Pendulum-v1"), {"episodes"}),
    "mqar": (generated_corpus, {"puzzles"}),
    "copy": (generated_corpus, {"puzzles"}),
    "parity": (generated_corpus, {"puzzles"}),
}
