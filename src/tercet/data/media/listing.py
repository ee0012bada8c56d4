"""Finding the images or audio files that a table names, or that lie in a folder for each label."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from tercet.data.layouts import Reader, Record
from tercet.data.readers.columns import Opened, Reading, Role, open_table, read_tables
from tercet.data.readers.labelled import open_labelled
from tercet.data.readers.sections import sources_in
from tercet.data.readers.sources import files_at, is_hidden, visible_files
from tercet.data.readers.tables import Source, named_format
from tercet.errors import InputError
from tercet.text.tokenizer import composed

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
AUDIO = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")

_FILE = Role(
    "file",
    "source",
    (r"image|img|audio|wav|((image|audio|wav)_)?(file(_?name)?|(file)?path)|파일",),
    ({"file"}, {"id"}, {"category", "constant", "number"}, {"text"}),
    "first",
)
_TEXT = Role(
    "text", "target", ("caption|text|sentence|transcript(ion)?|description|설명|문장",), among_several="longest"
)


def holds_images(folder: Path) -> bool:
    """Or nothing at all, which their reader has the better words for."""
    suffixes = {file.suffix.lower() for file in visible_files(folder)}
    return not suffixes or not suffixes.isdisjoint(IMAGES)


def names_images(records: Sequence[Record], table: Path) -> bool:
    """Whether the first labelled records of a table are of images, and not of texts."""
    if {len(record) for record in records} != {2}:  # Pairs are texts.
        return False
    if all(_names_a_file(name, table, AUDIO) for _, name in records):
        raise InputError(f"{table} names audio files, and only texts and images can be classified. Use task=speech.")
    return all(_names_a_file(name, table, IMAGES) for _, name in records)


def open_labelled_images(paths: Sequence[Path], reading: Reading) -> Opened:
    """Tables, folders that hold one, or folders of images for each label."""
    tables = {path: _table(path) for path in paths if not path.is_dir() or _tables(path)}
    opened, columns = open_labelled([_source(table, reading) for table in tables.values()], reading)
    readers = dict(zip(tables, filter(None, opened), strict=True))

    def read(path: Path) -> Iterator[Record]:
        if path not in tables:
            return _images_by_folder(path, reading, alone=len(paths) == 1)
        return ((label, _find(name, tables[path], IMAGES)) for label, name, *_ in readers[path]())

    return Opened([partial(read, path) for path in paths], columns)


def _source(table: Path, reading: Reading) -> Source:
    return sources_in(table, reading)[reading.split]


def _images_by_folder(path: Path, reading: Reading, alone: bool) -> Iterator[Record]:
    """Among several folders, one without subfolders is itself a label's."""
    if splits := [name for name in ("train", "val", "valid", "test") if any((path / name).glob("*/"))]:
        raise InputError(f"{path} holds splits, not labels. Name each, as in data.train={path / splits[0]}.")
    files = visible_files(path)
    root = path if alone or any(file.parent != path for file in files) else path.parent
    images = [file for file in files if file.suffix.lower() in IMAGES and file.parent != root]
    if not images:
        raise InputError(
            f"{path} is a folder without images. Give a file of texts, or a folder of images for each label."
        )
    reading.leave_out(str(path), "files that are no images in a label's folder", len(files) - len(images))
    return ((composed(image.relative_to(root).parts[0]), str(image.absolute())) for image in images)


def open_described(suffixes: tuple[str, ...], paths: Sequence[Path], reading: Reading) -> Opened:
    """Tables of files and their texts, in either order, with a header or without."""
    roles = (_FILE, _TEXT)
    listings = list(map(_table, paths))
    picks, columns = read_tables(
        [open_table(_source(path, reading), roles, reading) for path in listings], roles, reading
    )

    def read(path: Path, rows: Reader) -> Iterator[Record]:
        return ((_find(name.strip(), path, suffixes), text.strip()) for name, text in rows())

    return Opened([partial(read, path, picked.read) for path, picked in zip(listings, picks, strict=True)], columns)


def _names_a_file(text: str, table: Path, suffixes: tuple[str, ...]) -> bool:
    if len(text.split()) == 1:
        with suppress(InputError, OSError):  # It may lack its suffix.
            text = _find(text, table, suffixes)
    return text.lower().endswith(suffixes)


def _table(path: Path) -> Path:
    if not path.is_dir():
        return files_at(path)[0]  # Refuses one that does not exist.
    if len(tables := _tables(path)) != 1:
        raise InputError(f"{path} holds {len(tables)} tables. Give the CSV, TSV or JSONL file that names your files.")
    return tables[0]


def _tables(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.iterdir()) if named_format(file) and not is_hidden(file, folder)]


def _find(name: str, table: Path, suffixes: tuple[str, ...]) -> str:
    """Beside the table, in the folder of the table's name, or in the only other folder there that has it."""
    root = table.parent.absolute()
    for folders in ([root], [root / table.name.partition(".")[0]], _subfolders(root)):
        found = [path for folder in folders if (path := _look_up(name, folder, suffixes))]
        if len(found) > 1:
            raise InputError(f"{table} names {name!r}, which could be {found[0]} or {found[1]}. Add its folder there.")
        if found:
            return str(found[0])
    raise InputError(
        f"{table} names {name[:80]!r}, which is not in its folder or one below. Mend the name, or choose the column "
        "of files with data.source."
    )


def _look_up(name: str, folder: Path, suffixes: tuple[str, ...]) -> Path | None:
    """The name may lack its suffix, have Windows' slashes, or be decomposed on the disk, as macOS has it."""
    spellings = dict.fromkeys(unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))
    paths = (folder / (spelling + suffix) for suffix in ("", *suffixes) for spelling in spellings)
    return next(filter(os.path.isfile, paths), None)


@cache
def _subfolders(root: Path) -> list[Path]:
    return [child for child in sorted(root.iterdir()) if child.is_dir() and not is_hidden(child, root)]
