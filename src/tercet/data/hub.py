"""Corpora that Hugging Face `datasets` loads, from the hub or from a folder."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tercet.config.schema import DataConfig
from tercet.data import records
from tercet.data.columns import pick_fields
from tercet.data.corpus import Corpus, Reader, hold_out
from tercet.data.download import local_copy
from tercet.data.layouts import Layout, Record
from tercet.errors import InputError, optional
from tercet.files import file_digest

_THEIR_SPLITS = {"train": "train", "val": "validation", "test": "test"}


def hub_corpus(config: DataConfig, layout: Layout) -> Corpus:
    loaded = _load(config)
    tables = {ours: loaded[theirs] for ours, theirs in _THEIR_SPLITS.items() if theirs in loaded}
    if "train" not in tables:
        raise InputError(f"{config.path} has no train split, only {', '.join(loaded)}. Choose another data.path.")
    columns = [config.source, config.target] if layout == "pairs" else [config.source]

    def read(split: str) -> Iterator[Record]:
        rows = (row for batch in tables[split].with_format("arrow").iter(10_000) for row in batch.to_pylist())
        return records.from_rows(pick_fields(enumerate(rows, 1), columns, f"{config.path}, {split} row"), layout)

    splits: dict[str, Reader] = {split: partial(read, split) for split in tables}
    missing = [split for split in _THEIR_SPLITS if split not in splits]
    splits |= hold_out(splits["train"], missing, config.split_seed, layout, str(config.path))
    files = [(split, Path(file["filename"])) for split, table in tables.items() for file in table.cache_files]
    return Corpus(splits, [f"{split}/{file_digest(path)}" for split, path in files], drawn=missing)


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
