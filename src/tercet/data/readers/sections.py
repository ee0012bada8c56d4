"""What a file holds for each split: a sheet of a workbook, a list of a JSON file, or simply the whole of it."""

from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tercet.data.doubt import doubt, setting
from tercet.data.readers.columns import Reading
from tercet.data.readers.content import folded, n_filled
from tercet.data.readers.formats import arrow, markup, objects
from tercet.data.readers.formats.custom import custom_entries
from tercet.data.readers.formats.sheets import sheets_of
from tercet.data.readers.sources import SPLIT_NAMES, shown
from tercet.data.readers.tables import Objects, Sheet, Source, TextFile, listed_objects
from tercet.errors import InputError
from tercet.text.tokenizer import composed

_STREAMS = {
    "json": ("line", objects.json_lines),
    "parquet": ("row", arrow.parquet_rows),
    "tmx": ("segment", markup.tmx_units),
    "wmt": ("segment", markup.wmt_segments),
}


def sources_in(path: Path, reading: Reading) -> dict[str, Source]:
    """The source of the split that is being read and, for training, those of the other splits that the file names."""
    if isinstance(sections := _sections(path, reading), TextFile):
        return {reading.split: sections}
    splits = {SPLIT_NAMES[folded(name)]: name for name in sections if folded(name) in SPLIT_NAMES}
    asked = reading.config.sheet
    name = next((name for name in sections if asked and folded(name) == folded(asked)), None)
    records = {key: table for key, table in sections.items() if asked and isinstance(table, Objects)}
    offered = [*filter(None, sections), *(field for table in records.values() for field in table.nested())]
    if asked and name is None and asked not in offered and reading.split == "train":
        raise InputError(f"{shown(path)} has no sheet or list {asked!r}. Set data.sheet to one of {offered}.")
    if name is None or (reading.split in splits and name == splits.get("train")):
        unnamed = {key: sections[key] for key in sections if reading.split == "train" and key not in splits.values()}
        name = splits.get(reading.split) or _only_table(path, unnamed or sections)
    others = {split: key for split, key in splits.items() if key != name and split != reading.split}
    used = {reading.split: name} | (others if reading.split == "train" else {})
    reading.leave_out(shown(path), "other sheets or lists", len(sections.keys() - {name, *others.values()}))
    inner = {key: table.unnested(asked) for key, table in records.items() if asked and asked in table.nested()}
    return {split: inner.get(key, sections[key]) for split, key in used.items()}


def _sections(path: Path, reading: Reading) -> Mapping[str, Sheet | Objects] | TextFile:
    if reader := reading.config.reader:
        return {"": Objects(shown(path), "record", partial(custom_entries, reader, path), reading.n_sampled)}
    encoding = reading.config.encoding
    file = TextFile(path, encoding)
    if (form := file.form) == "xlsx":
        sheets = sheets_of(path, partial(reading.leave_out, shown(path))) or {"": []}
        return {name: Sheet(f"{shown(path)} ({name})", partial(iter, rows)) for name, rows in sheets.items()}
    if form in _STREAMS and (form != "json" or objects.is_line_by_line(path, encoding)):
        unit, read = _STREAMS[form]
        return {"": Objects(shown(path), unit, partial(read, path, encoding), reading.n_sampled, sparse=form != "json")}
    if form != "json":
        return file
    lists = objects.json_lists(path, encoding)
    return {name: _table(f"{shown(path)} ({name})" if name else shown(path), lists[name]) for name in lists}


def _table(origin: str, records: list[Any]) -> Sheet | Objects:
    if objects.is_list_of(records, list) and all(objects.is_list_of(row, str | int | float) for row in records):
        rows = [(number, [composed(str(cell)) for cell in row]) for number, row in enumerate(records, start=1)]
        return Sheet(origin, partial(iter, rows))
    return listed_objects(origin, "entry", map(objects.as_object, records))


def _only_table(path: Path, sections: Mapping[str, Sheet | Objects]) -> str:
    """A cover or a page of notes, with a tenth of its cells or fewer, is no rival to a sheet."""
    rows = {
        name: [cells for _, cells in section.read()] if isinstance(section, Sheet) else [section.names]
        for name, section in sections.items()
    }
    sizes = {name: sum(map(n_filled, rows[name])) for name in sections}
    largest = max(sections, key=sizes.__getitem__)
    rivals = [name for name in sections if 10 * sizes[name] > sizes[largest] or rows[name][:1] == rows[largest][:1]]
    if len(rivals) == 1:
        return largest
    readings = {setting("data.sheet", name): f"read {name!r}" for name in rivals}
    first_rows = [[f"{name}:", *cells] for name in rivals for cells in islice(rows[name], 2)]
    raise doubt(f"{shown(path)} holds several tables:", first_rows, readings)
