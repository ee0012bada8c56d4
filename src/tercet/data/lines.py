"""The lines of a text file, however it was saved."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from tercet.errors import InputError
from tercet.text.tokenizer import composed

MAX_LINE_CHARACTERS = 2**24

_HEAD_BYTES = 2**20
_BYTE_ORDER_MARKS = {  # UTF-32's come first, since one of them begins with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")

# A decoder works ahead of the line being read. Marking bad bytes, instead of raising, lets us name their line.
codecs.register_error("tercet.mark", lambda error: ("\udc80", cast(UnicodeDecodeError, error).end))


def require_file(path: Path) -> Path:
    if not path.is_file():
        fault = "is a folder" if path.is_dir() else "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}. Give the path of a text file.")
    return path


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield NFC lines without their ends. Only the file's own line end splits: not U+2028, nor a stray CR."""
    try:
        with _open(require_file(path)) as file:
            head = file.read(_HEAD_BYTES)
            file.seek(0)
            encoding = _choose_encoding(head, encoding)
            sample = head.decode(encoding, "ignore")
            only_carriage_returns = "\r" in sample and "\n" not in sample.rstrip("\n")
            with io.TextIOWrapper(file, encoding, "tercet.mark", None if only_carriage_returns else "\n") as text:
                yield from checked_lines(text, str(path))
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Check that it is whole and readable.") from None


def checked_lines(text: io.TextIOWrapper, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), start=1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{name}, line {number:,}, is over {MAX_LINE_CHARACTERS:,} characters. Split it up.")
        if _NOT_TEXT.search(line):
            raise InputError(
                f"{name}, line {number:,}, is not {text.encoding} text. Save it as UTF-8, or when training name its "
                "encoding, such as data.encoding=cp949 (Korean Windows) or data.encoding=cp1252 (Western Windows)."
            )
        yield composed(line.rstrip("\r\n").removeprefix("\ufeff"))  # Joined files have a mark at each seam.


def _open(path: Path) -> BinaryIO:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path) if zipped else path.open("rb"))


def _choose_encoding(head: bytes, declared: str | None) -> str:
    """What the bytes prove comes before `declared`, so that one setting serves a pair of differently saved files."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if not head.isascii() and b"\0" not in head and _decode(head, "utf-8"):
        return "utf-8"
    if declared:
        return declared
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 20, 4 * min(even, odd)):  # The upper halves of spaces and Latin letters.
        return "utf-16-be" if even > odd else "utf-16-le"
    return "cp949" if _is_korean(_decode(head, "cp949")) else "utf-8"


def _decode(head: bytes, encoding: str) -> str:
    try:
        return codecs.getincrementaldecoder(encoding)().decode(head)  # Incremental: the last character may be cut.
    except UnicodeError:
        return ""


def _is_korean(text: str) -> bool:
    """Other encodings also decode as CP949, but into rare syllables and Hanja, not into words of common ones."""
    foreign = sum(not character.isascii() for character in text)
    in_words = "".join(re.findall("[가-힣]{2,}", text))
    common = sum(len(syllable.encode("euc_kr")) == 2 for syllable in in_words)
    return common >= max(8, 0.7 * foreign)
