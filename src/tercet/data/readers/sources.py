"""From a path as the user gives it to files and their bytes: folders, globs, archives and compression."""

import glob
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from tercet.console import notice_once
from tercet.errors import InputError
from tercet.files import Watch, cached, file_digest

READABLE = "Save it as text, CSV, TSV, JSON, Parquet or xlsx."
FREE_BYTES, MAX_RATIO = 2**26, 100  # Beyond the first, a file may unpack to so many times its size. Text makes 3 to 10.
MAX_MEMBERS = 10**6
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "학습", "훈련"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "검증"], "val"),
    **dict.fromkeys(["test", "testing", "테스트"], "test"),
}

_BLOCK_BYTES = 2**20
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zstd?)$", re.IGNORECASE)
_SIGNATURES = {
    "parquet": rb"PAR1\x15",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "tar": rb".{257}ustar(\x00|  \x00)",
    "a PDF document": rb"%PDF-\d",
    "an RTF document": rb"\{\\rtf1",
    "a file of an older Office (xls or doc) or of Hangul (hwp)": rb"\xd0\xcf\x11\xe0",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "compressed with LZ4": rb"\x04\x22\x4d\x18",
    "an SQLite database": rb"SQLite format 3\x00",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a NumPy array": rb"\x93NUMPY",
    "an HDF5 file": rb"\x89HDF",
    "an Arrow file (data=datasets reads the folder of a saved dataset)": rb"ARROW1\x00|\xff\xff\xff\xff",
    "an Avro file": rb"Obj\x01",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP",
    "a sound file": rb"RIFF....WAVE|fLaC\x00|OggS\x00|ID3[\x02-\x04]",
}
_ZIPPED = {
    "xl/workbook.xml": "xlsx",
    "word/document.xml": "a Word document",
    "ppt/presentation.xml": "a PowerPoint presentation",
    "xl/workbook.bin": "a binary Excel workbook (xlsb)",
    "META-INF/manifest.xml": "an OpenDocument file",
    "META-INF/container.xml": "an EPUB book",
}
_PAPERWORK = re.compile(r"(readme|licen[cs]e|copying|citation|dataset_infos?|_success)(\..*)?", re.IGNORECASE)
_SPLIT_NAME = re.compile(rf"(?<![a-z가-힣])({'|'.join(SPLIT_NAMES)})(?![a-z])")


class UnknownLayoutError(InputError):
    """A file is laid out in a way that only `data.reader` can read."""


def plain_name(path: Path) -> Path:
    """Its name without the suffix of its compression."""
    return Path(_COMPRESSED.sub("", path.name))


def is_hidden(file: Path, root: Path) -> bool:
    return any(part.startswith((".", "__MACOSX", "~$")) for part in file.relative_to(root).parts)


def visible_files(folder: Path) -> list[Path]:
    """Those in it and below it, in the order of their names."""
    return [file for file in sorted(folder.rglob("*")) if file.is_file() and not is_hidden(file, folder)]


def located(path: Path) -> Path:
    """An archive counts as a folder, also in the middle of a path, as in corpus.zip/train.csv."""
    for outer in [path, *path.parents]:
        if outer.is_file() and outer.suffix != ".npz" and container_of(outer) in ("zip", "tar"):
            return _unpacked(outer) / path.relative_to(outer)
    return path


def files_at(path: Path) -> list[Path]:
    """The file itself, those that match a glob, or those in a folder and below it, in the order of their names."""
    if path.is_file():
        return [path]
    if not path.exists() and re.search(r"[*?[]", str(path)):
        if not (matches := sorted(glob.glob(str(path), recursive=True))):  # noqa: PTH207, since it may be absolute.
            raise InputError(f"No file matches {path}. Check the pattern.")
        return list(dict.fromkeys(file for match in matches for file in files_at(located(Path(match)))))
    if not path.is_dir():
        fault = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}. Give the path of a file, a folder or an archive.")
    found = visible_files(path)
    if paperwork := [file for file in found if _PAPERWORK.fullmatch(file.name)]:
        notice_once(f"Not read in {shown(path)}: {', '.join(file.name for file in paperwork[:5])}.")
    if not (found := [file for file in found if file not in paperwork]):
        raise InputError(f"{shown(path)} holds no files to read. Give another path.")
    named = [match[1] for file in found if (match := _SPLIT_NAME.search(str(file.relative_to(path)).lower()))]
    if len({SPLIT_NAMES[name] for name in named}) > 1 and 2 * len(named) > len(found):
        raise InputError(
            f"{shown(path)} holds several splits ({', '.join(sorted(set(named)))}), which must not be mixed. "
            f"Name each, as in data.train='{path.name}/*train*' data.test='{path.name}/*test*'."
        )
    return found


