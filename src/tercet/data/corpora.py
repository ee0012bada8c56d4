"""The choices of the `data` group."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tercet.config.schema import DataConfig
from tercet.data import demo, records
from tercet.data.corpus import Corpus, Reader, hold_out
from tercet.data.download import fetch
from tercet.data.hub import hub_corpus
from tercet.data.lines import read_lines, require_file
from tercet.data.records import Layout, Record
from tercet.data.tables import is_table, read_columns
from tercet.errors import InputError
from tercet.files import digest, file_digest

_GITHUB = "https://raw.githubusercontent.com/"
_URLS = {
    "multi30k": _GITHUB + "multi30k/dataset/master/data/task1/raw/",
    "tinyshakespeare": _GITHUB + "karpathy/char-rnn/master/data/tinyshakespeare/",
    "wikitext2": _GITHUB + "pytorch/examples/main/word_language_model/data/wikitext-2/",
}
_SHA256 = {
    "multi30k/test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "multi30k/test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "multi30k/test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
    "multi30k/train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "multi30k/train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "multi30k/train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "multi30k/val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "multi30k/val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "multi30k/val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
    "tinyshakespeare/input.txt": "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
    "wikitext2/test.txt": "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
    "wikitext2/valid.txt": "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8",
}


def open_corpus(config: DataConfig, layout: Layout) -> Corpus:
    """Find or download the corpus and hash it. Its records are read only on demand."""
    if config.name not in _CORPORA:
        raise InputError(f"There is no corpus named {config.name}. Choose data= one of {', '.join(_CORPORA)}.")
    if config.name != "files" and (config.train or config.val or config.test):
        raise InputError(f"data={config.name} has its own files. To read yours, add data=files.")
    opener, layouts = _CORPORA[config.name]
    if layout not in layouts:
        fitting = ", ".join(name for name, (_, offered) in _CORPORA.items() if layout in offered)
        raise InputError(f"This task reads {layout}, which data={config.name} lacks. Choose data= one of {fitting}.")
    return opener(config, layout)


def _files(config: DataConfig, layout: Layout) -> Corpus:
    named = {"train": config.train, "val": config.val, "test": config.test}
    paths = {
        split: [require_file(Path(name).expanduser()) for name in names] for split, names in named.items() if names
    }
    if not paths:
        raise InputError("data=files needs your text. Pass data.train=PATH, or data.train=[a.en,a.ko] for a pair.")
    splits: dict[str, Reader] = {split: partial(_read_files, files, config, layout) for split, files in paths.items()}
    origins = {split: " with ".join(map(str, files)) for split, files in paths.items()}
    missing = [split for split in named if split not in splits]
    if "train" in splits:
        splits |= hold_out(splits["train"], missing, config.split_seed, layout, origins["train"])
    content = [f"{split}/{is_table(path)}/{file_digest(path)}" for split, files in paths.items() for path in files]
    return Corpus(splits, content, origins=origins, drawn=missing)


def _read_files(paths: list[Path], config: DataConfig, layout: Layout) -> Iterator[Record]:
    if layout == "pairs" and len(paths) == 2 and not all(map(is_table, paths)):
        yield from records.pairs(records.aligned_lines(paths[0], paths[1], config.encoding))
        return
    for path in paths:
        if layout == "pairs" or is_table(path):
            columns = [config.source, config.target] if layout == "pairs" else [config.source]
            yield from records.from_rows(read_columns(path, columns, config.encoding), layout)
        elif layout == "passages":
            yield from records.passages(read_lines(path, config.encoding))
        else:
            yield from records.from_documents(records.paragraphs(read_lines(path, config.encoding)), layout)


def _demo(config: DataConfig, layout: Layout) -> Corpus:
    source, target = _languages(config, ("en", "ko"), layout)
    splits: dict[str, list[Record]]
    if layout == "pairs":
        splits = {split: [(pair[source], pair[target]) for pair in pairs] for split, pairs in demo.pairs().items()}
    else:
        splits = {
            split: list(records.from_documents(([line[source] for line in story] for story in stories), layout))
            for split, stories in demo.stories().items()
        }
    return Corpus({split: partial(iter, held) for split, held in splits.items()}, [digest(splits)], synthetic=True)


def _multi30k(config: DataConfig, layout: Layout) -> Corpus:
    languages = _languages(config, ("en", "de", "fr"), layout)
    stems = {"train": "train", "val": "val", "test": "test_2016_flickr"}
    paths = {split: [_fetch("multi30k", f"{stem}.{code}.gz") for code in languages] for split, stem in stems.items()}
    content = [file_digest(path) for pair in paths.values() for path in pair]
    return Corpus({split: partial(_read_files, pair, config, layout) for split, pair in paths.items()}, content)


def _tinyshakespeare(config: DataConfig, layout: Layout) -> Corpus:
    """As in nanoGPT, the last tenth of the characters is for validation, and there is no test split."""
    path = _fetch("tinyshakespeare", "input.txt")

    def read(split: str) -> Iterator[Record]:
        whole = "".join(line + "\n" for line in read_lines(path))
        cut = len(whole) * 9 // 10
        text = whole[:cut] if split == "train" else whole[cut:]
        if layout == "passages":
            return records.text_passages(text)
        return records.from_documents(records.paragraphs(text.split("\n")), layout)

    return Corpus({split: partial(read, split) for split in ("train", "val")}, [file_digest(path)])


def _wikitext2(parts: dict[str, tuple[str, slice]], config: DataConfig, layout: Layout) -> Corpus:
    """`parts` gives each split's file, and which of its articles the split takes."""
    paths = {name: _fetch("wikitext2", name) for name, _ in parts.values()}

    def read(name: str, chosen: slice) -> Iterator[Record]:
        text = "\n".join(read_lines(paths[name]))
        articles = [part for part in re.split(r"(?m)^ *\n(?= = [^=].* = *\n *$)", text) if part.strip()][chosen]
        return records.from_documents((article.rstrip().split("\n") for article in articles), layout)

    return Corpus(
        {split: partial(read, *part) for split, part in parts.items()}, list(map(file_digest, paths.values()))
    )


def _fetch(corpus: str, name: str) -> Path:
    return fetch(corpus, name, _URLS[corpus], _SHA256.get(f"{corpus}/{name}"))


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
_PAIRS: set[Layout] = {"pairs"}
_TEXT: set[Layout] = {"passages", "documents"}
_CORPORA: dict[str, tuple[Callable[[DataConfig, Layout], Corpus], set[Layout]]] = {
    "demo": (_demo, _PAIRS | _TEXT),
    "files": (_files, _PAIRS | _TEXT),
    "datasets": (hub_corpus, _PAIRS | _TEXT),
    "multi30k": (_multi30k, _PAIRS),
    "wmt14": (hub_corpus, _PAIRS),
    "wikipedia": (hub_corpus, _TEXT),
    "openwebtext": (hub_corpus, _TEXT),
    "tinyshakespeare": (_tinyshakespeare, _TEXT),
    "wikitext2": (partial(_wikitext2, _WIKITEXT2), _TEXT),
    "wikitext2_small": (partial(_wikitext2, _WIKITEXT2_SMALL), _TEXT),
}
