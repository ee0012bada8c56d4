"""Finding the images or audio files that a table names, or that lie in a folder for each label."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from tercet.config.schema import DataConfig
from tercet.console import notice_once
from tercet.data.layouts import Record
from tercet.data.readers.columns import Cells, Role, read_roles, wordiness
from tercet.data.readers.labelled import read_labelled
from tercet.data.readers.tables import is_table
from tercet.errors import InputError
from tercet.text.tokenizer import composed

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
AUDIO = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")

_TEXT = Role("text", "target", "caption|text|sentence|transcript(ion)?|description|설명|문장", wordiness)


def holds_images(path: Path, config: DataConfig) -> bool:
    """Whether labelled data is of images, and not of texts."""
    if path.is_dir():
        return True
    head = list(islice(read_labelled(path, config), 5))
    if {len(record) for record in head} != {2}:  # Pairs are texts.
        return False
    if all(_names_a_file(name, path, AUDIO) for _, name in head):
        raise InputError(f"{path} names audio files, and only texts and images can be classified. Use task=speech.")
    return all(_names_a_file(name, path, IMAGES) for _, name in head)


def read_labelled_images(path: Path, config: DataConfig) -> Iterator[Record]:
    if not path.is_dir() or _tables(path):
        table = _table(path)
        return ((label, _find(name, table, IMAGES)) for label, name, *_ in read_labelled(table, config))
    if splits := [name for name in ("train", "val", "valid", "test") if any((path / name).glob("*/"))]:
        raise InputError(f"{path} holds splits, not labels. Name each, as in data.train={path / splits[0]}.")
    files = [file for file in sorted(path.rglob("*")) if file.is_file() and not _is_hidden(file, path)]
    images = [file for file in files if file.suffix.lower() in IMAGES and file.parent != path]
    if not images:
        raise InputError(
            f"{path} is a folder without images. Give a file of texts, or a folder of images for each label."
        )
    if len(files) > len(images):
        notice_once(
            f"{len(files) - len(images):,} files in {path} are no images in a label's folder, and are not read."
        )
    return ((composed(image.relative_to(path).parts[0]), str(image.absolute())) for image in images)


def read_described(suffixes: tuple[str, ...], path: Path, config: DataConfig) -> Iterator[Record]:
    """A table of files and their texts, in either order, with a header or without."""
    table = _table(path)

    def named_files(cells: Cells) -> int:
        return sum(cell.strip().lower().endswith(suffixes) for cell in cells)

    names = r"image|img|audio|wav|((image|audio|wav)_)?(file(_?name)?|(file)?path)|파일"
    rows = read_roles(table, [Role("file", "source", names, named_files), _TEXT], config)
    return ((_find(name.strip(), table, suffixes), text.strip()) for name, text in rows)


def _names_a_file(text: str, table: Path, suffixes: tuple[str, ...]) -> bool:
    if len(text.split()) == 1:
        with suppress(InputError, OSError):  # It may lack its suffix.
            text = _find(text, table, suffixes)
    return text.lower().endswith(suffixes)


def _table(path: Path) -> Path:
    if not path.is_dir():
        return path
    if len(tables := _tables(path)) != 1:
        raise InputError(f"{path} holds {len(tables)} tables. Give the CSV, TSV or JSONL file that names your files.")
    return tables[0]


def _tables(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.iterdir()) if is_table(file) and not _is_hidden(file, folder)]


def _is_hidden(file: Path, root: Path) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in file.relative_to(root).parts)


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
    return [child for child in sorted(root.iterdir()) if child.is_dir() and not _is_hidden(child, root)]