def shown(path: Path) -> str:
    """A member of an archive goes by the archive's name, and not by its place in the cache."""
    return re.sub(r"^.*/unpacked/[0-9a-f]{24}/", "", str(path))


def container_of(path: Path) -> str:
    """One of parquet, xlsx, zip and tar, the description of a foreign format, or nothing for text."""
    with open_bytes(path) as file:
        head = file.read(_BLOCK_BYTES)
        # Parsing millions of short lines up to the limit would take minutes. Unpacking them takes a moment.
        while b"\n" in head and file.packed.tell() * MAX_RATIO <= FREE_BYTES and file.read(_BLOCK_BYTES):
            pass
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{shown(path)} is a Git LFS pointer, and not the file itself. Run: git lfs pull")
    container = next((name for name, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL)), "")
    if container != "zip":
        return container
    with reported(path), zipfile.ZipFile(path) as archive:
        _require_few(path, len(members := archive.namelist()))
        require_ratio(path, sum(member.file_size for member in archive.infolist()), path.stat().st_size)
    return next((name for member, name in _ZIPPED.items() if member in members), "zip")


def require_ratio(path: Path, unpacked: int, packed: int) -> None:
    if unpacked > max(FREE_BYTES, MAX_RATIO * packed):
        raise InputError(
            f"{shown(path)} unpacks to over {FREE_BYTES:,} bytes and over {MAX_RATIO} times its size, which no "
            "ordinary text does. If that is meant, unpack it yourself, or save it as JSONL or CSV."
        )


def _require_few(archive: Path, n_members: int) -> None:
    if n_members > MAX_MEMBERS:
        raise InputError(f"{shown(archive)} holds over {MAX_MEMBERS:,} files. Unpack it yourself.")


@contextmanager
def reported(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turn what a damaged file raises, and `faults`, into one message."""
    try:
        yield
    except Exception as error:
        # Which library unpacks gzip and zstd, and so the class of its errors, depends on the machine.
        if not isinstance(error, _DAMAGE + faults) and not re.search("zstd|isal|zlib", type(error).__module__):
            raise
        raise InputError(f"{shown(path)} cannot be read ({error}). Check that it is whole and readable.") from None


class _Bounded(io.RawIOBase):
    """An unpacked stream that refuses to outgrow the packed one."""

    def __init__(self, path: Path, packed: IO[bytes], unpacked: Any) -> None:
        self.path, self.packed, self.unpacked, self.size = path, packed, unpacked, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self.unpacked.readinto(buffer)
        self.size += count
        require_ratio(self.path, self.size, self.packed.tell())
        return count


@contextmanager
def open_bytes(path: Path) -> Iterator[_Bounded]:
    """Unpacked, if the file is compressed."""
    # A stream without a name, so that its content says how it is packed: browsers unpack a .gz, and keep the name.
    with (
        reported(path),
        path.open("rb") as file,
        open(file.fileno(), "rb", closefd=False) as nameless,
        xopen(nameless, "rb", threads=0) as unpacked,
    ):
        yield _Bounded(path, nameless, unpacked)


def _unpacked(archive: Path) -> Path:
    watch = Watch([archive])

    def unpack(folder: Path) -> None:
        root = folder / archive.name
        root.mkdir(parents=True)
        if container_of(archive) == "zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(root)
        else:
            with open_bytes(archive) as file, tarfile.open(fileobj=io.BufferedReader(file), mode="r|") as tarred:
                # Regular files alone: a link could lead anywhere. A tar file has no index to check beforehand.
                for count, member in enumerate(filter(tarfile.TarInfo.isfile, tarred), start=1):
                    _require_few(archive, count)
                    require_ratio(archive, member.size, archive.stat().st_size)
                    target = root.joinpath(*(part for part in member.name.split("/") if part != ".."))
                    target.parent.mkdir(parents=True, exist_ok=True)
                    tarred.makefile(member, str(target))
        watch.check()

    key = [archive.name, file_digest(archive)]
    with reported(archive, RuntimeError):  # As for a password, or a method of compression that Python lacks.
        return cached("unpacked", key, unpack, code=("data/readers/sources.py",)) / archive.name
