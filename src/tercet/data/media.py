"""Finding the images or audio files that a table names, or that lie in a folder for each label."""

import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from tercet.config.schema import DataConfig
from tercet.data.labelled import read_labelled
from tercet.data.records import Record
from tercet.data.tables import is_table, notice_once, read_columns
from tercet.errors import InputError
from tercet.text.tokenizer import composed

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
AUDIO = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")


def holds_images(path: Path, config: DataConfig) -> bool:
    """Whether labelled data is of images, and not of texts."""
    if path.is_dir():
        return True
    head = list(islice(read_labelled(path, config), 5))
    return bool(head) and all(len(record) == 2 and record[1].lower().endswith(IMAGES) for record in head)


def read_labelled_images(path: Path, config: DataConfig) -> Iterator[Record]:
    if not path.is_dir() or _tables(path):
        table = _table(path)
        return ((label, _find(name, table, IMAGES)) for label, name, *_ in read_labelled(table, config))
    files = [file for file in sorted(path.glob("*/**/*")) if file.is_file() and not _is_hidden(file, path)]
    images = [file for file in files if file.suffix.lower() in IMAGES]
    if not images:
        raise InputError(
            f"{path} is a folder without images. Give a file of texts, or a folder of images for each label."
        )
    if len(files) > len(images):
        notice_once(f"{len(files) - len(images):,} files in {path} are no images, and are not read.")
    return ((composed(image.relative_to(path).parts[0]), str(image.absolute())) for image in images)


def read_described(suffixes: tuple[str, ...], path: Path, config: DataConfig) -> Iterator[Record]:
    """A table of files and their texts, in either order, with a header or without."""
    table = _table(path)

    def names_a_file(cell: str) -> bool:
        return cell.strip().lower().endswith(suffixes)

    rows = list(read_columns(table, [config.source, config.target], config.encoding))
    if config.source is None and rows and names_a_file(rows[-1][1]):
        rows = [row[::-1] for row in rows]
    header = len(rows) > 1 and not names_a_file(rows[0][0]) and not _look_up(rows[0][0].strip(), table, suffixes)
    return ((_find(name.strip(), table, suffixes), text.strip()) for name, text in rows[header:])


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
    if found := _look_up(name, table, suffixes):
        return str(found.absolute())
    raise InputError(
        f"{table} names {name[:80]!r}, which is not in its folder or one below. Mend the name, or choose the column "
        "of files with data.source."
    )


def _look_up(name: str, table: Path, suffixes: tuple[str, ...]) -> Path | None:
    """The name may lack its suffix, have Windows' slashes, or be decomposed on the disk, as macOS has it."""
    name = name.replace("\\", "/")
    spellings = dict.fromkeys([name, unicodedata.normalize("NFD", name)])
    for folder in _folders(table.parent.absolute()):
        for path in (folder / (spelling + suffix) for suffix in ("", *suffixes) for spelling in spellings):
            if len(path.name.encode()) < 256 and path.is_file():
                return path
    return None


@cache
def _folders(root: Path) -> list[Path]:
    return [root, *(child for child in sorted(root.iterdir()) if child.is_dir() and not _is_hidden(child, root))]
