"""The rows of Parquet files and of Hugging Face datasets, which are both Arrow tables."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tercet.data.readers.formats.objects import Entry
from tercet.data.readers.sources import reported, require_ratio
from tercet.errors import optional

BATCH_ROWS = 256
NO_CLASS = "-"  # As SNLI spells it.


def parquet_rows(path: Path, encoding: str | None) -> Iterator[Entry]:
    arrow, parquet = optional("pyarrow"), optional("pyarrow.parquet")

    def batches(file: Any) -> Iterator[Any]:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        packed, size = path.stat().st_size, 0
        require_ratio(path, sum(group.total_byte_size for group in groups), packed)
        for batch in file.iter_batches(BATCH_ROWS, use_threads=False):  # Threads would outlive it, into a fork.
            require_ratio(path, size := size + batch.nbytes, packed)  # The file may store a repeated value once.
            yield batch

    with reported(path, arrow.ArrowException), parquet.ParquetFile(path) as file:
        yield from arrow_rows(batches(file), file.schema_arrow)


def arrow_rows(batches: Iterable[Any], schema: Any) -> Iterator[Entry]:
    """Labels and tags that are stored as numbers get the names that `datasets` keeps in the schema."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    classes = {column: names for column, feature in features.items() if (names := _class_names(feature))}
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
        yield number, row | {column: _named(row[column], names) for column, names in classes.items() if column in row}


def _class_names(feature: Any) -> dict[int, str]:
    if isinstance(feature, list):
        return _class_names(feature[0])
    if "feature" in feature:
        return _class_names(feature["feature"])
    return {-1: NO_CLASS} | dict(enumerate(feature["names"])) if feature.get("_type") == "ClassLabel" else {}


def _named(value: Any, names: dict[int, str]) -> Any:
    return [_named(item, names) for item in value] if isinstance(value, list) else names.get(value, value)
